"""Quantized tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from . import _native
from ._arrays import Array, ArrayApiBackend, Backend, DType, as_array, fill_output, float_name, name_of, result_dtype
from ._formats import format_named, stored_shapes


class QuantizedTensor:
    """The elements and scales of a tensor [..., K] in one format, in the C++ library's layout.

    `mxq.quantize` returns a QuantizedTensor. The constructor wraps existing arrays without copying them:

    elements      uint8 [..., bytes of a row], packed with the first code in the lowest bits. Any other dtype of one
                  byte, such as float8_e4m3fn, is viewed as uint8. For codes that take a byte each, see `mxq.pack`.
    scales        [..., blocks of a row]: bytes in the same way, or float32. In fp8_tile the rows count blocks too,
                  and in fp8_tensor every extent is 1. For swizzled scales, see `mxq.unswizzle`.
    global_scale  In nvfp4, a number or an array of one float32. In nvfp4_row, float32 [..., 1].
    cols          K, if a row ends in padding.
    dtype         The dtype that `dequantize` returns by default.

    Tensors compare by their codes and the bits of their scales, and can be pickled.
    """

    __slots__ = ("_dtype", "_elements", "_format", "_global_scale", "_backend", "_scales", "_shape")
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # Makes `array == q` use __eq__ below, in place of NumPy's elementwise comparison.

    def __init__(
        self,
        elements: Array,
        scales: Array,
        format: str,
        *,
        global_scale: float | Array | None = None,
        cols: int | None = None,
        dtype: DType = "float32",
    ) -> None:
        info = format_named(format)
        backend, elements = as_array(elements, "elements")
        scales = _like(backend, scales, "scales")
        if elements.ndim == 0:
            raise ValueError("mxq: elements has shape (), expected at least 1 dimension")
        cols = elements.shape[-1] * 8 // info.storage_bits if cols is None else operator.index(cols)
        if not 0 <= cols < 2**56:
            raise ValueError(f"mxq: cols is {cols}, expected the number of values in a row")
        self._backend = backend
        self._format = format
        self._shape: tuple[int, ...] = (*elements.shape[:-1], cols)
        self._dtype = float_name(dtype)
        self._elements = _as_bytes(backend, elements)
        self._scales = _as_bytes(backend, scales)
        self._global_scale = None
        if global_scale is not None and info.has_row_scales:
            self._global_scale = _like(backend, global_scale, "global_scale")
        elif global_scale is not None:
            self._global_scale = _as_scalar(backend, global_scale)
        _native.check_tensor(self._to_native())

    @classmethod
    def _empty(cls, backend: Backend, format: str, shape: tuple[int, ...], dtype: str) -> QuantizedTensor:
        info = format_named(format)
        elements, scales = stored_shapes(format, shape)
        self = object.__new__(cls)
        self._backend, self._format, self._shape, self._dtype = backend, format, shape, dtype
        self._elements = backend.empty(elements, "uint8")
        self._scales = backend.empty(scales, info.scale_dtype)
        global_shape = (*shape[:-1], 1) if info.has_row_scales else ()
        self._global_scale = backend.empty(global_shape, "float32") if info.has_global_scale else None
        return self

    def _to_native(self) -> tuple[str, tuple[int, ...], object, object, object | None]:
        convert = self._backend.to_native
        global_scale = None if self._global_scale is None else convert(self._global_scale)
        return self._format, self._shape, convert(self._elements), convert(self._scales), global_scale

    def _on_host(self) -> QuantizedTensor:
        return self.to("cpu") if self._backend.is_gpu else self

    def _wrapped(self, array: Array) -> Array:
        return self._backend.wrap(array) if isinstance(self._backend, ArrayApiBackend) else array

    @property
    def elements(self) -> Array:
        """The packed codes, as uint8."""
        return self._wrapped(self._elements)

    @property
    def scales(self) -> Array:
        """The scales: uint8, or float32 in the float-scaled formats."""
        return self._wrapped(self._scales)

    @property
    def global_scale(self) -> Array | None:
        """A float32 array: 0-dimensional in nvfp4, and [..., 1] in nvfp4_row. It is None in every other format."""
        return None if self._global_scale is None else self._wrapped(self._global_scale)

    @property
    def format(self) -> str:
        """The format's name in `mxq.formats`."""
        return self._format

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dequantized values."""
        return self._shape

    @property
    def dtype(self) -> str:
        """The name of the dtype that `dequantize` gives by default."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The size in bytes of the elements and all scales."""
        arrays = self._elements, self._scales, self._global_scale
        return sum(int(array.nbytes) for array in arrays if array is not None)

    def dequantize(self, dtype: DType | None = None, *, out: Array | None = None, threads: int = 1) -> Array:
        """The values, each rounded once to `dtype`, in a new array or in `out`."""
        target = self._backend.target(threads)
        name = result_dtype(dtype, out, self._dtype)
        return fill_output(
            self._backend, self._shape, name, out, lambda to: _native.dequantize(self._to_native(), to, target)
        )

    def to(self, device: Any) -> QuantizedTensor:
        """This tensor with its arrays as PyTorch tensors on `device`, such as "cuda" or "cpu"."""
        import torch

        def moved(array: Array) -> Array:
            return array.to(device) if isinstance(array, torch.Tensor) else torch.from_numpy(array.copy()).to(device)

        global_scale = None if self._global_scale is None else moved(self._global_scale)
        return _rebuild(
            moved(self._elements), moved(self._scales), self._format, global_scale, self._shape, self._dtype
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QuantizedTensor):
            return NotImplemented
        return _native.are_equal(self._on_host()._to_native(), other._on_host()._to_native())

    # Unlike a function for __reduce__, these let torch.load build the tensor once this class alone is allowed.
    def __getstate__(self) -> tuple[Any, ...]:
        return self.elements, self.scales, self._format, self.global_scale, self._shape, self._dtype

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        elements, scales, format, global_scale, shape, dtype = state
        QuantizedTensor.__init__(self, elements, scales, format, global_scale=global_scale, cols=shape[-1], dtype=dtype)

    def __repr__(self) -> str:
        library = type(self.elements).__module__.partition(".")[0]
        location = f"{library} on {self._elements.device}" if self._backend.is_gpu else library
        global_scale = ""
        if self._global_scale is not None and self._global_scale.ndim == 0:
            global_scale = f", global_scale={float(self._global_scale):.9g}"
        return (
            f"<QuantizedTensor {self._format}, shape={self._shape}, dtype={self._dtype}{global_scale}: "
            f"elements {tuple(self._elements.shape)} and scales {tuple(self._scales.shape)} "
            f"in {self.nbytes} bytes, {location}>"
        )


