"""The files that a page needs to run a TF.js model."""

from pathlib import Path

from edge_export.tfjs import npm


def list_runtime_files(path: Path) -> dict[str, Path]:
    scope = npm.require_modules([*npm.TFJS, "@tensorflow/tfjs-backend-webgpu"], path) / "@tensorflow"
    files = [
        scope / "tfjs/dist/tf.min.js",
        scope / "tfjs-backend-webgpu/dist/tf-backend-webgpu.min.js",
        scope / "tfjs-backend-wasm/dist/tf-backend-wasm.min.js",
        *scope.glob("tfjs-backend-wasm/dist/*.wasm"),
        # The page uses the installed loader, so that it runs no code from the model's directory.
        Path(__file__).with_name("loader.mjs"),
    ]
    return {file.name: file for file in files}
