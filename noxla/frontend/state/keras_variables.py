"""Intercepting assignments to Keras variables, which would otherwise be left holding tracers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from noxla.frontend.state.markers import mark_seed_read, mark_write
from noxla_rules.internals.tracing import eval_context

_SEED_VARIABLE_NAME = "seed_generator_state"


def _describe_variable(variable: Any) -> str:
    return f"the Keras variable {variable.path!r}"


@contextmanager
def intercept_keras_writes() -> Iterator[None]:
    """Replace the current thread's assignments to Keras variables by markers."""
    keras: Any = sys.modules.get("keras")
    if not hasattr(keras, "StatelessScope") or keras.backend.backend() != "jax":
        yield
        return
    written_variables: dict[str, None] = {}

    class InterceptingScope(keras.StatelessScope):
        def add_update(self, update: tuple[Any, Any]) -> None:
            description = _describe_variable(update[0])
            written_variables[description] = None
            mark_write(description)

        def get_current_value(self, variable: Any) -> Any:
            value = self.original_scope.get_current_value(variable) if self.original_scope else None
            if variable.name != _SEED_VARIABLE_NAME:
                return value
            if value is None:
                with keras.StatelessScope():
                    value = variable.value
            # An RNN advances its seed in inference mode too, for dropout masks that it does not use.
            return mark_seed_read(value, _describe_variable(variable))

        def __exit__(self, *exception_info: Any) -> None:
            with eval_context():  # this initializes the variables created during tracing, which must be concrete
                super().__exit__(*exception_info)

    with InterceptingScope():
        yield
    for description in written_variables:  # a transformation such as jax.grad may have removed the first marker
        mark_write(description)
