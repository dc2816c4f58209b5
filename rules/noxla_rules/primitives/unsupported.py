"""The JAX primitives that have no conversion, each with a reason and advice."""

from noxla_rules.registry import UNSUPPORTED


def _register_unsupported(names: str, reason: str, advice: str) -> None:
    UNSUPPORTED.update(dict.fromkeys(names.split(), (reason, advice)))


_register_unsupported(
    "pure_callback io_callback buffer_callback",
    "It runs Python code, and an exported model has no Python to call.",
    "Write the function with jax.numpy, or apply it outside the exported model.",
)
_register_unsupported(
    "call_tf",
    "It calls a TensorFlow function, which only TensorFlow can run.",
    "Use noxla.convert, or write the function with jax.numpy.",
)
_register_unsupported(
    "pallas_call",
    "Without interpret=True, it runs a kernel that is compiled for one kind of device.",
    "Pass interpret=True to pallas_call, or register the kernel's reference with @noxla.decomposition.",
)
_register_unsupported(
    "ffi_call",
    "It runs a kernel that is compiled for one kind of device.",
    "Use the kernel's reference in jax.numpy, or register that with @noxla.decomposition.",
)
_register_unsupported(
    """
    cudnn_fusion scaled_matmul scaled_matmul_wrapper dot_product_attention_fwd dot_product_attention_bwd
    dot_product_attention_fp8_fwd dot_product_attention_fp8_bwd
    """,
    "It runs a cuDNN kernel.",
    'Ask for the portable form, as with implementation="xla" in jax.nn.dot_product_attention.',
)
_register_unsupported(
    "call_exported shape_assertion dimension_size",
    "It belongs to a function that jax.export has already turned into StableHLO.",
    "Convert the original function.",
)
_register_unsupported(
    """
    psend precv ragged_all_to_all all_gather_start all_gather_reduced_start all_gather_done
    psum_invariant_start psum_done reduce_scatter_start
    reduce_scatter_done all_to_all_start all_to_all_done ppermute_start ppermute_done
    dynamic_update_slice_async_start dynamic_update_slice_async_done
    """,
    "It schedules a transfer between devices, and a converted function runs on one.",
    "Use the plain, synchronous operation.",
)
_register_unsupported(
    "rng_uniform",
    "It draws from a generator that XLA keeps for itself, so no model could give JAX's numbers.",
    "Use jax.random with a key.",
)
_register_unsupported(
    "to_edtype from_edtype",
    "It converts to a dtype that a program has defined for itself.",
    "Pass the underlying array.",
)
_register_unsupported(
    "create_linear pin unpin",
    "It fixes a buffer's place in memory for a custom kernel.",
    "Use plain arrays or jax.new_ref.",
)
_register_unsupported(
    "custom_lin",
    "It is the forward-mode derivative of a custom_vjp function, which JAX cannot compute either.",
    "Use reverse mode, or give the function a custom_jvp.",
)
_register_unsupported(
    "unreachable custom_jvp_call_jaxpr zeros_like accum_grad_in_ref",
    "It is a placeholder that JAX removes while it differentiates, and JAX cannot run it either.",
    "Check that the function runs under jax.jit.",
)
