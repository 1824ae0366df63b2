"""Quantization and dequantization."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _native
from ._arrays import Array, Backend, DType, as_array, detached, fill_output, float_name, name_of, result_dtype
from ._formats import format_named, stored_shapes
from ._options import QuantizeOptions, native_options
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
    backend, values = _source_array(x, options)
    if out is None:
        out = QuantizedTensor._empty(backend, format, tuple(values.shape), name_of(values.dtype))
    elif require_quantized(out, "out").format != format_named(format).name:
        raise ValueError(f"mxq: out is {out.format}, expected {format}")
    _native.quantize(
        backend.to_native(values), out._to_native(), native_options(options), backend.target(threads), "both"
    )
    return out


def choose_scales(x: Array, format: str, *, threads: int = 1, **options: Unpack[QuantizeOptions]) -> QuantizedTensor:
    """The first step of `quantize`: returns a tensor with the chosen scales, and elements that are all zero."""
    backend, values = _source_array(x, options)
    q = QuantizedTensor._empty(backend, format, tuple(values.shape), name_of(values.dtype))
    q._elements[...] = 0
    _native.quantize(
        backend.to_native(values), q._to_native(), native_options(options), backend.target(threads), "scales"
    )
    return q


def quantize_with_scales(
    x: Array, q: QuantizedTensor, *, threads: int = 1, **options: Unpack[QuantizeOptions]
) -> QuantizedTensor:
    """The second step of `quantize`: writes the elements of `q`, using whatever scales it holds, and returns `q`."""
    backend, values = _source_array(x, options)
    destination = require_quantized(q, "q")._to_native()
    _native.quantize(
        backend.to_native(values), destination, native_options(options), backend.target(threads), "elements"
    )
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

    To keep the scales of a quantized tensor q, pass `scales=q.scales` and `global_scale=q.global_scale`. A tensor that
    requires a gradient is refused; `mxq.torch.fake_quantize` passes the gradient on.
    """
    backend, values = _source_array(x, options)
    if options.get("scales") is not None and format_named(format).scale_dtype != "float32":
        q = _with_scales(backend, values, format, options, threads)
        return q.dequantize(result_dtype(dtype, out, values.dtype) if out is None else dtype, out=out, threads=threads)
    name, source, target = format_named(format).name, backend.to_native(values), backend.target(threads)
    return fill_output(
        backend,
        values.shape,
        result_dtype(dtype, out, values.dtype),
        out,
        lambda to: _native.fake_quantize(source, to, name, native_options(options), target),
    )


def amax(x: Array, *, threads: int = 1) -> float:
    """The largest magnitude in `x`, as a float32. It is NaN if any value is NaN, and 0 if `x` is empty."""
    backend, values = as_array(detached(x), "x")
    return _native.amax(backend.to_native(values), backend.target(threads))


def _with_scales(backend: Backend, values: Array, format: str, options: Any, threads: int) -> QuantizedTensor:
    """Quantizes `values` under the stored scales in `options`."""
    scales, global_scale = options.pop("scales"), options.pop("global_scale", None)
    elements = backend.empty(stored_shapes(format, tuple(values.shape))[0], "uint8")
    q = QuantizedTensor(elements, scales, format, global_scale=global_scale, cols=values.shape[-1])
    q._backend = backend  # The elements must stay writable, even if results are wrapped for another library.
    return quantize_with_scales(values, q, threads=threads, **options)


def _source_array(x: Array, options: QuantizeOptions) -> tuple[Backend, Array]:
    backend, values = as_array(x, "x")
    if options and options.get("recipe") not in (None, "standard") and values.ndim > 2:
        # These recipes take their amax from one matrix, so the leading dimensions must fold into rows.
        return backend, backend.converted(values, float_name(values.dtype))
    return backend, values
