"""Type legalization: computing the dtypes that a target lacks in the storage types of `frontend.storage_types`."""

from noxla.ir.graph import Graph
from noxla.passes.legalize.types.convert import convert_to_storage_dtypes
from noxla.passes.legalize.types.expand import expand_compound_types
from noxla.passes.legalize.types.loop_ranges import infer_loop_ranges


def legalize_types(graph: Graph) -> Graph:
    """Return the same function on the target's dtypes, with one value for each input and output."""
    return convert_to_storage_dtypes(infer_loop_ranges(expand_compound_types(graph)))
