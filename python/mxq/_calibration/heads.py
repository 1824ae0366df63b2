"""Error feedback between the rows of an attention head, for the layers that make queries and keys.

GPTQ takes each row on its own. But an error in a head's queries matters only along the directions that its keys have,
which are few, and the same holds for the keys. So a head's rows are quantized in rounds, and the later rounds cancel
the errors of the earlier ones along those directions. This is GPTQ's feedback along the other axis of the weight. Its
Hessian S is the mean of g g^T, where g is the gradient, at the layer's output, of a random probe of the attention's
output.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from .._streaming.hooks import ATTENTION_FUNCTIONS, find_matmul
from .._streaming.model import Call
from .._streaming.weights import Matrix
from .._tensor import QuantizedTensor
from .results import join_rows

ROUNDS = 4
_DAMPING = 0.1


def head_size(config: Any) -> int:
    """Returns 0 if the model has no heads that divide into rounds."""
    config = config.get_text_config()
    size = getattr(config, "qk_head_dim", None) or getattr(config, "head_dim", None)
    if not size and isinstance(heads := getattr(config, "num_attention_heads", None), int):
        size = config.hidden_size // heads
    return size if isinstance(size, int) and size % ROUNDS == 0 else 0


class _Reached(Exception):
    pass


class _Probe(TorchFunctionMode):
    """Runs a block up to the first layer after its attention, and keeps the outputs of that layer and of `matrices`."""

    def __init__(self, call: Call, matrices: Collection[Matrix]) -> None:
        super().__init__()
        self.outputs: dict[Matrix, Tensor] = {}
        self.end: Tensor | None = None
        self._block, self._matrices, self._has_attended = call.block, matrices, False
        # The fused kernels of a GPU add up their gradients in an order that varies, which would change the bytes.
        hidden = call.hidden_states()
        kernels = sdpa_kernel(SDPBackend.MATH) if hidden is not None and hidden.is_cuda else contextlib.nullcontext()
        with contextlib.suppress(_Reached), torch.enable_grad(), kernels, self:
            call.compute()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        result = function(*args, **(kwargs or {}))
        self._has_attended |= name in ATTENTION_FUNCTIONS and result.requires_grad
        if (matmul := find_matmul(self._block, name, args)) is None:
            return result
        if self._has_attended and result.requires_grad:
            self.end = result
            raise _Reached
        if matmul.matrices[0] not in self._matrices or matmul.is_batched or matmul.is_transposed:
            return result
        self.outputs[matmul.matrices[0]] = result.detach().requires_grad_()
        return self.outputs[matmul.matrices[0]].clone()


def _gradients(call: Call, matrices: Collection[Matrix], seed: int) -> dict[Matrix, Tensor]:
    """Returns nothing for a block that cannot run with gradients, or on a part of its batch."""
    try:
        probe = _Probe(call, matrices)
        if probe.end is None:
            return {}
        noise = torch.empty_like(probe.end).normal_(generator=torch.Generator(probe.end.device).manual_seed(seed))
        gradients = torch.autograd.grad(probe.end, [*probe.outputs.values()], noise, materialize_grads=True)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError):
        return {}
    return dict(zip(probe.outputs, gradients, strict=True))


def output_hessians(calls: Iterable[Call], matrices: Collection[Matrix], size: int) -> dict[Matrix, Tensor]:
    """Returns a multiple of S, as [heads, size, size], for those matrices that consist of whole heads."""
    matrices = {each for each in matrices if size != 0 and each.rows % size == 0}
    sums: dict[Matrix, Tensor] = {}
    for seed, call in enumerate(calls if matrices else ()):
        for matrix, gradient in _gradients(call, matrices, seed).items():
            by_head = gradient.reshape(-1, matrix.rows // size, size).transpose(0, 1).float()
            norms = by_head.norm(dim=2, keepdim=True)
            # The first token's key, which all queries attend to, would otherwise be the only sample that counts.
            by_head = by_head / torch.maximum(norms, norms.mean(dim=1, keepdim=True)).clamp(min=1e-30)
            sums[matrix] = by_head.mT @ by_head + sums.get(matrix, 0)
    return {matrix: each for matrix, each in sums.items() if each.isfinite().all()}


class _Rounds:
    """The targets of one layer, as [heads, rows of a head, K], in the order of rising importance."""

    def __init__(self, targets: Tensor, hessians: Tensor) -> None:
        heads, size = hessians.shape[:2]
        self._height = size // ROUNDS
        diagonals = hessians.diagonal(dim1=1, dim2=2)
        order = diagonals.argsort(dim=1, stable=True)
        damped = hessians + (_DAMPING * diagonals + 1e-3 * diagonals.mean(dim=1, keepdim=True) + 1e-20).diag_embed()
        factor = torch.linalg.cholesky(
            damped.take_along_dim(order[:, :, None], 1).take_along_dim(order[:, None, :], 2)
        ).mT
        rounds = torch.arange(size, device=order.device) // self._height
        self._feedback = torch.linalg.solve_triangular(factor * (rounds[:, None] == rounds), factor, upper=True)
        self._rows = order + size * torch.arange(heads, device=order.device)[:, None]
        self._targets = targets[self._rows]
        self._errors = torch.zeros_like(self._targets)
        self._done: list[tuple[Tensor, QuantizedTensor]] = []

    def _current(self) -> slice:
        return slice((ROUNDS - 1 - len(self._done)) * self._height, (ROUNDS - len(self._done)) * self._height)

    def next_targets(self) -> Tensor:
        own = self._current()
        return torch.baddbmm(self._targets[:, own], self._feedback[:, own], self._errors).flatten(0, 1)

    def finish_round(self, q: QuantizedTensor) -> None:
        own = self._current()
        values = q.dequantize("float32", threads=torch.get_num_threads()).to(self._targets.device)
        self._errors[:, own] = self._targets[:, own] - values.unflatten(0, (-1, self._height))
        self._done.append((self._rows[:, own].flatten().cpu(), q))

    def result(self) -> QuantizedTensor:
        return join_rows([q for _, q in self._done], torch.cat([rows for rows, _ in self._done]).argsort())


def quantize_in_rounds(
    targets: list[Tensor], hessians: list[Tensor | None], quantize: Callable[[dict[int, Tensor]], list[QuantizedTensor]]
) -> list[QuantizedTensor]:
    """Quantizes layers that have one input. `quantize` takes some rows of each layer, by the layer's index."""
    layers = {index: _Rounds(targets[index], each) for index, each in enumerate(hessians) if each is not None}
    whole = {index: each for index, each in enumerate(targets) if index not in layers}
    results: dict[int, QuantizedTensor] = {}
    for number in range(ROUNDS):
        rows = {index: each.next_targets() for index, each in layers.items()} | (whole if number == 0 else {})
        results |= zip(rows, quantize(rows), strict=True)
        for index, each in layers.items():
            each.finish_round(results[index])
    return [layers[index].result() if index in layers else results[index] for index in range(len(targets))]
