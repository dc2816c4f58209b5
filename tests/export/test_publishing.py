"""Publishing under concurrent exports, kills, failed renames and Windows' restrictions on mapped files."""

import errno
import gc
import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import edge_export
from edge_export.io import staging
from edge_export.saved_model import format as saved_model
from edge_export.tfjs import format as tfjs
from edge_export.tflite import format as tflite
from edge_export.tflite.runner import Runner
from support import assert_close, sample_normal

X = sample_normal(1, 64)
PUBLISHERS = {"to_tfjs": tfjs._PUBLISHER, "to_saved_model": saved_model._PUBLISHER}
MUTATING_FUNCTIONS = ("rename", "replace", "unlink", "rmdir", "mkdir", "link")


def create_layer(seed):
    weights = sample_normal(64, 64, seed=seed)
    return lambda x: x @ weights


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in staging.list_files_recursively(directory)}


def list_hidden_paths(directory):
    return list(directory.rglob(".*"))


@pytest.fixture(scope="module", params=PUBLISHERS)
def versions(request, tmp_path_factory):
    """The exporter's name, and the directories of two different models."""
    root = tmp_path_factory.mktemp("versions")
    for seed, name in enumerate(("old", "new")):
        getattr(edge_export, request.param)(create_layer(seed), (X,), root / name, verify=False)
        (root / name / "notes.txt").write_text("user data")
    return request.param, root / "old", root / "new"


def publish_copy(publisher, source, destination):
    publisher.check_destination(destination)
    with staging.create_staging_path(destination) as staged:
        publisher.publish(shutil.copytree(source, staged), destination)


def inject_fault(monkeypatch, call_index, fault, names=MUTATING_FUNCTIONS):
    """Call `fault` before the file system operation with index `call_index`."""
    counter = itertools.count()

    def wrap(function):
        def wrapper(*args, **kwargs):
            if next(counter) == call_index:
                fault()
            return function(*args, **kwargs)

        return wrapper

    for name in names:
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))


def start_child(function):
    """Fork a process that runs `function`, which must use neither JAX nor TensorFlow. Return its PID."""
    if pid := os.fork():
        return pid
    try:
        function()
        os._exit(0)
    finally:
        os._exit(1)


def wait_for_exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def publish_until_killed(publisher, source, destination, call_index):
    """Return whether the process was killed, which it is not if it has fewer operations than `call_index`."""

    def publish():
        inject_fault(pytest.MonkeyPatch(), call_index, lambda: os.kill(os.getpid(), signal.SIGKILL))
        publish_copy(publisher, source, destination)

    exit_code = wait_for_exit_code(start_child(publish))
    assert exit_code in (0, -signal.SIGKILL)
    return exit_code != 0


def assert_main_file_matches_weights(publisher, destination, models):
    files = read_files(destination)
    if (main_contents := files.get(Path(publisher.main_file))) is None:
        assert not publisher.has_content_addressed_weights
        return
    is_complete = [
        all(files.get(name) == contents for name, contents in model.items() if name.suffix not in (".mjs", ".mts"))
        for model in models
        if model[Path(publisher.main_file)] == main_contents
    ]
    assert any(is_complete)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_step_is_recovered(versions, tmp_path):
    exporter, old, new = versions
    publisher, models = PUBLISHERS[exporter], [read_files(old), read_files(new)]
    recovered_versions = set()
    for call_index in itertools.count():
        destination = shutil.copytree(old, tmp_path / str(call_index))
        if not publish_until_killed(publisher, new, destination, call_index):
            break
        assert_main_file_matches_weights(publisher, destination, models)
        # The second kill interrupts the recovery, at a different step each time.
        publish_until_killed(publisher, new, destination, call_index % 12)
        assert_main_file_matches_weights(publisher, destination, models)

        publisher.check_destination(destination)
        with staging.create_staging_path(destination):
            pass
        recovered_versions.add(models.index(read_files(destination)))
        assert not list_hidden_paths(destination)
    assert recovered_versions == {0, 1}


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_failed_rename_restores_the_previous_model(versions, has_hard_links, tmp_path, monkeypatch):
    exporter, old, new = versions
    destination = shutil.copytree(old, tmp_path / "model")

    def raise_io_error(*args):
        raise OSError(errno.EIO, "Input/output error")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", raise_io_error)
    for call_index in itertools.count():
        try:
            with monkeypatch.context() as patch:
                inject_fault(patch, call_index, raise_io_error, ("rename", "replace"))
                publish_copy(PUBLISHERS[exporter], new, destination)
            break
        except OSError:
            assert read_files(destination) == read_files(old)
    assert call_index >= 6 and read_files(destination) == read_files(new)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_concurrent_processes_leave_one_complete_model(versions, tmp_path):
    exporter, old, new = versions

    def start_publishing(source):
        return start_child(lambda: [publish_copy(PUBLISHERS[exporter], source, tmp_path / "model") for _ in range(25)])

    pids = list(map(start_publishing, (old, new, old, new)))
    assert list(map(wait_for_exit_code, pids)) == [0] * 4
    assert read_files(tmp_path / "model") in (read_files(old), read_files(new))
    assert not list_hidden_paths(tmp_path)


