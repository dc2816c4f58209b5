"""Write a JAX function as a .tflite file, a TF.js model or a SavedModel.

JAX takes a second to import, so it is imported on the first use of a name that needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from edge_export.errors import VerificationError

if TYPE_CHECKING:
    from edge_export.api import to_saved_model, to_tfjs, to_tflite
    from edge_export.exported_model import ExportedModel

__all__ = ["ExportedModel", "VerificationError", "to_saved_model", "to_tfjs", "to_tflite"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
