"""Sentence embeddings from all-MiniLM-L6-v2 in Flax Linen, for any batch size and length.

python examples/minilm.py [SENTENCE]
"""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from common import EXPORTERS, load_tokenizer, load_weights, parse_arguments
from flax.traverse_util import unflatten_dict
from huggingface_hub import hf_hub_download

import edge_export

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH, HEADS, LAYERS = 384, 12, 6
SENTENCES = ["A man is eating bread.", "Someone has a slice of toast for breakfast.", "The stock market fell today."]


class Encoder(nn.Module):
    """Its layers have the checkpoint's names."""

    @nn.compact
    def __call__(self, ids: jax.Array) -> jax.Array:
        def dense(x: jax.Array, name: str, width: int = WIDTH) -> jax.Array:
            return nn.Dense(width, name=name)(x)

        def norm(x: jax.Array, name: str) -> jax.Array:
            return nn.LayerNorm(1e-12, name=f"{name}.LayerNorm")(x)

        tables = {"word": (30522, ids), "position": (512, jnp.arange(ids.shape[1])), "token_type": (2, jnp.int32(0))}
        rows = (nn.Embed(size, WIDTH, name=f"embeddings.{kind}_embeddings")(i) for kind, (size, i) in tables.items())
        x, is_token = norm(sum(rows), "embeddings"), ids > 0
        for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
            projections = (dense(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
            heads = (y.reshape(*ids.shape, HEADS, WIDTH // HEADS) for y in projections)
            attended = nn.dot_product_attention(*heads, mask=is_token[:, None, None]).reshape(x.shape)
            x = norm(x + dense(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
            hidden = nn.gelu(dense(x, f"{layer}.intermediate.dense", 4 * WIDTH), approximate=False)
            x = norm(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
        total = (x * is_token[..., None]).sum(1)
        return total / jnp.linalg.norm(total, axis=1, keepdims=True)


def convert_to_flax_layout(name: str, array: np.ndarray) -> tuple[tuple[str, str], jax.Array]:
    layer, _, part = name.rpartition(".")
    if part == "weight":
        part = "scale" if layer.endswith("LayerNorm") else "embedding" if layer.endswith("_embeddings") else "kernel"
    return (layer, part), jnp.asarray(array.T if part == "kernel" else array)


embed = Encoder().bind(
    {"params": unflatten_dict(dict(convert_to_flax_layout(*item) for item in load_weights(REPOSITORY).items()))}
)
tokenizer = load_tokenizer(REPOSITORY)


def create_example_inputs(sentences: list[str] = SENTENCES) -> tuple[np.ndarray]:
    rows = [np.trim_zeros(tokenizer.encode(sentence).ids) for sentence in sentences]
    return (np.int32([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows]),)


def export_model(path: Path, quantize: str | None = None) -> edge_export.ExportedModel:
    shapes = {"polymorphic_shapes": "batch, length", "polymorphic_constraints": ["length <= 512"]}
    return EXPORTERS[path.suffix](
        embed, create_example_inputs(), path, output_names=["embeddings"], quantize=quantize, **shapes
    )


def compute_onnx_embeddings(ids: np.ndarray) -> np.ndarray:
    """Return the embeddings of the published ONNX model, whose outputs are not pooled."""
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    feed = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    [states] = session.run(None, {name: x.astype(np.int64) for name, x in feed.items()})
    total = (states * (ids > 0)[..., None]).sum(1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


if __name__ == "__main__":
    paths, quantize, sentence = parse_arguments("minilm", __doc__, "a sentence to compare with three others")
    [ids] = create_example_inputs(
        [sentence or "He is having a sandwich for lunch at his desk, as on every other day.", *SENTENCES]
    )
    for path in paths:
        model = export_model(path, quantize)
        embeddings = model(ids)
        print(model)
        print(
            f"  largest difference from the ONNX model: {np.abs(embeddings - compute_onnx_embeddings(ids)).max():.1e}"
        )
        for other, similarity in zip(SENTENCES, embeddings[1:] @ embeddings[0]):
            print(f"  {similarity:5.2f}  {other}")
