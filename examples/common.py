"""Helpers of the pretrained examples: Hugging Face downloads and argument parsing."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file
from tokenizers import CompiledTokenizer, Tokenizer

import edge_export

EXPORTERS = {".tflite": edge_export.to_tflite, ".tfjs": edge_export.to_tfjs}


def load_weights(repository: str) -> dict[str, np.ndarray]:
    stored = load_file(hf_hub_download(repository, "model.safetensors"))
    return {name: np.asarray(array, np.float32) for name, array in stored.items()}


def load_tokenizer(repository: str) -> CompiledTokenizer:
    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()


def parse_arguments(name: str, description: str | None, input_help: str) -> tuple[list[Path], str | None, str | None]:
    """Return the output path for each format, the quantization mode, and the user's input."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("input", nargs="?", help=input_help)
    parser.add_argument("--output-directory", type=Path, default=Path("build"), help="default: build")
    parser.add_argument("--quantize", choices=["float16", "int8"])
    options = parser.parse_args()
    return [options.output_directory / f"{name}{suffix}" for suffix in EXPORTERS], options.quantize, options.input
