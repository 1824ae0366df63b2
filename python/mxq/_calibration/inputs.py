"""The statistics of one layer input.

z is a token's input in the model that is quantized so far, and x its input in the original. The Hessian H is the mean
of z z^T. The drift G is the mean of d z^T, where d is what the layer's output lacks: W (x - z), and for a layer that
adds to the residual stream, also the error that the stream already has.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .._streaming.weights import Matrix, Positions, index_of
from .trace import Addition, Use

# The single tokens add at most this fraction to the trace of a Hessian.
SINGLE_TOKENS_SHARE = 0.1


@contextlib.contextmanager
def fast_gemms(is_allowed: bool = True, on_cpu: bool = False) -> Iterator[None]:
    """Lets float32 GEMMs round their operands: to TF32 on a GPU, and if asked, to bfloat16 on a CPU.

    The rounding is far finer than the noise of a sample of text.
    """
    if not is_allowed or torch.__version__ < "2.9":  # Earlier versions lack these settings.
        yield
        return
    backend = torch.backends.mkldnn.matmul if on_cpu else torch.backends.cuda.matmul
    before = backend.fp32_precision
    backend.fp32_precision = "bf16" if on_cpu else "tf32"
    try:
        yield
    finally:
        backend.fp32_precision = before


class InputShape(NamedTuple):
    matrices: tuple[Matrix, ...]
    """Those that share the input."""
    width: int
    hessian_dims: int
    """2, or 1 for only the diagonal."""
    drift_rows: int
    """0 without a drift. Otherwise N for a layer that adds to the stream, and K for the others, which leave out W."""
    adds_to_stream: bool

    @property
    def bytes(self) -> int:
        return 4 * (self.width**self.hessian_dims + self.drift_rows * self.width)


class Input:
    """`hessian` and `drift` are sums until `finish_windows`, and means afterwards."""

    def __init__(self, shape: InputShape, device: torch.device) -> None:
        self.shape = shape
        self.hessian = torch.zeros((shape.width,) * shape.hessian_dims, device=device)
        self.drift = torch.zeros((shape.drift_rows, shape.width), device=device)
        self.amax = torch.zeros((), device=device)
        self.tokens = 0

    def add(self, use: Use, original: Use | None, shares: StreamShares, are_single_tokens: bool) -> None:
        """`original` is the same use in the original model, if there is one."""
        rows, lack = use.inputs.float(), None
        self.amax = torch.maximum(self.amax, torch.linalg.vector_norm(use.inputs, torch.inf))
        if not are_single_tokens:  # A batched matmul gets zeros for the tokens that were routed elsewhere.
            self.tokens += int(rows.any(dim=1).sum()) if use.is_batched else len(rows)
        if original is not None and not self.shape.adds_to_stream:
            lack = original.inputs - rows
        elif original is not None and original.addition is not None and use.addition is not None:
            assert use.outputs is not None and original.outputs is not None
            lack = shares.of(use, original.addition) + (original.outputs - use.outputs)
            # Without this weight the first token, whose stream is huge, would take over.
            weights = original.addition.inverse_rms
            weights = weights if use.gates is None else weights[use.tokens] * use.gates.abs()
            rows, lack = rows * weights, lack.mul_(weights)
        weighted = rows
        if are_single_tokens:
            trace = self.hessian.trace() if self.hessian.ndim == 2 else self.hessian.sum()
            weighted = rows * SINGLE_TOKENS_SHARE * (trace / rows.square().sum()).nan_to_num(0).clamp(max=1 / len(rows))
        with fast_gemms(use.inputs.dtype is torch.bfloat16, rows.is_cpu):
            if self.hessian.ndim == 2:
                self.hessian.addmm_(rows.T, weighted)
            else:
                self.hessian += (rows * weighted).sum(dim=0)
            if lack is not None:
                self.drift.addmm_(lack.T, weighted)

    def finish_windows(self, tokens: int) -> None:
        self.tokens = tokens
        self.hessian /= max(tokens, 1)
        self.drift /= max(tokens, 1)

    def drift_of(self, weights: Tensor, positions: Positions) -> Tensor:
        """G for the rows `positions` of a matrix, which are `weights`."""
        return self.drift[index_of(positions)] if self.shape.adds_to_stream else weights @ self.drift


class StreamShares:
    """Says what a layer would have to add to its output to cancel the error of the residual stream, in one batch."""

    def __init__(self, uses: list[Use]) -> None:
        self._uses = uses
        self._errors: dict[int, Tensor] = {}

    def of(self, use: Use, original: Addition) -> Tensor:
        summand = use.outputs if use.mixture is None else use.mixture
        assert use.addition is not None and summand is not None
        if id(summand) not in self._errors:
            errors = (original.stream - use.addition.stream) * _inverse_gain(summand.float(), use.addition.branch)
            self._errors[id(summand)] = errors if use.mixture is None else errors / self._squared_gates(use.mixture)
        errors = self._errors[id(summand)]
        # Of all ways to share the correction among a token's experts, this one changes their outputs least.
        return errors if use.gates is None else errors[use.tokens] * use.gates

    def _squared_gates(self, mixture: Tensor) -> Tensor:
        sums = torch.full((len(mixture), 1), 1e-12, device=mixture.device)
        for use in self._uses:
            if use.mixture is mixture and use.tokens is not None and use.gates is not None:
                sums.index_add_(0, use.tokens, use.gates.square())
        return sums


def _inverse_gain(summand: Tensor, branch: Tensor) -> Tensor:
    """1 / c if the branch is c times the summand, as with a residual multiplier.

    Otherwise it is 0, since the layer then does not control what the stream gets: a norm may follow it, for example.
    """
    gain = (summand * branch).sum() / summand.square().sum()
    is_multiple = (branch - gain * summand).square().sum() < 1e-3 * branch.square().sum()
    return torch.where(is_multiple, 1 / gain, 0)
