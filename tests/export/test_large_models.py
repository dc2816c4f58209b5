"""Models at the limits of the formats."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import edge_export
import noxla

SCRIPT = """
import json, threading, time, numpy as np, edge_export
width, count = 4096, 34
weights = [np.random.default_rng(seed).random((width, width), np.float32) for seed in range(count)]

def predict(x):
    for matrix in weights:
        x = x @ matrix * (2 / width) - x
    return x

# The process's own memory. Its resident size would also count the system's cache of the mapped file.
sizes = []

def watch():
    while True:
        sizes.extend(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("RssAnon"))
        time.sleep(0.01)

threading.Thread(target=watch, daemon=True).start()
report = edge_export.to_tflite(predict, (np.arange(width, dtype=np.float32)[None],), "m").report
print(json.dumps([report.bytes, max(sizes), report.functions[0].verification.error]))
"""


def test_a_model_above_2_gb_exports_and_runs_in_less_than_twice_its_weights(tmp_path):
    size, peak, error = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path))
    assert size > 2**31 and peak < 2 * size and error < 1e-4


@pytest.mark.parametrize("axis", [None, 0])
def test_a_tensor_whose_element_count_overflows_int32_is_rejected(axis, tmp_path):
    vector = jax.ShapeDtypeStruct((1 << 16,), np.float32)
    with pytest.raises(noxla.UnsupportedError, match="32 bits"):
        edge_export.to_tflite(lambda x: jnp.sin(jnp.outer(x, x)).sum(axis), (vector,), tmp_path / "m")
