"""The files that a page needs to run a .tflite file in LiteRT.js."""

from pathlib import Path

from edge_export.tfjs import npm


def list_runtime_files(path: Path) -> dict[str, Path | bytes]:
    scope = npm.require_modules(["@litertjs/core", "@litertjs/wasm-utils"], path) / "@litertjs"
    # A worker has no import map.
    core = (scope / "core/dist/index.js").read_bytes().replace(b'"@litertjs/wasm-utils"', b'"./wasm-utils.js"')
    return {
        "litert.js": core,
        "wasm-utils.js": scope / "wasm-utils/dist/index.js",
        **{file.name: file for file in scope.glob("core/wasm/*")},
    }
