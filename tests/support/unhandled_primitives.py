"""Print each installed JAX primitive that has no rule, no definition in JAX code and no UNSUPPORTED entry."""

import gc

import jax.experimental.checkify
import jax.experimental.jax2tf
import jax.scipy.linalg
import jax.scipy.special  # noqa: F401
from jax.extend.core import Primitive

# Tracing removes references and high-level primitives, and type legalization expands complex numbers and keys.
ELIMINATED_PRIMITIVES = """
    new_ref empty_ref free_ref get swap addupdate freeze call_hi_primitive call_hi_primitive_linearized
    new_box box_get box_set new_log log_read log_extend complex real imag random_wrap
""".split()
INTERNAL_PRIMITIVES = ("input", "constant", "unsupported", "size", "graph_scan", "exact_cast")

if __name__ == "__main__":
    import noxla.compiler  # noqa: F401
    from noxla.frontend import custom_primitives
    from noxla_rules.registry import UNSUPPORTED

    primitives = {item for item in gc.get_objects() if issubclass(type(item), Primitive)}
    for primitive in primitives:
        name = primitive.name
        if name in (*ELIMINATED_PRIMITIVES, *INTERNAL_PRIMITIVES):
            continue
        if not (
            custom_primitives.has_rules(name)
            or name in UNSUPPORTED
            or custom_primitives.get_library_definition(primitive)
        ):
            print(name)
