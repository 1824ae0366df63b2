"""Aims each layer at the original model's output, and quantizes it with GPTQ."""

from __future__ import annotations

import functools
import importlib.util
import itertools
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._calibrated import FactoredHessian, quantize_calibrated
from .._formats import formats
from .._quantize import fake_quantize
from .._streaming.weights import Positions
from .._tensor import QuantizedTensor
from .heads import quantize_in_rounds
from .inputs import Input, fast_gemms

# The share of the drift that a layer makes up for. The whole drift would fit the sample of text too closely.
CORRECTION = 0.5
LEAST_DAMPING = 0.1
# As in mxq/gptq/hessian_factors.hpp.
DEAD_DAMPING = 0.01
_BATCH_BYTES = 3 << 30
_OVERLAPPING_BATCHES = 3


class Part(NamedTuple):
    """Some rows of one layer."""

    weights: Tensor
    positions: Positions
    """Of the rows in their Matrix."""
    scale: float
    """The global scale in nvfp4, or the scale in fp8_tensor."""
    output_hessians: Tensor | None = None
    """For queries and keys, one for each head; see heads.py."""


class Problem(NamedTuple):
    """Layers that have one input and one format."""

    input: Input
    format: str
    parts: list[Part]

    @property
    def damping(self) -> float:
        """With few tokens for each column, the off-diagonal entries of a Hessian are mostly noise."""
        return min(max(self.input.shape.width / self.input.tokens, LEAST_DAMPING), 1)


def scale_options(format: str, scale: float) -> dict[str, Any]:
    return {"nvfp4": {"global_scale": scale}, "fp8_tensor": {"scale": scale}}.get(format, {})


