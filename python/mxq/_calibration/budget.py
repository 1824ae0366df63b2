"""Meets a size budget by giving the most sensitive layers a wider format.

If a layer's output changes by e, the KL divergence grows by about the mean of (g . e)^2 / 2. Here g is the gradient, at
that output, of the log-probability of tokens that are drawn from the model's own predictions. One backward pass gives
g for all layers, and e comes from rounding each layer's weights.
"""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._formats import formats, stored_shapes
from .._quantize import fake_quantize
from .._streaming.backward import BlockwiseBackward
from .._streaming.hooks import find_matmul
from .._streaming.model import Block, StreamedModel
from .._streaming.progress import Progress
from .._streaming.weights import Matrix, index_of
from .plan import Plan, Planned
from .ranks import Ranks

# The wider formats, which transformers and vLLM load, and the share of a 4-bit format's KL divergence that each leaves.
# docs/calibration.md has the measurements.
_WIDER = {"mxfp6_e2m3": 0.1, "fp8_row": 0.045}

_TOKENS = 8192
_BATCH_TOKENS = 4096


def _bits(planned: Planned, format: str) -> int:
    elements, scales = stored_shapes(format, (planned.rows, planned.cols))
    return 8 * math.prod(elements) + (32 if formats[format].scale_dtype == "float32" else 8) * math.prod(scales)


class Options:
    """The formats that each group of layers can have. Only groups in the `base` format can change."""

    def __init__(self, plan: Plan, base: str, bits: float) -> None:
        self._plan, self._base = plan, base
        self._groups: dict[str, list[Planned]] = defaultdict(list)
        for planned in plan.matrices:
            self._groups[planned.group].append(planned)
        self._values = sum(each.rows * each.cols for each in plan.matrices)
        self._spare = bits * self._values - self._total({})
        if self._spare < 0:
            least = self._total({}) / self._values
            raise ValueError(f"--bits is {bits:g}, but the weights take {least:.3f} bits before any is widened")
        if not any(map(self._wider, self._groups)):
            raise ValueError(f"--bits: no layer in {base} can get a wider format; mxq tries {' and '.join(_WIDER)}")

    def choose(self, sensitivities: dict[str, float]) -> dict[str, str]:
        """Returns the wider formats by group. It keeps taking the step that fits and gains most for its size."""
        chosen: dict[str, str] = {}
        spare = self._spare
        for _, group, format in sorted(self._steps(sensitivities), reverse=True):
            cost = self._size(group, format) - self._size(group, chosen.get(group, self._base))
            if 0 < cost <= spare:
                chosen[group], spare = format, spare - cost
        return chosen

    def describe(self, chosen: dict[str, str]) -> Iterator[str]:
        bits = self._total(chosen) / self._values
        yield f"{len(chosen)} of {len(self._groups)} groups of layers are wider, for {bits:.3f} bits per weight:"
        lines: dict[tuple[str, str], list[int]] = defaultdict(list)
        for group, format in chosen.items():
            parts = group.split(".")
            at = next((index for index, part in enumerate(parts) if part.isdecimal()), None)
            pattern = group if at is None else ".".join([*parts[:at], "{}", *parts[at + 1 :]])
            lines[format, pattern] += [] if at is None else [int(parts[at])]
        for (format, pattern), numbers in sorted(lines.items()):
            yield f"  {format}  " + pattern.replace("{}", "{" + ",".join(map(str, sorted(numbers))) + "}")

    def _steps(self, sensitivities: dict[str, float]) -> Iterator[tuple[float, str, str]]:
        for group in self._groups:
            narrower = self._base
            for format in self._wider(group):
                gain = sensitivities.get(group, 0) * (_WIDER.get(narrower, 1) - _WIDER[format])
                gain /= _WIDER.get(self._base, 1)
                yield gain / (self._size(group, format) - self._size(group, narrower)), group, format
                narrower = format

    def _wider(self, group: str) -> list[str]:
        members = self._groups[group]
        if any(each.format != self._base or each.is_repacked for each in members):
            return []
        # compressed-tensors stores only whole blocks, and vLLM has no weight-only kernel for FP8 experts.
        is_possible = {
            "mxfp6_e2m3": all(each.cols % 32 == 0 for each in members),
            "fp8_row": not group.endswith("experts"),
        }
        narrowest = formats[self._base].storage_bits
        return [
            name
            for name in _WIDER
            if is_possible[name]
            and formats[name].storage_bits > narrowest
            and self._size(group, name) > self._size(group, self._base)
        ]

    def _size(self, group: str, format: str) -> int:
        return sum(_bits(each, format) for each in self._groups[group])

    def _total(self, chosen: dict[str, str]) -> int:
        return sum(_bits(each, chosen.get(each.group, each.format)) for each in self._plan.matrices)


