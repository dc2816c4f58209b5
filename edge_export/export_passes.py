"""The last stage of compilation: the passes that turn a compiled graph into the one that a writer serializes.

They depend on what only an export knows: the declared dtypes, the quantized weights and the example's sizes.
Analyses such as the TF.js backend list describe the graph before them.
"""

from collections.abc import Sequence
from dataclasses import replace

from noxla.compiler import run_pass, use_default_jax_config
from noxla.ir.graph import Graph
from noxla.ir.rewriter import Pass
from noxla.ir.verifier import verify_legality
from noxla.targets.base import Target


def run_export_passes(graph: Graph, passes: Sequence[Pass], target: Target) -> Graph:
    """Run `passes`, and check the legality of the result against `target.ops` and `target.export_ops`."""
    with use_default_jax_config():
        for export_pass in passes:
            graph = run_pass(export_pass, graph)
    errors = target.find_illegal_nodes(graph) if target.find_illegal_nodes else {}
    verify_legality(graph, replace(target, ops={**target.ops, **target.export_ops}), errors)
    return graph
