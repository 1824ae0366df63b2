#!/usr/bin/env python3
"""Measures a transformers model of Llama-3-8B's shape on a GPU, in bfloat16 and with packed weights.

The weights are random. They take 22 GB in a temporary folder, and the models need 32 GB on the GPU.
"""

import argparse
import functools
import gc
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxq.transformers
import torch
import transformers
from timing import median_seconds

SHAPE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
CONTEXT, STEPS, PREFILL = 128, 32, 2048
Work = Callable[[], object]


def random_tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(SHAPE["vocab_size"], (batch, length), generator=torch.Generator().manual_seed(0)).cuda()


def in_a_graph(model: Any, **inputs: Any) -> Work:
    """Compiles a call of the model, and captures it in a CUDA graph."""
    call = functools.partial(torch.compile(model, fullgraph=True, dynamic=False), logits_to_keep=1, **inputs)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return lambda inputs=inputs: graph.replay()  # type: ignore[misc]  # The graph does not keep its inputs alive.


def decoding(model: Any, batch: int) -> tuple[Work, int]:
    """Each case returns the work to time, and its number of tokens."""
    cache = transformers.StaticCache(model.config, CONTEXT + STEPS)
    model(random_tokens(batch, CONTEXT), past_key_values=cache)
    step = in_a_graph(model, input_ids=random_tokens(batch, 1), past_key_values=cache)
    lengths = [layer.cumulative_length for layer in cache.layers]

    def work() -> None:
        for length in lengths:
            length.fill_(CONTEXT)
        for _ in range(STEPS):
            step()

    return work, batch * STEPS


def prefill(model: Any) -> tuple[Work, int]:
    return in_a_graph(model, input_ids=random_tokens(1, PREFILL), use_cache=False), PREFILL


def generating(model: Any, **options: Any) -> tuple[Work, int]:
    options |= {"min_new_tokens": STEPS, "max_new_tokens": STEPS, "do_sample": False}
    return functools.partial(model.generate, random_tokens(1, 16), **options), STEPS


CASES: dict[str, Callable[[Any], tuple[Work, int]]] = {
    "eager": generating,
    "batch-1": functools.partial(decoding, batch=1),
    "batch-32": functools.partial(decoding, batch=32),
    "prefill": prefill,
}


def measured_load(name: str, load: Callable[[], Any]) -> Any:
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    model = load()
    now, peak = torch.cuda.memory_allocated() - before, torch.cuda.max_memory_allocated() - before
    print(f"{name}: {now / 1e9:.2f} GB on the GPU, and {peak / 1e9:.2f} GB at the peak while loading", flush=True)
    return model


def load_models(scratch: Path, format: str, layers: int) -> dict[str, Any]:
    plain, packed, auto = scratch / "plain", scratch / "packed", transformers.AutoModelForCausalLM
    config = transformers.LlamaConfig(num_hidden_layers=layers, **SHAPE)
    with torch.device("cuda"):
        auto.from_config(config, dtype=torch.bfloat16).save_pretrained(plain, max_shard_size="5GB")
    load = functools.partial(mxq.transformers.from_pretrained, device_map="cuda")
    measured_load(f"{format}, quantized while loading", lambda: load(plain, format)).save_pretrained(packed)
    return {
        "bfloat16": measured_load("bfloat16", lambda: auto.from_pretrained(plain, device_map="cuda")),
        format: measured_load(format, lambda: load(packed)),
        f"{format}, FP8 activations": load(packed, activations="fp8"),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="may repeat; the default is all")
    parser.add_argument("--format", default="mxfp4")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5, help="the models take turns, and the best round counts")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        models = load_models(Path(scratch), arguments.format, arguments.layers)

    for case in arguments.case or CASES:
        torch.compiler.reset()
        works = {name: CASES[case](model) for name, model in models.items() if case == "prefill" or "FP8" not in name}
        best = dict.fromkeys(works, 0.0)
        for _ in range(arguments.rounds):
            for name, (work, tokens) in works.items():
                seconds = median_seconds(lambda work=work: (work(), torch.cuda.synchronize()))  # type: ignore[misc]
                best[name] = max(best[name], tokens / seconds)
        for name, rate in best.items():
            print(f"{case}, {name}: {rate:.1f} tokens/s, {rate / best['bfloat16']:.2f}x", flush=True)


if __name__ == "__main__":
    main()
