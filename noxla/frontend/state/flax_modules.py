"""Protecting the Flax modules that a traced function refers to.

A bound Linen module updates its mutable collections and RNG counters in place, even under a trace. NNX rejects
updates itself, but a rejected `nnx.jit` or other NNX transformation leaves the module without attributes.
"""

import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from noxla.frontend.state.markers import mark_write
from noxla_rules.location import is_user_file

# Bounds the search, because a function may refer to a large data set.
_MAX_VISITED_OBJECTS = 100_000


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module_name), class_name, ()))


def _list_references(value: Any) -> Iterable[Any]:
    """Return the objects through which a call of `value` may reach a module."""
    if type(value) in (tuple, list, dict):
        return list(value.values()) if type(value) is dict else value
    if type(value) is functools.partial:
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__self__, value.__func__
    if inspect.isfunction(value):
        references = [value.__defaults__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                references.append(cell.cell_contents)
        if is_user_file(value.__code__.co_filename):
            references += map(value.__globals__.get, value.__code__.co_names)
        return references
    is_model = _is_instance(value, "flax.nnx", "Pytree") or (callable(value) and not inspect.isclass(value))
    return list(getattr(value, "__dict__", {}).values()) if is_model else ()


def _find_reachable_objects(function: object) -> Iterable[Any]:
    visited: dict[int, Any] = {}
    pending = deque([function])
    while pending and len(visited) < _MAX_VISITED_OBJECTS:
        if id(value := pending.popleft()) not in visited:
            visited[id(value)] = value
            pending.extend(_list_references(value))
    return visited.values()


def _list_nested_dicts(root: dict[Any, Any], path: str) -> Iterator[tuple[str, dict[Any, Any]]]:
    yield path, root
    for key, value in root.items():
        if isinstance(value, dict):
            name = key[-1] if isinstance(key, tuple) else key  # a child's RNG counters have the key (token, name)
            yield from _list_nested_dicts(value, f"{path}/{name}".lstrip("/"))


def _get_linen_state(scope: Any) -> dict[str, Any]:
    """Return the variables and the nonzero RNG counters of a root scope, by their descriptions."""
    state = {}
    for kind, root in (("variable", scope._variables), ("RNG stream", scope.rng_counters)):
        for path, entries in _list_nested_dicts(root, ""):
            for name, value in entries.items():
                if not isinstance(value, dict) and not (type(value) is int and value == 0):
                    state[f"the Flax {kind} {f'{path}/{name}'.lstrip('/')!r}"] = value
    return state


@contextmanager
def protect_flax_modules(function: object) -> Iterator[None]:
    """Mark each write to a Linen module that `function` refers to. After a write or an error, restore its modules."""
    objects = _find_reachable_objects(function) if "flax" in sys.modules else ()
    scopes = [x.scope.root for x in objects if _is_instance(x, "flax.linen", "Module") and x.scope is not None]
    states = [_get_linen_state(scope) for scope in scopes]
    roots = [root for scope in scopes for root in (scope._variables, scope.rng_counters)]
    dicts = [entries for root in roots for _, entries in _list_nested_dicts(root, "")]
    dicts += [vars(x) for x in objects if _is_instance(x, "flax.nnx", "Pytree")]
    snapshots = [entries.copy() for entries in dicts]
    needs_restore = True
    try:
        yield
        written = [
            description
            for scope, state in zip(scopes, states)
            for description, value in _get_linen_state(scope).items()
            if value is not state.get(description)
        ]
        for description in written:
            mark_write(description)
        needs_restore = bool(written)
    finally:
        for entries, snapshot in zip(dicts, snapshots) if needs_restore else ():
            entries.clear()
            entries.update(snapshot)
