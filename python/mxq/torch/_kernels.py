"""The implementations of the operators: they allocate a result, and call the native module.

A weight arrives as the tensors of a PackedWeight, with its format and its number of columns. A model makes hundreds of
these calls for each token, so they skip the conversions that the functions of `mxq` do for other kinds of array.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .. import _native
from .._arrays import torch_backend
from .._formats import FormatInfo, format_named, stored_shapes

# It is part of PyTorch's stable C ABI from 2.10 on. Looking it up in the extension also searches the libraries that the
# extension links.
_parallel_for = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", 0)
_PARALLEL_FOR = ctypes.cast(_parallel_for, ctypes.c_void_p).value

_HALVES = (torch.float16, torch.bfloat16)
_ACTIVATION_FORMATS = {"int8": "int8_tile_1x32", "fp8": "fp8_row"}


@functools.cache
def activation_format(activations: str, is_cuda: bool = False) -> FormatInfo:
    """The format that a value of the argument `activations` stands for on a device."""
    if activations == "8bit":
        activations = "fp8" if is_cuda else "int8"
    info = format_named(_ACTIVATION_FORMATS.get(activations, activations))
    if info.block_rows not in (1, None):
        raise ValueError(f"mxq: activations is {info.name}, whose tiles would span tokens; try fp8_tile_1x128")
    return info


def activation_options(info: FormatInfo, scale: float | None) -> dict[str, Any]:
    """The options for quantizing activations, under a static `scale` unless that is None."""
    if scale is not None:
        return {"global_scale" if info.has_global_scale else "scale": scale}
    if info.name.startswith("mxfp"):  # The default rule, floor, clips the outliers that activations have.
        return {"scale_rule": "rceil" if info.storage_bits == 8 else "even"}
    return {}


def target_of(tensor: Tensor) -> Any:
    """The current stream of the tensor's GPU, or as many threads as PyTorch uses."""
    if not tensor.is_cpu:
        return torch_backend(tensor.device).target(1)
    threads = torch.get_num_threads()
    return (threads, _PARALLEL_FOR) if _PARALLEL_FOR and threads > 1 else threads


def _quantized(elements: Tensor, scales: Tensor, global_scale: Tensor | None, format: str, cols: int) -> Any:
    factor = None if global_scale is None else to_dlpack(global_scale)
    return format, (*elements.shape[:-1], cols), to_dlpack(elements), to_dlpack(scales), factor


def _input(
    a: Tensor, activations: str | None, scale: float | None, target: Any, may_defer: bool = True
) -> tuple[object, str | None]:
    """The left operand for the native module, and the format that the native module still has to quantize it to."""
    if activations is None:
        return to_dlpack(a), None
    info = activation_format(activations, a.is_cuda)
    options = activation_options(info, scale)
    if not options and may_defer and a.is_cpu:
        return to_dlpack(a), info.name
    elements_shape, scales_shape = stored_shapes(info.name, a.shape)
    elements = a.new_empty(elements_shape, dtype=torch.uint8)
    scales = a.new_empty(scales_shape, dtype=getattr(torch, info.scale_dtype))
    global_scale = None
    if info.has_global_scale:
        global_scale = a.new_empty((*a.shape[:-1], 1) if info.has_row_scales else (), dtype=torch.float32)
    parts = elements, scales, global_scale, info.name, a.shape[-1]
    _native.quantize(to_dlpack(a), _quantized(*parts), options, target, "both")
    return _quantized(*parts), None


def _bias(bias: Tensor | None) -> object:
    if bias is None:
        return None
    return to_dlpack((bias if bias.is_cuda and bias.dtype in _HALVES else bias.float()).contiguous())


def _has_no_kernel(a: Tensor, activations: str | None) -> bool:
    """Whether the weights must be dequantized for PyTorch's own GEMM, because mxq's would round `a` or be slow."""
    return activations is None and (a.dtype is torch.float64 or (a.dtype is torch.float32 and a.is_cuda))


def matrix_of(elements: Tensor, scales: Tensor, global_scale: Tensor | None, index: Any) -> tuple[Tensor, Tensor, Any]:
    """The tensors of one matrix of a stack."""
    return elements[index], scales[index], None if global_scale is None else global_scale[index]


def dequantize(
    elements: Tensor, scales: Tensor, global_scale: Tensor | None, format: str, cols: int, dtype: torch.dtype
) -> Tensor:
    if dtype is torch.float64 and elements.is_cuda:
        return dequantize(elements, scales, global_scale, format, cols, torch.float32).double()
    out = elements.new_empty((*elements.shape[:-1], cols), dtype=dtype)
    target = target_of(elements)

    def fill(part: Tensor, tensors: tuple[Tensor, Tensor, Any]) -> None:
        if part.ndim <= 2:
            return _native.dequantize(_quantized(*tensors, format, cols), to_dlpack(part), target)
        for index in range(len(part)):
            fill(part[index], matrix_of(*tensors, index))

    fill(out, (elements, scales, global_scale))
    return out


