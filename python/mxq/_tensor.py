"""Quantized tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from . import _native
from ._arrays import Array, DType, Foreign, Kind, accept, float_name, name_of, result_dtype, write
from ._formats import format_named, stored_shapes


class QuantizedTensor:
    """The elements and scales of a tensor [..., K] in one format, in the C++ library's layout. It shares their memory.

    Make one with `mxq.quantize`, or from anyone's arrays:

    elements      uint8 [..., bytes of a row], packed with the first code in the lowest bits. Any other dtype of one
                  byte, such as float8_e4m3fn, is viewed as uint8. For codes that take a byte each, see `mxq.pack`.
    scales        [..., blocks of a row]: bytes in the same way, or float32. In fp8_tile the rows count blocks too,
                  and in fp8_tensor every extent is 1. For swizzled ones, see `mxq.unswizzle`.
    global_scale  nvfp4's: a number, or an array of one float32.
    cols          K, if a row ends in padding.
    dtype         What `dequantize` gives by default.

    Tensors compare by their codes and the bits of their scales, and can be pickled.
    """

    __slots__ = ("_dtype", "_elements", "_format", "_global_scale", "_kind", "_scales", "_shape")
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # Or NumPy would compare each of its items with it.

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
        kind, elements = accept(elements, "elements")
        scales = _like(kind, scales, "scales")
        if elements.ndim == 0:
            raise ValueError("mxq: elements has shape (), expected at least 1 dimension")
        cols = elements.shape[-1] * 8 // info.storage_bits if cols is None else operator.index(cols)
        if not 0 <= cols < 2**56:
            raise ValueError(f"mxq: cols is {cols}, expected the number of values in a row")
        self._kind = kind
        self._format = format
        self._shape: tuple[int, ...] = (*elements.shape[:-1], cols)
        self._dtype = float_name(dtype)
        self._elements = _as_bytes(kind, elements)
        self._scales = _as_bytes(kind, scales)
        self._global_scale = None if global_scale is None else _as_scalar(kind, global_scale)
        _native.check_tensor(self._parts())

    @classmethod
    def _empty(cls, kind: Kind, format: str, shape: tuple[int, ...], dtype: str) -> QuantizedTensor:
        info = format_named(format)
        elements, scales = stored_shapes(format, shape)
        self = object.__new__(cls)
        self._kind, self._format, self._shape, self._dtype = kind, format, shape, dtype
        self._elements = kind.empty(elements, "uint8")
        self._scales = kind.empty(scales, info.scale_dtype)
        self._global_scale = kind.empty((), "float32") if info.has_global_scale else None
        return self

    def _parts(self) -> tuple[str, tuple[int, ...], object, object, object | None]:
        lend = self._kind.lend
        global_scale = None if self._global_scale is None else lend(self._global_scale)
        return self._format, self._shape, lend(self._elements), lend(self._scales), global_scale

    def _on_host(self) -> QuantizedTensor:
        return self.to("cpu") if self._kind.is_gpu else self

    def _delivered(self, array: Array) -> Array:
        return self._kind.deliver(array) if isinstance(self._kind, Foreign) else array

    @property
    def elements(self) -> Array:
        """The packed codes, as uint8."""
        return self._delivered(self._elements)

    @property
    def scales(self) -> Array:
        """uint8, or float32 in the float-scaled formats."""
        return self._delivered(self._scales)

    @property
    def global_scale(self) -> Array | None:
        """nvfp4's, as a float32 array without dimensions; None in any other format."""
        return None if self._global_scale is None else self._delivered(self._global_scale)

    @property
    def format(self) -> str:
        """Its name in `mxq.formats`."""
        return self._format

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the values."""
        return self._shape

    @property
    def dtype(self) -> str:
        """The name of the dtype that `dequantize` gives by default."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The size of the elements and all scales."""
        return int(self._elements.nbytes + self._scales.nbytes + (0 if self._global_scale is None else 4))

    def dequantize(self, dtype: DType | None = None, *, out: Array | None = None, threads: int = 1) -> Array:
        """The values, each rounded once to `dtype`, in a new array or in `out`."""
        where = self._kind.where(threads)
        name = result_dtype(dtype, out, self._dtype)
        return write(self._kind, self._shape, name, out, lambda to: _native.dequantize(self._parts(), to, where))

    def to(self, device: Any) -> QuantizedTensor:
        """The same as PyTorch's tensors on `device`, such as "cuda" or "cpu"."""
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
        return _native.are_equal(self._on_host()._parts(), other._on_host()._parts())

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.elements, self.scales, self._format, self.global_scale, self._shape, self._dtype)

    def __repr__(self) -> str:
        library = type(self.elements).__module__.partition(".")[0]
        place = f"{library} on {self._elements.device}" if self._kind.is_gpu else library
        global_scale = "" if self._global_scale is None else f", global_scale={float(self._global_scale):.9g}"
        return (
            f"<QuantizedTensor {self._format}, shape={self._shape}, dtype={self._dtype}{global_scale}: "
            f"elements {tuple(self._elements.shape)} and scales {tuple(self._scales.shape)} "
            f"in {self.nbytes} bytes, {place}>"
        )


def require_quantized(value: object, name: str) -> QuantizedTensor:
    if not isinstance(value, QuantizedTensor):
        raise TypeError(f"mxq: {name} is a {type(value).__name__}, expected a QuantizedTensor")
    return value


def _rebuild(
    elements: Array, scales: Array, format: str, global_scale: Array | None, shape: Sequence[int], dtype: str
) -> QuantizedTensor:
    """Pickles name this function, so its name, its module and its arguments must stay."""
    return QuantizedTensor(elements, scales, format, global_scale=global_scale, cols=shape[-1], dtype=dtype)


def _like(kind: Kind, value: object, name: str) -> Array:
    own_kind, array = accept(value, name)
    if type(own_kind).lend is not type(kind).lend:
        raise TypeError(f"mxq: {name} is a {type(value).__name__}, expected the same kind of array as elements")
    return array


def _as_bytes(kind: Kind, array: Array) -> Array:
    return kind.as_bytes(array) if array.itemsize == 1 and name_of(array.dtype) != "bool" else array


def _as_scalar(kind: Kind, value: float | Array) -> Array:
    """An array of the same kind stays shared, and is not read, which on a GPU would wait."""
    if not isinstance(value, (int, float)):
        own_kind, array = accept(value, "global_scale")
        if math.prod(array.shape) != 1:
            raise ValueError(f"mxq: global_scale has shape {tuple(array.shape)}, expected one value")
        if own_kind is kind:
            return kind.converted(array, "float32").reshape(())
        value = array.item()
    scalar = kind.empty((), "float32")
    scalar[()] = value
    return scalar
