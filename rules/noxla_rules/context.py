"""What a rule may ask while it runs. Rules are JAX code with a primitive's signature, so the context is ambient."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
from jax import lax
from jax.extend.core import Primitive

from noxla_rules.registry import Rule
from noxla_rules.target import TargetInfo
from noxla_rules.value import Node, Replacement, Value, is_narrow_float


@dataclass
class RuleContext:
    target: TargetInfo
    # Whether a modified copy of a matrix costs too much: other functions of the model use it, or the model is huge.
    preserve_weights: bool = False
    # The node that is being rewritten, or None outside a rule.
    node: Node | None = None


_context: ContextVar[RuleContext] = ContextVar("noxla_rule_context")
get_rule_context = _context.get


@contextmanager
def use_target(target: TargetInfo, preserve_weights: bool = False) -> Iterator[None]:
    with _context.set(RuleContext(target, preserve_weights)):
        yield


def get_target() -> TargetInfo:
    return _context.get().target


def get_node() -> Node:
    """Return the node that the running rule replaces."""
    node = _context.get().node
    assert node is not None, "no rule is running"
    return node


def get_result_type(index: int = 0) -> Value:
    """Return the result whose shape and dtype the running rule must produce."""
    return get_node().outputs[index]


def get_primitive() -> Primitive:
    return get_node().primitive


def compute_in_float32(function: Rule) -> Rule:
    """Run a decomposition in float32 when its operands are narrower floats, and round once at the end."""

    @functools.wraps(function)
    def run_upcast(*operands: Value, **params: object) -> Replacement:
        upcast = [lax.convert_element_type(x, np.float32) if is_narrow_float(x) else x for x in operands]
        results = function(*upcast, **params)
        if results is None or all(a is b for a, b in zip(upcast, operands)):
            return results
        results = results if isinstance(results, Sequence) else [results]
        return [lax.convert_element_type(y, get_result_type(i).dtype) for i, y in enumerate(results)]

    return run_upcast
