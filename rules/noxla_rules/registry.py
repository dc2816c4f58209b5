"""The tables of rules.

A rule is JAX code with its primitive's signature: `(*operands, **params)`. It returns the results, or None to leave
the op to the next rule. The three shared tables run at different times:

- `inline`: as soon as the primitive is traced. For calls and aliases.
- `decomposition`: on the user's dtypes, before type legalization.
- `lowering`: last, on the target's dtypes. It returns TensorFlow ops, or simpler primitives that are lowered in turn.
"""

import importlib
import itertools
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from noxla_rules import primitives
from noxla_rules.ops.traits import get_op_def
from noxla_rules.value import Replacement, Value

type Rule = Callable[..., Replacement]


class AmbiguousRuleError(Exception):
    """Rules of two modules have the same priority for one op, so import order would decide between them."""


@dataclass(frozen=True)
class Registration:
    function: Rule
    priority: int
    condition: Callable[..., bool] | None


class RuleTable:
    """Rules by op name. They are tried from the highest priority down, and within one module in source order."""

    def __init__(self) -> None:
        self.rules: dict[str, list[Registration]] = {}

    def __call__[RuleT: Rule](
        self, *ops: str, when: Callable[..., bool] | None = None, priority: int = 0
    ) -> Callable[[RuleT], RuleT]:
        """Register a rule for `ops`. It applies only to operands for which `when(*operands)` is true."""

        def register(function: RuleT) -> RuleT:
            for op in ops:
                get_op_def(op)
                entries = [*self.rules.get(op, ()), Registration(function, priority, when)]
                entries.sort(key=lambda entry: -entry.priority)
                _check_unambiguous(op, [entry for entry in entries if entry.condition is None])
                self.rules[op] = entries
            return function

        return register

    def select_rules(self, op: str, operands: Sequence[Value]) -> list[Rule]:
        """Return the rules that apply to `op` on `operands`, in the order in which to try them."""
        entries = [entry for entry in self.rules.get(op, ()) if entry.condition is None or entry.condition(*operands)]
        _check_unambiguous(op, entries)
        return [entry.function for entry in entries]


def _check_unambiguous(op: str, entries: Sequence[Registration]) -> None:
    for first, second in itertools.pairwise(entries):
        if first.priority == second.priority and first.function.__module__ != second.function.__module__:
            names = " and ".join(f"{entry.function.__module__}.{entry.function.__name__}" for entry in (first, second))
            raise AmbiguousRuleError(f"{names} both apply to {op} with priority={first.priority}.")


inline = RuleTable()
decomposition = RuleTable()
lowering = RuleTable()

# Primitives that have no conversion, each with (reason, advice).
UNSUPPORTED: dict[str, tuple[str, str]] = {}


def register_all_rules() -> None:
    for module in pkgutil.walk_packages(primitives.__path__, f"{primitives.__name__}."):
        importlib.import_module(module.name)
