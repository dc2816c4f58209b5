"""JAX's tracing machinery and source locations."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from jax._src import core, source_info_util

Trace: Any = core.Trace
set_current_trace = core.set_current_trace
eval_context = core.eval_context
get_user_frames = source_info_util.user_frames

if TYPE_CHECKING:

    class Tracer:
        """The array interface of JAX's tracers. mypy rejects any other attribute of a graph value."""

        size: int
        T = mT = real = imag = at = cast(Any, None)

        def __add__(self, other: object) -> Any: ...
        def __neg__(self) -> Any: ...
        def astype(self, *args: object, **kwargs: object) -> Any: ...
        def __iter__(self) -> Iterator[Any]: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __floordiv__ = __add__
        __mod__ = __pow__ = __matmul__ = __and__ = __or__ = __xor__ = __rshift__ = __getitem__ = __add__
        __rmatmul__ = __rand__ = __ror__ = __rxor__ = __rpow__ = __lshift__ = __add__
        __invert__ = __abs__ = __len__ = conj = __neg__
        reshape = swapaxes = sum = max = min = any = all = astype
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __add__

else:
    Tracer = core.Tracer


def get_scan_operand_counts(params: dict[str, Any]) -> tuple[int, int]:
    """Return the numbers of a scan's constant and carry operands."""
    consts, carry, _ = map(len, params["ft_in"].unpack())
    return consts, carry
