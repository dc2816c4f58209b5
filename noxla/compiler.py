"""The pipeline from a jaxpr to a graph of TensorFlow ops that a target runs correctly."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax
from jax.extend.core import ClosedJaxpr

from noxla.frontend.jaxpr_importer import import_jaxpr
from noxla.ir.graph import Graph
from noxla.ir.rewriter import Pass, apply_rules, has_op, map_subgraphs
from noxla.ir.verifier import verify_legality
from noxla.passes import rule_sets
from noxla.passes.exactness import preserve_exact_results
from noxla.passes.fuse.horizontal import fuse_horizontally
from noxla.passes.legalize.pad_empty_axes import pad_empty_axes
from noxla.passes.legalize.types import legalize_types
from noxla.passes.loops.hoist import remove_dead_loop_results
from noxla.passes.rule_sets import MAX_ITERATIONS
from noxla.passes.simplify.slice_pushdown import push_down_slices
from noxla.targets.base import Target
from noxla.targets.tensorflow.target import PORTABLE, TENSORFLOW
from noxla.targets.tfjs.target import TFJS
from noxla.targets.tflite.target import TFLITE
from noxla_rules.context import use_target
from noxla_rules.registry import register_all_rules

TARGETS = {target.name: target for target in (TFLITE, TFJS, PORTABLE, TENSORFLOW)}
# Folding a scale into a matrix copies it, which would double the memory that a larger model takes to export.
_MAX_COPIED_BYTES = 1 << 30
_LOOP_OPS = ("graph_scan", "graph_while")

register_all_rules()


def get_passes(target: Target) -> list[Pass]:
    """Return the pipeline for `target`, in order."""
    return [
        Pass.from_rules("match_fused_ops", rule_sets.MATCHING),  # before decomposition takes the formulas apart
        Pass("preserve_exact_results", preserve_exact_results),  # the comparisons that remain are real decisions
        Pass.from_rules("decompose", rule_sets.DECOMPOSITION),
        Pass("legalize_types", legalize_types),
        Pass.from_rules("simplify_and_fuse", rule_sets.FUSION, MAX_ITERATIONS),
        Pass("restructure", _restructure_graph),
        Pass("split_linear_and_conv", _split_linear_and_conv, ("take", "broadcast_in_dim", "conv2d")),
        # After horizontal fusion, so that a cell's gates are hoisted as one matmul.
        Pass("hoist_from_loops", _hoist_from_loops, _LOOP_OPS),
        Pass.from_rules("expand_scans", rule_sets.SCAN_EXPANSION, MAX_ITERATIONS, ("graph_scan",)),
        *target.passes_before_lowering,
        Pass("pad_empty_axes", pad_empty_axes),
        Pass.from_rules("lower", rule_sets.make_lowering_rules(*target.lowering_rules)),
        *target.passes_after_lowering,
    ]


def _restructure_graph(graph: Graph) -> Graph:
    """Run the rewrites that need a whole graph, and simplify what they changed."""
    result = map_subgraphs(graph, lambda graph: fuse_horizontally(push_down_slices(remove_dead_loop_results(graph))))
    return graph if result is graph else apply_rules(result, rule_sets.FUSION, MAX_ITERATIONS)


def _split_linear_and_conv(graph: Graph) -> Graph:
    """In a graph with loops, `_hoist_from_loops` applies these rules together with its own."""
    return graph if has_op(graph, *_LOOP_OPS) else apply_rules(graph, rule_sets.SPLITTING, MAX_ITERATIONS)


def _hoist_from_loops(graph: Graph) -> Graph:
    return _restructure_graph(apply_rules(graph, rule_sets.HOISTING, MAX_ITERATIONS))


def compile_jaxpr(jaxpr: ClosedJaxpr, target: Target, shares_weights: bool = False) -> Graph:
    """Compile `jaxpr`. If NOXLA_PRINT_PASSES is set, print each pass's time and graph to stderr.

    Args:
        jaxpr: the traced function.
        target: the runtime to compile for.
        shares_weights: whether to leave matrices unmodified, so that several functions can store them once.

    Returns:
        A graph of legal ops, whose inputs and outputs have the target's storage types.

    Raises:
        UnsupportedError: listing every operation that cannot be converted.
    """
    is_huge = sum(getattr(x, "nbytes", 0) for x in jaxpr.consts) > _MAX_COPIED_BYTES
    with use_target(target, shares_weights or is_huge), use_default_jax_config():
        graph = run_pass(Pass("import_jaxpr", lambda _: import_jaxpr(jaxpr)), Graph((), ()))
        with jax.enable_x64(_has_64_bits(graph)):
            for compiler_pass in get_passes(target):
                if not compiler_pass.required_ops or has_op(graph, *compiler_pass.required_ops):
                    graph = run_pass(compiler_pass, graph)
    verify_legality(graph, target, target.find_illegal_nodes(graph) if target.find_illegal_nodes else {})
    return graph


def run_pass(compiler_pass: Pass, graph: Graph) -> Graph:
    start = time.perf_counter()
    graph = compiler_pass.run(graph)
    if os.environ.get("NOXLA_PRINT_PASSES"):
        print(f"# after {compiler_pass.name} ({(time.perf_counter() - start) * 1e3:.1f} ms)\n{graph}", file=sys.stderr)
    return graph


def _has_64_bits(graph: Graph) -> bool:
    values = [*graph.inputs, *(value for node in graph.walk() for value in node.outputs)]
    return any(dtype.name in ("int64", "uint64", "float64", "complex128") for dtype in {x.dtype for x in values})


@contextmanager
def use_default_jax_config() -> Iterator[None]:
    """The user's JAX config applied while their function was traced. It must not affect the rules."""
    with ExitStack() as stack:
        for setting in (
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.disable_jit(False),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.check_tracer_leaks(False),
            jax.default_matmul_precision(None),
            jax.transfer_guard("allow"),
        ):
            stack.enter_context(setting)
        yield
