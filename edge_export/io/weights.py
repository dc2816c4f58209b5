"""Deduplicating and serializing weights without copying whole arrays."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

_CHUNK_BYTES = 1 << 22
_TILE_WIDTH = 64


def iterate_chunks(array: np.ndarray) -> Iterator[memoryview]:
    """Yield the bytes of `array` in row-major order. A transposed view is copied one chunk at a time."""
    if array.flags.c_contiguous or array.nbytes <= _CHUNK_BYTES:
        yield _make_contiguous(array).reshape(-1).view(np.uint8).data
    else:
        row_count = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), row_count):
            yield from iterate_chunks(array[start : start + row_count] if row_count > 1 else array[start])


def _make_contiguous(array: np.ndarray) -> np.ndarray:
    if array.flags.c_contiguous or array.ndim < 2 or array.strides[-1] == array.itemsize:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    # NumPy's transposing copy misses the cache at every element.
    for start in range(0, array.shape[-1], _TILE_WIDTH):
        copy[..., start : start + _TILE_WIDTH] = array[..., start : start + _TILE_WIDTH]
    return copy


class WeightStore:
    """Distinct arrays, in the order of their first use."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._indices_by_sample: dict[object, list[int]] = defaultdict(list)
        self._digests: dict[int, bytes] = {}

    def add(self, array: np.ndarray) -> int:
        """Return the index of `array`, which is hashed only if an array in other memory has the same sample."""
        sample = array.flat[:: max(1, array.size // 64)].tobytes()
        candidates = self._indices_by_sample[array.dtype, array.shape, sample]
        for index in candidates:
            if array.nbytes == len(sample) or _get_memory_layout(array) == _get_memory_layout(self.arrays[index]):
                return index
        if candidates:
            digest = _compute_digest(array)
            for index in candidates:
                if index not in self._digests:
                    self._digests[index] = _compute_digest(self.arrays[index])
                if self._digests[index] == digest:
                    return index
            self._digests[len(self.arrays)] = digest
        candidates.append(len(self.arrays))
        self.arrays.append(array)
        return candidates[-1]


def _get_memory_layout(array: np.ndarray) -> object:
    return array.ctypes.data, array.strides


def _compute_digest(array: np.ndarray) -> bytes:
    digest = hashlib.sha256()
    for chunk in iterate_chunks(array):
        digest.update(chunk)
    return digest.digest()
