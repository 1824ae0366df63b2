#!/usr/bin/env python3
"""Quantizes tiny models of many architectures, and checks that no loader fails silently.

Each output must load in transformers as its dequantized copy does, and follow vLLM's rules, unless mxq refused to write
it, or the loader raises an error and mxq said that it would.
The dequantized copy must itself load, be close to the original, and equal --fake. mxq.transformers must load every
output, and give the results of the dequantized copy.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import packed_models
import tiny_models
import torch
import transformers
import vllm_rules
from tiny_models import Mismatch, distance

PACKED = ["--layout", "compressed-tensors", "--format"]
VARIANTS = {
    **{
        name: [*PACKED, name]
        for name in ("nvfp4", "mxfp4", "mxfp6_e2m3", "mxfp8_e4m3", "fp8_row", "fp8_tensor", "fp8_tile")
    },
    "activations": [*PACKED, "fp8_row", "--activations", "dynamic"],
    "mixed": [*PACKED, "mxfp4", "--format-for", r"(o_proj|out_proj|\.o|\.dense)\.weight=fp8_row"],
    "first layer left": [*PACKED, "mxfp8_e4m3", "--exclude", r"(layers?|h|block)\.0\."],
    "all included": [*PACKED, "fp8_row", "--include", "."],
    "gpt-oss": ["--layout", "gpt-oss", "--format", "mxfp4"],
    "default": ["--format", "nvfp4"],
    "own layout": ["--layout", "mxq", "--format", "mxfp4", "--scale-rule", "floor"],
    "own nvfp4, all included": ["--layout", "mxq", "--format", "nvfp4", "--include", "."],
    "for vLLM": [*PACKED, "nvfp4", "--loader", "vllm"],
    "own experts": ["--layout", "mxq", "--format", "mxfp4", "--include", r"experts\.|put_linear"],
}
QUICK_TYPES = [
    "llama",
    "gpt2",
    "qwen3_moe",
    "llama4_text",
    "gpt_oss",
    "gemma3",
    "qwen2_vl",
    "whisper",
    "bert",
    "mamba2",
]
QUICK_VARIANTS = ["default", "mxfp6_e2m3", "fp8_row", "mixed", "gpt-oss", "own layout"]

# transformers rounds FP8's float scales to bfloat16. Quantizing itself moves a weight by 2% to 12%.
WEIGHT_TOLERANCE = 0.01
OUTPUT_TOLERANCE = 0.05
MOST_QUANTIZATION_ERROR = 0.25


def from_pretrained(original: Any, folder: Path, **options: object) -> tuple[Any, dict[str, Any]]:
    return type(original).from_pretrained(folder, dtype=torch.bfloat16, output_loading_info=True, **options)


def require_all_keys(report: dict[str, Any]) -> None:
    for kind in ("missing_keys", "unexpected_keys", "mismatched_keys"):
        if report[kind]:
            raise Mismatch(f"{kind} such as {min(report[kind])}")


def load(original: Any, folder: Path) -> Any:
    model, report = from_pretrained(original, folder)
    require_all_keys(report)
    return model


def compare_weights(model: Any, expected: Any, tolerance: float) -> None:
    found = model.state_dict()
    for name, weight in expected.state_dict().items():
        if name not in found and ".experts." in name:
            continue  # Llama 4's quantized experts are separate layers. The check of the output covers them.
        if not distance(found[name], weight) <= tolerance:
            raise Mismatch(f"{name} is off by {distance(found[name], weight):.2g}")


def transformers_fault(folder: Path, plain: Any, compares_output: bool, **options: object) -> str | None:
    """Returns the error that transformers raises on loading and running the model, if any."""
    try:
        with packed_models.without_the_plug_in(), contextlib.redirect_stderr(io.StringIO()):  # Progress bars.
            model, report = from_pretrained(plain, folder, **options)
            gap = distance(tiny_models.run(model), tiny_models.run(plain))  # This also decompresses the weights.
        require_all_keys(report)
        compare_weights(model, plain, WEIGHT_TOLERANCE)
        if compares_output and not gap <= OUTPUT_TOLERANCE:
            raise Mismatch(f"the output is off by {gap:.2g}")
    except Mismatch:
        raise  # No warning excuses a model that loads and is wrong.
    except Exception as error:  # A loader may raise any type of exception.
        return f"{type(error).__name__}: {str(error)[:120]}"
    return None


def check(program: Path, original: Any, source: Path, flags: list[str], unpacked: set[str]) -> str:
    """Returns "loads", "refused", "warned", or "raises" for mxq's own layout. A silent failure is a Mismatch.

    If mxq.transformers has to dequantize a weight, the model's type is added to `unpacked`.
    """

    def mxq(*arguments: object, must_succeed: bool = True) -> subprocess.CompletedProcess[str]:
        command = [str(program), *map(str, arguments), "--force"]
        return subprocess.run(command, capture_output=True, text=True, check=must_succeed)

    packed, copy, fake = (source.with_name(name) for name in ("packed", "copy", "fake"))
    outcome = mxq("quantize", source, "-o", packed, *flags, must_succeed=False)
    if outcome.returncode == 1 and outcome.stderr:
        return "refused"
    outcome.check_returncode()
    warnings = [line for line in outcome.stderr.splitlines() if "warning" in line]

    mxq("dequantize", packed, "-o", copy)
    if not packed_models.check(type(original), packed, copy):
        unpacked.add(original.config.model_type)
    if flags == VARIANTS["own layout"]:
        packed_models.check_quantizing(type(original), source, "mxfp4", packed)
    if "--loader" in flags:
        if (faults := vllm_rules.faults(packed)) and not any("warning: vLLM" in line for line in warnings):
            raise Mismatch(f"vLLM: {faults[0]}")
        return "loads"

    mxq("dequantize", packed, "-o", copy, "--dtype", "bf16")
    plain = load(original, copy)
    compare_weights(plain, original, MOST_QUANTIZATION_ERROR)
    has_activations = "--activations" in flags
    if not has_activations:
        mxq("quantize", source, "-o", fake, "--fake", *flags)
        compare_weights(load(original, fake), plain, 0)

    if "The layout is compressed-tensors" in outcome.stdout:
        faults = vllm_rules.faults(packed)
        if faults and not any(line.startswith("mxq: warning: vLLM") for line in warnings):
            raise Mismatch(f"vLLM: {faults[0]}")
    fault = transformers_fault(packed, plain, not has_activations)
    if "Only mxq can load" in outcome.stdout:
        if not fault:
            raise Mismatch("transformers loads mxq's own layout by itself")
        return "raises"
    warnings = [line for line in warnings if "transformers" in line]
    if fault and not warnings:
        raise Mismatch(fault)
    if fault and all("dequantize=True" in line for line in warnings):
        advised = transformers.CompressedTensorsConfig(dequantize=True)
        if fault := transformers_fault(packed, plain, not has_activations, quantization_config=advised):
            raise Mismatch(f"the advice fails: {fault}")
    return "warned" if warnings else "loads"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a subset, as in CI")
    parser.add_argument("--type", action="append", help="a model_type; may repeat; the default is all listed ones")
    parser.add_argument("--mxq", type=Path, default=Path("build/bin/mxq"))
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    all_types = " ".join(tiny_models.FAMILIES.values()).split()
    totals: Counter[str] = Counter()
    unpacked: set[str] = set()
    for model_type in arguments.type or (QUICK_TYPES if arguments.quick else all_types):
        original = tiny_models.build(model_type)
        results: dict[str, list[str]] = {}
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch) / "source"
            original.save_pretrained(source)
            for variant in QUICK_VARIANTS if arguments.quick else VARIANTS:
                if variant == "gpt-oss" and model_type != "gpt_oss":
                    continue
                try:
                    result = check(arguments.mxq, original, source, VARIANTS[variant], unpacked)
                except Mismatch as mismatch:
                    result = f"FAILED ({mismatch})"
                results.setdefault(result, []).append(variant)
                totals[result.split()[0]] += 1
        summary = "; ".join(
            f"{result}: {', '.join(names) if len(results) > 1 else 'all'}" for result, names in results.items()
        )
        print(f"{model_type:14} {summary}", flush=True)
    print(", ".join(f"{count} {result}" for result, count in totals.items()))
    print(f"mxq.transformers dequantized some weights of: {' '.join(sorted(unpacked)) or 'no model'}")
    return 1 if totals["FAILED"] or not totals["loads"] + totals["warned"] else 0


if __name__ == "__main__":
    sys.exit(main())
