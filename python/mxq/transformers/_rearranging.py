"""Stacks, joins, splits and transposes packed weights, as transformers' converters do with tensors.

A converter runs on a `Packed` in place of each quantized tensor. As long as it keeps blocks whole, the result is packed
too. Anything else it does gets the dequantized values, and gives a tensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .._formats import formats
from ..torch._weight import PackedWeight


def _scales_span_rows(weight: PackedWeight) -> bool:
    return weight.format == "nvfp4" or formats[weight.format].block_rows != 1


def _row_dim(weight: PackedWeight) -> int:
    """The dimension of the values that counts the stored rows."""
    return weight.ndim - 3 - weight.axis


def _combined(weights: Sequence[PackedWeight], combine: Any, **settings: Any) -> PackedWeight | None:
    """Applies `combine` to the list of each kind of tensor. Static scales of activations become their largest."""
    if len({(each.format, each.cols, each.axis, each.parts, each.activations) for each in weights}) != 1:
        return None
    tensors = [
        None if kind[0] is None else combine(kind) for kind in zip(*[each.tensors() for each in weights], strict=True)
    ]
    scale = max((each.activation_scale for each in weights if each.activation_scale is not None), default=None)
    return weights[0].replace(tensors, activation_scale=scale, **settings)


def _stack(weights: Sequence[PackedWeight], dim: int = 0) -> PackedWeight | None:
    return _combined(weights, torch.stack) if dim == 0 and weights[0].ndim == 2 else None


def _cat(weights: Sequence[PackedWeight], dim: int = 0) -> PackedWeight | None:
    first = weights[0]
    if dim == 0 and first.ndim > 2:
        return _combined(weights, torch.cat)
    if dim % first.ndim != _row_dim(first) or first.parts != 1:
        return None
    if not _scales_span_rows(first):
        return _combined(weights, lambda kind: torch.cat(kind, -2))
    if first.ndim == 3 and all(each.shape == first.shape for each in weights):
        return _combined(weights, lambda kind: torch.stack(kind, 1).flatten(0, 1), parts=len(weights))
    return _rejoin(weights)


def _rejoin(weights: Sequence[PackedWeight]) -> PackedWeight | None:
    """Joins matrices that `_rows` cut from one matrix."""
    first = weights[0]
    if first.is_meta or first.ndim != 2 or any(each.format != first.format for each in weights):
        return None
    if first.format == "fp8_tile":
        has_whole_tiles = all(each.elements.shape[0] % 128 == 0 for each in weights[:-1])
        return _combined(weights, torch.cat) if has_whole_tiles else None
    shared = [each.scales if first.format == "fp8_tensor" else each.global_scale for each in weights]
    if not all(torch.equal(each, shared[0]) for each in shared):
        return None
    return _combined(weights, lambda kind: kind[0] if kind[0] is shared[0] else torch.cat(kind))


def _rows(weight: PackedWeight, first: int, count: int) -> PackedWeight | None:
    elements, scales, global_scale = weight.tensors()
    if weight.parts != 1:
        part, offset = divmod(first, elements.shape[-2])
        if offset != 0 or count != elements.shape[-2]:
            return None
        return _combined([weight], lambda kind: kind[0][part :: weight.parts].clone(), parts=1)
    if (tile := formats[weight.format].block_rows) is not None:
        if first % tile != 0:
            return None
        scales = scales.narrow(-2, first // tile, -(-count // tile))
    if global_scale is not None and formats[weight.format].has_row_scales:
        global_scale = global_scale.narrow(-2, first, count)
    tensors = elements.narrow(-2, first, count), scales, global_scale
    return weight.replace(
        [each if each is None else each.clone(memory_format=torch.contiguous_format) for each in tensors]
    )


def _split(weight: PackedWeight, sizes: int | Sequence[int], dim: int = 0) -> list[PackedWeight] | None:
    pieces: list[Any] = []
    first = 0
    for count in map(len, torch.empty(weight.shape[dim], device="meta").split(sizes)):
        if dim == 0 and weight.ndim > 2:
            stored = slice(first * weight.parts, (first + count) * weight.parts)
            pieces.append(weight.replace([each if each is None else each[stored] for each in weight.tensors()]))
        else:
            pieces.append(_rows(weight, first, count) if dim % weight.ndim == _row_dim(weight) else None)
        first += count
    return None if any(piece is None for piece in pieces) else pieces


def _chunk(weight: PackedWeight, chunks: int, dim: int = 0) -> list[PackedWeight] | None:
    return _split(weight, -(-weight.shape[dim] // chunks), dim)


def _squeeze(weight: PackedWeight, dim: int = 0) -> PackedWeight | None:
    is_one_matrix = dim == 0 and weight.ndim == 3 and len(weight.elements) == 1
    return _combined([weight], lambda kind: kind[0][0]) if is_one_matrix else None


def _transpose(weight: PackedWeight, dim0: int, dim1: int) -> PackedWeight | None:
    return weight.mT if {dim0 % weight.ndim, dim1 % weight.ndim} == {weight.ndim - 2, weight.ndim - 1} else None


_FUNCTIONS: dict[str, Any] = {
    "stack": _stack,
    "cat": _cat,
    "split": _split,
    "chunk": _chunk,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "contiguous": lambda weight: weight,
}


class Packed(torch.Tensor):
    """A tensor without data, around a PackedWeight. Converters test whether their inputs are tensors."""

    weight: PackedWeight

    @staticmethod
    def __new__(cls: Any, weight: PackedWeight) -> Any:
        self = torch.empty(weight.shape, dtype=weight.dtype, device="meta").as_subclass(cls)
        self.weight = weight
        return self

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in (torch.Tensor.shape.__get__, torch.Tensor.ndim.__get__, torch.Tensor.size):
            return super().__torch_function__(function, _types, arguments, keywords)
        name = getattr(function, "__name__", "")
        inputs = arguments[0] if isinstance(arguments[0], (list, tuple)) else arguments[:1]
        if name in _FUNCTIONS and all(isinstance(each, Packed) for each in inputs):
            result = _FUNCTIONS[name](*unwrapped(arguments), **keywords)
            if result is not None:
                return wrapped(result)
        arguments, keywords = tree_map_only(Packed, lambda each: each.weight.dequantize(), (arguments, keywords))
        return function(*arguments, **keywords)


def wrapped(values: Any) -> Any:
    """Puts each PackedWeight in a nest of lists and dicts into a Packed."""
    return tree_map_only(PackedWeight, Packed, values)


def unwrapped(values: Any) -> Any:
    return tree_map_only(Packed, lambda each: each.weight, values)