def merged_gemm(
    a: Tensor,
    bias: Tensor | None,
    elements: Sequence[Tensor],
    scales: Sequence[Tensor],
    global_scales: Sequence[Tensor | None],
    format: str,
    cols: int,
    activations: str | None,
    activation_scale: float | None,
) -> Tensor:
    """a @ W.T + bias, where W is the given matrices, one below the other."""
    weights = zip(elements, scales, global_scales, strict=True)
    if _has_no_kernel(a, activations):
        values = [dequantize(*each, format, cols, a.dtype) for each in weights]
        joined = values[0] if len(values) == 1 else torch.cat(values)
        return torch.nn.functional.linear(a, joined, None if bias is None else bias.to(a.dtype)).clone()
    parts = [_quantized(*each, format, cols) for each in weights]
    out = a.new_empty(*a.shape[:-1], sum([codes.shape[0] for codes in elements]))
    target = target_of(a)
    left, left_format = _input(a.contiguous(), activations, activation_scale, target)
    _native.merged_gemm(left, left_format, parts, to_dlpack(out), _bias(bias), target)
    return out


def gemm(
    a: Tensor,
    bias: Tensor | None,
    elements: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    format: str,
    cols: int,
    activations: str | None,
    activation_scale: float | None,
    is_nt: bool,
) -> Tensor:
    """a @ W.T + bias if `is_nt`, and otherwise a @ W + bias."""
    if is_nt:
        return merged_gemm(a, bias, [elements], [scales], [global_scale], format, cols, activations, activation_scale)
    out = a.new_empty((*a.shape[:-1], cols))
    if _has_no_kernel(a, activations):
        out.copy_(a @ dequantize(elements, scales, global_scale, format, cols, a.dtype))
        return out if bias is None else out.add_(bias)
    target = target_of(a)
    left, _ = _input(a.contiguous(), activations, activation_scale, target, may_defer=False)
    right = _quantized(elements, scales, global_scale, format, cols)
    _native.gemm(left, right, to_dlpack(out), _bias(bias), False, False, False, target)
    return out


def gemm_by_route(
    a: Tensor,
    indices: Tensor,
    elements: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    format: str,
    cols: int,
    is_nt: bool,
) -> Tensor:
    """Multiplies each row of `a` by the expert of its route, with one GEMM for each expert. Skipped routes give 0."""
    routes = indices.flatten()
    out = a.new_zeros((len(routes), elements.shape[1] if is_nt else cols))

    def multiply(rows: Tensor, expert: int) -> Tensor:
        return gemm(rows, None, *matrix_of(elements, scales, global_scale, expert), format, cols, None, None, is_nt)

    if a.is_cuda and torch.cuda.is_current_stream_capturing():  # A graph must serve any routing.
        for expert in range(len(elements)):
            out = torch.where((routes == expert)[:, None], multiply(a, expert), out)
        return out
    ordered, order = routes.sort()
    experts, counts = torch.stack(ordered.unique_consecutive(return_counts=True)).tolist()
    for expert, rows in zip(experts, order.split(counts), strict=True):
        if not -1 <= expert < len(elements):
            raise ValueError(f"mxq: an index is {expert}, expected -1 to {len(elements) - 1}")
        if expert != -1:
            out[rows] = multiply(a[rows], expert)
    return out


def rows_by_route(rows: Tensor, indices: Tensor) -> Tensor:
    """`rows` has a row for each token or for each route. The result has one for each route."""
    return rows if rows.shape[0] == indices.numel() else rows.repeat_interleave(indices.shape[1], dim=0)


def finish_routes(
    products: Tensor, indices: Tensor, bias: Tensor | None, route_weights: Tensor | None, per_route: bool
) -> Tensor:
    """Applies the bias and the route weights to a product for each route, and sums each token's routes if asked."""
    routes = products.unflatten(0, indices.shape)
    if bias is not None:
        routes = routes + bias[indices]
    if route_weights is not None:
        routes = routes * route_weights[..., None]
    routes = torch.where(indices[..., None] < 0, 0, routes)
    return (routes.flatten(0, 1) if per_route else routes.sum(1)).to(products.dtype)


def grouped_gemm(
    a: Tensor,
    bias: Tensor | None,
    route_weights: Tensor | None,
    indices: Tensor,
    elements: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    format: str,
    cols: int,
    activations: str | None,
    activation_scale: float | None,
    per_route: bool,
) -> Tensor:
    """`mxq.grouped_gemm_nt` for a stack."""
    if _has_no_kernel(a, activations):
        products = gemm_by_route(rows_by_route(a, indices), indices, elements, scales, global_scale, format, cols, True)
        return finish_routes(products, indices, bias, route_weights, per_route).clone()
    if global_scale is not None and global_scale.ndim == 1:
        global_scale = global_scale[:, None, None]
    out = a.new_empty((indices.numel() if per_route else indices.shape[0], elements.shape[1]))
    target = target_of(a)
    left = _input(a, activations, activation_scale, target)
    experts = [_quantized(elements, scales, global_scale, format, cols)]
    factors = None if route_weights is None else to_dlpack(route_weights.float())
    _native.grouped_gemm(*left, experts, to_dlpack(indices), to_dlpack(out), _bias(bias), factors, False, False, target)
    return out
