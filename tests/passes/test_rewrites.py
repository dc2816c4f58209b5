"""Each rewrite produces the graph in its row of `rewrite_cases.CASES`. These tests compile, and run no runtime."""

import importlib
import pkgutil
import sys
from contextlib import contextmanager
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from noxla import compiler
from noxla.ir.graph import get_subgraphs
from noxla.passes import fuse, loops, simplify
from noxla.passes.loops.binary_search_ranges import infer_binary_search_ranges
from noxla.targets.tfjs import fold_unit_dims
from noxla.targets.tflite import small_tensors
from noxla_rules import registry
from passes.rewrite_cases import CASES, X
from support import lower_function

MONITORING_TOOL_ID = 4  # not one of the ids that Python reserves for debuggers, coverage and profilers


def format_ops(graph):
    """List the ops in order, as `op:activation[shape]{subgraph}`. A shape that equals the previous one is omitted."""
    items, previous_shape = [], graph.inputs[0].shape
    for node in graph.nodes:
        if node.op != "constant":
            shape, activation = node.outputs[0].shape, node.params.get("kind") or node.params.get("activation")
            item = f"{node.op}:{activation}" if activation else node.op
            item += "" if shape == previous_shape else str(list(shape)).replace(" ", "")
            items.append(item + "".join(f"{{{format_ops(subgraph)}}}" for subgraph in get_subgraphs(node)))
            previous_shape = shape
    return " ".join(items)


@contextmanager
def record_replacements(rewrite):
    """Yield a list that receives each result of `rewrite`, other than None or the graph that it was given."""
    monitoring, events, replacements, input_graphs = sys.monitoring, sys.monitoring.events, [], []

    def record_call(code, offset):
        input_graphs.append(sys._getframe(1).f_locals.get("graph"))

    def record_return(code, offset, result):
        if result is not input_graphs.pop() and result is not None:
            replacements.append(result)

    monitoring.use_tool_id(MONITORING_TOOL_ID, __name__)
    try:
        monitoring.register_callback(MONITORING_TOOL_ID, events.PY_START, record_call)
        monitoring.register_callback(MONITORING_TOOL_ID, events.PY_RETURN, record_return)
        monitoring.set_local_events(MONITORING_TOOL_ID, rewrite.__code__, events.PY_START | events.PY_RETURN)
        yield replacements
    finally:
        monitoring.free_tool_id(MONITORING_TOOL_ID)


def compile_with_callback(function, inputs, target, callback):
    """Compile `function`, and call `callback(pass_name, graph)` after each pass."""

    def add_callback(compiler_pass):
        def run_pass(graph):
            callback(compiler_pass.name, result := compiler_pass.run(graph))
            return result

        return replace(compiler_pass, run=run_pass)

    passes = list(map(add_callback, compiler.get_passes(compiler.TARGETS[target])))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "get_passes", lambda target: passes)
        lower_function(function, *inputs, target=target)


def get_qualified_name(rewrite):
    return f"{rewrite.__module__.rpartition('.')[2]}.{rewrite.__name__}"


def find_registered_rewrites():
    """Return the rules in the optimization modules' own tables, and those that they add to the shared tables."""
    modules = [fold_unit_dims, small_tensors]
    for package in (simplify, fuse, loops):
        submodules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        modules += [importlib.import_module(submodule.name) for submodule in submodules]
    return {
        entry.function
        for module in modules
        for table in vars(module).values()
        if isinstance(table, registry.RuleTable)
        for entries in table.rules.values()
        for entry in entries
        if table not in vars(registry).values() or entry.function.__module__ == module.__name__
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: get_qualified_name(case.rewrite))
def test_rewrite_produces_the_expected_graph(case):
    graphs = []

    def record_graph(pass_name, graph):
        if replacements:
            graphs.append((pass_name, graph))

    with record_replacements(case.rewrite) as replacements:
        compile_with_callback(case.function, case.inputs, case.target, record_graph)

    assert graphs, f"{get_qualified_name(case.rewrite)} did not fire"
    pass_name, graph = graphs[0]
    assert format_ops(graph) == case.expected, f"after {pass_name}:\n{graph}"


def test_binary_search_gets_the_range_of_its_table():
    graphs, table = {}, np.arange(300, dtype=np.float32)
    compile_with_callback(lambda x: jnp.searchsorted(table, x), X, "tflite", graphs.__setitem__)

    (scan,) = (node for node in graphs["match_fused_ops"].nodes if node.op == "graph_scan")
    assert [y.bounds for y in scan.outputs] == [(0, 300), (0, 300)]


def test_every_rewrite_has_a_case():
    # `infer_binary_search_ranges` replaces nothing, so it has the test above instead of a row.
    tested = {infer_binary_search_ranges, *(case.rewrite for case in CASES)}
    registered = find_registered_rewrites()

    assert sorted(map(get_qualified_name, registered - tested)) == []
    # Discovery misses no table: the only unregistered rewrites are the generic rule and the whole-graph ones.
    assert sorted(map(get_qualified_name, tested - registered)) == [
        "empty_tensors.fold_empty_tensors",
        "exactness.preserve_exact_results",
        "hoist.remove_dead_loop_results",
        "horizontal.fuse_horizontally",
        "slice_pushdown.push_down_slices",
    ]
