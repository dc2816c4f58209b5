"""Convert a JAX function to TensorFlow ops, with no XLA op.

JAX and TensorFlow take seconds to import, so each is imported on the first use of a name that needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from noxla_rules.errors import UnsupportedError

if TYPE_CHECKING:
    from noxla.frontend.custom_primitives import decomposition
    from noxla.frontend.shape_specs import PolyShape, eval_polymorphic_shape
    from noxla.tf.convert import convert
    from noxla.tf.tensors import dtype_of_val

__version__ = "0.2.0"

_MODULES = {
    "PolyShape": "frontend.shape_specs",
    "convert": "tf.convert",
    "decomposition": "frontend.custom_primitives",
    "dtype_of_val": "tf.tensors",
    "eval_polymorphic_shape": "frontend.shape_specs",
}

__all__ = ["PolyShape", "UnsupportedError", "convert", "decomposition", "dtype_of_val", "eval_polymorphic_shape"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
