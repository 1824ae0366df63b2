"""Conversion to and from torchao's tensors."""

from __future__ import annotations

from typing import Any

import torch

from .. import _layouts
from .._formats import formats
from .._tensor import QuantizedTensor, require_quantized

# For each MX format: torchao's element type, and mxq's name for the element if torchao stores one code per byte.
_MX_ELEMENTS: dict[str, tuple[Any, _layouts.Element | None]] = {
    "mxfp8_e4m3": (torch.float8_e4m3fn, None),
    "mxfp8_e5m2": (torch.float8_e5m2, None),
    "mxfp6_e2m3": ("fp6_e2m3", "e2m3"),
    "mxfp6_e3m2": ("fp6_e3m2", "e3m2"),
    "mxfp4": (getattr(torch, "float4_e2m1fn_x2", None), None),  # PyTorch 2.7 lacks it.
}


def to_torchao(q: QuantizedTensor) -> torch.Tensor:
    """Converts `q` to torchao's MXTensor or NVFP4Tensor. Except in FP6, it shares the memory of q's PyTorch tensors.

    A stack in nvfp4_row gets a scale for each expert, so all rows of an expert must have the same global scale.
    """
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
    from torchao.quantization.quantize_.common import KernelPreference

    if require_quantized(q, "q").format not in (*_MX_ELEMENTS, "nvfp4", "nvfp4_row"):
        raise ValueError(f"mxq: q is {q.format}, expected one of: {' '.join(_MX_ELEMENTS)} nvfp4 nvfp4_row")
    block = formats[q.format].block_cols or 1
    if q.shape[-1] % block != 0 or len(q.shape) < 2:
        raise ValueError(f"mxq: q has shape {q.shape}, but torchao needs matrices in whole blocks of {block}")
    q = q if isinstance(q.elements, torch.Tensor) else q.to("cpu")
    elements, scales, dtype = q.elements.contiguous(), q.scales.contiguous(), getattr(torch, q.dtype)
    if (global_scale := q.global_scale) is not None:
        if q.format == "nvfp4_row":
            if len(q.shape) != 3 or not bool((global_scale == global_scale[:, :1]).all()):
                raise ValueError("mxq: torchao takes nvfp4_row only as a stack with one global scale for each matrix")
            global_scale = global_scale[:, :1].contiguous()
        return NVFP4Tensor(elements, scales.view(torch.float8_e4m3fn), block, dtype, global_scale)
    element_type, unpacked = _MX_ELEMENTS[q.format]
    if unpacked is not None:
        elements = _layouts.unpack(elements, unpacked)
    elif formats[q.format].storage_bits == 8:
        elements = elements.view(element_type)
    scales = scales.view(torch.float8_e8m0fnu)
    return MXTensor(elements, scales, element_type, block, dtype, KernelPreference.EMULATED, None, False)


def from_torchao(tensor: torch.Tensor) -> QuantizedTensor:
    """The inverse of `to_torchao`. Swizzled scales are unswizzled. The blocks must run along the last axis.

    NVFP4 experts with a scale each become nvfp4_row, in which every row has the global scale of its expert.
    """
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    source: Any = tensor
    if not isinstance(source, (MXTensor, NVFP4Tensor)):
        raise TypeError(f"mxq: tensor is a {type(tensor).__name__}, expected torchao's MXTensor or NVFP4Tensor")
    format, unpacked, global_scale = "nvfp4", None, None
    if isinstance(source, NVFP4Tensor):
        global_scale = 1.0 if source.per_tensor_scale is None else source.per_tensor_scale
        if isinstance(global_scale, torch.Tensor) and global_scale.numel() != 1:
            format, global_scale = "nvfp4_row", global_scale.float().expand(*source.shape[:-1], 1).contiguous()
    else:
        format, unpacked = next((name, each[1]) for name, each in _MX_ELEMENTS.items() if each[0] == source.elem_dtype)
    if source.block_size != formats[format].block_cols:
        raise ValueError(f"mxq: the tensor has blocks of {source.block_size}, expected {formats[format].block_cols}")
    elements, scales = source.qdata.view(torch.uint8), source.scale.view(torch.uint8)
    if elements.ndim >= 2 and elements.stride(-2) < elements.stride(-1):
        raise ValueError("mxq: the tensor is transposed, so its blocks run down the columns; pass tensor.t()")
    shape = (*source.shape[:-1], source.shape[-1] // source.block_size)
    if source.is_swizzled_scales:  # torchao folds a stack into one matrix first.
        scales = _layouts.unswizzle(scales, (source.shape[:-1].numel(), shape[-1]))
    if unpacked is not None:
        elements = _layouts.pack(elements, unpacked)
    return QuantizedTensor(elements, scales.reshape(shape), format, global_scale=global_scale, dtype=source.dtype)
