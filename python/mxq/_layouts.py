"""Casts, packing, swizzling and the Hadamard transform."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from . import _native
from ._arrays import Array, Backend, DType, as_array, fill_output, float_name, on_host, result_dtype
from ._options import RoundingOptions, native_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

Element: TypeAlias = Literal[
    "e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "e4m3fnuz", "e5m2fnuz", "fixed8", "int8", "fixed4", "int4"
]
Layout: TypeAlias = Literal["tile_128x4", "cdna4"]


def encode(
    x: Array,
    element: Element,
    *,
    overflow: Literal["saturate", "non_finite"] = "saturate",
    threads: int = 1,
    **options: Unpack[RoundingOptions],
) -> Array:
    """Casts values to an element type, without a scale. The result is uint8, with one code in each byte."""
    backend, host, values = on_host(x, "x")
    codes = host.empty(values.shape, "uint8")
    _native.encode(
        host.to_native(values), host.to_native(codes), element, overflow, native_options(options, to_host=True), threads
    )
    return backend.wrap(codes)


def decode(codes: Array, element: Element, dtype: DType = "float32", *, threads: int = 1) -> Array:
    """The inverse of `encode`: returns the values of uint8 codes, one in each byte."""
    backend, host, source = on_host(codes, "codes")
    values = host.empty(source.shape, float_name(dtype))
    _native.decode(host.to_native(source), host.to_native(values), element, threads)
    return backend.wrap(values)


def pack(codes: Array, element: Element, *, threads: int = 1) -> Array:
    """Packs uint8 codes densely along the last axis, the first in the lowest bits."""
    backend, host, source = on_host(codes, "codes")
    size = (_last_extent(source, "codes") * _native.storage_bits(element) + 7) // 8
    packed = host.empty((*source.shape[:-1], size), "uint8")
    _native.repack(host.to_native(source), host.to_native(packed), element, True, threads)
    return backend.wrap(packed)


def unpack(packed: Array, element: Element, count: int | None = None, *, threads: int = 1) -> Array:
    """The inverse of `pack`. `count` is the number of codes in a row, by default as many as its bytes hold."""
    backend, host, source = on_host(packed, "packed")
    capacity = _last_extent(source, "packed") * 8 // _native.storage_bits(element)
    if count is not None and not 0 <= operator.index(count) <= capacity:
        raise ValueError(f"mxq: count is {count}, expected 0 to {capacity}")
    codes = host.empty((*source.shape[:-1], capacity if count is None else count), "uint8")
    used = (codes.shape[-1] * _native.storage_bits(element) + 7) // 8
    _native.repack(host.to_native(source[..., :used]), host.to_native(codes), element, False, threads)
    return backend.wrap(codes)


def swizzle(scales: Array, layout: Layout = "tile_128x4", *, threads: int = 1) -> Array:
    """Rearranges uint8 scales [..., rows, blocks] into a tiled layout [..., size], padded with zeros."""
    return swizzle_many([scales], layout, threads=threads)[0]


def swizzle_many(scales: Iterable[Array], layout: Layout = "tile_128x4", *, threads: int = 1) -> list[Array]:
    """Swizzles several arrays in one call. The threads share the work; a GPU takes 64 matrices per launch."""
    results, pairs, target = [], [], threads
    for backend, worker, source in (_for_layout(each, "scales", layout) for each in scales):
        rows, cols = _matrix_shape(source.shape, "scales")
        tiled = worker.empty((*source.shape[:-2], _native.swizzled_size(rows, cols, layout)), "uint8")
        results.append((backend, tiled))
        pairs.append((worker.to_native(source), worker.to_native(tiled)))
        target = worker.target(threads)
    _native.swizzle_many(pairs, layout, target)
    return [backend.wrap(tiled) for backend, tiled in results]


def unswizzle(tiled: Array, shape: Sequence[int], layout: Layout = "tile_128x4", *, threads: int = 1) -> Array:
    """The inverse of `swizzle`: returns scales of `shape`. `tiled` may have any shape of the right size."""
    backend, worker, source = _for_layout(tiled, "tiled", layout)
    shape = tuple(map(operator.index, shape))
    rows, cols = _matrix_shape(shape, "the result")
    stacked = (*shape[:-2], _native.swizzled_size(rows, cols, layout))
    if math.prod(source.shape) != math.prod(stacked):
        raise ValueError(f"mxq: tiled has {math.prod(source.shape)} items, expected {math.prod(stacked)} for {shape}")
    scales = worker.empty(shape, "uint8")
    _native.unswizzle(
        worker.to_native(source.ravel().reshape(stacked)), worker.to_native(scales), layout, worker.target(threads)
    )
    return backend.wrap(scales)


def hadamard(
    x: Array, size: int = 16, signs: int = 0, *, dtype: DType | None = None, out: Array | None = None, threads: int = 1
) -> Array:
    """The Hadamard transform of each block of `size` values (16, 32, 64 or 128) along the last axis.

    Bit i of `signs` flips the sign of each block's value i before the transform. To transform another axis, pass a view
    in which that axis is last. `out` may be `x`.
    """
    return _transform(x, size, signs, False, dtype, out, threads)


def inverse_hadamard(
    x: Array, size: int = 16, signs: int = 0, *, dtype: DType | None = None, out: Array | None = None, threads: int = 1
) -> Array:
    """Undoes `hadamard` with the same size and signs, up to rounding."""
    return _transform(x, size, signs, True, dtype, out, threads)


def _transform(x: Array, size: int, signs: int, inverse: bool, dtype: DType, out: Array | None, threads: int) -> Array:
    backend, values = as_array(x, "x")
    if operator.index(size) not in (16, 32, 64, 128):
        raise ValueError(f"mxq: size is {size}, expected 16, 32, 64 or 128")
    if not 0 <= operator.index(signs) < 1 << int(size):
        raise ValueError(f"mxq: signs is {signs:#x}, expected a mask of {size} bits")
    high, low = divmod(int(signs), 1 << 64)
    source, target = backend.to_native(values), backend.target(threads)
    name = result_dtype(dtype, out, values.dtype)
    return fill_output(
        backend, values.shape, name, out, lambda to: _native.hadamard(source, to, size, (low, high), inverse, target)
    )


def _last_extent(array: Array, name: str) -> int:
    if array.ndim == 0:
        raise ValueError(f"mxq: {name} has shape (), expected at least 1 dimension")
    return int(array.shape[-1])


def _matrix_shape(shape: Sequence[int], name: str) -> tuple[int, int]:
    if len(shape) < 2 or not all(0 <= extent < 2**31 for extent in shape[-2:]):
        raise ValueError(f"mxq: {name} has shape {tuple(shape)}, expected (..., rows, blocks)")
    return shape[-2], shape[-1]


def _for_layout(scales: Array, name: str, layout: Layout) -> tuple[Backend, Backend, Array]:
    """Returns the backend of the scales, the backend that can swizzle them, and the scales as uint8 in the latter.

    The two backends differ for cdna4 on a GPU, which has no kernel for that layout.
    """
    backend, array = as_array(scales, name)
    worker, array = (backend, array) if layout == "tile_128x4" else backend.to_host(array)
    return backend, worker, worker.as_bytes(array) if array.itemsize == 1 else array
