"""The reference implementations that every fast path is tested against. They are slow, and use one CPU thread."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _gemm, _native
from ._arrays import Array, DType, name_of, on_host, result_dtype
from ._gemm import GemmOperand, Operand, gemm_shape, native_floats
from ._options import QuantizeOptions, Rounding, native_options
from ._tensor import QuantizedTensor

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "Accumulator",
    "ExactAccumulator",
    "exact_accumulator",
    "gemm_nn",
    "gemm_nt",
    "grouped_gemm_nt",
    "hopper_16_bit",
    "hopper_fp8",
    "quantize",
]


@dataclasses.dataclass(frozen=True)
class Accumulator:
    """A model of a hardware accumulator. Each step adds `products_per_step` exact products to the running sum.

    Each term is first truncated to `alignment_bits` below the largest exponent, and the sum is rounded to `result_bits`
    fraction bits. After every `promote_every` products, the sum is added to a float32 and reset; 0 means never.
    """

    products_per_step: int = 1
    alignment_bits: int = 48
    result_bits: int = 23
    rounding: Rounding = "nearest_even"
    promote_every: int = 0

    def promoted_every(self, products: int) -> Accumulator:
        """A copy of this accumulator with another `promote_every`."""
        return dataclasses.replace(self, promote_every=products)


@dataclasses.dataclass(frozen=True)
class ExactAccumulator:
    """The type of `exact_accumulator`."""


exact_accumulator = ExactAccumulator()
"""In place of an Accumulator: each output is the exact sum of its products, bias and start, rounded once."""

hopper_fp8 = Accumulator(*_native.hopper_fp8)
"""Hopper's wgmma on E4M3 and E5M2."""

hopper_16_bit = Accumulator(*_native.hopper_16_bit)
"""Hopper's wgmma on float16 and bfloat16."""


def quantize(x: Array, format: str, **options: Unpack[QuantizeOptions]) -> QuantizedTensor:
    """The reference for `mxq.quantize`, which must give the same bytes."""
    backend, host, values = on_host(x, "x")
    q = QuantizedTensor._empty(host, format, tuple(values.shape), name_of(values.dtype))
    _native.reference_quantize(host.to_native(values), q._to_native(), native_options(options, to_host=True))
    return q.to(x.device) if backend.is_gpu else q


def gemm_nt(
    a: Operand,
    b: Operand,
    *,
    bias: Array | None = None,
    dtype: DType | None = None,
    accumulator: Accumulator | ExactAccumulator | None = None,
    start: Array | None = None,
) -> Array:
    """start + a @ b.T + bias, accumulated in float64 and rounded once, or bit for bit as `accumulator` does it.

    The default dtype is float64, or float32 with an Accumulator. `start` is the accumulator's initial value.
    """
    return _run_gemm(a, b, True, bias, dtype, accumulator, start)


def gemm_nn(
    a: Operand,
    b: Operand,
    *,
    bias: Array | None = None,
    dtype: DType | None = None,
    accumulator: Accumulator | ExactAccumulator | None = None,
    start: Array | None = None,
) -> Array:
    """Like `gemm_nt`, for a @ b."""
    return _run_gemm(a, b, False, bias, dtype, accumulator, start)


def grouped_gemm_nt(
    a: Operand,
    experts: Operand | Sequence[Operand],
    indices: Array,
    *,
    bias: Array | None = None,
    route_weights: Array | None = None,
    per_route: bool = False,
    dtype: DType = "float64",
) -> Array:
    """`mxq.grouped_gemm_nt`, accumulated in float64 and rounded once."""
    left = GemmOperand(a, "a")
    stacks = experts if isinstance(experts, (list, tuple)) else [experts]
    result = _gemm.grouped_gemm_nt(
        left.on_host().values("float64"),
        [GemmOperand(each, "an expert").on_host().value for each in stacks],
        _host_array(indices, "indices"),
        bias=_host_array(bias, "bias"),
        route_weights=_host_array(route_weights, "route_weights"),
        per_route=per_route,
        dtype=dtype,
    )
    return left.backend.wrap(result)


def _host_array(value: Array | None, name: str) -> Array | None:
    return None if value is None else on_host(value, name)[2]


def _run_gemm(
    a: Operand,
    b: Operand,
    is_nt: bool,
    bias: Array,
    dtype: DType,
    model: Accumulator | ExactAccumulator | None,
    start: Array | None,
) -> Array:
    if model is not None and not isinstance(model, (Accumulator, ExactAccumulator)):
        raise TypeError(f"mxq: accumulator is a {type(model).__name__}, expected an Accumulator")
    given = GemmOperand(a, "a")
    left, right = given.on_host(), GemmOperand(b, "b").on_host()
    shape = gemm_shape(left, right, is_nt)
    result = left.backend.empty(
        shape, result_dtype(dtype, None, "float32" if isinstance(model, Accumulator) else "float64")
    )
    if start is not None:
        _, backend, first = on_host(start, "start")
        if (
            tuple(first.shape) != shape
            or name_of(first.dtype) != name_of(result.dtype)
            or type(first) is not type(result)
        ):
            raise ValueError(f"mxq: start must be like the result: of its kind, {name_of(result.dtype)} and {shape}")
        result[...] = backend.converted(first, name_of(result.dtype))
    arguments = (
        right.to_native(),
        left.backend.to_native(result),
        native_floats(_host_array(bias, "bias"), "bias"),
        is_nt,
    )
    if model is None:
        _native.gemm(left.backend.to_native(left.values("float64")), *arguments, start is not None, False, 1)
    else:
        _native.gemm_with_accumulator(left.to_native(), *arguments, start is not None, dataclasses.astuple(model))
    return given.backend.wrap(result)