def require_quantized(value: object, name: str) -> QuantizedTensor:
    if not isinstance(value, QuantizedTensor):
        raise TypeError(f"mxq: {name} is a {type(value).__name__}, expected a QuantizedTensor")
    return value


def _rebuild(
    elements: Array, scales: Array, format: str, global_scale: Array | None, shape: Sequence[int], dtype: str
) -> QuantizedTensor:
    """Pickles of mxq 1 name this function, so its name, its module and its arguments must stay."""
    return QuantizedTensor(elements, scales, format, global_scale=global_scale, cols=shape[-1], dtype=dtype)


def _like(backend: Backend, value: object, name: str) -> Array:
    own_backend, array = as_array(value, name)
    if type(own_backend).to_native is not type(backend).to_native:
        raise TypeError(f"mxq: {name} is a {type(value).__name__}, expected the same kind of array as elements")
    return array


def _as_bytes(backend: Backend, array: Array) -> Array:
    return backend.as_bytes(array) if array.itemsize == 1 and name_of(array.dtype) != "bool" else array


def _as_scalar(backend: Backend, value: float | Array) -> Array:
    """The global scale as a 0-dimensional array. An array of `backend` is not read, since that would wait for a GPU."""
    if not isinstance(value, (int, float)):
        own_backend, array = as_array(value, "global_scale")
        if math.prod(array.shape) != 1:
            raise ValueError(f"mxq: global_scale has shape {tuple(array.shape)}, expected one value")
        if own_backend is backend:
            return backend.converted(array, "float32").reshape(())
        value = array.item()
    scalar = backend.empty((), "float32")
    scalar[()] = value
    return scalar
