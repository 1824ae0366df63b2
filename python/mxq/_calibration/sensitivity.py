"""Estimates the KL divergence that rounding each layer causes.

If a layer's output changes by e, the KL divergence grows by about the mean of (g . e)^2 / 2. Here g is the gradient, at
that output, of the log-probability of tokens that are drawn from the model's own predictions. One backward pass gives
g for all layers, and e comes from rounding each layer's weights.
"""

from __future__ import annotations

import contextlib
import functools
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._formats import formats
from .._quantize import fake_quantize
from .._streaming.backward import BlockwiseBackward
from .._streaming.hooks import find_matmul
from .._streaming.model import Block, StreamedModel
from .._streaming.progress import Progress
from .._streaming.weights import Matrix, index_of
from .._streaming.windows import evenly_spaced
from .plan import Plan
from .ranks import Ranks

_TOKENS = 8192
_BATCH_TOKENS = 4096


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
    own = evenly_spaced(windows, max(_TOKENS // windows.shape[1], ranks.count))[ranks.own :: ranks.count]
    batches = own.split(max(_BATCH_TOKENS // windows.shape[1], 1))
    sums: dict[str, float] = defaultdict(float)
    generator = torch.Generator().manual_seed(ranks.own)
    has_all = not model.missing
    progress = Progress("Measuring sensitivity", len(batches) * len(model.blocks), not is_quiet)
    watch = functools.partial(_Meter, model=model, plan=plan, sums=sums)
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
