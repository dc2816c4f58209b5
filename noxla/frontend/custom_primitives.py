"""Primitives that noxla has no rule for: those with a user's decomposition, and those with a JAX definition."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable

from jax.extend.core import Primitive

from noxla_rules import registry
from noxla_rules.internals.lowerings import get_jax_definition
from noxla_rules.ops.core import CoreOp
from noxla_rules.ops.tf_ops import TFOp
from noxla_rules.registry import Rule

_user_decompositions: dict[Primitive | str, list[Rule]] = defaultdict(list)


def decomposition[RuleT: Rule](primitive: Primitive | str) -> Callable[[RuleT], RuleT]:
    """Register JAX code that computes a primitive, for `convert` and the exporters to use instead of it.

    The function has the primitive's signature, `(*operands, **params)`, and returns results of the primitive's
    shapes and dtypes. If it returns None, the operation is left to an earlier decomposition or to noxla's own rules.

    Args:
        primitive: the primitive, or its name as an `UnsupportedError` shows it.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Raises:
        TypeError: if `primitive` is neither a primitive nor a string.
    """
    if not isinstance(primitive, (Primitive, str)):
        raise TypeError(
            f"decomposition needs a primitive or its name, as in @decomposition('name'), not {primitive!r}."
        )

    def register(function: RuleT) -> RuleT:
        _user_decompositions[primitive].insert(0, function)
        return function

    return register


def get_user_decompositions(primitive: Primitive) -> list[Rule]:
    return [*_user_decompositions.get(primitive, ()), *_user_decompositions.get(primitive.name, ())]


def get_library_definition(primitive: Primitive) -> Rule | None:
    """Return the JAX function that the primitive's library lowers it with, unless noxla has a rule for it."""
    return None if has_rules(primitive.name) and not is_foreign(primitive) else get_jax_definition(primitive)


def has_rules(name: str) -> bool:
    return any(name in table.rules for table in (registry.inline, registry.decomposition, registry.lowering))


@functools.cache
def is_foreign(primitive: Primitive) -> bool:
    """Return whether `primitive` is another library's. Rules are keyed by name, and must not match its "softmax"."""
    return not isinstance(primitive, (CoreOp, TFOp)) and primitive not in _collect_native_primitives(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _collect_native_primitives(module_count: int) -> set[Primitive]:
    """`module_count` invalidates the cache after an import, because JAX defines some primitives lazily."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(("jax.", "noxla"))]
    return {item for module in modules for item in vars(module).values() if issubclass(type(item), Primitive)}