def test_an_export_removes_only_abandoned_staging_directories(tmp_path):
    """The killed export has written no model yet, and has staged in an ancestor of the destination."""
    destination = tmp_path / "web" / "model"
    script = f"""if True:
        import os, pathlib
        from edge_export.io import staging
        with staging.create_staging_path(pathlib.Path({str(destination)!r})):
            os._exit(0)
    """
    with staging.create_staging_path(destination) as active:
        active_paths = list_hidden_paths(tmp_path)
        subprocess.run([sys.executable, "-c", script], check=True)
        assert len(list_hidden_paths(tmp_path)) == 2 * len(active_paths)
        destination.mkdir(parents=True)
        edge_export.to_tfjs(jnp.sin, (X,), destination, verify=False)
        assert active.parent.is_dir() and set(list_hidden_paths(tmp_path)) == set(active_paths)
    assert not list_hidden_paths(tmp_path)


@pytest.fixture
def files_modified_while_mapped(monkeypatch):
    """Record each model file that is renamed or deleted while this process has it mapped or open."""
    recorded = []

    def get_inodes_in_use():
        inodes = {int(line.split()[4]) for line in Path("/proc/self/maps").read_text().splitlines()}
        return inodes | {path.stat().st_ino for path in list(Path("/proc/self/fd").iterdir()) if path.is_file()}

    def wrap(function):
        def wrapper(*paths, **options):
            for path in paths:
                exists = os.access(path, os.F_OK, **options) and not str(path).endswith("lock")
                if exists and os.stat(path, **options).st_ino in get_inodes_in_use():
                    recorded.append(path)
            return function(*paths, **options)

        return wrapper

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))
    gc.disable()
    yield recorded
    gc.enable()


requires_procfs = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")


@requires_procfs
def test_no_mapped_file_is_replaced(files_modified_while_mapped, tmp_path):
    path = tmp_path / "model.tflite"
    previous = edge_export.to_tflite(create_layer(0), (X,), path)
    assert_close(previous(X), create_layer(0)(X))
    assert "TFLite" in repr(previous) and str(path) in Path("/proc/self/maps").read_text()

    edge_export.to_tflite(create_layer(1), (X,), path)
    assert not files_modified_while_mapped
    with pytest.raises(RuntimeError, match="was replaced"):
        previous(X)


@requires_procfs
def test_a_failed_verification_deletes_no_mapped_file(files_modified_while_mapped, tmp_path, monkeypatch):
    def raise_runtime_error(self, *args):
        raise RuntimeError("injected failure")

    monkeypatch.setattr(Runner, "run", raise_runtime_error)
    with pytest.raises(edge_export.VerificationError, match="injected failure"):
        edge_export.to_tflite(create_layer(0), (X,), tmp_path / "model.tflite")
    assert not files_modified_while_mapped and not list(tmp_path.iterdir())


def test_a_model_is_reloaded_after_a_failed_publication(tmp_path, monkeypatch):
    previous = edge_export.to_tflite(jnp.negative, (X,), tmp_path / "model.tflite")
    previous(X)
    monkeypatch.setattr(tflite.TFLite, "publish", lambda self, staged, path: staged.replace(staged / "invalid"))
    with pytest.raises(OSError, match="Cannot write"):
        edge_export.to_tflite(jnp.sin, (X,), previous.path)
    np.testing.assert_array_equal(previous(X), -X)
