#!/usr/bin/env python3
"""Checks the example decoder against transformers on a real model in MXFP4, and times it on one thread."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from same_gguf import write_gguf
from transformers import AutoModelForCausalLM, AutoTokenizer, CompressedTensorsConfig

TEXT = (
    "A block of thirty-two numbers shares one scale, and each number keeps only a few bits of its own. The scale is a "
    "power of two, so applying it changes no digit. A model that is stored in this way takes a quarter of the memory, "
    "and since a computer spends most of its time waiting for that memory, the model also answers much sooner."
)
MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
MAX_DIVERGENCE = 0.01
PROMPT, DECODED, CONTEXTS = 128, 32, (128, 1024)
JOBS = [f"Prompt of {PROMPT}", *(f"Decoding after {context}" for context in CONTEXTS)]
REPEATS = 3

# Each baseline runs with each of these KV cache settings, and its best result for a job counts.
CACHES = [["-fa", "0"], ["-fa", "1"], ["-fa", "1", "-ctk", "q8_0", "-ctv", "q8_0"]]


def run(*command: object) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return result


@torch.inference_mode()
def check(decoder: Path, model: Path) -> bool:
    tokens = AutoTokenizer.from_pretrained(model)(TEXT).input_ids
    options = {"dtype": torch.bfloat16, "quantization_config": CompressedTensorsConfig(dequantize=True)}
    expected = AutoModelForCausalLM.from_pretrained(model, **options).float()(torch.tensor([tokens])).logits[0]
    passed = True
    for batch in (1, 9):
        lines = run(decoder, model, *tokens, "--logits", "--generate=1", f"--batch={batch}").stdout.splitlines()[:-1]
        found = torch.tensor([[float(word) for word in line.split()] for line in lines]).log_softmax(-1)
        wanted = expected[[*range(batch - 1, len(tokens) - 1, batch), -1]].log_softmax(-1)
        divergence = float(torch.nn.functional.kl_div(found, wanted, log_target=True, reduction="batchmean"))
        agreement = float((found.argmax(-1) == wanted.argmax(-1)).float().mean())
        print(f"Batches of {batch}: KL divergence from transformers {divergence:.5f}, same top token {agreement:.0%}")
        passed &= divergence < MAX_DIVERGENCE
    return passed


def time_decoder(decoder: Path, model: Path) -> Iterator[float]:
    """The first run of each job is a warm-up, as in llama-bench."""
    for phase, tokens in [("prompt", PROMPT), *(("decoding", context) for context in CONTEXTS)]:
        log = run(decoder, model, *range(tokens), f"--generate={DECODED + 1}", f"--repeat={REPEATS + 1}").stderr
        yield statistics.mean(float(rate) for rate in re.findall(rf"{phase}: (\S+)", log)[1:])


def time_baseline(program: Path, is_ik: bool, model: Path, cache: list[str]) -> Iterator[float]:
    jobs: list[list[object]] = [["-p", PROMPT, "-n", 0]]
    for context in CONTEXTS:
        decoding = ["-n", 0, "-gp", f"{context},{DECODED}"] if is_ik else ["-n", DECODED, "-d", context]
        jobs.append(["-p", 0, *decoding])
    repacking = ["-rtr", 1] if is_ik else []
    for job in jobs:
        output = run(program, "-m", model, "-t", 1, "-r", REPEATS, "-o", "json", *repacking, *cache, *job).stdout
        yield json.loads(output)[0]["avg_ts"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a model's id")
    parser.add_argument("--programs", type=Path, default=Path("build/bin"), help="has mxq and example_llama")
    parser.add_argument("--llama-cpp", type=Path, help="its llama-bench, built natively")
    parser.add_argument("--ik-llama-cpp", type=Path, help="its llama-bench, built natively")
    parser.add_argument("--rounds", type=int, default=3, help="how often each program is timed, in alternation")
    arguments = parser.parse_args()
    source = arguments.model
    if not Path(source).exists():
        files = [hf_hub_download(source, name) for name in MODEL_FILES]
        source = Path(files[0]).parent
    decoder = arguments.programs / "example_llama"
    baselines = {"llama.cpp": arguments.llama_cpp, "ik_llama.cpp": arguments.ik_llama_cpp}

    rates: dict[tuple[str, int], list[list[float]]] = defaultdict(list)  # By program and setting.
    with tempfile.TemporaryDirectory() as scratch:
        model, twin = Path(scratch) / "mxfp4", Path(scratch) / "mxfp4.gguf"
        flags = ["--format=mxfp4", "--layout=compressed-tensors", "--scale-rule=floor"]
        run(arguments.programs / "mxq", "quantize", source, "-o", model, *flags)
        if not check(decoder, model):
            print("FAILED")
            return 1
        write_gguf(model, twin)
        for _ in range(arguments.rounds):
            rates["mxq", 0].append(list(time_decoder(decoder, model)))
            for name, program in baselines.items():
                for setting, cache in enumerate(CACHES if program else []):
                    rates[name, setting].append(list(time_baseline(program, name != "llama.cpp", twin, cache)))

    best: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(JOBS))
    for (name, _), rounds in rates.items():
        best[name] = [max(rate, statistics.median(job)) for rate, *job in zip(best[name], *rounds, strict=True)]
    print(f"\n| Tokens per second | {' | '.join(JOBS)} |\n|---|{'--:|' * len(JOBS)}")
    for name, row in best.items():
        print(f"| {name} | {' | '.join(f'{rate:.0f}' for rate in row)} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
