"""`quantize_calibrated` for a batch of layers on a GPU: gpu_kernel.py for the inner loop, and cuBLAS for the rest.

The library still chooses the scales that come before rounding, and encodes the result, both on the CPU.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _native
from .._formats import formats
from .._quantize import choose_scales, quantize_with_scales
from .._tensor import QuantizedTensor
from .gpu_kernel import BLOCK_COLUMNS, GROUP_COLUMNS, PROGRAM_ROWS, WARPS, round_block
from .solver import correlations, damped_diagonals
from .threads import on_threads

_REFINEMENTS = 2


class _Rounding(NamedTuple):
    """mxq::CalibratedRounding."""

    largest: float
    least_normal: float
    dropped_bits: int
    offsets: list[int]
    lowest: int
    highest: int
    scale_values: list[float]
    chooses_scales: bool


class _Factors:
    """include/mxq/gptq/hessian_factors.hpp for a batch. Columns of zeros pad the width to whole blocks."""

    def __init__(self, hessians: Tensor, dampings: Tensor, keeps_groups: bool) -> None:
        padding = -hessians.shape[-1] % BLOCK_COLUMNS
        hessians = pad(hessians, (0, padding, 0, padding)) if padding else hessians
        diagonals = hessians.diagonal(dim1=1, dim2=2)
        runs = diagonals.unflatten(1, (-1, GROUP_COLUMNS if keeps_groups else 1))
        outer = runs.amax(dim=2).argsort(dim=1, stable=True)[:, :, None]
        self.order = (outer * runs.shape[2] + runs.take_along_dim(outer, 1).argsort(dim=2, stable=True)).flatten(1)
        """The column at each position."""
        damped = damped_diagonals(hessians, dampings).gather(1, self.order)
        self.undamped_share = diagonals.gather(1, self.order) / damped
        norms = damped.sqrt()
        permuted = hessians.take_along_dim(self.order[:, :, None], 1).take_along_dim(self.order[:, None, :], 2)
        self.descent = correlations(permuted, norms)
        del permuted
        self.cholesky = torch.linalg.cholesky(self.descent).mT
        self.energies = damped / damped.amax(dim=1, keepdim=True)
        self.loss_weights = self.cholesky.diagonal(dim1=1, dim2=2).square() * self.energies
        self.importance = torch.empty_like(self.loss_weights).scatter_(1, self.order, self.loss_weights).cpu()
        for matrix in (self.cholesky, self.descent):
            matrix *= norms[:, None, :]
            matrix /= matrix.diagonal(dim1=1, dim2=2)[:, :, None].clone()
            matrix.diagonal(dim1=1, dim2=2).zero_()

    def losses(self, errors: Tensor) -> Tensor:
        """A multiple of e^T H e for each row, without the damping."""
        sums = torch.bmm(self.descent, errors).addcmul_(errors, self.undamped_share[:, :, None])
        return sums.mul_(errors).mul_(self.energies[:, :, None]).sum(dim=1)


class _Rounder:
    """The state of a batch of matrices, stored as [batch, position, row]."""

    def __init__(self, targets: Tensor, factors: _Factors, format: str) -> None:
        self.rounding = _Rounding(*_native.describe_rounding(format))
        self._factors, self._info, self._device = factors, formats[format], targets.device
        self._width = factors.order.shape[1]
        self.weights = pad(targets, (0, self._width - targets.shape[2])).mT.take_along_dim(factors.order[:, :, None], 1)
        self.weights = self.weights.contiguous()
        self.errors = torch.zeros_like(self.weights)
        self._scale_block_of = (factors.order // (self._info.block_cols or self._width)).int()
        self._scale_values = torch.tensor(self.rounding.scale_values or [0.0], device=self._device)
        self._offsets = torch.tensor(self.rounding.offsets, dtype=torch.int32, device=self._device)

    def set_scales(self, parts: list[QuantizedTensor]) -> None:
        def stacked(tensors: Any) -> Tensor:
            return torch.cat([tensors(q) for q in parts]).to(self._device).unflatten(0, (len(self.weights), -1))

        def scales_by_row(q: QuantizedTensor) -> Tensor:
            tile = self._info.block_rows or q.shape[0]
            return q.scales if tile == 1 else q.scales.repeat_interleave(tile, dim=0)[: q.shape[0]]

        def global_by_row(q: QuantizedTensor) -> Tensor:
            return (torch.ones(()) if q.global_scale is None else q.global_scale).reshape(-1).expand(q.shape[0])

        scales = stacked(scales_by_row)
        blocks = math.ceil(self._width / (self._info.block_cols or self._width))
        scales = pad(scales, (0, blocks - scales.shape[2])).mT.contiguous()
        self._global_scales = stacked(global_by_row)
        self.codes = scales if self.rounding.scale_values else scales.new_zeros(1, dtype=torch.uint8)
        values = self._scale_values[scales.int()] if self.rounding.scale_values else scales
        self._scale_factors = values * self._global_scales[:, None, :]

    def sweep(self, coefficients: Tensor | None, chooses_scales: bool = False, is_triangular: bool = False) -> None:
        """Rounds all columns, from the last to the first. Without coefficients that is rounding to nearest."""
        batch, width, height = self.weights.shape
        feedback = self.weights.new_zeros(batch, BLOCK_COLUMNS, height)
        inner = self.weights.new_zeros(batch, BLOCK_COLUMNS, BLOCK_COLUMNS)
        rounding = self.rounding
        for start in reversed(range(0, width, BLOCK_COLUMNS)):
            end = start + BLOCK_COLUMNS
            if coefficients is not None:
                torch.bmm(coefficients[:, start:end, end:], self.errors[:, end:], out=feedback)
                if not is_triangular:
                    feedback.baddbmm_(coefficients[:, start:end, :start], self.errors[:, :start])
                inner.copy_(coefficients[:, start:end, start:end].mT)
            round_block[math.ceil(height / PROGRAM_ROWS), batch](
                *(self.weights, self.errors, feedback, inner, self._factors.loss_weights, self._scale_block_of),
                *(self._scale_factors, self.codes, self._global_scales, self._scale_values, self._offsets),
                *(start, width, height, self._scale_factors.shape[1]),
                *(rounding.largest, rounding.least_normal, rounding.dropped_bits, rounding.lowest, rounding.highest),
                candidates=len(rounding.offsets) if chooses_scales else 0,
                num_warps=WARPS,
            )


def _on_host(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda).copy_(tensor)


class GpuSolver:
    """Factors hessians[batch, K, K], each with its own damping."""

    def __init__(self, hessians: Tensor, dampings: Tensor, format: str) -> None:
        self._format, self._rounding = format, _Rounding(*_native.describe_rounding(format))
        self._factors = _Factors(hessians, dampings, self._rounding.chooses_scales)

    def quantize(self, targets: Tensor, heights: list[int], options: list[list[Any]]) -> list[list[QuantizedTensor]]:
        """Quantizes targets[batch, rows, K], which are parts of those `heights`, each with its own scale `options`."""
        rounding, factors, cols = self._rounding, self._factors, targets.shape[2]
        rounder = _Rounder(targets, factors, self._format)
        host = _on_host(targets)
        parts = list(host.flatten(0, 1).split(heights * len(host)))

        def choose(searches: list[dict[str, Any]]) -> list[QuantizedTensor]:
            settings = [own | search for scales, search in zip(options, searches, strict=True) for own in scales]
            return on_threads(
                lambda at, threads: choose_scales(parts[at], self._format, threads=threads, **settings[at]),
                range(len(parts)),
            )

        results = choose([{}] * len(host))
        with torch.cuda.device(targets.device if targets.is_cuda else -1):
            rounder.set_scales(results)
            rounder.sweep(None)
            of_nearest, nearest_codes = factors.losses(rounder.errors), rounder.codes.clone()
            rounder.errors.zero_()
            if rounding.scale_values and not rounding.chooses_scales:
                rounder.set_scales(
                    choose(
                        [{"scale_search": "squared_error", "importance": each[:cols]} for each in factors.importance]
                    )
                )
            rounder.sweep(factors.cholesky, rounding.chooses_scales, is_triangular=True)
            for _ in range(_REFINEMENTS):
                rounder.sweep(factors.descent)
        falls_back = (of_nearest < factors.losses(rounder.errors))[:, None, :]

        # A row without errors keeps its weights, which encoding then rounds to nearest.
        values = rounder.weights.sub_(rounder.errors.masked_fill_(falls_back, 0))
        host.copy_(values.take_along_dim(factors.order.argsort(dim=1)[:, :, None], 1)[:, :cols].mT.contiguous())
        if rounding.scale_values:
            codes = _on_host(torch.where(falls_back, nearest_codes, rounder.codes).mT.contiguous())
            for q, own in zip(results, codes.flatten(0, 1).split(heights * len(host)), strict=True):
                q.scales.numpy()[...] = own[:, : q.scales.shape[1]].numpy()
        on_threads(lambda at, threads: quantize_with_scales(parts[at], results[at], threads=threads), range(len(parts)))
        return [results[first : first + len(heights)] for first in range(0, len(results), len(heights))]
