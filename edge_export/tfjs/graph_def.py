"""Serializes a graph as a GraphDef in protobuf's JSON form. After the export passes each node becomes one NodeDef."""

import base64
from collections.abc import Container, Sequence

import numpy as np

from edge_export.export_passes import run_export_passes
from edge_export.io.weights import WeightStore
from noxla.ir.graph import Graph
from noxla.targets.tfjs.host_placement import Placement
from noxla.targets.tfjs.target import TFJS, get_export_passes
from noxla_rules.value import CONSTANT, Node, Shape, Value, get_splat_value, is_static

type Message = dict[str, object]

DTYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "bool": "DT_BOOL"}
# The TF.js op with a bias or an activation, and the one without, which has less overhead.
_FUSED_OPS = {
    "FusedMatMul": ("_FusedMatMul", "MatMul"),
    "FusedConv2D": ("_FusedConv2D", "Conv2D"),
    "FusedDepthwiseConv2D": ("FusedDepthwiseConv2dNative", "DepthwiseConv2dNative"),
}
# The ops whose result is float32 unless this attribute says otherwise.
_RESULT_TYPE_ATTRIBUTES = {"Fill": "T", "Range": "Tidx"}


def _encode_attribute(value: object) -> Message:
    match value:
        case bool():
            return {"b": value}
        case int() | np.integer():
            return {"i": str(value)}
        case float():
            return {"f": value}
        case str():
            return {"s": base64.b64encode(value.encode()).decode()}
        case np.dtype():
            return {"type": DTYPES[value.name]}
        case dict():
            return value
        case list() | tuple():
            items = [_encode_attribute(item) for item in value]
            return {"list": {field: [item[field] for item in items] for field in (items[0] if items else ())}}
    raise TypeError(f"The attribute value={value!r} has no GraphDef encoding.")


def encode_shape(shape: Shape) -> Message:
    return {"dim": [{"size": str(dim if is_static(dim) else -1)} for dim in shape]}


def create_node_def(name: str, op: str, inputs: Sequence[str] = (), /, **attrs: object) -> Message:
    return {"name": name, "op": op, "input": list(inputs), "attr": {k: _encode_attribute(v) for k, v in attrs.items()}}


class GraphDefBuilder:
    """Collects the functions and weights of one model. `workaround_ops` are the ops that get a float workaround."""

    def __init__(self, workaround_ops: Container[str]) -> None:
        self._passes = get_export_passes(workaround_ops)
        # By name prefix. A host constant ("s") is never merged with a weight ("w"), which would move it to the GPU.
        self._constants = {"w": WeightStore(), "s": WeightStore()}
        self.functions: list[Message] = []
        self._name_count = 0

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return {f"{prefix}{i}": x for prefix, store in self._constants.items() for i, x in enumerate(store.arrays)}

    def create_name(self) -> str:
        """Return a name that is unique across functions, because TF.js keeps all constants in one namespace."""
        self._name_count += 1
        return f"n{self._name_count}"

    def encode_main_graph(self, graph: Graph, input_names: Sequence[str]) -> tuple[list[Message], list[str]]:
        """Run the export passes on the main graph, and return its NodeDefs and the names of its outputs."""
        return self._encode_graph(run_export_passes(graph, self._passes, TFJS), input_names)

    def _encode_graph(self, graph: Graph, input_names: Sequence[str]) -> tuple[list[Message], list[str]]:
        node_defs: dict[str, Message] = {}
        host_nodes = Placement(graph).host_nodes

        def visit_node(node: Node, operands: list[str]) -> list[str]:
            if node.primitive is CONSTANT:
                prefix = "s" if node in host_nodes else "w"
                name = f"{prefix}{self._constants[prefix].add(np.asarray(node.params['value']))}"
                node_defs[name] = {"name": name, "op": "Const"}
            else:
                op, operands, attrs = self._encode_op(node, operands)
                name = self.create_name()
                node_defs[name] = create_node_def(name, op, operands, **attrs)
            return [f"{name}:{y.index}" if y.index else name for y in node.outputs]

        output_names = graph.interpret(input_names, visit_node)
        return list(node_defs.values()), output_names

    def _encode_op(self, node: Node, operands: list[str]) -> tuple[str, list[str], dict[str, object]]:
        """Return the TF.js op for `node`, the operands that it reads, and its attributes."""
        attrs: dict[str, object] = {
            name: {"func": {"name": self._add_function(param)}} if isinstance(param, Graph) else param
            for name, param in node.params.items()
            if name != "results"
        }
        op, activation = node.op, attrs.pop("activation", None)
        if op in _FUSED_OPS and activation is None and get_splat_value(node.inputs[2]) == 0:
            op, operands = _FUSED_OPS[op][1], operands[:2]
        elif op in _FUSED_OPS:
            op = _FUSED_OPS[op][0]
            attrs |= {"fused_ops": ["BiasAdd", *([activation] if activation else [])], "num_args": 1}
        if op == "ConcatV2":
            attrs["N"] = len(operands) - 1
        if op in _RESULT_TYPE_ATTRIBUTES:
            attrs[_RESULT_TYPE_ATTRIBUTES[op]] = node.outputs[0].dtype
        if "strides" in attrs:
            attrs["data_format"] = "NHWC"
        return op, operands, attrs

    def _add_function(self, graph: Graph) -> str:
        def encode_arguments(names: Sequence[str], values: Sequence[Value]) -> list[Message]:
            return [{"name": name, "type": DTYPES[x.dtype.name]} for name, x in zip(names, values)]

        name, input_names = self.create_name(), [self.create_name() for _ in graph.inputs]
        node_defs, output_names = self._encode_graph(graph, input_names)
        signature = {
            "name": name,
            "inputArg": encode_arguments(input_names, graph.inputs),
            "outputArg": encode_arguments(output_names, graph.outputs),
        }
        self.functions.append({"signature": signature, "nodeDef": node_defs, "ret": {y: y for y in output_names}})
        return name
