"""Microscaling (MX) and FP8 quantization for NumPy and PyTorch, with the bytes and the speed of the C++ library.

Blocks run along the last axis. A result has the array type of the input, and by default its dtype.
`mxq.reference` has the slow reference implementations, `mxq.torch` has modules and operators for PyTorch, and
`mxq.transformers` loads whole models with packed weights.
`quantize_checkpoint`, and the program `mxq`, work on whole models.

>>> q = mxq.quantize(x, "mxfp4")
>>> q.elements, q.scales, q.dequantize(), mxq.gemm_nt(a, q)
"""

import importlib
import os
from types import ModuleType

from . import _native, reference
from ._calibrated import FactoredHessian, HessianAccumulator, nvfp4_global_scale, quantize_calibrated
from ._checking import (
    Difference,
    ErrorStats,
    Mismatch,
    ProductCheck,
    check_gemm_nn,
    check_gemm_nt,
    error_stats,
    explain_difference,
)
from ._checkpoint import Checkpoint, CheckpointError, Weight
from ._convert import Conversion, dequantize_checkpoint, quantize_checkpoint
from ._formats import FormatInfo, formats
from ._gemm import gemm_nn, gemm_nt, grouped_gemm_nt
from ._layouts import decode, encode, hadamard, inverse_hadamard, pack, swizzle, swizzle_many, unpack, unswizzle
from ._options import QuantizeOptions, RoundingOptions
from ._quantize import amax, choose_scales, dequantize, fake_quantize, quantize, quantize_with_scales
from ._tensor import QuantizedTensor

if hasattr(os, "register_at_fork"):  # A child process has none of its parent's threads.
    os.register_at_fork(before=_native.stop_threads, after_in_child=_native.forget_threads)

__version__: str = _native.version

isa: str = _native.isa
"""The instruction set whose kernels run on this CPU."""

has_cuda: bool = _native.has_cuda
"""Whether this build takes CUDA tensors."""

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "Conversion",
    "Difference",
    "ErrorStats",
    "FactoredHessian",
    "FormatInfo",
    "HessianAccumulator",
    "Mismatch",
    "ProductCheck",
    "QuantizeOptions",
    "QuantizedTensor",
    "RoundingOptions",
    "Weight",
    "amax",
    "check_gemm_nn",
    "check_gemm_nt",
    "choose_scales",
    "decode",
    "dequantize",
    "dequantize_checkpoint",
    "encode",
    "error_stats",
    "explain_difference",
    "fake_quantize",
    "formats",
    "gemm_nn",
    "gemm_nt",
    "grouped_gemm_nt",
    "hadamard",
    "has_cuda",
    "inverse_hadamard",
    "isa",
    "nvfp4_global_scale",
    "pack",
    "quantize",
    "quantize_calibrated",
    "quantize_checkpoint",
    "quantize_with_scales",
    "reference",
    "swizzle",
    "swizzle_many",
    "unpack",
    "unswizzle",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `mxq.torch` and `mxq.transformers` on first use, so that `import mxq` does not import PyTorch."""
    if name in ("torch", "transformers"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
