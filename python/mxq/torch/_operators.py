"""The operators on packed weights, with their shapes and their derivatives.

The weights get no gradient. The rounding of quantized activations is passed straight through.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _kernels
from ._operator import define, one_by_one


def _padded(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    return *gradients, *[None] * (len(context.needs_input_grad) - len(gradients))


def _fake_gemm(a: Tensor, _bias: Any, elements: Tensor, *rest: Any) -> Tensor:
    *_, cols, _, _, is_nt = rest
    return a.new_empty((*a.shape[:-1], elements.shape[0] if is_nt else cols))


def _save_gemm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, _, *tensors, ctx.format, ctx.cols, _, _, ctx.is_nt = inputs
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _gemm_backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    needs_a, needs_bias = context.needs_input_grad[:2]
    weight = *context.saved_tensors, context.format, context.cols
    return _padded(
        context,
        gemm(gradient, None, *weight, None, None, not context.is_nt) if needs_a else None,
        gradient.sum_to_size(gradient.shape[-1]) if needs_bias else None,
    )


def _gemm_jvp(context: Any, a: Tensor, bias: Tensor | None, *_: Any) -> Tensor:
    product = gemm(a, None, *context.saved_tensors, context.format, context.cols, None, None, context.is_nt)
    return product if bias is None else product + bias.to(product.dtype)


def _gemm_vmap(info: Any, dims: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
    operator = torch.ops.mxq.gemm  # torch.func has dealt with the derivatives by now.
    if all(dim is None for dim in dims[1:]) and arguments[7] is None:  # Quantized activations may share a scale.
        return operator(arguments[0].movedim(dims[0], 0), *arguments[1:]), 0
    return one_by_one(operator, info, dims, *arguments)


gemm = define(
    "gemm", _kernels.gemm, _fake_gemm, save=_save_gemm, backward=_gemm_backward, jvp=_gemm_jvp, vmap=_gemm_vmap
)


def _fake_merged_gemm(a: Tensor, _bias: Any, elements: list[Tensor], *_: Any) -> Tensor:
    return a.new_empty((*a.shape[:-1], sum(part.shape[0] for part in elements)))


merged_gemm = define("merged_gemm", _kernels.merged_gemm, _fake_merged_gemm)
"""It is only for inference, and has no gradient."""


def _fake_dequantize(elements: Tensor, *rest: Any) -> Tensor:
    *_, cols, dtype = rest
    return elements.new_empty((*elements.shape[:-1], cols), dtype=dtype)


dequantize = define("dequantize", _kernels.dequantize, _fake_dequantize)


def _fake_gemm_by_route(a: Tensor, _indices: Tensor, elements: Tensor, *rest: Any) -> Tensor:
    *_, cols, is_nt = rest
    return a.new_empty((a.shape[0], elements.shape[1] if is_nt else cols))


def _save_gemm_by_route(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *tensors, ctx.format, ctx.cols, ctx.is_nt = inputs
    ctx.save_for_backward(*tensors)


def _gemm_by_route_backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    weight = *context.saved_tensors, context.format, context.cols
    return _padded(context, _gemm_by_route(gradient, *weight, not context.is_nt))


_gemm_by_route = define(
    "gemm_by_route",
    _kernels.gemm_by_route,
    _fake_gemm_by_route,
    save=_save_gemm_by_route,
    backward=_gemm_by_route_backward,
)


def _fake_grouped_gemm(a: Tensor, _bias: Any, _factors: Any, indices: Tensor, elements: Tensor, *rest: Any) -> Tensor:
    per_route = rest[-1]
    return a.new_empty((indices.numel() if per_route else indices.shape[0], elements.shape[1]))


def _save_grouped_gemm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.format, ctx.cols, _, _, _ = inputs
    ctx.save_for_backward(*tensors)


def _grouped_gemm_backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """A route computes w * (x @ W.T + b). With g for its gradient, x gets w * g @ W, and w gets g @ W . x + g . b."""
    a, bias, route_weights, indices, *stack = context.saved_tensors
    _, needs_bias, needs_weights = context.needs_input_grad[:3]
    routes = indices.flatten()
    is_skipped = (routes < 0)[:, None]
    gradient = torch.where(is_skipped, 0, _kernels.rows_by_route(gradient, indices))
    projected = _gemm_by_route(gradient, indices, *stack, context.format, context.cols, False)
    factors = 1 if route_weights is None else torch.where(is_skipped, 0, route_weights.reshape(-1, 1))

    for_a, for_bias, for_weights = projected * factors, None, None
    if a.shape[0] != indices.numel():
        for_a = for_a.unflatten(0, indices.shape).sum(1)
    if needs_bias:
        for_bias = torch.zeros_like(bias).index_add(0, routes.clamp(min=0), (gradient * factors).to(bias.dtype))
    if needs_weights:
        for_weights = (projected * torch.where(is_skipped, 0, _kernels.rows_by_route(a, indices))).sum(1)
        if bias is not None:
            for_weights = for_weights + (gradient * bias[routes]).sum(1)
        for_weights = for_weights.reshape(indices.shape)
    return _padded(context, for_a, for_bias, for_weights)


grouped_gemm = define(
    "grouped_gemm", _kernels.grouped_gemm, _fake_grouped_gemm, save=_save_grouped_gemm, backward=_grouped_gemm_backward
)
