#!/usr/bin/env python3
"""Times a transformers model on the CPU, unquantized and with packed weights. The variants take turns."""

import argparse
import statistics
import time
from typing import Any

import mxq.transformers
import torch
import transformers
from timing import keep_freed_memory

PROMPT, NEW_TOKENS = 128, 32


class Clock:
    """A streamer for `generate`, which passes it the prompt and then each new token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def rates(model: Any, prompt: torch.Tensor) -> tuple[float, float]:
    """The tokens per second of the prefill and of decoding."""
    clock = Clock()
    model.generate(prompt, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False, streamer=clock)
    prefill, *steps = (later - earlier for earlier, later in zip(clock.times, clock.times[1:], strict=False))
    return PROMPT / prefill, 1 / statistics.median(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an unquantized model: a folder, or a name on the Hugging Face Hub")
    parser.add_argument("--format", default="mxfp4")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="the best round of each variant counts")
    arguments = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(arguments.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    dtypes = "float32", "bfloat16"
    models = {
        dtype: transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype) for dtype in dtypes
    }
    variants: dict[str, dict[str, Any]] = {
        "": {},
        ", int8 activations": {"activations": "int8"},
        ", int8 activations, mxint8 head, float32": {
            "activations": "int8",
            "format_for": {"embed_tokens|lm_head": "mxint8"},
            "dtype": "float32",
        },
    }
    for name, options in variants.items():
        models[arguments.format + name] = mxq.transformers.from_pretrained(arguments.model, arguments.format, **options)

    text = transformers.AutoTokenizer.from_pretrained(arguments.model)(argparse.__doc__, return_tensors="pt")
    prompt = text.input_ids[:, :PROMPT]  # Real text, so that a mixture of experts routes as it does in use.
    rounds = [{name: rates(model, prompt) for name, model in models.items()} for _ in range(arguments.rounds)]
    best = {name: [max(each[name][column] for each in rounds) for column in (0, 1)] for name in models}
    print(f"| Tokens/s, threads: {arguments.threads} | Prompt of {PROMPT} | Decoding |\n|---|--:|--:|")
    for name, found in best.items():
        cells = [f"{rate:.1f} ({rate / max(best[each][i] for each in dtypes):.2f}x)" for i, rate in enumerate(found)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
