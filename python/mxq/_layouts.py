"""Casts, packing, swizzling and the Hadamard transform."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from . import _native
from ._arrays import Array, DType, Kind, accept, float_name, on_host, result_dtype, write
from ._options import RoundingOptions, lent

if TYPE_CHECKING:
    from typing_extensions import Unpack

Element: TypeAlias = Literal["e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "e4m3fnuz", "e5m2fnuz", "fixed8", "int8"]
Layout: TypeAlias = Literal["tile_128x4", "cdna4"]


def encode(
    x: Array,
    element: Element,
    *,
    overflow: Literal["saturate", "non_finite"] = "saturate",
    threads: int = 1,
    **options: Unpack[RoundingOptions],
) -> Array:
    """Casts values to an element without a scale: uint8 with one code in each byte."""
    kind, host, values = on_host(x, "x")
    codes = host.empty(values.shape, "uint8")
    _native.encode(host.lend(values), host.lend(codes), element, overflow, lent(options, to_host=True), threads)
    return kind.deliver(codes)


def decode(codes: Array, element: Element, dtype: DType = "float32", *, threads: int = 1) -> Array:
    """The values of uint8 codes, one in each byte."""
    kind, host, source = on_host(codes, "codes")
    values = host.empty(source.shape, float_name(dtype))
    _native.decode(host.lend(source), host.lend(values), element, threads)
    return kind.deliver(values)


def pack(codes: Array, element: Element, *, threads: int = 1) -> Array:
    """Packs uint8 codes densely along the last axis, the first in the lowest bits."""
    kind, host, source = on_host(codes, "codes")
    size = (_last_extent(source, "codes") * _native.storage_bits(element) + 7) // 8
    packed = host.empty((*source.shape[:-1], size), "uint8")
    _native.repack(host.lend(source), host.lend(packed), element, True, threads)
    return kind.deliver(packed)


def unpack(packed: Array, element: Element, count: int | None = None, *, threads: int = 1) -> Array:
    """The inverse of `pack`. `count` is the number of codes in a row, by default all that it has room for."""
    kind, host, source = on_host(packed, "packed")
    room = _last_extent(source, "packed") * 8 // _native.storage_bits(element)
    if count is not None and not 0 <= operator.index(count) <= room:
        raise ValueError(f"mxq: count is {count}, expected 0 to {room}")
    codes = host.empty((*source.shape[:-1], room if count is None else count), "uint8")
    used = (codes.shape[-1] * _native.storage_bits(element) + 7) // 8
    _native.repack(host.lend(source[..., :used]), host.lend(codes), element, False, threads)
    return kind.deliver(codes)


def swizzle(scales: Array, layout: Layout = "tile_128x4", *, threads: int = 1) -> Array:
    """Each matrix of uint8 scales [..., rows, blocks] as its bytes [..., size] in a tiled layout, padded with zeros."""
    return swizzle_many([scales], layout, threads=threads)[0]


def swizzle_many(scales: Iterable[Array], layout: Layout = "tile_128x4", *, threads: int = 1) -> list[Array]:
    """`swizzle` of each, in one call that shares the work among the threads, or in one launch for up to 64 matrices."""
    results, pairs, where = [], [], threads
    for kind, worker, source in (_for_layout(each, "scales", layout) for each in scales):
        rows, cols = _matrix_shape(source.shape, "scales")
        tiled = worker.empty((*source.shape[:-2], _native.swizzled_size(rows, cols, layout)), "uint8")
        results.append((kind, tiled))
        pairs.append((worker.lend(source), worker.lend(tiled)))
        where = worker.where(threads)
    _native.swizzle_many(pairs, layout, where)
    return [kind.deliver(tiled) for kind, tiled in results]


def unswizzle(tiled: Array, shape: Sequence[int], layout: Layout = "tile_128x4", *, threads: int = 1) -> Array:
    """The inverse of `swizzle`: scales of `shape`. The bytes may have any shape of the right size."""
    kind, worker, source = _for_layout(tiled, "tiled", layout)
    shape = tuple(map(operator.index, shape))
    rows, cols = _matrix_shape(shape, "the result")
    stacked = (*shape[:-2], _native.swizzled_size(rows, cols, layout))
    if math.prod(source.shape) != math.prod(stacked):
        raise ValueError(f"mxq: tiled has {math.prod(source.shape)} items, expected {math.prod(stacked)} for {shape}")
    scales = worker.empty(shape, "uint8")
    _native.unswizzle(worker.lend(source.ravel().reshape(stacked)), worker.lend(scales), layout, worker.where(threads))
    return kind.deliver(scales)


def hadamard(
    x: Array, size: int = 16, signs: int = 0, *, dtype: DType | None = None, out: Array | None = None, threads: int = 1
) -> Array:
    """The Hadamard transform of each `size` neighbours along the last axis: 16, 32, 64 or 128. `out` may be `x`.

    Bit i of `signs` first turns the sign of a block's value i. For another axis, pass a view with that one last.
    """
    return _rotate(x, size, signs, False, dtype, out, threads)


def inverse_hadamard(
    x: Array, size: int = 16, signs: int = 0, *, dtype: DType | None = None, out: Array | None = None, threads: int = 1
) -> Array:
    """Undoes `hadamard` with the same size and signs, up to rounding."""
    return _rotate(x, size, signs, True, dtype, out, threads)


def _rotate(x: Array, size: int, signs: int, inverse: bool, dtype: DType, out: Array | None, threads: int) -> Array:
    kind, values = accept(x, "x")
    if operator.index(size) not in (16, 32, 64, 128):
        raise ValueError(f"mxq: size is {size}, expected 16, 32, 64 or 128")
    if not 0 <= operator.index(signs) < 1 << int(size):
        raise ValueError(f"mxq: signs is {signs:#x}, expected a mask of {size} bits")
    high, low = divmod(int(signs), 1 << 64)
    source, where = kind.lend(values), kind.where(threads)
    name = result_dtype(dtype, out, values.dtype)
    return write(
        kind, values.shape, name, out, lambda to: _native.hadamard(source, to, size, (low, high), inverse, where)
    )


def _last_extent(array: Array, name: str) -> int:
    if array.ndim == 0:
        raise ValueError(f"mxq: {name} has shape (), expected at least 1 dimension")
    return int(array.shape[-1])


def _matrix_shape(shape: Sequence[int], name: str) -> tuple[int, int]:
    if len(shape) < 2 or not all(0 <= extent < 2**31 for extent in shape[-2:]):
        raise ValueError(f"mxq: {name} has shape {tuple(shape)}, expected (..., rows, blocks)")
    return shape[-2], shape[-1]


def _for_layout(scales: Array, name: str, layout: Layout) -> tuple[Kind, Kind, Array]:
    """The kind of some scales, the kind that can swizzle them, and them as its bytes. A GPU has no kernel for cdna4."""
    kind, array = accept(scales, name)
    worker, array = (kind, array) if layout == "tile_128x4" else kind.to_host(array)
    return kind, worker, worker.as_bytes(array) if array.itemsize == 1 else array
