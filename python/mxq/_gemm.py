"""Matrix multiplication (GEMM) straight from packed weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from . import _native
from ._arrays import Array, Backend, DType, as_array, fill_output, float_name, result_dtype, to_native
from ._tensor import QuantizedTensor

Operand: TypeAlias = "QuantizedTensor | Array"


class GemmOperand:
    """A GEMM operand, which is an array or a QuantizedTensor, with its backend."""

    __slots__ = ("backend", "value")

    def __init__(self, operand: Operand, name: str) -> None:
        backend, value = (
            (operand._backend, operand) if isinstance(operand, QuantizedTensor) else as_array(operand, name)
        )
        if not value.shape:
            raise ValueError(f"mxq: {name} has shape (), expected at least 1 dimension")
        self.backend: Backend = backend
        self.value: Operand = value

    @property
    def format(self) -> str | None:
        return self.value.format if isinstance(self.value, QuantizedTensor) else None

    def to_native(self) -> object:
        return (
            self.value._to_native() if isinstance(self.value, QuantizedTensor) else self.backend.to_native(self.value)
        )

    def on_host(self) -> GemmOperand:
        if not self.backend.is_gpu:
            return self
        return GemmOperand(self.value.to("cpu"), "an operand")

    def values(self, dtype: str) -> Array:
        """The operand's values as a contiguous array of `dtype`, dequantized if necessary."""
        if isinstance(self.value, QuantizedTensor):
            return self.value.dequantize(out=self.backend.empty(self.value.shape, dtype))
        float_name(self.value.dtype, "the dtype of an operand")
        return self.backend.converted(self.value, dtype)


def native_floats(value: Array | None, name: str) -> object:
    """Passes small arrays, such as router weights, to the native module as contiguous float32, copied if need be."""
    if value is None:
        return None
    backend, array = as_array(value, name)
    float_name(array.dtype, f"the dtype of {name}")
    return backend.to_native(backend.converted(array, "float32"))


def native_bias(value: Array | None) -> object:
    """Like `native_floats`, but a GPU takes 16-bit values as they are."""
    if value is None:
        return None
    backend, array = as_array(value, "bias")
    name = float_name(array.dtype, "the dtype of bias")
    return backend.to_native(backend.converted(array, name if backend.is_gpu and name != "float64" else "float32"))


def gemm_shape(a: GemmOperand, b: GemmOperand, is_nt: bool) -> tuple[int, ...]:
    return (*a.value.shape[:-1], b.value.shape[0 if is_nt else -1])


def require_out(accumulate: bool, out: Array | None) -> bool:
    if accumulate and out is None:
        raise ValueError("mxq: accumulate is set, expected an out to add to")
    return bool(accumulate)


def gemm_nt(
    a: Operand,
    b: Operand,
    *,
    bias: Array | None = None,
    dtype: DType | None = None,
    out: Array | None = None,
    accumulate: bool = False,
    fast_accumulation: bool = False,
    threads: int = 1,
) -> Array:
    """a[..., K] @ b[N, K].T + bias[N], accumulated in float32. Each operand is an array or a QuantizedTensor.

    The result has the array type of `a`, and by default its dtype. With `accumulate` the result is added to `out`. If
    an operand or the result is float64, the slow reference does the work. On a GPU, `b` must be quantized, and `a`
    must be float16, bfloat16 or quantized. There, `fast_accumulation` allows a wider error bound for a quantized `a`,
    as `Accumulation::fast` does in docs/cuda.md.
    """
    return _gemm(a, b, True, bias, dtype, out, accumulate, fast_accumulation, threads)


def gemm_nn(
    a: Operand,
    b: Operand,
    *,
    bias: Array | None = None,
    dtype: DType | None = None,
    out: Array | None = None,
    accumulate: bool = False,
    threads: int = 1,
) -> Array:
    """a[..., K] @ b[K, N] + bias[N]; otherwise as `gemm_nt`."""
    return _gemm(a, b, False, bias, dtype, out, accumulate, False, threads)


def _gemm(
    a: Operand,
    b: Operand,
    is_nt: bool,
    bias: Array,
    dtype: DType,
    out: Array | None,
    accumulate: bool,
    is_fast: bool,
    threads: int,
) -> Array:
    left, right = GemmOperand(a, "a"), GemmOperand(b, "b")
    name = result_dtype(dtype, out, left.value.dtype, "the dtype of a")
    adds = require_out(accumulate, out)
    added, target = native_bias(bias), left.backend.target(threads)
    shape = gemm_shape(left, right, is_nt)
    return fill_output(
        left.backend,
        shape,
        name,
        out,
        lambda to: _native.gemm(left.to_native(), right.to_native(), to, added, is_nt, adds, bool(is_fast), target),
    )


def grouped_gemm_nt(
    a: Operand,
    experts: Operand | Sequence[Operand],
    indices: Array,
    *,
    bias: Array | None = None,
    route_weights: Array | None = None,
    per_route: bool = False,
    dtype: DType | None = None,
    out: Array | None = None,
    accumulate: bool = False,
    fast_accumulation: bool = False,
    threads: int = 1,
) -> Array:
    """The grouped GEMM of a mixture of experts. Row t of indices[T, top_k] names the experts of token t.

    Each (token, expert) pair, or route, computes

        route_weights[token, slot] * (its row of a @ experts[e].T + bias[e])

    `experts` is a stack [E, N, K], or a list of matrices in one format. `a` has a row for each token, or for each route
    at token * top_k + slot. The result is [T, N], summed over each token's routes; or with `per_route` [T * top_k, N].

    An index of -1 skips its route, whose route weight and row of `a` may then hold anything. A row of the result whose
    routes are all skipped is 0, or with `accumulate` stays as it was. `fast_accumulation` is as in `gemm_nt`.
    """
    left = GemmOperand(a, "a")
    name = result_dtype(dtype, out, left.value.dtype, "the dtype of a")
    adds = require_out(accumulate, out)
    stacks = [GemmOperand(each, "an expert") for each in (experts if isinstance(experts, (list, tuple)) else [experts])]
    slots = as_array(indices, "indices")[1].shape
    if len(slots) != 2 or not stacks or len(stacks[0].value.shape) < 2:
        raise ValueError("mxq: expected indices of shape (T, top_k), and experts of shape (N, K) or (E, N, K)")
    shape = (slots[0] * (slots[1] if per_route else 1), stacks[0].value.shape[-2])
    if out is not None and tuple(as_array(out, "out")[1].shape) != shape:
        raise ValueError(f"mxq: out has shape {tuple(as_array(out, 'out')[1].shape)}, expected {shape}")
    inputs = left.to_native(), None, [stack.to_native() for stack in stacks], to_native(indices, "indices")
    extras = native_bias(bias), native_floats(route_weights, "route_weights")
    target = left.backend.target(threads)
    return fill_output(
        left.backend,
        shape,
        name,
        out,
        lambda to: _native.grouped_gemm(*inputs, to, *extras, adds, bool(fast_accumulation), target),
    )
