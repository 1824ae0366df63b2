"""A quantized weight that takes the place of a Parameter."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _quantize
from .._formats import format_named, stored_shapes
from .._options import QuantizeOptions
from .._tensor import QuantizedTensor, require_quantized
from . import _kernels, _products
from ._stand_in import TensorStandIn

if TYPE_CHECKING:
    from typing_extensions import Unpack


def check_activations(activations: str | None) -> str | None:
    if activations is not None:
        _kernels.activation_format(activations)
    return activations


class PackedWeight(TensorStandIn):
    """A matrix, or a stack of matrices, in one of `mxq.formats`. Each matrix is quantized separately.

    It is a module whose buffers are `elements`, `scales` and `global_scale`, so a state_dict holds plain tensors. Its
    `shape`, `dtype` and `device` are those of the values, and a function of PyTorch that is given it sees the values.

    axis              The axis that blocks run along, -1 or -2. With -2, the buffers hold the transpose.
    parts             How many stored matrices make up each matrix of a stack. Gate and up halves with a global scale
                      each are 2 parts.
    activations       What a GEMM quantizes its input to: None, "int8", "fp8", "8bit" (int8 on the CPU and FP8 on a
                      GPU), or a name in `mxq.formats`.
    activation_scale  A static scale for those activations: the global scale of nvfp4, or the scale of fp8_tensor.
    """

    elements: Tensor
    scales: Tensor
    global_scale: Tensor | None

    def __init__(
        self,
        elements: Tensor,
        scales: Tensor,
        global_scale: Tensor | None,
        format: str,
        cols: int,
        *,
        axis: int = -1,
        parts: int = 1,
        dtype: torch.dtype = torch.float32,
        activations: str | None = None,
        activation_scale: float | None = None,
    ) -> None:
        super().__init__()
        if elements.ndim < 2 or axis not in (-1, -2):
            raise ValueError("mxq: expected a weight of 2 or more dimensions, and an axis of -1 or -2")
        self.register_buffer("elements", elements)
        self.register_buffer("scales", scales)
        self.register_buffer("global_scale", global_scale)
        self.format, self.cols, self.axis, self.parts, self.dtype = format, cols, axis, parts, dtype
        self.activations, self.activation_scale = check_activations(activations), activation_scale
        stack = (elements.shape[0] // parts, *elements.shape[1:-2]) if elements.ndim > 2 else ()
        rows = elements.shape[-2] * parts
        self.shape = torch.Size((*stack, rows, cols) if axis == -1 else (*stack, cols, rows))

    @classmethod
    def empty(
        cls,
        shape: Sequence[int],
        format: str,
        *,
        axis: int = -1,
        dtype: torch.dtype = torch.float32,
        device: Any = None,
    ) -> PackedWeight:
        """A weight with uninitialized buffers, for example on the meta device."""
        info = format_named(format)
        if len(shape) < 2:
            raise ValueError(f"mxq: the weight has shape {tuple(shape)}, expected 2 or more dimensions")
        *stack, rows, cols = shape if axis == -1 else (*shape[:-2], shape[-1], shape[-2])
        elements_shape, scales_shape = stored_shapes(format, (rows, cols))
        elements = torch.empty((*stack, *elements_shape), dtype=torch.uint8, device=device)
        scales = elements.new_empty((*stack, *scales_shape), dtype=getattr(torch, info.scale_dtype))
        global_scale = None
        if info.has_global_scale:
            global_scale = elements.new_empty((*stack, rows, 1) if info.has_row_scales else stack, dtype=torch.float32)
        return cls(elements, scales, global_scale, format, cols, axis=axis, dtype=dtype)

    @classmethod
    def quantize(
        cls,
        values: Tensor,
        format: str,
        *,
        axis: int = -1,
        activations: str | None = None,
        **options: Unpack[QuantizeOptions],
    ) -> PackedWeight:
        """Quantizes `values` on their device. The options are those of `mxq.quantize`, and apply to each matrix."""
        if not isinstance(values, Tensor):
            raise TypeError(f"mxq: the weight is a {type(values).__name__}, expected a torch.Tensor")
        weight = cls.empty(values.shape, format, axis=axis, dtype=values.dtype, device=values.device)
        weight.activations = check_activations(activations)
        if not values.is_meta:
            stored = values.detach() if axis == -1 else values.detach().mT
            for position, matrix in weight.matrices():
                _quantize.quantize(stored[position], format, out=matrix, threads=torch.get_num_threads(), **options)
        return weight

    @classmethod
    def from_quantized(cls, q: QuantizedTensor, *, activations: str | None = None) -> PackedWeight:
        """Wraps `q`. It shares the memory of PyTorch tensors, and copies other arrays."""
        q = q if isinstance(require_quantized(q, "the weight").elements, Tensor) else q.to("cpu")
        scales, global_scale, stack = q.scales, q.global_scale, q.shape[:-2]
        if stack and q.format == "fp8_tensor":
            scales = scales.expand(*stack, 1, 1).contiguous()
        if stack and global_scale is not None and global_scale.ndim == 0:
            global_scale = global_scale.expand(stack).contiguous()
        dtype = getattr(torch, q.dtype)
        return cls(q.elements, scales, global_scale, q.format, q.shape[-1], dtype=dtype, activations=activations)

    def tensors(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The elements, the scales and the global scale."""
        buffers: Any = self._buffers  # This is ten times as fast as a module's attributes.
        return buffers["elements"], buffers["scales"], buffers["global_scale"]

    def matrices(self) -> list[tuple[tuple[int, ...], QuantizedTensor]]:
        """Each stored matrix with its position in the stack. The QuantizedTensors share this weight's memory."""
        found = []
        for position in itertools.product(*map(range, self.elements.shape[:-2])):
            elements, scales, global_scale = _kernels.matrix_of(*self.tensors(), position)
            options: Any = {"global_scale": global_scale, "cols": self.cols, "dtype": self.dtype}
            found.append((position, QuantizedTensor(elements, scales, self.format, **options)))
        return found

    def replace(self, tensors: Sequence[Any] | None = None, **settings: Any) -> PackedWeight:
        """A weight like this one, but with the given `tensors` and keyword arguments of the constructor."""
        elements, scales, global_scale = tensors or self.tensors()
        names = ("axis", "parts", "dtype", "activations", "activation_scale")
        settings = {name: getattr(self, name) for name in names} | settings
        return PackedWeight(elements, scales, global_scale, self.format, self.cols, **settings)

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns `function(self, *arguments)`. accelerate wraps this method to bring offloaded buffers back."""
        return function(self, *arguments)

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """The values, each rounded once to `dtype`, which by default is the weight's."""
        return self.forward(_products.values, dtype or self.dtype)

    @property
    def device(self) -> torch.device:
        return self.elements.device

    @property
    def nbytes(self) -> int:
        """The size of the buffers."""
        return sum(math.prod(each.shape) * each.element_size() for each in self.tensors() if each is not None)

    def extra_repr(self) -> str:
        activations = "" if self.activations is None else f", activations={self.activations}"
        return f"{self.format}, shape={tuple(self.shape)}{activations}"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Several formats have buffers of the same shapes, so the state_dict's metadata names the format."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["format"] = self.format

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        if metadata.get("format", self.format) == self.format:
            return super()._load_from_state_dict(state, prefix, metadata, *rest)
        *_, errors = rest
        errors.append(f"mxq: {prefix[:-1] or 'the weight'} was saved in {metadata['format']}, expected {self.format}")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> PackedWeight:
        """Module.to() and its relatives end here. A new dtype is that of the values, and never rounds the scales."""

        def moved(tensor: Tensor) -> Tensor:
            bits = tensor.view(torch.int32) if tensor.is_floating_point() else tensor
            result = fn(bits)
            return (result if result.dtype == bits.dtype else bits.to(result.device)).view(tensor.dtype)

        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.device)).dtype
        return super()._apply(moved, recurse)
