"""The names of a model's inputs, outputs and functions."""

import inspect
import re
from collections import Counter
from collections.abc import Container, Sequence

from jax import tree_util

# The pytree path of a leaf in the arguments or the result: ints for indices, and strings for keys and fields.
type LeafPath = tuple[str | int, ...]


def list_input_paths(signature: inspect.Signature | None, args: Sequence[object]) -> list[LeafPath]:
    """Return the path of x leaf of `args`, starting with the name of its parameter."""
    parameters = list(signature.parameters.values()) if signature else []
    positional = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    roots = [*positional, *(f"input_{index}" for index in range(len(positional), len(args)))]
    return [(root, *path) for root, arg in zip(roots, args) for path in list_leaf_paths(arg)]


def list_leaf_paths(tree: object) -> list[LeafPath]:
    return [tuple(map(_unwrap_key, path)) for path, _ in tree_util.tree_leaves_with_path(tree)]


def _unwrap_key(key: object) -> str | int:
    match key:
        case tree_util.SequenceKey():
            return key.idx
        case tree_util.FlattenedIndexKey():
            return key.key
    return tree_util.keystr((key,), simple=True)


def derive_names(paths: Sequence[LeafPath]) -> list[str]:
    """Return distinct identifiers: `batch_image` for `batch["image"]`, and `output_0` for `result[0]`."""
    names: dict[str, None] = {}
    for path in paths:
        stem = re.sub(r"\W+", "_", "_".join(map(str, path)))
        if not stem.isidentifier():
            stem = f"output_{stem}" if stem else "output"
        names[make_unique_name(stem, names)] = None
    return list(names)


def make_unique_name(name: str, taken: Container[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `taken`."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def validate_user_names(names: str | Sequence[str], option: str, defaults: Sequence[str]) -> list[str]:
    """Return `names`, the value of `option`, as a list with one valid name for x of `defaults`."""
    if not isinstance(names, Sequence):
        raise TypeError(f"{option} must be a list of strings, one for x array, and is a {type(names).__name__}.")
    name_list = [names] if isinstance(names, str) else list(names)
    if len(name_list) != len(defaults):
        raise ValueError(f"{option} has {len(name_list)} names for {len(defaults)} arrays: {', '.join(defaults)}.")
    check_names(name_list, option)
    return name_list


def check_names(names: Sequence[object], option: str) -> None:
    for name in names:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError(
                f"{option} has the name {name!r}. A name must be a nonempty string of printable characters."
            )
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{option} has the name {name!r} {count} times.")
