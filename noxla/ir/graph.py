"""The graph between a jaxpr and TensorFlow: SSA nodes with JAX's primitives, types and source locations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive

from noxla_rules.value import CONSTANT, Dim, Node, Value

INPUT = Primitive("input")
# Replaces an op that has no lowering, so that conversion continues and reports all such ops together.
UNSUPPORTED_OP = Primitive("unsupported")


def get_subgraphs(node: Node) -> Iterator[Graph]:
    return (param for param in node.params.values() if isinstance(param, Graph))


def get_memory_key(array: np.ndarray) -> tuple[int, int]:
    """Return a key that is equal for an array and its transposes and reshapes."""
    return array.__array_interface__["data"][0], array.size


def make_input(shape: Sequence[Dim], dtype: np.dtype, bounds: tuple[int, int] | None = None) -> Value:
    value = Node(INPUT, (), {}, [ShapedArray(tuple(shape), dtype)]).outputs[0]
    value.bounds = bounds
    return value


@dataclass(frozen=True, eq=False)
class Graph:
    """A function. It is closed: a loop body gets all that it needs through its inputs, constants aside."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes that the outputs need, each after its operands. Dead code is never listed."""
        seen = {value.node for value in self.inputs}
        order = []
        stack = [(value.node, False) for value in reversed(self.outputs)]
        while stack:
            node, expanded = stack.pop()
            if expanded:
                order.append(node)
            elif node not in seen:
                if node.primitive is INPUT:
                    raise AssertionError("a graph uses an input of another graph")
                seen.add(node)
                stack.append((node, True))
                stack.extend((value.node, False) for value in reversed(node.inputs) if value.node not in seen)
        return tuple(order)

    @cached_property
    def use_counts(self) -> Counter[Value]:
        """The number of nodes and outputs that use each value."""
        counts = Counter(value for node in self.nodes for value in set(node.inputs))
        counts.update(self.outputs)
        return counts

    @cached_property
    def users(self) -> Mapping[Value, list[Node]]:
        users_by_value = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                users_by_value[value].append(node)
        return users_by_value

    @cached_property
    def weight_use_counts(self) -> Counter[tuple[int, int]]:
        """The number of nodes that use each block of constant memory, including the nodes of subgraphs."""
        constants = (x for node in self.walk() for x in node.inputs if x.node.primitive is CONSTANT)
        return Counter(get_memory_key(x.params["value"]) for x in constants if x.size > 256)

    def walk(self) -> Iterator[Node]:
        """Yield every node, including those of subgraphs."""
        for node in self.nodes:
            for subgraph in get_subgraphs(node):
                yield from subgraph.walk()
            yield node

    def interpret[T](self, arguments: Sequence[T], visit: Callable[[Node, list[T]], Sequence[T]]) -> list[T]:
        """Evaluate the graph in any domain: `visit(node, operands)` returns the node's results."""
        env = dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            env.update(zip(node.outputs, visit(node, [env[value] for value in node.inputs]), strict=True))
        return [env[value] for value in self.outputs]

    def __str__(self) -> str:
        names = {value: f"in{index}" for index, value in enumerate(self.inputs)}
        lines = ["graph " + ", ".join(f"{names[value]}:{value.aval.str_short()}" for value in self.inputs)]
        for number, node in enumerate(self.nodes):
            if node.primitive is CONSTANT:
                array = node.params["value"]
                names[node.outputs[0]] = str(array.tolist()) if array.size <= 4 else f"const{list(array.shape)}"
                continue
            names.update({value: f"v{number}" + "'" * value.index for value in node.outputs})
            results = ", ".join(f"{names[value]}:{value.aval.str_short(True)}" for value in node.outputs)
            params = [
                f"{key}={param}"
                for key, param in node.params.items()
                if param is not None and key != "results" and not isinstance(param, Graph)
            ]
            lines.append(f"  {results} = {node.op}({', '.join([*(names[x] for x in node.inputs), *params])})")
            lines.extend(f"    {line}" for subgraph in get_subgraphs(node) for line in str(subgraph).splitlines())
        return "\n".join([*lines, "  return " + ", ".join(names[value] for value in self.outputs)])
