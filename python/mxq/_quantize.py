"""From values to quantized tensors, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _native
from ._arrays import Array, DType, Kind, accept, detached, float_name, name_of, result_dtype, write
from ._formats import format_named
from ._options import QuantizeOptions, lent
from ._tensor import QuantizedTensor, require_quantized

if TYPE_CHECKING:
    from typing_extensions import Unpack


def quantize(
    x: Array, format: str, *, out: QuantizedTensor | None = None, threads: int = 1, **options: Unpack[QuantizeOptions]
) -> QuantizedTensor:
    """Quantizes x[..., K] along its last axis, into a new tensor or into `out`.

    `format` is a name in `mxq.formats`, and `mxq.QuantizeOptions` lists the options. The scale of nvfp4 and of
    fp8_tensor spans all leading dimensions. Blocks of several rows lie within one matrix of a stack.
    """
    kind, values = _accept_source(x, options)
    if out is None:
        out = QuantizedTensor._empty(kind, format, tuple(values.shape), name_of(values.dtype))
    elif require_quantized(out, "out").format != format_named(format).name:
        raise ValueError(f"mxq: out is {out.format}, expected {format}")
    _native.quantize(kind.lend(values), out._parts(), lent(options), kind.where(threads), "both")
    return out


def choose_scales(x: Array, format: str, *, threads: int = 1, **options: Unpack[QuantizeOptions]) -> QuantizedTensor:
    """The first half of `quantize`: a tensor with its scales, whose elements are all zero."""
    kind, values = _accept_source(x, options)
    q = QuantizedTensor._empty(kind, format, tuple(values.shape), name_of(values.dtype))
    q._elements[...] = 0
    _native.quantize(kind.lend(values), q._parts(), lent(options), kind.where(threads), "scales")
    return q


def quantize_with_scales(
    x: Array, q: QuantizedTensor, *, threads: int = 1, **options: Unpack[QuantizeOptions]
) -> QuantizedTensor:
    """The second half: writes the elements of `q` under the scales that it holds, whatever they are, and returns it."""
    kind, values = _accept_source(x, options)
    parts = require_quantized(q, "q")._parts()
    _native.quantize(kind.lend(values), parts, lent(options), kind.where(threads), "elements")
    return q


def dequantize(q: QuantizedTensor, dtype: DType | None = None, *, out: Array | None = None, threads: int = 1) -> Array:
    """The same as `q.dequantize`."""
    return require_quantized(q, "q").dequantize(dtype, out=out, threads=threads)


def fake_quantize(
    x: Array,
    format: str,
    *,
    dtype: DType | None = None,
    out: Array | None = None,
    threads: int = 1,
    **options: Unpack[QuantizeOptions],
) -> Array:
    """The values that `quantize` and then `dequantize` would give, in one pass. `out` may be `x`.

    It refuses a tensor that requires a gradient; `mxq.torch.fake_quantize` passes the gradient on.
    """
    kind, values = _accept_source(x, options)
    name, source, where = format_named(format).name, kind.lend(values), kind.where(threads)
    return write(
        kind,
        values.shape,
        result_dtype(dtype, out, values.dtype),
        out,
        lambda to: _native.fake_quantize(source, to, name, lent(options), where),
    )


def amax(x: Array, *, threads: int = 1) -> float:
    """The largest magnitude as a float32 has it: NaN if there is one, and 0 if x is empty."""
    kind, values = accept(detached(x), "x")
    return _native.amax(kind.lend(values), kind.where(threads))


def _accept_source(x: Array, options: QuantizeOptions) -> tuple[Kind, Array]:
    kind, values = accept(x, "x")
    if options and options.get("recipe") not in (None, "standard") and values.ndim > 2:
        return kind, kind.converted(values, float_name(values.dtype))  # A recipe measures all of x as one matrix.
    return kind, values
