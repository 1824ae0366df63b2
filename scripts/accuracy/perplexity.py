#!/usr/bin/env python3
"""Measures GPT-2's perplexity with its weights in each format; prints a Markdown table and plots the errors."""

import argparse
import json
import math
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# GPT-2's embeddings, to which the head is tied, stay as they are.
SELECTION = ["--exclude", "wte|wpe"]
WINDOW = 1024


@dataclass
class Row:
    name: str
    bits: float
    error: float
    perplexity: float


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@torch.inference_mode()
def perplexity(folder: Path, windows: torch.Tensor) -> float:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    losses = [model(window[None], labels=window[None], use_cache=False).loss.item() for window in windows]
    return math.exp(sum(losses) / len(losses))


def plot(rows: list[Row], baseline: float, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mxq", "font.size": 9})
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    for row, marker in zip(rows, "osD^v*Px+1", strict=True):
        left.plot(row.bits, row.error, marker, label=row.name)
        right.plot(row.bits, row.perplexity, marker)
    right.axhline(baseline, color="gray", linewidth=1, linestyle="--", label="unquantized")
    left.set(yscale="log", ylabel="relative squared error", title="Error of GPT-2's weights")
    right.set(ylabel="perplexity", title="Perplexity")
    for axes in (left, right):
        axes.set(xlabel="bits per weight")
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with openai-community/gpt2")
    parser.add_argument("text", type=Path, help="a UTF-8 text")
    parser.add_argument("--windows", type=int, default=8, help=f"how many windows of {WINDOW} tokens to take")
    parser.add_argument("--mxq", type=Path, default=Path("build/bin/mxq"))
    parser.add_argument("--plot", type=Path, help="where to draw the results")
    arguments = parser.parse_args()

    tokens = AutoTokenizer.from_pretrained(arguments.model).encode(arguments.text.read_text("utf-8"), verbose=False)
    if not 0 < arguments.windows <= len(tokens) // WINDOW:
        parser.error(f"--windows must be from 1 to {len(tokens) // WINDOW} for this text")
    windows = torch.tensor(tokens[: arguments.windows * WINDOW]).reshape(-1, WINDOW)
    totals = json.loads(run(arguments.mxq, "report", arguments.model, *SELECTION, "--json"))["totals"]

    baseline = perplexity(arguments.model, windows)
    print("| Format | Bits per weight | Perplexity | Change |\n|---|--:|--:|--:|")
    print(f"| unquantized | 32 | {baseline:.2f} | |", flush=True)
    rows = []
    for name, total in sorted(totals.items(), key=lambda item: -item[1]["bits_per_weight"]):
        with tempfile.TemporaryDirectory() as scratch:
            fake = Path(scratch) / "fake"
            run(arguments.mxq, "quantize", arguments.model, "-o", fake, "--format", name, "--fake", *SELECTION)
            row = Row(name, total["bits_per_weight"], total["relative_squared_error"], perplexity(fake, windows))
        print(f"| {name} | {row.bits:.2f} | {row.perplexity:.2f} | {row.perplexity / baseline - 1:+.1%} |", flush=True)
        rows.append(row)
    if arguments.plot:
        plot(rows, baseline, arguments.plot)


if __name__ == "__main__":
    main()
