"""Measures how far quantized language models are from their original: perplexity, KL divergence and top-1 agreement."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ._checkpoint import Checkpoint
from ._gguf.original import find_original
from ._gguf.overlay import overlay
from ._hub import locate
from ._streaming.arguments import add_arguments, run, torch, warn_of_short_text
from ._streaming.computed import ComputedCheckpoint
from ._streaming.declared import Simulation
from ._streaming.model import Call, Placement, StreamedModel, call_of, next_block
from ._streaming.progress import Progress
from ._streaming.windows import Windows

__all__ = ["main"]

_WINDOWS = 32
_ROWS_IN_CACHE = 16


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mxq evaluate", description=__doc__)
    parser.add_argument(
        "model", metavar="MODEL", help="the original: a folder, a GGUF file, or a name on the Hugging Face Hub"
    )
    parser.add_argument("quantized", metavar="QUANTIZED", nargs="+", help="a folder, file or name, in any convention")
    add_arguments(parser, f"how many to take, from the start of the text (default: {_WINDOWS})")
    parser.add_argument(
        "--activations",
        choices=["declared", "none"],
        default="declared",
        help="whether to quantize activations and the KV cache as each checkpoint declares (default: declared)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


class _Candidate:
    """A model that has run all windows up to its output head. Logits are large, so they come window by window."""

    def __init__(self, name: str, model: StreamedModel, simulation: Simulation | None, windows: torch.Tensor) -> None:
        if model.module.config.is_encoder_decoder or not model.module.can_generate() or model.head is None:
            raise ValueError(f"{name}: is a {type(model.module).__name__}, expected a causal language model")
        model.require_weights(of_heads=True)
        self._name, self._model, self._simulation = name, model, simulation
        self._compute: Callable[[Call], Any] = simulation.compute if simulation else Call.compute
        self._runs = [model.start(window) for window in windows.split(1)]
        self._sums = torch.zeros(3, dtype=torch.float64)
        with contextlib.closing(Progress(name, len(model.blocks), for_terminals=True)) as progress:
            while (block := next_block(self._runs)) not in (None, model.head):
                assert block is not None
                model.load(block)
                for each in self._runs:
                    each.resume(self._compute(call_of(each)))
                block.drop()
                progress.advance()
        embedding = model.module.get_input_embeddings()
        embedding.weight.data = embedding.weight.new_zeros(()).expand_as(embedding.weight)
        model.load(model.head)

    def logits(self, index: int) -> torch.Tensor:
        """The logits at every position of a window but the last."""
        with contextlib.closing(self._runs[index]) as window:
            while window.call is not None:
                window.resume(self._compute(window.call))
            return window.result.logits[0, :-1]

    def add(self, logits: torch.Tensor, of_original: torch.Tensor, tokens: torch.Tensor) -> None:
        rows = _ROWS_IN_CACHE if logits.is_cpu else len(logits)
        for *pair, following in zip(logits.split(rows), of_original.split(rows), tokens[1:].split(rows), strict=True):
            found, original = (each.float().log_softmax(dim=1) for each in pair)
            log_loss = -found.gather(1, following[:, None].to(found.device))
            divergence = torch.where(original.isneginf(), 0, original.exp() * (original - found)).sum(dim=1)
            agrees = original.argmax(dim=1) == found.argmax(dim=1)
            self._sums += torch.stack([each.double().sum() for each in (log_loss, divergence, agrees)]).cpu()

    def scores(self, tokens: int) -> dict[str, Any]:
        means = self._sums / tokens
        scores = {"perplexity": means[0].exp(), "kl_divergence": means[1], "top1_agreement": means[2]}
        if not all(math.isfinite(score) for score in scores.values()):
            raise ValueError(f"{self._name}: its predictions are NaN or infinite")
        result: dict[str, Any] = {"model": self._name} | {key: float(score) for key, score in scores.items()}
        if self._simulation and self._simulation.formats:
            result["activations"] = self._simulation.formats
        if self._simulation and self._simulation.has_fp8_cache:
            result["kv_cache"] = "fp8"
        return result


def _print_table(results: list[dict[str, Any]]) -> None:
    print("perplexity  KL divergence  top-1 agreement  model")
    for one in results:
        name = one["model"] + (f", {' and '.join(one['activations'])} activations" if "activations" in one else "")
        name += ", fp8 KV cache" if "kv_cache" in one else ""
        print(f"{one['perplexity']:10.3f}  {one['kl_divergence']:13.5f}  {one['top1_agreement']:15.2%}  {name}")


def _evaluate(arguments: argparse.Namespace) -> None:
    names = [arguments.model, *arguments.quantized]
    checkpoints = [Checkpoint(locate(name)) for name in names]
    advice = "give the transformers model that it was converted from as MODEL"
    config, checkpoints[0], tokenizer, _ = find_original(checkpoints[0], "", arguments.trust_remote_code, advice)
    placement = Placement.named(arguments.device, arguments.dtype, config, arguments.trust_remote_code)
    text = Windows(arguments.text, tokenizer, config, arguments.length, arguments.chat, placement.trust_remote_code)
    windows = text.first(arguments.windows or _WINDOWS)
    warn_of_short_text(len(windows), arguments.windows)

    with contextlib.ExitStack() as models:
        candidates = []
        for name, checkpoint in zip(names, checkpoints, strict=True):
            runnable = overlay(checkpoint, checkpoints[0]) if checkpoint.is_gguf else checkpoint
            quantized = {key for key, weight in runnable.items() if weight.is_quantized}
            model = models.enter_context(StreamedModel(config, runnable, placement, quantized))
            has_config = not isinstance(runnable, ComputedCheckpoint)
            simulation = Simulation(model, runnable) if arguments.activations == "declared" and has_config else None
            candidates.append(_Candidate(name, model, simulation, windows))
        for index, tokens in enumerate(windows):
            original = candidates[0].logits(index)
            for each in candidates:
                each.add(original if each is candidates[0] else each.logits(index), original, tokens)
    results = [each.scores(windows[:, 1:].numel()) for each in candidates]
    if arguments.json:
        shape = {"windows": len(windows), "length": windows.shape[1]}
        print(json.dumps(shape | {"original": results[0], "quantized": results[1:]}, indent=2))
    else:
        print(f"{len(windows)} x {windows.shape[1]} tokens")
        _print_table(results)


def main(arguments: Sequence[str] | None = None) -> int:
    """Takes the command line without the program's name, and returns the exit code."""
    return run(_evaluate, _parser().parse_args(arguments))


if __name__ == "__main__":
    sys.exit(main())
