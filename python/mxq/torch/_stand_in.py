"""Lets a PackedWeight stand where a model's code expects a tensor.

Models and libraries read `layer.weight.dtype`, call `F.linear(x, self.weight)` or compute `x @ self.weight.T`. GEMMs
and lookups then run on the packed weight. Any other function gets the dequantized values, which is right but slow.
Writing to those values would be lost, so it raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from . import _products


def _refuse_writing(*_: Any, **__: Any) -> Any:
    raise RuntimeError("mxq: a packed weight cannot be changed in place; dequantize the layer or the model first")


def _linear(input: Any, weight: Any, bias: Tensor | None = None) -> Any:
    is_packed_gemm = isinstance(input, Tensor) and isinstance(weight, TensorStandIn) and weight.ndim == 2
    return weight.forward(_products.gemm, input, bias, -1) if is_packed_gemm else NotImplemented


def _matmul(input: Any, other: Any) -> Any:
    is_packed_gemm = isinstance(input, Tensor) and other.ndim == 2
    return other.forward(_products.gemm, input, None, -2) if is_packed_gemm else NotImplemented


def _addmm(input: Any, mat1: Any, mat2: Any, **factors: Any) -> Any:
    is_packed_gemm = isinstance(input, Tensor) and isinstance(mat1, Tensor) and not factors
    if not is_packed_gemm or input.shape != mat2.shape[1:]:
        return NotImplemented
    return mat2.forward(_products.gemm, mat1, input, -2)


def _bmm(input: Any, mat2: Any) -> Any:
    if not isinstance(input, Tensor) or mat2.axis != -2 or input.ndim != 3 or input.shape[0] != mat2.shape[0]:
        return NotImplemented
    indices = torch.arange(input.shape[0], device=input.device).repeat_interleave(input.shape[1])[:, None]
    products = mat2.forward(_products.grouped_gemm, input.flatten(0, 1), indices, None, None, True)
    return products.unflatten(0, input.shape[:2])


def _embedding(input: Tensor, weight: Any, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any) -> Any:
    if max_norm is not None:
        _refuse_writing()
    return weight.forward(_products.lookup, input) if weight.axis == -1 else NotImplemented


_PACKED_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    torch.matmul: _matmul,
    Tensor.matmul: _matmul,
    Tensor.__matmul__: _matmul,
    torch.addmm: _addmm,
    torch.bmm: _bmm,
}


class TensorStandIn(torch.nn.Module):
    """The base class of PackedWeight. Like a tensor's, and unlike a module's, its conversions return a new object."""

    shape: torch.Size
    requires_grad = False
    grad = None

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in _PACKED_FUNCTIONS and "out" not in keywords:
            result = _PACKED_FUNCTIONS[function](*arguments, **keywords)
            if result is not NotImplemented:
                return result
        name = getattr(function, "__name__", "")
        is_in_place = name.endswith("_") and not name.endswith("__")
        written = (arguments or list(keywords.values()))[0] if is_in_place else keywords.get("out")
        if isinstance(written, TensorStandIn):
            _refuse_writing()
        arguments, keywords = tree_map_only(TensorStandIn, lambda weight: weight.dequantize(), (arguments, keywords))
        return function(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            return super().__getattr__(name)
        return _refuse_writing if name.endswith("_") else getattr(self.dequantize(), name)

    def to(self: Any, *arguments: Any, **keywords: Any) -> Any:
        probe = torch.empty(0, dtype=self.dtype, device=self.device).to(*arguments, **keywords)
        if not probe.is_floating_point():
            return self.dequantize().to(*arguments, **keywords)
        if probe.dtype == self.dtype and probe.device == self.device:
            return self
        return self.replace(
            [each if each is None else each.to(probe.device) for each in self.tensors()], dtype=probe.dtype
        )

    def type(self, dst_type: Any) -> Any:
        return self.to(dst_type)

    def float(self) -> Any:
        return self.to(torch.float32)

    def double(self) -> Any:
        return self.to(torch.float64)

    def half(self) -> Any:
        return self.to(torch.float16)

    def bfloat16(self) -> Any:
        return self.to(torch.bfloat16)

    def cpu(self) -> Any:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Any:
        return self.to("cuda" if device is None else device)

    @property
    def mT(self: Any) -> Any:
        """The transpose of each matrix. It shares this weight's buffers, unless they are offloaded."""
        return self.forward(lambda weight: weight.replace(axis=-3 - weight.axis))

    @property
    def T(self: Any) -> Any:
        return self.mT if self.ndim == 2 else self.dequantize().T

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_cuda(self: Any) -> bool:
        return self.elements.is_cuda

    @property
    def is_meta(self: Any) -> bool:
        return self.elements.is_meta

    def dim(self) -> int:
        return len(self.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_floating_point(self) -> bool:
        return True

    def detach(self) -> Any:
        return self

    data = property(detach, _refuse_writing)
    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_writing


def _on_values(name: str) -> Callable[..., Any]:
    return lambda weight, *others: getattr(weight.dequantize(), name)(*others)


# Python looks operators up on the class, and so never asks __getattr__ for them.
for _name in ("getitem", "neg", "add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "pow", "matmul"):
    setattr(TensorStandIn, f"__{_name}__", _on_values(f"__{_name}__"))
