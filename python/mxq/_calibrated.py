"""Quantizing that makes up for its rounding errors, by the statistics of a layer's input. It runs on the CPU."""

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


def _lent_on_host(value: Array, name: str) -> object:
    _, kind, array = on_host(value, name)
    return kind.lend(array)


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
        """Each row is a sample."""
        with self._lock:
            self._native.add(_lent_on_host(detached(x), "x"), threads)

    def hessian(self) -> npt.NDArray[np.float32]:
        """A new array [cols, cols]; zeros if there are no samples."""
        with self._lock:
            return self._native.hessian()


class FactoredHessian:
    """A Hessian [K, K] that is factored once, for all the layers with that input.

    One for nvfp4 serves only that, and one for any other format all the others. `damping` is the share of itself that
    is added to each entry of the diagonal; the fewer samples, the more it should be. Unless the Hessian is finite,
    symmetric and positive semidefinite, it raises ValueError with `name`.
    """

    def __init__(self, hessian: Array, format: str, *, name: str = "", damping: float = 0.1, threads: int = 1) -> None:
        moments = _lent_on_host(hessian, "hessian")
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
    """Quantizes w[N, K] so that its products with inputs of that Hessian change least.

    name          The layer's, for errors.
    global_scale  nvfp4: for layers that share one, `nvfp4_global_scale(their amax, "squared_error")`.
    scale         Float-scaled formats: one scale for every block.
    refinements   How often every weight is rounded again, in the light of all others.
    """
    origin, kind, values = on_host(w, "w")
    if values.ndim != 2:
        raise ValueError(f"mxq: w has shape {tuple(values.shape)}, expected a matrix")
    if not isinstance(hessian, FactoredHessian):
        hessian = FactoredHessian(hessian, format, name=name, threads=threads)
    q = QuantizedTensor._empty(kind, format, tuple(values.shape), name_of(values.dtype))
    passes = _count(refinements, "refinements")
    _native.quantize_calibrated(
        kind.lend(values), q._parts(), hessian._native, name, global_scale, scale, passes, threads
    )
    return q.to(w.device) if origin.is_gpu else q


def nvfp4_global_scale(amax: float, scale_search: ScaleSearch = "none") -> float:
    """The global scale that nvfp4 gives a tensor of that amax. Calibrated quantizing searches."""
    return _native.nvfp4_global_scale(amax, scale_search)
