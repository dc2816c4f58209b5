"""Exports that fail, run concurrently, or run under a non-default JAX config."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import edge_export
from support import assert_close, sample_normal

FILE_EXPORTERS = ["to_tflite", "to_tfjs"]
EXPORTERS = [*FILE_EXPORTERS, "to_saved_model"]
X = sample_normal(2, 600)


def create_layer(seed):
    weights = sample_normal(600, 2000, seed=seed)  # more than one shard
    return lambda x: jnp.tanh(x @ weights / 30)


def read_files(directory):
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def export_in_subprocess(exporter, directory, fault_code):
    script = f"""
import os, resource, signal, numpy as np, edge_export, edge_export.api
weights = np.random.rand(600, 2000).astype(np.float32)
edge_export.{exporter}(lambda x: x + 1, (1.0,), os.environ["WARM_UP"], verify=False)
{fault_code}
edge_export.{exporter}(lambda x: x @ weights, (np.ones((2, 600), np.float32),), "m", verify=False)
"""
    environment = {**os.environ, "WARM_UP": str(directory.with_name("warm-up")), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [sys.executable, "-c", script], cwd=directory, env=environment, capture_output=True, text=True
    )


@pytest.fixture
def directory(exporter, tmp_path):
    """Return a directory that contains a previously exported model named "m"."""
    getattr(edge_export, exporter)(create_layer(0), (X,), tmp_path / "models" / "m", verify=False)
    return tmp_path / "models"


# Past this limit a write fails as on a full disk, or, with the signal's default action, kills the process.
SIZE_LIMIT = "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
FATAL_SIZE_LIMIT = (
    f"signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {SIZE_LIMIT}"
)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_full_disk_leaves_the_previous_model_intact(exporter, directory):
    before = read_files(directory)
    process = export_in_subprocess(exporter, directory, SIZE_LIMIT)

    assert f"Cannot write {directory / 'm'}" in process.stderr
    assert read_files(directory) == before


@pytest.mark.parametrize("exporter", FILE_EXPORTERS)
def test_a_kill_during_a_write_leaves_the_previous_model_intact_and_is_cleaned_up(exporter, directory):
    before = read_files(directory)
    assert export_in_subprocess(exporter, directory, FATAL_SIZE_LIMIT).returncode == -signal.SIGXFSZ
    assert read_files(directory).items() > before.items()

    getattr(edge_export, exporter)(create_layer(0), (X,), directory / "m", verify=False)
    assert read_files(directory) == before


@pytest.mark.parametrize("exporter", FILE_EXPORTERS)
def test_a_read_only_directory_leaves_the_previous_model_intact(exporter, directory):
    before = read_files(directory)
    for path in (directory, directory / "m"):
        path.chmod(0o555)
    # Root may write anywhere, so the process drops its capabilities.
    drop_capabilities = (
        "import ctypes; ctypes.CDLL(None).capset((ctypes.c_int * 2)(0x20080522, 0), (ctypes.c_int * 6)())"
    )
    process = export_in_subprocess(exporter, directory, drop_capabilities if os.geteuid() == 0 else "")

    assert f"Cannot write {directory / 'm'}: Permission denied" in process.stderr
    assert read_files(directory) == before


@pytest.mark.parametrize("exporter", ["to_tfjs", "to_saved_model"])
def test_a_second_export_removes_stale_files_and_keeps_user_files(exporter, directory, tmp_path):
    user_files = {Path("notes.txt"): b"mine", Path("weights-0123456789abcdef.bin"): b"mine too"}
    for name, text in user_files.items():
        (directory / "m" / name).write_bytes(text)
    for path in (directory / "m", tmp_path / "fresh"):
        model = getattr(edge_export, exporter)(jnp.sin, (X,), path, verify=False)
        assert_close(model(X), np.sin(X))

    assert read_files(directory / "m").keys() == read_files(tmp_path / "fresh").keys() | user_files.keys()
    assert read_files(directory / "m").items() > user_files.items()


def test_a_foreign_model_json_is_not_replaced(tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(FileExistsError, match="was not written by noxla"):
        edge_export.to_tfjs(jnp.sin, (X,), tmp_path)
    assert read_files(tmp_path) == {Path("model.json"): b"{}"}


def test_concurrent_exports_match_sequential_exports(tmp_path):
    def export(job):
        exporter, seed, name = job

        def fn(x):
            return jax.lax.scan(lambda c, row: (c * seed + row, c), x[0], jnp.sort(x))[1] @ sample_normal(
                600, 3, seed=seed
            )

        getattr(edge_export, exporter)(fn, (X,), tmp_path / name / f"{exporter}{seed}", polymorphic_shapes="b, _")

    jobs = [(exporter, seed) for exporter in FILE_EXPORTERS for seed in range(1, 5)]
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(export, [(*job, "together") for job in jobs]))
    list(map(export, [(*job, "alone") for job in jobs]))

    assert read_files(tmp_path / "together") == read_files(tmp_path / "alone")


def apply_decomposed_ops(x):
    rows = jnp.sort(jnp.fft.rfft(x[:, :12]).real).astype(np.float32)
    return jax.nn.gelu(rows @ sample_normal(7, 7)), jnp.cumsum(x, 1), jax.lax.lgamma(x), jnp.linalg.cholesky(x @ x.T)


@pytest.mark.parametrize("exporter", FILE_EXPORTERS)
@pytest.mark.parametrize(
    "config_context",
    [
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.enable_x64(True),
        jax.disable_jit,
        lambda: jax.default_matmul_precision("bfloat16"),
        lambda: jax.debug_nans(True),
    ],
    ids=["rank", "dtype", "x64", "disable_jit", "precision", "debug_nans"],
)
def test_jax_config_does_not_change_results(exporter, config_context, tmp_path):
    with config_context():
        results = getattr(edge_export, exporter)(apply_decomposed_ops, (X,), tmp_path / "m")(X)
    jax.tree.map(assert_close, results, jax.jit(apply_decomposed_ops)(X))


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_files_contain_no_paths_or_example_values(exporter, tmp_path):
    private = np.full_like(X, 0.123456)
    getattr(edge_export, exporter)(apply_decomposed_ops, (private + np.eye(2, 600, dtype=np.float32),), tmp_path / "m")
    secrets = [tmp_path, Path(__file__).parent, Path(sys.prefix), Path(__file__).name]

    for data in read_files(tmp_path).values():
        assert not [secret for secret in secrets if str(secret).encode() in data]
        assert private[0, :1].tobytes() not in data


@pytest.mark.parametrize("exporter", FILE_EXPORTERS)
def test_exports_are_deterministic_across_processes(exporter, tmp_path):
    script = f"""if True:
        import sys, edge_export
        from benchmarks.zoo import CASES
        for name in ("detector_head", "lstm"):
            edge_export.{exporter}(*CASES[name](), f"{{sys.argv[1]}}/{{name}}")
    """
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, tmp_path / seed], cwd=Path(__file__).parents[2], env=environment)
    assert read_files(tmp_path / "1") == read_files(tmp_path / "2") != {}
