"""Describing a model's inputs and outputs to JavaScript: as data for the loader, and as TypeScript types."""

import ast
import json
import re
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jax.numpy as jnp
import numpy as np

from edge_export.signature.entry_point import EntryPoint, Port
from noxla_rules.value import Value, get_dtype_range

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Pow: "^", ast.GtE: ">=", ast.LtE: "<=", ast.Eq: "=="}
_TYPED_ARRAYS = {"float32": "Float32Array", "int32": "Int32Array", "uint32": "Uint32Array", "bool": "Uint8Array"}


def describe_interface(entry: EntryPoint) -> dict[str, Any]:
    return {
        "inputs": [_describe_port(entry, port, x) for port, x in zip(entry.inputs, entry.graph.inputs)],
        "outputs": [_describe_port(entry, port, y) for port, y in zip(entry.outputs, entry.graph.outputs)],
        "constraints": [{"text": text, "test": _parse_expression(text)} for text in entry.constraints],
    }


def _describe_port(entry: EntryPoint, port: Port, value: Value) -> dict[str, Any]:
    """`dtype` is JAX's dtype, `carrier` the storage dtype, and `elements` the dtype of the caller's typed array."""
    is_integer = jnp.issubdtype(port.dtype, np.integer)
    is_unsigned = value.dtype == np.int32 and (port.dtype == np.uint32 or not is_integer)  # Key data is uint32.
    description = {
        "name": port.name,
        "path": list(port.path),
        "dtype": str(port.dtype),
        "carrier": value.dtype.name,
        "elements": "uint32" if is_unsigned else value.dtype.name,
        "shape": [_parse_expression(str(dim)) for dim in value.shape],
        "shapeText": f"[{', '.join(map(str, value.shape))}]",
        "exampleShape": entry.get_example_shape(value.shape),
    }
    if value.dtype.kind != "f":
        description["range"] = get_dtype_range(np.dtype(np.uint32) if is_unsigned else port.dtype)
    return description


def _parse_expression(text: str) -> object:
    """Parse a dimension or constraint in JAX's syntax to a number, a variable name or `[operator, *operands]`."""

    def convert_node(node: ast.expr) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return name.removeprefix("_")
            case ast.UnaryOp(ast.USub(), operand):
                return ["-", 0, convert_node(operand)]
            case ast.UnaryOp(ast.UAdd(), operand):
                return convert_node(operand)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return [_OPERATORS[type(operator)], convert_node(left), convert_node(right)]
            case ast.Call(ast.Name(name), operands):
                return [name.removeprefix("_"), *map(convert_node, operands)]
        raise ValueError(f"Cannot parse the dimension expression {text!r}.")

    # The prefix lets a variable be named like one of Python's keywords.
    source = re.sub(r"\b(?=[^\W\d])", "_", text.strip()).replace("^", "**")
    return convert_node(ast.parse(source, mode="eval").body)


def generate_loader(shards: Sequence[str]) -> str:
    """Return the source of the loader. Bundlers copy the files that it names in `new URL(..., import.meta.url)`."""
    rows = "".join(f'  "{name}": new URL("./{name}", import.meta.url),\n' for name in dict.fromkeys(shards))
    return _read_template("loader.mjs").replace("const SHARDS = {};", f"const SHARDS = {{\n{rows}}};")


def generate_types(interface: dict[str, Any]) -> str:
    def format_output_type(port: dict[str, str]) -> str:
        return f"Result<{_TYPED_ARRAYS[port['elements']]}>"

    inputs = _format_tree_type([(port["path"], "Input") for port in interface["inputs"]])
    outputs = _format_tree_type([(port["path"], format_output_type(port)) for port in interface["outputs"]])
    return f"export type Inputs = {inputs};\nexport type Outputs = {outputs};\n\n{_read_template('loader.d.mts')}"


def _format_tree_type(leaves: Sequence[tuple[Sequence[str | int], str]]) -> str:
    """Return the TypeScript type of a pytree, given the path and the type of each leaf."""
    if leaves and not leaves[0][0]:
        return leaves[0][1]
    children: dict[Any, list[tuple[Sequence[str | int], str]]] = {}
    for (key, *rest), leaf in leaves:
        children.setdefault(key, []).append((rest, leaf))
    if children and all(isinstance(key, int) for key in children):
        items = [_format_tree_type(children[i]) if i in children else "undefined" for i in range(max(children) + 1)]
        return f"[{', '.join(items)}]"
    return (
        "{ "
        + "; ".join(f"{json.dumps(str(key))}: {_format_tree_type(child)}" for key, child in children.items())
        + " }"
    )


def _read_template(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
