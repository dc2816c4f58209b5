"""The graph builder, which every pass uses.

A `Builder` is a JAX trace that turns each primitive into a node at once. It folds constants, merges
equal nodes and tries its rule set, whose own operations come back to it in the same way. So a
replacement is ordinary JAX code, and no jaxpr is made for it.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive

from noxla.analysis import constant_folding, integer_ranges
from noxla.ir.graph import UNSUPPORTED_OP, Graph, get_memory_key
from noxla_rules import registry
from noxla_rules.context import get_rule_context
from noxla_rules.errors import LoweringError
from noxla_rules.internals.tracing import Trace, eval_context, set_current_trace
from noxla_rules.location import Location
from noxla_rules.ops.core import get_dilated_size
from noxla_rules.registry import RuleTable
from noxla_rules.value import CONSTANT, Array, Node, Replacement, Value, is_static

# Constants up to this many bytes are merged by content; larger ones only if they share their memory.
_SMALL_CONSTANT_BYTES = 1 << 12
# How deep rules may call rules. A best-effort rule set stops there, and continues in its next iteration.
_MAX_BEST_EFFORT_DEPTH, _MAX_DEPTH = 12, 60


@dataclass(frozen=True)
class RuleSet:
    """Rule tables in priority order. `generic_rules` are tried on every node, before the tables."""

    tables: tuple[RuleTable, ...] = ()
    generic_rules: tuple[Callable[[Node], Replacement], ...] = ()
    best_effort: bool = False

    def extend(self, *tables: RuleTable) -> RuleSet:
        return replace(self, tables=(*self.tables, *tables))

    def get_tables(self, op: str) -> list[RuleTable]:
        return [table for table in self.tables if op in table.rules]


_current: ContextVar[Builder] = ContextVar("noxla_builder")


class Builder(Trace):
    """Builds one graph, rewriting each node as it is made."""

    def __init__(self, rule_set: RuleSet, location: Location | None = None) -> None:
        super().__init__()
        self.rule_set = rule_set
        self.location = location
        self.use_counts: Counter[Value] = Counter()
        self.changed = False
        self._input_graph: Graph | None = None
        self._originals: dict[Value, Value] = {}
        self._depth = 0
        self._cse_cache: dict[Any, Sequence[Value]] = {}
        self._subgraphs: dict[Graph, Graph] = {}

    @property
    def is_rewriting(self) -> bool:
        """Whether a rule is running, as opposed to the import of the user's equations."""
        return get_rule_context().node is not None

    def call[T](self, function: Callable[..., T], *args: object, **kwargs: object) -> T:
        """Run JAX code so that its operations become nodes here."""
        with _current.set(self), set_current_trace(self):
            return function(*args, **kwargs)

    def process_primitive(self, primitive: Primitive, args: Sequence[object], params: dict[str, object]) -> Any:
        results = self.apply(primitive, [self.stage_value(arg) for arg in args], params)
        return list(results) if primitive.multiple_results else results[0]

    def process_custom_jvp_call(
        self, primitive: Primitive, fun: Any, jvp: object, args: Sequence[Value], **_: object
    ) -> Any:
        return self.call(fun.call_wrapped, *args)

    def process_custom_vjp_call(
        self, primitive: Primitive, fun: Any, fwd: object, bwd: object, args: Sequence[Value], **_: object
    ) -> Any:
        return self.call(fun.call_wrapped, *args)

    def stage_value(self, x: object) -> Value:
        if isinstance(x, Value):
            return x
        aval = jax.typeof(x)
        if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
            with eval_context():
                key_data, generator = np.asarray(jax.random.key_data(x)), jax.random.key_impl(x)
            return self.call(jax.random.wrap_key_data, self.add_constant(key_data), impl=generator)
        return self.add_constant(np.asarray(x, aval.dtype))

    def add_constant(self, array: np.ndarray) -> Value:
        small = array.nbytes <= _SMALL_CONSTANT_BYTES
        key = (array.dtype, array.shape, array.tobytes() if small else (array.ctypes.data, array.strides))
        if key not in self._cse_cache:
            node = Node(CONSTANT, (), {"value": array}, [ShapedArray(array.shape, array.dtype)])
            node.outputs[0].bounds = integer_ranges.get_array_range(array)
            self._cse_cache[key] = node.outputs
        return self._cse_cache[key][0]

    def apply(
        self,
        primitive: Primitive,
        inputs: Sequence[Value],
        params: Mapping[str, object],
        avals: Sequence[ShapedArray] | None = None,
    ) -> Sequence[Value]:
        """Add an operation. Passing `avals` skips JAX's type rule."""
        for expand in registry.inline.select_rules(primitive.name, inputs):
            try:
                results = self.call(expand, *inputs, **params)
            except LoweringError as error:
                return self.reject(error, inputs, avals or _infer_types(primitive, inputs, params))
            if results is not None:
                return self._to_values(results)
        avals = _infer_types(primitive, inputs, params) if avals is None else [_strip_type(aval) for aval in avals]
        return self._add_node(primitive, inputs, params, avals)

    def copy(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        """Add a node of another graph, on operands of the same types."""
        if node.primitive is CONSTANT:
            return [self.add_constant(node.params["value"])]
        outer, self.location = self.location, node.location or self.location
        unchanged = all(new is old for new, old in zip(inputs, node.inputs))
        avals = [value.aval for value in node.outputs]
        results = self._add_node(node.primitive, inputs, node.params, avals, node if unchanged else None)
        self.location = outer
        for old, new in zip(node.outputs, results):
            integer_ranges.inherit_range(new, old)
        return results

    def _add_node(
        self,
        primitive: Primitive,
        inputs: Sequence[Value],
        params: Mapping[str, object],
        avals: Sequence[ShapedArray],
        node: Node | None = None,
    ) -> Sequence[Value]:
        key = (primitive, tuple(map(id, inputs)), _make_hashable(params))
        if key in self._cse_cache:
            return self._cse_cache[key][len(inputs) :]
        if any(isinstance(param, Graph) for param in params.values()):
            params, node = {name: self._rewrite_subgraph(param) for name, param in params.items()}, None
        if node is None:
            evaluate = constant_folding.evaluate_node if _is_constant(primitive, inputs, params, avals) else None
            node = Node(primitive, inputs, params, avals, self.location, evaluate)
            integer_ranges.infer_range(node)
        if node.is_constant and constant_folding.should_fold(node):
            results: Sequence[Value] = [self.add_constant(array) for array in constant_folding.evaluate_node(node)]
        else:
            results = self._rewrite_node(node)
        self._cse_cache[key] = (*inputs, *results)  # the inputs are kept so that their ids are not reused
        return results

    def _rewrite_subgraph(self, param: object) -> object:
        if not isinstance(param, Graph) or not self.rule_set.tables:
            return param
        if param not in self._subgraphs:
            inner = Builder(self.rule_set, self.location)
            rewritten = inner.rewrite_graph(param)
            self.changed |= inner.changed
            self._subgraphs[param] = self._subgraphs[rewritten] = rewritten
        return self._subgraphs[param]

    def _rewrite_node(self, node: Node) -> Sequence[Value]:
        tables = self.rule_set.get_tables(node.op)
        if not (tables or self.rule_set.generic_rules) or node.primitive is UNSUPPORTED_OP:
            return node.outputs
        if self._depth >= (_MAX_BEST_EFFORT_DEPTH if self.rule_set.best_effort else _MAX_DEPTH):
            if self.rule_set.best_effort:
                return node.outputs
            raise RecursionError(f"the rules for {node.op} form a cycle: the depth exceeds {_MAX_DEPTH}")
        context = get_rule_context()
        outer, context.node = context.node, node
        self._depth += 1
        try:
            results = self.call(_apply_first_matching_rule, self.rule_set, tables, node)
        except LoweringError as error:
            return self.reject(error, node.inputs, [value.aval for value in node.outputs])
        finally:
            self._depth -= 1
            context.node = outer
        if results is None:
            return node.outputs
        self.changed = True
        values = self._to_values(results)
        if [(y.shape, y.dtype) for y in values] != [(y.shape, y.dtype) for y in node.outputs]:
            raise TypeError(f"a rule for {node.op}{node.inputs} {node.params} gave {values}, not {node.outputs}")
        for new, old in zip(values, node.outputs):
            integer_ranges.inherit_range(new, old)
        return values

    def _to_values(self, results: Replacement) -> list[Value]:
        return [self.stage_value(y) for y in (results if isinstance(results, (tuple, list)) else [results])]

    def reject(self, error: LoweringError, inputs: Sequence[Value], avals: Sequence[ShapedArray]) -> Sequence[Value]:
        return Node(UNSUPPORTED_OP, inputs, {"error": error}, avals, self.location).outputs

    def is_used_only_by(self, value: Value, op: str) -> bool:
        """Return whether every user of `value` is an `op` node."""
        if self.use_counts[value] <= 1 or self._input_graph is None or value not in self._originals:
            return self.use_counts[value] <= 1
        users = self._input_graph.users[self._originals[value]]
        return sum(node.op == op for node in users) == self.use_counts[value]

    def count_weight_uses(self, constant: Value) -> int:
        """Return the number of nodes that use a constant's memory, through any view of it."""
        return self._input_graph.weight_use_counts[get_memory_key(constant.get_constant())] if self._input_graph else 0

    def rewrite_graph(self, graph: Graph) -> Graph:
        """Rebuild `graph`, applying the rules once at each node."""

        def visit_node(node: Node, inputs: list[Value]) -> Sequence[Value]:
            results = self.copy(node, inputs)
            for old, new in zip(node.outputs, results):
                # A node that was replaced by its own operand no longer counts as a user of it.
                self.use_counts[new] += graph.use_counts[old] - any(new is operand for operand in inputs)
                self._originals[new] = old
            return results

        self._input_graph = graph
        self.use_counts.update({value: graph.use_counts[value] for value in graph.inputs})
        return Graph(graph.inputs, tuple(graph.interpret(graph.inputs, visit_node)))


def _apply_first_matching_rule(rule_set: RuleSet, tables: Sequence[RuleTable], node: Node) -> Replacement:
    for generic_rule in rule_set.generic_rules:
        if (results := generic_rule(node)) is not None:
            return results
    for table in tables:
        for rule in table.select_rules(node.op, node.inputs):
            if (results := rule(*node.inputs, **node.params)) is not None:
                return results
    return None


def _infer_types(primitive: Primitive, inputs: Sequence[Value], params: Mapping[str, Any]) -> list[ShapedArray]:
    try:
        avals, _ = primitive.abstract_eval(*(x.aval for x in inputs), **params)
    except jax.errors.InconclusiveDimensionOperation:
        # JAX cannot tell that a product of sizes such as b * (n - 1) is never negative.
        if primitive.name == "slice" and set(params["strides"] or [1]) == {1}:
            shape = [limit - start for start, limit in zip(params["start_indices"], params["limit_indices"])]
        elif primitive.name == "pad":
            amounts = zip(inputs[0].shape, params["padding_config"])
            shape = [low + high + get_dilated_size(dim, gap + 1) for dim, (low, high, gap) in amounts]
        elif primitive.name in ("reshape", "broadcast_in_dim", "iota"):
            shape = params["new_sizes" if primitive.name == "reshape" else "shape"]
        else:
            raise
        avals = ShapedArray(tuple(shape), inputs[0].dtype if inputs else params["dtype"])
    return [_strip_type(aval) for aval in (avals if primitive.multiple_results else [avals])]


def _strip_type(aval: object) -> ShapedArray:
    """Return the abstract value without weak typing or sharding, which mean nothing once a function is traced."""
    if not isinstance(aval, ShapedArray):  # a token
        return ShapedArray((0,), np.dtype(bool))
    return ShapedArray(aval.shape, aval.dtype) if aval.weak_type or not aval.sharding.mesh.empty else aval


def _is_constant(
    primitive: Primitive, inputs: Sequence[Value], params: Mapping[str, object], avals: Sequence[ShapedArray]
) -> bool:
    return (
        all(x.node.is_constant for x in inputs)
        and constant_folding.has_evaluator(primitive)
        and all(is_static(aval.shape) and isinstance(aval.dtype, np.dtype) for aval in avals)
        and not any(map(_is_symbolic, params.values()))
        and constant_folding.can_evaluate(inputs, [aval.size for aval in avals])
    )


def _is_symbolic(param: object) -> bool:
    return any(map(_is_symbolic, param)) if isinstance(param, (tuple, list)) else jax.export.is_symbolic_dim(param)


def _make_hashable(param: object) -> Any:
    if isinstance(param, dict):
        return tuple([(name, _make_hashable(item)) for name, item in param.items() if item is not None])
    if isinstance(param, (tuple, list)):
        return tuple([item if type(item) is int else _make_hashable(item) for item in param])
    return param if type(param).__hash__ is not None else _Identity(param)


@dataclass(eq=False)
class _Identity:
    """Makes an unhashable parameter equal to nothing but itself."""

    param: object


def get_builder() -> Builder:
    return _current.get()


def has_multiple_uses(value: Value) -> bool:
    """Return whether another op uses `value` too, so that fusing its producer would save nothing."""
    return _current.get().use_counts[value] > 1


def build_graph(function: Callable[..., Sequence[Array]], inputs: Sequence[Value]) -> Graph:
    """Trace `function` on the new `inputs`. It returns a flat sequence, and may close over constants."""
    outer = _current.get(None)
    inner = Builder(RuleSet(), outer.location if outer else None)
    return Graph(tuple(inputs), tuple(map(inner.stage_value, inner.call(function, *inputs))))


def inline_graph(graph: Graph, *args: Array) -> list[Value]:
    """Add a graph's operations to the graph that is being built."""
    current = _current.get()
    return graph.interpret([current.stage_value(arg) for arg in args], current.copy)
