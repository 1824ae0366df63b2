"""GEMMs, against NumPy in float64."""

from fractions import Fraction

import mxq
import numpy as np
import pytest
from support import DTYPES, gaussian


def exact(operand):
    return operand.dequantize("float64") if isinstance(operand, mxq.QuantizedTensor) else operand.astype(np.float64)


@pytest.mark.parametrize("left", [None, "mxfp8_e4m3", "int8_tile_1x32"])
@pytest.mark.parametrize("format", mxq.formats)
def test_both_gemms_in_every_format(format, left):
    a, bias = gaussian(3, 2, 70).transpose(1, 0, 2), gaussian(9, seed=2)
    a = a if left is None else mxq.quantize(a, left)
    nt, nn = mxq.quantize(gaussian(9, 70, seed=1), format), mxq.quantize(gaussian(70, 9, seed=1), format)
    for expected, found, reference in [
        (exact(a) @ exact(nt).T, mxq.gemm_nt(a, nt, bias=bias), mxq.reference.gemm_nt(a, nt, bias=bias)),
        (exact(a) @ exact(nn), mxq.gemm_nn(a, nn, bias=bias), mxq.reference.gemm_nn(a, nn, bias=bias)),
    ]:
        np.testing.assert_allclose(found, expected + bias, atol=1e-4)
        np.testing.assert_allclose(reference, expected + bias, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_result_has_the_dtype_of_a_and_a_vector_stays_one(dtype):
    a, b = np.ones(64, dtype), np.full((5, 64), 0.5, dtype)
    for weights in (b, mxq.quantize(b, "mxfp4")):
        found = mxq.gemm_nt(a, weights)
        assert (found.dtype, found.tolist()) == (dtype, [32] * 5)


def test_a_gemm_adds_to_out():
    out = np.ones((2, 3), np.float32)
    assert (
        mxq.gemm_nt(np.ones((2, 32), np.float32), mxq.quantize(np.ones((3, 32)), "mxfp4"), out=out, accumulate=True)
        is out
    )
    assert (out == 33).all()


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8_tile"])
def test_the_grouped_gemm(format, index_type):
    a, weights, bias, gates = (
        gaussian(5, 64),
        gaussian(4, 6, 64, seed=1),
        gaussian(4, 6, seed=2),
        gaussian(5, 2, seed=3),
    )
    indices = np.random.default_rng(0).integers(0, 4, (5, 2)).astype(index_type)
    stack, listed = mxq.quantize(weights, format), [mxq.quantize(each, format) for each in weights]
    for experts, values in [
        (stack, exact(stack)),
        (listed, np.stack([exact(each) for each in listed])),
        (weights, weights),
    ]:
        routes = (np.einsum("tk,tsnk->tsn", exact(a), values[indices]) + bias[indices]) * gates[..., None]
        for multiply in (mxq.grouped_gemm_nt, mxq.reference.grouped_gemm_nt):
            found = multiply(a, experts, indices, bias=bias, route_weights=gates)
            np.testing.assert_allclose(found, routes.sum(1), atol=1e-4)
            found = multiply(a, experts, indices, bias=bias, route_weights=gates, per_route=True)
            np.testing.assert_allclose(found, routes.reshape(10, 6), atol=1e-4)


@pytest.mark.parametrize("per_route", [False, True])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_the_index_minus_one_skips_a_route(library, index_type, per_route):
    wrap = np.asarray if library == "numpy" else pytest.importorskip("torch").from_numpy
    indices = np.array([[1, -1], [-1, -1], [-1, 0], [1, 0]], index_type)
    a = np.float32([[1], [np.nan], [2], [3]]).repeat(32, 1)
    experts = mxq.quantize(wrap(np.float32([2, 3]).repeat(32).reshape(2, 1, 32) / 32), "mxfp4")
    gates = np.float32([[2, np.nan], [np.nan, np.nan], [np.inf, -1], [1, 0.5]])
    arguments = wrap(a), experts, wrap(indices)
    options = {"bias": wrap(np.float32([[10], [20]])), "route_weights": wrap(gates), "per_route": per_route}
    expected = np.float32([46, 0, 0, 0, 0, -14, 29, 8] if per_route else [46, 0, -14, 37])[:, None]
    assert np.asarray(mxq.reference.grouped_gemm_nt(*arguments, **options)).tolist() == expected.tolist()

    out = np.full_like(expected, np.nan)
    mxq.grouped_gemm_nt(*arguments, **options, out=wrap(out))
    assert out.tobytes() == expected.tobytes()
    out[:] = -0.0
    mxq.grouped_gemm_nt(*arguments, **options, out=wrap(out), accumulate=True)
    assert out.tobytes() == np.where(expected == 0, np.float32(-0.0), expected).tobytes()


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("format", [None, "mxfp4", "nvfp4"])
def test_all_routes_may_be_skipped_even_without_experts(format, count):
    a, weights, bias = gaussian(3, 32), gaussian(count, 5, 32), gaussian(count, 5)
    experts = weights if format is None else mxq.quantize(weights, format)
    for multiply in (mxq.grouped_gemm_nt, mxq.reference.grouped_gemm_nt):
        assert multiply(a, experts, np.full((3, 2), -1), bias=bias).tolist() == [[0] * 5] * 3
        for index in (-2, count):
            with pytest.raises(ValueError, match=f"is {index}, expected .* or -1 to skip the route"):
                multiply(a, experts, np.full((3, 2), index))


def test_hopper_drops_what_is_far_below_the_largest_product():
    a = mxq.quantize(np.float32([[256] + [2**-6] * 31]), "fp8_tensor", scale=1)
    b = mxq.quantize(np.ones((1, 32), np.float32), "fp8_tensor", scale=1)
    assert mxq.reference.gemm_nt(a, b).item() == 256 + 31 / 64
    assert mxq.reference.gemm_nt(a, b, accumulator=mxq.reference.hopper_fp8).item() == 256
    assert mxq.reference.gemm_nt(a, b, accumulator=mxq.reference.hopper_16_bit).item() == 256 + 31 / 64


def test_the_check_passes_float32_accumulators_and_fails_narrow_ones():
    a, b = (mxq.quantize(gaussian(8, 4096, seed=seed), "mxfp8_e4m3") for seed in (0, 1))
    assert mxq.check_gemm_nt(a, b, mxq.gemm_nt(a, b))
    assert mxq.check_gemm_nn(a, exact(b).T, mxq.gemm_nt(a, b))
    for model in (mxq.reference.Accumulator(result_bits=10), mxq.reference.hopper_fp8):
        check = mxq.check_gemm_nt(a, b, mxq.reference.gemm_nt(a, b, accumulator=model))
        assert not check and check.outputs == 64 and check.worst_ratio > 1


@pytest.mark.parametrize("formats", [("mxfp8_e5m2", "mxfp8_e5m2"), ("mxint4", "nvfp4_row"), ("nvfp4_ue5m3", None)])
def test_the_exact_accumulator_rounds_the_exact_fraction_once(formats):
    magnitudes = 2.0 ** np.random.default_rng(1).integers(-60, 60, (2, 4, 3)).repeat(32, -1)
    values = gaussian(2, 4, 96, dtype=np.float64) * magnitudes
    a, b = (x if format is None else mxq.quantize(x, format) for x, format in zip(values, formats, strict=True))
    left, right = (np.vectorize(Fraction)(exact(operand)) for operand in (a, b))
    found = mxq.reference.gemm_nt(a, b, accumulator=mxq.reference.exact_accumulator)
    assert found.tolist() == (left @ right.T).astype(np.float64).tolist()
