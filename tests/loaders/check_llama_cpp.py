#!/usr/bin/env python3
"""Runs mxq's GGUF files in llama.cpp.

A tiny random model of each architecture must predict the same in FP4 as its dequantized copy does. That fails if
llama.cpp ignores a global scale, or applies it after a bias. Then a trained model must answer a question, and must be
closer to its original than llama.cpp's own MXFP4 is.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf_models
import huggingface_hub
import mxq
import transformers
from tiny_models import Mismatch

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOCS = Path(__file__).parents[2] / "docs"
TINY: list[tuple[str, dict[str, Any]]] = [(model_type, {}) for model_type in gguf_models.ARCHITECTURES]
TINY += [("llama", {"attention_bias": True, "mlp_bias": True})]
# llama.cpp rounds the activations of an FP4 layer to 8 bits, which gives up to a tenth of this.
MOST_DIVERGENCE = 0.01


class LlamaCpp:
    def __init__(self, programs: Path, work: Path) -> None:
        self._programs, self._logits = programs, work / "logits"

    def run(self, program: str, *arguments: object) -> str:
        command = [str(self._programs / program), *map(str, arguments)]
        command += ["1"] if program == "llama-quantize" else ["--threads", "1"]  # Idle threads would spin.
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise Mismatch(f"{program}: {done.stderr[-1000:]}")
        return done.stdout

    def set_reference(self, model: Path) -> None:
        text = ["--file", DOCS / "getting-started.md", "--chunks", 2]
        self.run("llama-perplexity", "-m", model, "-c", 128, *text, "--kl-divergence-base", self._logits)

    def divergence(self, model: Path) -> float:
        flags = ["-c", 128, "--kl-divergence-base", self._logits, "--kl-divergence"]
        return float(re.findall(r"Mean +KLD: +(\S+)", self.run("llama-perplexity", "-m", model, *flags))[0])


def check_tiny(llama: LlamaCpp, work: Path, model_type: str, settings: dict[str, Any]) -> str:
    gguf_models.save_tiny(model_type, work / "tiny", **settings)
    gguf_models.write(work / "tiny", work / "tiny.gguf")
    found = {}
    for format in ("mxfp4", "nvfp4"):
        mxq.quantize_checkpoint(work / "tiny.gguf", work / "out.gguf", format, force=True)
        mxq.dequantize_checkpoint(work / "out.gguf", work / "plain.gguf", force=True)
        llama.set_reference(work / "plain.gguf")
        found[format] = llama.divergence(work / "out.gguf")
    if not all(each < MOST_DIVERGENCE for each in found.values()):
        raise Mismatch(f"KL divergences of {found}")
    return f"KL divergences from the dequantized copy: {found}"


def check_trained(llama: LlamaCpp, work: Path) -> str:
    source, imatrix, theirs, ours = (work / f"{name}.gguf" for name in ("source", "imatrix", "theirs", "ours"))
    gguf_models.write(Path(huggingface_hub.snapshot_download(TRAINED, allow_patterns=["*.json", "model.*"])), source)
    llama.set_reference(source)
    llama.run("llama-imatrix", "-m", source, "-f", DOCS / "models.md", "--chunks", 2, "--no-ppl", "-o", imatrix)
    llama.run("llama-quantize", "--pure", "--token-embedding-type", "q8_0", source, theirs, "MXFP4_MOE")
    found = {"llama.cpp's mxfp4": llama.divergence(theirs)}
    for format in ("mxfp4", "nvfp4"):
        mxq.quantize_checkpoint(source, ours, format, calibration=imatrix, force=True)
        found[format] = llama.divergence(ours)
    answer = llama.run(
        "llama-completion", "-m", ours, "-p", "The capital of France is", "-n", 8, "--temp", 0, "-no-cnv"
    )
    if "Paris" not in answer or not found["nvfp4"] < found["mxfp4"] < found["llama.cpp's mxfp4"]:
        raise Mismatch(f"{answer.strip()!r}, and KL divergences of {found}")
    return f"KL divergences from the original: {found}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama-perplexity and llama.cpp's other programs")
    programs = parser.parse_args().programs
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for model_type, settings in [*TINY, (TRAINED, {})]:
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            llama = LlamaCpp(programs, work)
            try:
                is_tiny = model_type != TRAINED
                result = check_tiny(llama, work, model_type, settings) if is_tiny else check_trained(llama, work)
            except Mismatch as error:
                failures, result = failures + 1, f"FAILED: {error}"
        print(f"{model_type:11} {result}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
