"""The errors of a conversion."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """An operation that cannot be converted. `line` is its source location."""

    operation: str
    target: str
    line: str
    reason: str
    advice: str

    def __str__(self) -> str:
        header = f'cannot convert {self.operation} for target "{self.target}".'
        return "\n  ".join(filter(None, [header, self.line and f"at {self.line}", self.reason, self.advice]))


class UnsupportedError(NotImplementedError):
    """The function has operations that cannot be converted. `problems` lists each, with its source location."""

    def __init__(self, message: str, problems: tuple[Problem, ...] = (), sources: tuple[object, ...] = ()) -> None:
        super().__init__(message)
        self.problems = problems
        self.sources = sources

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (*self.args, self.problems)  # the sources hold tracebacks, which cannot be pickled


class LoweringError(Exception):
    """Raised by a rule that has no correct conversion. The verifier adds the primitive and the source location."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.advice = advice
