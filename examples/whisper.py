"""Whisper-tiny in Equinox, from a waveform to tokens. The spectrogram and the decoding loop are inside the model.

python examples/whisper.py [SPEECH.wav]
"""

import json
import subprocess
import tempfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from common import EXPORTERS, load_tokenizer, load_weights, parse_arguments
from huggingface_hub import hf_hub_download
from scipy.io import wavfile
from scipy.signal import resample_poly

import edge_export

REPOSITORY = "openai/whisper-tiny"
SAMPLE_RATE, SECONDS, LAYERS, HEADS, WIDTH, MAX_TOKENS = 16_000, 30, 4, 6, 384, 128
SENTENCE = "Hello, this is a test of speech recognition on a mobile phone."
tokenizer = load_tokenizer(REPOSITORY)
PROMPT = [tokenizer.token_to_id(f"<|{name}|>") for name in ("startoftranscript", "en", "transcribe", "notimestamps")]
END_TOKEN = tokenizer.token_to_id("<|endoftext|>")


class Whisper(eqx.Module):
    weights: dict[str, jax.Array]
    mel_filters: jax.Array

    def dense(self, x: jax.Array, name: str) -> jax.Array:
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, x: jax.Array, name: str) -> jax.Array:
        scale, shift = (self.weights[f"{name}layer_norm.{part}"] for part in ("weight", "bias"))
        return jax.nn.standardize(x, epsilon=1e-5, algorithm="stable") * scale + shift

    def project_heads(self, x: jax.Array, name: str, parts: str) -> list[jax.Array]:
        return [self.dense(x, f"{name}.{part}_proj").reshape(len(x), HEADS, -1).swapaxes(0, 1) for part in parts]

    def attend(self, name: str, q: jax.Array, k: jax.Array, v: jax.Array, mask: jax.Array = True) -> jax.Array:
        probabilities = jax.nn.softmax(jnp.where(mask, q @ k.mT / (WIDTH // HEADS) ** 0.5, -jnp.inf))
        return self.dense((probabilities @ v).swapaxes(0, 1).reshape(-1, WIDTH), f"{name}.out_proj")

    def feed_forward(self, x: jax.Array, layer: str) -> jax.Array:
        hidden = self.dense(self.norm(x, f"{layer}.final_"), f"{layer}.fc1")
        return x + self.dense(jax.nn.gelu(hidden, approximate=False), f"{layer}.fc2")

    def compute_spectrogram(self, wave: jax.Array) -> jax.Array:
        frames = jnp.pad(wave, 200, "reflect")[np.arange(len(wave) // 160)[:, None] * 160 + np.arange(400)]
        power = jnp.abs(jnp.fft.rfft(frames * np.hanning(401)[:-1].astype(np.float32))) ** 2
        log_mel = jnp.log10(jnp.maximum(power @ self.mel_filters.T, 1e-10))
        return jnp.maximum(log_mel, log_mel.max() - 8) / 4 + 1

    def encode(self, wave: jax.Array) -> jax.Array:
        x = self.compute_spectrogram(wave).T[None]
        for stride in (1, 2):
            kernel, bias = (self.weights[f"encoder.conv{stride}.{part}"] for part in ("weight", "bias"))
            x = jax.lax.conv_general_dilated(x, kernel, [stride], [(1, 1)]) + bias[:, None]
            x = jax.nn.gelu(x, approximate=False)
        x = x[0].T + self.weights["encoder.embed_positions.weight"]
        for layer in (f"encoder.layers.{index}" for index in range(LAYERS)):
            self_attn = f"{layer}.self_attn"
            x = self.feed_forward(
                x + self.attend(self_attn, *self.project_heads(self.norm(x, f"{self_attn}_"), self_attn, "qkv")), layer
            )
        return self.norm(x, "encoder.")

    def __call__(self, wave: jax.Array) -> jax.Array:
        """Return the tokens of 30 seconds of speech, padded with END_TOKEN."""
        audio, table = self.encode(wave), self.weights["decoder.embed_tokens.weight"]
        layers = [f"decoder.layers.{index}" for index in range(LAYERS)]
        encoder_caches = [self.project_heads(audio, f"{layer}.encoder_attn", "kv") for layer in layers]

        def step(state: tuple) -> tuple:
            position, tokens, caches = state
            x, updated = (table[tokens[position]] + self.weights["decoder.embed_positions.weight"][position])[None], []
            for layer, cache, memory in zip(layers, caches, encoder_caches):
                self_attn, cross_attn = f"{layer}.self_attn", f"{layer}.encoder_attn"
                q, *new_entries = self.project_heads(self.norm(x, f"{self_attn}_"), self_attn, "qkv")
                updated.append(
                    [jax.lax.dynamic_update_slice(old, new, (0, position, 0)) for old, new in zip(cache, new_entries)]
                )
                x += self.attend(self_attn, q, *updated[-1], jnp.arange(MAX_TOKENS) <= position)
                x += self.attend(
                    cross_attn, *self.project_heads(self.norm(x, f"{cross_attn}_"), cross_attn, "q"), *memory
                )
                x = self.feed_forward(x, layer)
            next_token = (self.norm(x, "decoder.")[0] @ table.T)[: END_TOKEN + 1].argmax()
            return (
                position + 1,
                tokens.at[position + 1].set(jnp.where(position + 1 < len(PROMPT), tokens[position + 1], next_token)),
                updated,
            )

        tokens = jnp.full(MAX_TOKENS, END_TOKEN).at[: len(PROMPT)].set(jnp.array(PROMPT))
        caches = [[jnp.zeros((HEADS, MAX_TOKENS, WIDTH // HEADS))] * 2] * LAYERS

        def is_unfinished(state: tuple) -> jax.Array:
            position, tokens, _ = state
            return (position + 1 < MAX_TOKENS) & (tokens[position] != END_TOKEN)

        return jax.lax.while_loop(is_unfinished, step, (0, tokens, caches))[1]


transcribe = Whisper(
    {name.removeprefix("model."): jnp.asarray(array) for name, array in load_weights(REPOSITORY).items()},
    jnp.array(json.loads(Path(hf_hub_download(REPOSITORY, "preprocessor_config.json")).read_bytes())["mel_filters"]),
)


def create_example_inputs(recording: str | None = None) -> tuple[np.ndarray]:
    """Load `recording`, which defaults to a sentence synthesized by espeak-ng."""
    with tempfile.TemporaryDirectory() as directory:
        if not recording:
            recording = f"{directory}/speech.wav"
            subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", recording, SENTENCE], check=True)
        rate, samples = wavfile.read(recording)
    wave = resample_poly(samples.reshape(len(samples), -1).mean(1), SAMPLE_RATE, rate)[: SAMPLE_RATE * SECONDS]
    return (np.pad(wave / np.abs(wave).max(), (0, SAMPLE_RATE * SECONDS - len(wave))).astype(np.float32),)


def export_model(path: Path, quantize: str | None = None, recording: str | None = None) -> edge_export.ExportedModel:
    return EXPORTERS[path.suffix](
        transcribe, create_example_inputs(recording), path, output_names=["tokens"], quantize=quantize
    )


if __name__ == "__main__":
    paths, quantize, recording = parse_arguments("whisper", __doc__, "a .wav file of English speech")
    for path in paths:
        model = export_model(path, quantize, recording)
        print(f"{model}\n  transcript:{tokenizer.decode(model(*create_example_inputs(recording)).tolist())}")
