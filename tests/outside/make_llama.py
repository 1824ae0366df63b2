# /// script
# requires-python = ">=3.11"
# dependencies = ["accelerate==1.16.0", "compressed-tensors==0.21.0", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Writes tests/data/llama: a tiny model with random weights, and the logits that transformers computes with it.

For each format, transformers loads what build/bin/mxq makes of the model. Run it from the project's folder with
`uv run`, or with the versions above installed.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import torch
from transformers import CompressedTensorsConfig, LlamaConfig, LlamaForCausalLM

FOLDER = Path("tests/data/llama")
FORMATS = ["mxfp4", "nvfp4", "mxfp6_e2m3", "mxfp8_e4m3", "fp8_row"]
TOKENS = [(7 * i * i + 3 * i + 1) % 24 for i in range(40)]


def build() -> LlamaForCausalLM:
    """Weights are large enough for attention to tell positions apart."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=24,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        attention_bias=True,
        rope_parameters={"rope_type": "default", "rope_theta": 500.0},
    )
    model = LlamaForCausalLM(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1 if "norm" in name else 0, std=0.5 if "embed" in name else 0.12)
    return model.bfloat16()


@torch.inference_mode()
def logits_of(folder: Path, **options: object) -> list[list[float]]:
    model = LlamaForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, **options).float()
    return model(torch.tensor([TOKENS])).logits[0].double().round(decimals=3).tolist()


def main() -> None:
    build().save_pretrained(FOLDER)
    (FOLDER / "generation_config.json").unlink()
    logits = {"plain": logits_of(FOLDER)}
    for name in FORMATS:
        with tempfile.TemporaryDirectory() as scratch:
            packed = Path(scratch) / "packed"
            flags = ["--format", name, "--layout", "compressed-tensors"]
            subprocess.run(["build/bin/mxq", "quantize", FOLDER, "-o", packed, *flags], check=True)
            logits[name] = logits_of(packed, quantization_config=CompressedTensorsConfig(dequantize=True))
    recording = json.dumps({"tokens": TOKENS, "logits": logits}, separators=(",", ":"))
    FOLDER.with_suffix(".expected.json").write_text(recording + "\n")


if __name__ == "__main__":
    main()
