"""Chooses a model's float workarounds. Without one, the model's backend list omits the backends that need it."""

import numpy as np

from edge_export.signature.entry_point import EntryPoint
from edge_export.tfjs import costs
from noxla.targets.tfjs.float_workarounds import FLOAT_WORKAROUNDS, needs_float_workaround

# The workarounds may add this fraction of a model's time on wasm, or this many seconds if that is more.
_MAX_TIME_FRACTION, _MIN_BUDGET_SECONDS = 0.05, 30e-6


def select_workarounds(entry: EntryPoint) -> set[str]:
    """Return the ops whose workarounds fit the time budget of `entry`. The cheapest are chosen first."""
    added_seconds = dict.fromkeys(FLOAT_WORKAROUNDS, 0.0)
    for node in filter(needs_float_workaround, entry.graph.walk()):
        workaround = FLOAT_WORKAROUNDS[node.op]
        element_seconds = costs.count_elements(entry, node) * workaround.seconds_per_element
        added_seconds[node.op] += workaround.added_op_count * costs.OP_SECONDS + element_seconds
    budget = max(_MIN_BUDGET_SECONDS, _MAX_TIME_FRACTION * costs.estimate_wasm_seconds(entry))
    ops = sorted(added_seconds, key=added_seconds.__getitem__)
    return {op for op, total in zip(ops, np.cumsum([added_seconds[op] for op in ops])) if total <= budget}