class _Meter(TorchFunctionMode):
    """Adds up (g . e)^2 for each planned matrix of a block, once the gradients arrive."""

    def __init__(self, block: Block, model: StreamedModel, plan: Plan, sums: dict[str, float]) -> None:
        super().__init__()
        self._block, self._plan, self._sums = block, plan, sums
        self._segments = plan.segments_in(model.weights)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if matmul := find_matmul(self._block, getattr(function, "__name__", ""), args):
            inputs = matmul.rows_of(args[matmul.position].detach())

            def measure(gradient: Tensor) -> None:
                for each in zip(matmul.matrices, inputs, matmul.rows_of(gradient), strict=True):
                    self._measure(*each)

            result = result if result.requires_grad else result.requires_grad_().clone()
            result.register_hook(measure)
        return result

    def _measure(self, matrix: Matrix, inputs: Tensor, gradient: Tensor) -> None:
        for segment in self._segments(matrix):
            planned = self._plan.matrices[segment.planned]
            weights = matrix.within(self._block.parameters[matrix.parameter].data)[index_of(segment.positions)]
            options: Any = {} if formats[planned.format].scale_dtype == "float32" else {"scale_search": "squared_error"}
            rounded = fake_quantize(weights.cpu(), planned.format, threads=torch.get_num_threads(), **options)
            changes = inputs @ (rounded.to(weights.device) - weights).to(inputs.dtype).T
            products = torch.linalg.vecdot(changes.float(), gradient[:, index_of(segment.positions)].float())
            self._sums[planned.group] += float(products.square().sum())


def _random_gradient(output: Any, generator: torch.Generator, predicts_tokens: bool) -> tuple[Tensor, Tensor]:
    """The model's result, and a gradient for it. For a model of scores or embeddings, all its outputs count alike."""
    result = output[0]
    if not predicts_tokens:
        return result, torch.randn(result.shape, generator=generator).to(result)
    gradient = torch.empty_like(result)
    for logits, rows in zip(result.detach(), gradient, strict=True):
        chances = logits.float().softmax(dim=1)
        draws = torch.rand(len(chances), 1, generator=generator).to(chances.device)
        drawn = torch.searchsorted(chances.cumsum(dim=1), draws).clamp(max=chances.shape[1] - 1)
        rows.copy_(chances.scatter_add_(1, drawn, torch.full_like(draws, -1)))
    return result, gradient


def sensitivities(
    model: StreamedModel, plan: Plan, windows: Tensor, ranks: Ranks, spool: Path | None, is_quiet: bool
) -> dict[str, float]:
    """Returns a multiple of the KL divergence that each group causes. The blocks' inputs wait in the folder `spool`."""
    count = min(max(_TOKENS // windows.shape[1], ranks.count), len(windows))
    own = windows[torch.arange(count) * len(windows) // count][ranks.own :: ranks.count]
    batches = own.split(max(_BATCH_TOKENS // windows.shape[1], 1))
    sums: dict[str, float] = defaultdict(float)
    generator = torch.Generator().manual_seed(ranks.own)
    has_all = not model.missing
    progress = Progress("Measuring sensitivity", len(batches) * len(model.blocks), not is_quiet)
    watch: Callable[[Block], Any] = lambda block: _Meter(block, model, plan, sums)  # noqa: E731
    with contextlib.closing(progress):
        for batch in batches:
            with tempfile.TemporaryFile(dir=spool) as file, torch.enable_grad():
                BlockwiseBackward(model, file, watch, progress.advance).install()
                output = model.forward(batch, without_heads=not has_all)
                result, gradient = _random_gradient(output, generator, has_all and model.head is not None)
                result.backward(gradient)
    reports = ranks.gather(dict(sums))
    totals = {group: sum(each.get(group, 0) for each in reports) for report in reports for group in report}
    if not all(map(math.isfinite, totals.values())):
        raise ValueError("--bits: the model's gradients are NaN or infinite")
    return totals
