"""Synthetic handwriting: a few stroke styles per digit, randomly distorted, so that no data set is downloaded."""

import numpy as np

IMAGE_SIZE = 20
# The longer side of a digit, in pixels.
DIGIT_SIZE = 16
_POINT_COUNT = 48
# Commas separate the strokes. Each pair of digits is a point (x, y) on a grid of 10 by 10, with y pointing down.
_STYLES = [
    ["40 11 05 18 49 78 84 71 40", "50 21 13 16 39 79 86 82 50", "30 12 15 38 69 87 83 60 30 22"],
    ["40 49", "50 39", "23 50, 50 59", "22 40, 40 49, 29 79"],
    ["12 20 60 72 65 19, 19 89", "12 30 60 73 46 09, 09 89", "21 40 71 64 29 18 27 57 89", "10 70, 70 19, 19 89"],
    ["11 30 70 73 34, 34 74 77 59 18", "10 70, 70 34, 34 74 77 59 18", "21 50 72 63 34, 34 65 77 49 28"],
    ["50 06, 06 86, 50 59", "20 15, 15 85, 62 69", "10 15 45 75, 70 79", "30 06, 06 86, 63 59"],
    ["70 20, 20 14, 14 53 75 78 39 18", "20 80, 20 24, 24 64 87 69 18", "80 30 14 34 75 77 49 18"],
    ["60 30 14 17 39 79 76 44 16", "50 14 18 39 68 65 35 17", "70 41 15 29 69 77 64 27"],
    ["10 80, 80 39", "10 80, 80 39, 35 75", "12 10, 10 70, 70 59", "01 31 70, 70 54 49"],
    ["71 40 10 23 76 68 39 18 34 71", "44 12 20 60 72 44 16 19 79 76 44", "60 20 23 65 77 59 28 35 62 60"],
    ["71 40 11 14 55 72, 70 69", "70 30 12 24 64 71, 70 77 59 28", "71 30 12 34 64, 70 49", "72 50 21 13 45 72, 72 79"],
]


def _sample_outline(style: str) -> np.ndarray:
    """Return evenly spaced points along the strokes."""
    samples = []
    for stroke in style.split(","):
        points = np.array([list(pair) for pair in stroke.split()], float)
        for _ in range(2):  # Chaikin's corner cutting
            cuts = np.stack([points[:-1] * 0.75 + points[1:] * 0.25, points[:-1] * 0.25 + points[1:] * 0.75], 1)
            points = np.concatenate([points[:1], cuts.reshape(-1, 2), points[-1:]])
        arc_lengths = np.cumsum([0, *np.linalg.norm(np.diff(points, axis=0), axis=1)])
        samples += [
            [np.interp(step, arc_lengths, axis) for axis in points.T] for step in np.arange(0, arc_lengths[-1], 0.05)
        ]
    return np.array(samples)[np.linspace(0, len(samples) - 1, _POINT_COUNT).astype(int)] / 9 - 0.5


_OUTLINES = [[_sample_outline(style) for style in styles] for styles in _STYLES]


def generate_examples(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` images of `IMAGE_SIZE` by `IMAGE_SIZE`, with ink from 0 to 1, and their digits."""
    digits = rng.integers(10, size=count)
    points = np.stack([_OUTLINES[digit][rng.integers(len(_OUTLINES[digit]))] for digit in digits])
    points += 0.06 * np.sin(points @ rng.normal(0, 4, (count, 2, 2)) + rng.uniform(0, 7, (count, 1, 2)))
    points = points @ (np.eye(2) + rng.normal(0, [[0.17, 0.1], [0.2, 0.05]], (count, 2, 2)))
    low, high = points.min(1, keepdims=True), points.max(1, keepdims=True)
    scale = rng.uniform(0.8, 1, (count, 1, 1)) * DIGIT_SIZE / (high - low).max(2, keepdims=True)
    points = (points - (low + high) / 2) * scale + IMAGE_SIZE / 2 + rng.normal(0, 0.4, (count, 1, 2))
    dx, dy = ((points[..., axis, None] - np.arange(0.5, IMAGE_SIZE)).astype(np.float32) ** 2 for axis in range(2))
    distances = np.sqrt((dy[..., None] + dx[..., None, :]).min(1))
    return np.clip(rng.uniform(0.9, 2, (count, 1, 1)) - distances, 0, 1).astype(np.float32), digits
