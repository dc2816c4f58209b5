"""The errors that an export raises, besides `noxla.UnsupportedError`."""


class VerificationError(RuntimeError):
    """The written model's results differ from JAX's. The model was not published."""
