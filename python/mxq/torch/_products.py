"""What a layer computes from a PackedWeight. Call these through `PackedWeight.forward`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._formats import formats
from . import _kernels, _operators

if TYPE_CHECKING:
    from ._weight import PackedWeight


def autocast(a: Tensor) -> Tensor:
    """`a` as autocast would pass it to one of PyTorch's GEMMs."""
    if not torch._C._is_any_autocast_enabled():
        return a
    device = "cuda" if a.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device) or a.dtype is torch.float64:
        return a
    return a.to(torch.get_autocast_dtype(device))


def gemm(weight: PackedWeight, a: Tensor, bias: Tensor | None, k_axis: int) -> Tensor:
    """a @ weight.T + bias if `k_axis` is -1, and a @ weight + bias if it is -2."""
    if len(weight.shape) != 2 or a.ndim == 0 or a.shape[-1] != weight.shape[k_axis]:
        raise ValueError(f"mxq: an input of shape {tuple(a.shape)} does not fit weights of {tuple(weight.shape)}")
    settings = weight.format, weight.cols, weight.activations, weight.activation_scale
    return _operators.gemm(autocast(a), bias, *weight.tensors(), *settings, weight.axis == k_axis)


def grouped_gemm(
    weight: PackedWeight, a: Tensor, indices: Tensor, bias: Tensor | None, route_weights: Tensor | None, per_route: bool
) -> Tensor:
    """The grouped GEMM of a stack whose blocks run along K."""
    if len(weight.shape) != 3 or indices.ndim != 2 or a.ndim != 2:
        raise ValueError("mxq: expected a of 2 dimensions, indices of shape (T, top_k), and a stack of experts")
    if a.shape[1] != weight.cols or (a.shape[0] != indices.shape[0] and a.shape[0] != indices.numel()):
        raise ValueError(f"mxq: a has shape {tuple(a.shape)}, expected {weight.cols} values for each token or route")
    stack = *weight.tensors(), weight.format, weight.cols, weight.activations, weight.activation_scale
    if weight.parts == 1:
        return _operators.grouped_gemm(autocast(a), bias, route_weights, indices, *stack, per_route)
    # Each part is an expert of its own, and the parts of a route give consecutive rows.
    routes = indices.reshape(a.shape[0], 1 if a.shape[0] == indices.numel() else indices.shape[1], 1)
    parts = torch.where(routes == -1, -1, routes * weight.parts + torch.arange(weight.parts, device=routes.device))
    bias = None if bias is None else bias.reshape(weight.shape[0] * weight.parts, -1)
    products = _operators.grouped_gemm(autocast(a), bias, None, parts.flatten(1), *stack, True)
    products = products.unflatten(0, (indices.numel(), weight.parts)).flatten(1)
    if per_route and route_weights is None:
        return products
    return _kernels.finish_routes(products, indices, None, route_weights, per_route)


def lookup(weight: PackedWeight, ids: Tensor) -> Tensor:
    """The rows `ids` of a matrix whose blocks run along the rows. Only those rows are dequantized."""
    elements, scales, global_scale = weight.tensors()
    rows, format = ids.flatten(), weight.format
    elements = elements.index_select(0, rows)
    if format == "fp8_tile":
        scales, format = scales.index_select(0, rows // formats[format].block_rows), "fp8_tile_1x128"
    elif format != "fp8_tensor":
        scales = scales.index_select(0, rows)
    if global_scale is not None and global_scale.ndim != 0:
        global_scale = global_scale.index_select(0, rows)
    values = _operators.dequantize(elements, scales, global_scale, format, weight.cols, weight.dtype)
    return values.reshape(*ids.shape, weight.cols)


def values(weight: PackedWeight, dtype: torch.dtype) -> Tensor:
    """The dequantized weight."""
    stored = _operators.dequantize(*weight.tensors(), weight.format, weight.cols, dtype)
    if weight.parts != 1:
        stored = stored.reshape(weight.shape[0], -1, weight.cols)
    return stored if weight.axis == -1 else stored.mT
