"""The values of ml_dtypes and gfloat."""

import gfloat
import gfloat.formats
import ml_dtypes
import mxq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import DTYPES, assert_same_bits

ML_DTYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}
BLOCKS = {
    "mxfp8_e4m3": gfloat.formats.format_info_mxfp8_e4m3,
    "mxfp8_e5m2": gfloat.formats.format_info_mxfp8_e5m2,
    "mxfp6_e2m3": gfloat.formats.format_info_mxfp6_e2m3,
    "mxfp6_e3m2": gfloat.formats.format_info_mxfp6_e3m2,
    "mxfp4": gfloat.formats.format_info_mxfp4_e2m1,
}
ROUNDINGS = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "upward": gfloat.RoundMode.TowardPositive,
    "downward": gfloat.RoundMode.TowardNegative,
}

# Short significands make ties and near ties common.
near_ties = st.builds(np.ldexp, st.integers(-4096, 4096), st.integers(-28, 4))
finite = st.floats(width=32, allow_nan=False, allow_infinity=False) | near_ties
shapes = array_shapes(min_dims=0, max_dims=3, max_side=5)


@pytest.mark.parametrize("element", ML_DTYPES)
@given(x=arrays(np.float32, shapes, elements=finite))
def test_a_cast_has_the_codes_of_ml_dtypes(element, x):
    largest = np.float32(ml_dtypes.finfo(ML_DTYPES[element]).max)
    expected = np.clip(x, -largest, largest).astype(ML_DTYPES[element]).view(np.uint8)
    np.testing.assert_array_equal(mxq.encode(x, element), expected)


@pytest.mark.parametrize("element", ["e4m3", "e5m2"])
@given(x=arrays(np.float32, shapes, elements=st.floats(width=32) | near_ties))
def test_a_cast_overflows_as_in_ml_dtypes(element, x):
    with np.errstate(all="ignore"):
        expected = x.astype(ML_DTYPES[element]).astype(np.float32)
    assert_same_bits(mxq.decode(mxq.encode(x, element, overflow="non_finite"), element), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("element", ML_DTYPES)
def test_every_code_decodes_as_in_ml_dtypes(element, dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(ML_DTYPES[element]).bits, dtype=np.uint8)
    assert_same_bits(mxq.decode(codes, element, dtype), codes.view(ML_DTYPES[element]).astype(np.float32).astype(dtype))


@pytest.mark.parametrize("format", BLOCKS)
@given(x=arrays(np.float32, st.integers(1, 40), elements=finite), rounding=st.sampled_from(list(ROUNDINGS)))
def test_a_cast_rounds_as_in_gfloat(format, x, rounding):
    info = BLOCKS[format].etype
    element = info.name.removeprefix("ocp_")
    expected = gfloat.round_ndarray(info, x.astype(np.float64), ROUNDINGS[rounding], sat=True)
    np.testing.assert_array_equal(mxq.decode(mxq.encode(x, element, rounding=rounding), element, "float64"), expected)


@pytest.mark.parametrize("format", BLOCKS)
@given(x=arrays(np.float32, st.integers(1, 70), elements=finite), rounding=st.sampled_from(list(ROUNDINGS)))
def test_blocks_have_the_values_of_gfloat(format, x, rounding):
    padded = np.pad(x.astype(np.float64), (0, -x.size % 32))
    blocks = [
        gfloat.quantize_block(BLOCKS[format], block, gfloat.compute_scale_amax, ROUNDINGS[rounding])
        for block in padded.reshape(-1, 32)
    ]
    expected = np.concatenate(blocks)[: x.size]
    np.testing.assert_array_equal(mxq.quantize(x, format, rounding=rounding).dequantize("float64"), expected)
    np.testing.assert_array_equal(mxq.fake_quantize(x, format, rounding=rounding, dtype="float64"), expected)


@given(x=arrays(np.float32, (3, 64), elements=finite))
def test_the_stored_bytes_mean_the_same_to_ml_dtypes(x):
    q = mxq.quantize(x, "mxfp4")
    codes = np.stack([q.elements & 15, q.elements >> 4], axis=-1).reshape(x.shape)
    scales = q.scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float64).repeat(32, axis=-1)
    assert_same_bits(q.dequantize("float64"), codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * scales)