def solve(problems: list[Problem]) -> list[list[QuantizedTensor]]:
    """Returns the quantized parts of each problem, on the CPU. On a GPU, problems of one shape are solved together."""
    alike: dict[Any, list[int]] = defaultdict(list)
    for index, each in enumerate(problems):
        has_heads = any(part.output_hessians is not None for part in each.parts)
        alike[each.format, tuple(part.weights.shape for part in each.parts), has_heads].append(index)
    on_gpu = any(each.input.hessian.is_cuda for each in problems) and importlib.util.find_spec("triton") is not None
    batches = []
    for (_, shapes, has_heads), indices in alike.items():
        floats = 4 * shapes[0][1] ** 2 + 6 * sum(shape.numel() for shape in shapes)
        size = max(_BATCH_BYTES // (4 * floats), 1) if on_gpu and not has_heads else 1
        batches += [indices[first : first + size] for first in range(0, len(indices), size)]

    def solve_batch(indices: list[int]) -> list[list[QuantizedTensor]]:
        return _solve_batch([problems[index] for index in indices], on_gpu)

    # While the CPU encodes one batch of experts, the GPU solves the next.
    overlaps = on_gpu and len(problems) > len(batches) > 1
    with fast_gemms(), ThreadPoolExecutor(_OVERLAPPING_BATCHES) as threads:
        solved = [parts for batch in (threads.map if overlaps else map)(solve_batch, batches) for parts in batch]
    results = dict(zip(itertools.chain(*batches), solved, strict=True))
    return [results[index] for index in range(len(problems))]


class CpuSolver:
    """The library's solver, with the interface of GpuSolver, for batches of one."""

    def __init__(self, hessians: Tensor, dampings: Tensor, format: str) -> None:
        self._format, self._threads = format, torch.get_num_threads()
        self._factored = FactoredHessian(hessians[0].cpu(), format, damping=float(dampings), threads=self._threads)

    def quantize(self, targets: Tensor, heights: list[int], options: list[list[Any]]) -> list[list[QuantizedTensor]]:
        solve_part = functools.partial(quantize_calibrated, threads=self._threads)
        parts = zip(targets[0].cpu().split(heights), options[0], strict=True)
        return [[solve_part(rows, self._factored, self._format, **scale) for rows, scale in parts]]


def _solve_batch(problems: list[Problem], on_gpu: bool) -> list[list[QuantizedTensor]]:
    hessians = torch.stack([each.input.hessian for each in problems])
    dampings = torch.tensor([each.damping for each in problems], device=hessians.device)[:, None]
    targets = _targets(problems, hessians, dampings)
    format, heights = problems[0].format, [len(part.weights) for part in problems[0].parts]
    options = [[scale_options(format, part.scale) for part in each.parts] for each in problems]
    solver_class = importlib.import_module(".gpu_solver", __package__).GpuSolver if on_gpu else CpuSolver
    solver = solver_class(hessians, dampings, format)
    of_heads = [part.output_hessians for part in problems[0].parts]
    if all(each is None for each in of_heads):
        return solver.quantize(targets, heights, options)

    def quantize(rows: dict[int, Tensor]) -> list[QuantizedTensor]:
        parts = list(rows.values())
        return solver.quantize(torch.cat(parts)[None], list(map(len, parts)), [[options[0][at] for at in rows]])[0]

    return [quantize_in_rounds(list(targets[0].split(heights)), of_heads, quantize)]


def damped_diagonals(hessians: Tensor, dampings: Tensor) -> Tensor:
    """The diagonals [batch, K] of the damped Hessians. The median leaves out the channels that are always zero."""
    diagonals = hessians.diagonal(dim1=1, dim2=2)
    live = (diagonals > 0).sum(dim=1, keepdim=True)
    medians = diagonals.sort(dim=1, descending=True).values.gather(1, (live - 1).clamp(min=0) // 2)
    return diagonals * (1 + dampings) + DEAD_DAMPING * torch.where(live > 0, medians, 1)


def correlations(hessians: Tensor, norms: Tensor) -> Tensor:
    """The damped Hessians, scaled to a unit diagonal, where float32 is precise enough to factor them."""
    scaled = hessians / norms[:, :, None]
    scaled /= norms[:, None, :]
    scaled.diagonal(dim1=1, dim2=2).fill_(1)
    return scaled


def _targets(problems: list[Problem], hessians: Tensor, dampings: Tensor) -> Tensor:
    """W + CORRECTION * G (H + D)^-1 for all parts of each problem, as [batch, rows, K]."""
    parts = [(problem.input, part) for problem in problems for part in problem.parts]
    heights = [len(part.weights) for _, part in parts]
    weights = torch.cat([part.weights for _, part in parts]).float()
    samples = [_sample(rows, problems[0].format) for rows in weights.split(heights)]
    samples = list(torch.cat(samples).cpu().split([len(each) for each in samples]))
    change = torch.zeros_like(weights)
    for (own, part), rows, drift, sample in zip(
        parts, weights.split(heights), change.split(heights), samples, strict=True
    ):
        if not _is_on_grid(sample, problems[0].format, part.scale):
            drift.copy_(own.drift_of(rows, part.positions))
    shape = len(problems), -1, hessians.shape[-1]
    norms = damped_diagonals(hessians, dampings).sqrt()
    lower = torch.linalg.cholesky(correlations(hessians, norms))
    change = change.view(shape).div_(norms[:, None, :])
    change = torch.linalg.solve_triangular(lower.mT, change, upper=True, left=False)
    change = torch.linalg.solve_triangular(lower, change, upper=False, left=False)
    return weights.view(shape).addcdiv_(change, norms[:, None, :], value=CORRECTION)


def _sample(weights: Tensor, format: str) -> Tensor:
    """A few rows from the middle, in whole tiles."""
    tile = formats[format].block_rows or 1
    return weights[len(weights) // 2 // tile * tile :][: max(tile, 4)]


def _is_on_grid(sample: Tensor, format: str, scale: float) -> bool:
    """Whether rounding leaves the sample as it is, up to bfloat16's precision. Such weights stay exact."""
    options = scale_options(format, scale)
    if formats[format].scale_dtype != "float32" and not formats[format].has_row_scales:
        options |= {"scale_search": "squared_error"}
    values = sample.numpy()
    return bool((abs(fake_quantize(values, format, **options) - values) <= 2**-7 * abs(values)).all() and values.any())
