"""The rule tables that run together in each pass. Within a set, an earlier table has priority."""

from noxla.ir.builder import RuleSet
from noxla.passes.fuse import activations, dot_general, linear_conv, split_depthwise
from noxla.passes.legalize import ranks, scans
from noxla.passes.loops import binary_search_ranges, hoist
from noxla.passes.simplify import algebra, data_movement, fold_reshapes, kv_cache, reductions, sink_transposes
from noxla.passes.simplify.empty_tensors import fold_empty_tensors
from noxla_rules import registry
from noxla_rules.registry import RuleTable

MAX_ITERATIONS = 8

_BASE = RuleSet(generic_rules=(fold_empty_tensors,))
# These rules move no op, so that the matchers see formulas as the user wrote them.
_LOCAL = RuleSet((data_movement.rewrite, algebra.rewrite, activations.rewrite), _BASE.generic_rules, best_effort=True)
MATCHING = _LOCAL.extend(binary_search_ranges.rewrite, dot_general.rewrite, hoist.induction_variables)
DECOMPOSITION = _BASE.extend(registry.decomposition)
FUSION = _LOCAL.extend(
    reductions.rewrite, sink_transposes.rewrite, linear_conv.rewrite, kv_cache.rewrite, dot_general.resize_fusion
)
SPLITTING = FUSION.extend(split_depthwise.rewrite, linear_conv.splitting)
HOISTING = SPLITTING.extend(hoist.induction_variables, hoist.rewrite)
SCAN_EXPANSION = FUSION.extend(scans.expansion_rules)
LOWERED_CLEANUP = RuleSet((fold_reshapes.reshape_merging, fold_reshapes.rewrite), best_effort=True)


def make_lowering_rules(*target_tables: RuleTable) -> RuleSet:
    """Return the rules that turn primitives into TensorFlow ops, with a target's tables before the shared ones."""
    return _BASE.extend(
        ranks.rank_reduction, scans.expansion_rules, *target_tables, registry.lowering, registry.decomposition
    )
