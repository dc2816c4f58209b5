"""Chat with SmolLM2-135M-Instruct, written in plain JAX with a key-value cache.

The .tflite file has `prefill` and `decode`, which share the weights. A TF.js model has one function, so there
`prefill` is used for both.

python examples/smollm.py [QUESTION]
"""

import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import load_tokenizer, load_weights, parse_arguments

import edge_export

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, HEADS, KV_HEADS, HEAD_WIDTH, CONTEXT_LENGTH, END_TOKEN = 30, 9, 3, 64, 256, 2
QUESTION = "What is the capital of France, and which river flows through it?"
weights, tokenizer = load_weights(REPOSITORY), load_tokenizer(REPOSITORY)
embedding_table = weights["model.embed_tokens.weight"]


def rms_norm(x: jax.Array, name: str) -> jax.Array:
    return x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[f"model.{name}.weight"]


def dense(x: jax.Array, name: str) -> jax.Array:
    return x @ weights[f"model.{name}_proj.weight"].T


def step(tokens: jax.Array, position: jax.Array, cache: jax.Array) -> dict[str, jax.Array]:
    """Process `tokens`, which start at `position`. Return the logits of the next token and the updated cache."""
    count = tokens.shape[0]
    positions = position + jnp.arange(count)
    angles = positions[:, None, None] * 100_000.0 ** -np.linspace(
        0, 1, HEAD_WIDTH // 2, endpoint=False, dtype=np.float32
    )
    cos, sin, mask = jnp.cos(angles), jnp.sin(angles), jnp.arange(CONTEXT_LENGTH) <= positions[:, None]

    def apply_rotary_embedding(heads: jax.Array) -> jax.Array:
        a, b = jnp.split(heads, 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = jnp.asarray(embedding_table)[tokens]
    for index in range(LAYERS):
        layer = f"layers.{index}"
        h = rms_norm(x, f"{layer}.input_layernorm")
        q, k, v = (dense(h, f"{layer}.self_attn.{part}").reshape(count, -1, HEAD_WIDTH) for part in "qkv")
        new_entries = jnp.stack([apply_rotary_embedding(k), v]).swapaxes(1, 2)
        cache = jax.lax.dynamic_update_slice(cache, new_entries[None], (index, 0, 0, position, 0))
        q = apply_rotary_embedding(q).reshape(count, KV_HEADS, HEADS // KV_HEADS, HEAD_WIDTH)
        scores = jnp.einsum("tsgd,scd->sgtc", q, cache[index, 0]) / HEAD_WIDTH**0.5
        attended = jnp.einsum("sgtc,scd->tsgd", jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)), cache[index, 1])
        x += dense(attended.reshape(x.shape), f"{layer}.self_attn.o")
        h = rms_norm(x, f"{layer}.post_attention_layernorm")
        x += dense(jax.nn.silu(dense(h, f"{layer}.mlp.gate")) * dense(h, f"{layer}.mlp.up"), f"{layer}.mlp.down")
    return {"logits": rms_norm(x[-1], "norm") @ embedding_table.T, "cache": cache}


def create_example_inputs(question: str = QUESTION) -> tuple[np.ndarray, np.int32, np.ndarray]:
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    cache = np.zeros((LAYERS, 2, KV_HEADS, CONTEXT_LENGTH, HEAD_WIDTH), np.float32)
    return np.int32(tokenizer.encode(prompt).ids), np.int32(0), cache


def export_model(path: Path, quantize: str | None = None) -> edge_export.ExportedModel:
    args, shapes, constraints = create_example_inputs(), ["n", None, None], [f"n <= {CONTEXT_LENGTH}"]
    if path.suffix == ".tfjs":
        return edge_export.to_tfjs(
            step, args, path, polymorphic_shapes=shapes, polymorphic_constraints=constraints, quantize=quantize
        )
    # The example for decode is realistic: its cache holds the preceding tokens.
    prompt = args[0]
    decode_args = prompt[-1:], np.int32(len(prompt) - 1), step(prompt[:-1], *args[1:])["cache"]
    return edge_export.to_tflite(
        {"prefill": step, "decode": step},
        {"prefill": args, "decode": decode_args},
        path,
        polymorphic_shapes={"prefill": shapes},
        polymorphic_constraints={"prefill": constraints},
        quantize=quantize,
    )


def generate_text(
    prefill: Callable, decode: Callable, question: str = QUESTION, max_tokens: int = 32
) -> tuple[str, float]:
    """Return the greedily decoded answer and the decoding speed in tokens per second."""
    prompt, position, cache = create_example_inputs(question)
    result, answer, times = prefill(prompt, position, cache), [], []
    while (token := int(result["logits"].argmax())) != END_TOKEN and len(answer) < min(
        max_tokens, CONTEXT_LENGTH - len(prompt)
    ):
        start = time.perf_counter()
        result = jax.block_until_ready(decode(np.int32([token]), np.int32(len(prompt) + len(answer)), result["cache"]))
        times.append(time.perf_counter() - start)
        answer.append(token)
    return tokenizer.decode(answer), 1 / np.median(times)


if __name__ == "__main__":
    paths, quantize, question = parse_arguments("smollm", __doc__, "a question")
    expected, _ = generate_text(step, step, question or QUESTION)
    print("JAX:", expected)
    for path in paths:
        model = export_model(path, quantize)
        functions = (model["prefill"], model["decode"]) if path.suffix == ".tflite" else (model, model)
        text, tokens_per_second = generate_text(*functions, question or QUESTION)
        comparison = "the same text" if text == expected else "other text"
        print(f"{model}\n  {tokens_per_second:.1f} tokens per second, {comparison}: {text}")
