#!/usr/bin/env python3
"""Runs mxq's GGUF files in llama.cpp.

A tiny random model of each architecture must predict the same in FP4 as its dequantized copy does. That fails if
llama.cpp ignores a global scale, or applies it after a bias. Then a trained model must answer a question, and must be
closer to its original than llama.cpp's own MXFP4 is.
"""

import argparse
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf_models
import huggingface_hub
import mxq
import numpy as np
import transformers
from tiny_models import Mismatch

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
LICENSE = Path(__file__).parents[2] / "LICENSE"
TINY: list[tuple[str, dict[str, Any]]] = [(model_type, {}) for model_type in gguf_models.ARCHITECTURES]
TINY += [("llama", {"attention_bias": True, "mlp_bias": True})]
# llama.cpp rounds the activations of an FP4 layer to 8 bits, which gives up to a tenth of this.
MOST_DIVERGENCE = 1e-3


class LlamaCpp:
    def __init__(self, programs: Path, work: Path) -> None:
        self._programs, self._logits, self.text = programs, work / "logits", work / "text"
        self.text.write_text(3 * LICENSE.read_text())
        self._reference = np.empty(0)

    def run(self, program: str, *arguments: object) -> str:
        command = [str(self._programs / program), *map(str, arguments)]
        command += ["1"] if program == "llama-quantize" else ["--threads", "1"]  # Idle threads would spin.
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise Mismatch(f"{program}: {done.stderr[-1000:]}")
        return done.stdout

    def set_reference(self, model: Path) -> None:
        self._reference = self._log_probabilities(model)

    def divergence(self, model: Path) -> float:
        """llama-perplexity would compute this too, but on a tiny model it may exit before its log is written."""
        differences = self._reference - self._log_probabilities(model)
        return round(float((np.exp(self._reference) * differences).sum(axis=1).mean()), 6)

    def _log_probabilities(self, model: Path) -> np.ndarray:
        """After a header and the tokens, the file has a scale, an offset and 16-bit codes for each position."""
        flags = ["--file", self.text, "--chunks", 1, "-c", 256, "--kl-divergence-base", self._logits]
        self.run("llama-perplexity", "-m", model, *flags)
        stored = self._logits.read_bytes()
        length, vocabulary, chunks = struct.unpack_from("<3i", stored, 8)
        row = np.dtype([("scale", "<f4"), ("offset", "<f4"), ("codes", "<u2", vocabulary + vocabulary % 2)])
        rows = np.frombuffer(stored, row, offset=20 + 4 * length * chunks)
        return rows["codes"][:, :vocabulary] * rows["scale"][:, None].astype(float) + rows["offset"][:, None]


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
    llama.run("llama-imatrix", "-m", source, "-f", llama.text, "-c", 256, "--chunks", 1, "--no-ppl", "-o", imatrix)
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
