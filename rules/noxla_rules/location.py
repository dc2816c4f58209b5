"""Source locations in the user's code."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jax.extend.core import JaxprEqn

from noxla_rules.internals.tracing import get_user_frames

_OWN_PACKAGES = ("noxla", "noxla_rules", "edge_export")
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


@cache
def is_noxla_file(name: str) -> bool:
    directories = (Path(spec.origin).parent for spec in map(find_spec, _OWN_PACKAGES) if spec and spec.origin)
    return any(map(Path(name).is_relative_to, directories))


def is_user_file(name: str) -> bool:
    return not (name.startswith("<frozen") or is_noxla_file(name)) and _LIBRARY_DIRECTORIES.isdisjoint(Path(name).parts)


@dataclass(frozen=True, eq=False)
class Location:
    """An equation of the user's jaxpr, and the call that it is inside."""

    equation: JaxprEqn
    caller: Location | None

    @property
    def operation(self) -> str:
        operands = ", ".join(operand.aval.str_short() for operand in self.equation.invars)
        return f"{self.equation.primitive.name}({operands})"

    @cached_property
    def scope(self) -> str:
        """The enclosing `jax.named_scope` names, joined by slashes."""
        parts = (self.caller.scope if self.caller else "", str(self.equation.source_info.name_stack))
        return "/".join(part for part in parts if part)

    @property
    def line(self) -> str:
        """`model.py:41 in Encoder.__call__`: the user's innermost frame, or failing that a library's."""
        frames = [frame for frame in self._get_frames() if not is_noxla_file(frame.file_name)]
        user_frames = [frame for frame in frames if is_user_file(frame.file_name)]
        frame = next(iter(user_frames or frames), None)
        return f"{frame.file_name}:{frame.start_line} in {frame.function_name}" if frame else "an unknown line"

    def _get_frames(self) -> list[Any]:
        traceback = self.equation.source_info.traceback
        return [*get_user_frames(traceback), *(self.caller._get_frames() if self.caller else ())]

    def __str__(self) -> str:
        return f"{self.line} (scope {self.scope})" if self.scope else self.line
