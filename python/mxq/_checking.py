"""Measuring quantization error, explaining a difference, and checking the result of a GEMM. CPU only."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from . import _native
from ._arrays import Array, detached, float_name, name_of, on_host
from ._gemm import GemmOperand, Operand, gemm_shape
from ._options import QuantizeOptions, native_options
from ._tensor import QuantizedTensor, require_quantized

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class ErrorStats:
    """Quantization error. A value that is not finite before or after quantization counts only in `non_finite`."""

    count: int
    non_finite: int
    relative_squared_error: float
    snr_db: float
    max_error: float
    clipped_share: float
    flushed_share: float


@dataclass(frozen=True)
class Mismatch:
    """A value whose code or scale differs. Leading dimensions count as rows, and a scale includes the global scale."""

    row: int
    col: int
    input: float
    expected_code: int
    expected_scale: float
    expected_value: float
    found_code: int
    found_scale: float
    found_value: float


@dataclass(frozen=True)
class Difference:
    """How two quantized tensors differ, and why. It prints as a report, and is false if they are equal."""

    is_empty: bool
    other_scales: int
    other_codes: int
    first: list[Mismatch]
    explanations: list[list[str]]
    """Each entry lists changes of options, such as "scale_rule = ceil", that together reproduce `found`."""
    report: str = field(repr=False)

    def __bool__(self) -> bool:
        return not self.is_empty

    def __str__(self) -> str:
        return self.report


@dataclass(frozen=True)
class ProductCheck:
    """Counts the outputs whose error is too large for float32 accumulation. It prints, and is true if none is."""

    outputs: int
    failures: int
    worst_ratio: float
    report: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.failures == 0

    def __str__(self) -> str:
        return self.report


def error_stats(x: Array, q: QuantizedTensor, *, threads: int = 1) -> ErrorStats:
    """Compares `q` with the values `x` that it was quantized from, in float64."""
    _, host, values = on_host(detached(x), "x")
    return ErrorStats(
        *_native.error_stats(host.to_native(values), require_quantized(q, "q")._on_host()._to_native(), threads)
    )


def explain_difference(
    x: Array, expected: QuantizedTensor, found: QuantizedTensor, *, threads: int = 1, **options: Unpack[QuantizeOptions]
) -> Difference:
    """Compares `found` with `expected`, which is `x` quantized with `options`, and searches for the cause."""
    _, host, values = on_host(detached(x), "x")
    source = host.to_native(host.converted(values, float_name(values.dtype, "the dtype of x")))
    wanted, given = _folded(require_quantized(expected, "expected")), _folded(require_quantized(found, "found"))
    is_empty, scales, codes, first, causes, report = _native.explain(
        source, wanted._to_native(), given._to_native(), native_options(options, to_host=True), threads
    )
    return Difference(is_empty, scales, codes, [Mismatch(*each) for each in first], causes, report)


def check_gemm_nt(a: Operand, b: Operand, found: Array, *, bias: Array | None = None) -> ProductCheck:
    """Checks that `found` is as close to a @ b.T + bias as float32 accumulation gets, in any usual order."""
    return _check(a, b, True, found, bias)


def check_gemm_nn(a: Operand, b: Operand, found: Array, *, bias: Array | None = None) -> ProductCheck:
    """Like `check_gemm_nt`, for a @ b + bias."""
    return _check(a, b, False, found, bias)


def _folded(q: QuantizedTensor) -> QuantizedTensor:
    """`q` on the host in contiguous arrays, so that its leading dimensions fold into rows."""
    q = q._on_host()
    elements, scales = (q._backend.converted(array, name_of(array.dtype)) for array in (q._elements, q._scales))
    global_scale = None if q._global_scale is None else q._backend.converted(q._global_scale, "float32")
    return QuantizedTensor(elements, scales, q.format, global_scale=global_scale, cols=q.shape[-1])


def _check(a: Operand, b: Operand, is_nt: bool, found: Array, bias: Array | None) -> ProductCheck:
    a, b, found, bias = map(detached, (a, b, found, bias))
    left, right = GemmOperand(a, "a").on_host(), GemmOperand(b, "b").on_host()
    _, host, output = on_host(found, "found")
    shape = gemm_shape(left, right, is_nt)
    if len(right.value.shape) != 2 or tuple(output.shape) != shape:
        raise ValueError(
            f"mxq: found has shape {tuple(output.shape)}, which is not that of a GEMM of {tuple(left.value.shape)} "
            f"and {tuple(right.value.shape)}"
        )
    if bias is not None and tuple(GemmOperand(bias, "bias").value.shape) != shape[-1:]:
        raise ValueError(f"mxq: bias has shape {tuple(bias.shape)}, expected {shape[-1:]}")
    bias_values = [] if bias is None else GemmOperand(bias, "bias").on_host().values("float32").tolist()
    rows, weights = math.prod(shape[:-1]), right.values("float64")
    return ProductCheck(
        *_native.check_gemm(
            left.backend.to_native(left.values("float64").reshape(rows, left.value.shape[-1])),
            right.backend.to_native(weights if is_nt else weights.T),
            host.to_native(output.reshape(rows, shape[-1])),
            bias_values,
        )
    )
