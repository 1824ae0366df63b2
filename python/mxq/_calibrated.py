"""Calibrated (GPTQ-style) quantization, which uses a layer's input statistics to offset rounding errors. CPU only."""

from __future__ import annotations

import operator
import threading

import numpy as np
import numpy.typing as npt

from . import _native
from ._arrays import Array, detached, name_of, on_host
from ._formats import format_named
from ._options import ScaleSearch
from ._tensor import QuantizedTensor


def _count(value: int, name: str) -> int:
    if not 0 <= operator.index(value) < 2**32:
        raise ValueError(f"mxq: {name} is {value}, expected a count")
    return operator.index(value)


def _native_on_host(value: Array, name: str) -> object:
    _, backend, array = on_host(value, name)
    return backend.to_native(array)


class HessianAccumulator:
    """Builds a Hessian, the mean of x x^T, from batches of a layer's inputs x[..., cols]."""

    def __init__(self, cols: int) -> None:
        self._native = _native.HessianAccumulator(_count(cols, "cols"))
        self._lock = threading.Lock()

    @property
    def samples(self) -> int:
        """How many rows were added."""
        return self._native.samples

    def add(self, x: Array, *, threads: int = 1) -> None:
        """Adds each row of x[..., cols] as a sample."""
        with self._lock:
            self._native.add(_native_on_host(detached(x), "x"), threads)

    def hessian(self) -> npt.NDArray[np.float32]:
        """Returns the Hessian as a new array [cols, cols]. It is all zeros if there are no samples."""
        with self._lock:
            return self._native.hessian()


class FactoredHessian:
    """A Hessian [K, K] that is factored once, for all the layers with that input.

    Factor once for nvfp4, and once for all other formats. Each diagonal entry is multiplied by 1 + `damping`; use more
    damping if there are few samples. Raises ValueError, with `name` in the message, unless the Hessian is finite,
    symmetric and positive semidefinite.
    """

    def __init__(self, hessian: Array, format: str, *, name: str = "", damping: float = 0.1, threads: int = 1) -> None:
        moments = _native_on_host(hessian, "hessian")
        self._native = _native.factor_hessian(moments, format_named(format).name, name, damping, threads)

    def __repr__(self) -> str:
        return f"<FactoredHessian of {self._native.cols} columns>"


def quantize_calibrated(
    w: Array,
    hessian: Array | FactoredHessian,
    format: str,
    *,
    name: str = "",
    global_scale: float | None = None,
    scale: float | None = None,
    refinements: int = 2,
    threads: int = 1,
) -> QuantizedTensor:
    """Quantizes w[N, K] so that the layer's output changes as little as possible on inputs with that Hessian.

    No row loses more than it would by rounding to nearest.

    name          The layer's name, for error messages.
    global_scale  nvfp4: for layers that share a global scale, `nvfp4_global_scale(their amax)`.
    scale         Float-scaled formats: one scale for every block.
    refinements   The number of extra passes that round each weight again, given the errors of all other weights.
    """
    origin, backend, values = on_host(w, "w")
    if values.ndim != 2:
        raise ValueError(f"mxq: w has shape {tuple(values.shape)}, expected a matrix")
    if not isinstance(hessian, FactoredHessian):
        hessian = FactoredHessian(hessian, format, name=name, threads=threads)
    q = QuantizedTensor._empty(backend, format, tuple(values.shape), name_of(values.dtype))
    passes = _count(refinements, "refinements")
    _native.quantize_calibrated(
        backend.to_native(values), q._to_native(), hessian._native, name, global_scale, scale, passes, threads
    )
    return q.to(w.device) if origin.is_gpu else q


def nvfp4_global_scale(amax: float, scale_search: ScaleSearch = "none") -> float:
    """nvfp4's global scale for a tensor with that amax. A scale search has one of its own."""
    return _native.nvfp4_global_scale(amax, scale_search)
