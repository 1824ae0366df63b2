"""Quantized tensors, and the options of quantizing."""

import copy
import pickle

import ml_dtypes
import mxq
import numpy as np
import pytest
from support import assert_same_bits, gaussian


@pytest.mark.parametrize("format", mxq.formats)
def test_a_tensor_pickles_and_is_rebuilt_from_its_arrays(format):
    q = mxq.quantize(gaussian(2, 3, 45, dtype=ml_dtypes.bfloat16), format)
    rebuilt = mxq.QuantizedTensor(q.elements, q.scales, format, global_scale=q.global_scale, cols=45, dtype=q.dtype)
    assert np.shares_memory(rebuilt.elements, q.elements)
    for other in (rebuilt, pickle.loads(pickle.dumps(q)), copy.deepcopy(q)):
        assert other == q
        assert_same_bits(other.dequantize(), q.dequantize())
    q.elements[1, 2, 0] ^= 1
    assert other != q


def test_a_tensor_takes_the_dtypes_of_ml_dtypes():
    elements = np.full((1, 32), 1.5, ml_dtypes.float8_e4m3fn)
    scales = np.full((1, 1), 4, ml_dtypes.float8_e8m0fnu)
    assert (mxq.QuantizedTensor(elements, scales, "mxfp8_e4m3").dequantize() == 6).all()


def test_the_repr_has_the_facts():
    q = mxq.quantize(np.ones((2, 32), np.float16), "nvfp4", global_scale=0.5)
    assert repr(q) == (
        "<QuantizedTensor nvfp4, shape=(2, 32), dtype=float16, global_scale=0.5: "
        "elements (2, 16) and scales (2, 2) in 40 bytes, numpy>"
    )


@pytest.mark.parametrize(
    ("rule", "scales"), {"floor": [0, 0, 0], "ceil": [1, 1, 1], "even": [0, 0, 1], "rceil": [0, 1, 1]}.items()
)
def test_each_scale_rule(rule, scales):
    x = np.float32([[5], [6.5], [7.5]])
    assert (mxq.quantize(x, "mxfp4", scale_rule=rule).scales.ravel() - 127).tolist() == scales


OPTIONS = [
    ("fp8_row", {"scale": 0.25}),
    ("fp8_row", {"scales": np.full((32, 1), 0.5, np.float32)}),
    ("nvfp4", {"global_scale": 0.01}),
    ("nvfp4", {"recipe": "four_over_six_mae"}),
    ("nvfp4", {"recipe": "four_over_six_mse"}),
    ("nvfp4", {"recipe": "transformer_engine", "matrix_amax": 9.0}),
    ("nvfp4", {"shared_rows": 16}),
    ("mxfp4", {"subnormals": "flush"}),
    ("mxfp4", {"rounding": "stochastic", "random_bits": np.zeros((32, 64), np.uint16)}),
]


@pytest.mark.parametrize(("format", "options"), OPTIONS)
def test_an_option_reaches_the_library(format, options):
    x = gaussian(32, 64)
    q = mxq.quantize(x, format, **options)
    assert q == mxq.reference.quantize(x, format, **options)
    others = dict(list(options.items())[:-1])
    if others == {"rounding": "stochastic"}:
        others["seed"] = 0
    assert q != mxq.quantize(x, format, **others)


def test_a_slice_with_its_origin_has_the_values_of_the_whole():
    x, options = gaussian(8, 96), {"rounding": "stochastic", "seed": 3}
    part = mxq.fake_quantize(x[3:, 32:], "mxfp4", origin=(3, 32), **options)
    assert_same_bits(part, mxq.fake_quantize(x, "mxfp4", **options)[3:, 32:])


@pytest.mark.parametrize("format", mxq.formats)
def test_the_two_steps_equal_quantize(format):
    x = gaussian(2, 5, 70)
    assert mxq.quantize_with_scales(x, mxq.choose_scales(x, format)) == mxq.quantize(x, format)


def test_amax_and_error_stats():
    x = gaussian(4, 3, 64).transpose(1, 0, 2)
    q = mxq.quantize(x, "mxfp4")
    stats, error = mxq.error_stats(x, q), q.dequantize("float64") - x
    assert mxq.amax(x) == np.abs(x).max()
    assert (stats.count, stats.non_finite, stats.max_error) == (x.size, 0, np.abs(error).max())
    assert stats.snr_db == pytest.approx(10 * np.log10((x.astype(float) ** 2).sum() / (error**2).sum()))


def test_a_difference_is_explained():
    x = gaussian(2, 8, 64)
    ours, theirs = mxq.quantize(x, "mxfp4"), mxq.quantize(x, "mxfp4", scale_rule="ceil")
    difference = mxq.explain_difference(x, ours, theirs)
    assert difference.explanations == [["scale_rule = ceil"]]
    assert difference.other_scales == (ours.scales != theirs.scales).sum()
    first = difference.first[0]
    assert first.found_value == theirs.dequantize().reshape(16, 64)[first.row, first.col]
    assert difference and "scale_rule = ceil" in str(difference)
    assert not mxq.explain_difference(x, ours, ours)


def test_each_row_of_nvfp4_row_has_its_own_global_scale():
    x = (gaussian(3, 2, 40) * np.float32([[1], [1000]])).swapaxes(0, 1)  # Its rows do not fold into one matrix.
    q = mxq.quantize(x, "nvfp4_row")
    assert q.global_scale.shape == (2, 3, 1) and q.nbytes == 6 * (24 + 3 + 4)
    for index in np.ndindex(2, 3):
        alone = mxq.quantize(x[index], "nvfp4")
        assert q.global_scale[index] == alone.global_scale
        assert_same_bits(q.dequantize()[index], alone.dequantize())
    assert not mxq.explain_difference(x, q, mxq.reference.quantize(x, "nvfp4_row")).other_codes
    with pytest.raises(ValueError, match=r"global_scale has shape \(2, 3\), expected \(2, 3, 1\)"):
        mxq.QuantizedTensor(q.elements, q.scales, "nvfp4_row", global_scale=q.global_scale[..., 0], cols=40)


def test_a_pickle_of_mxq_1_opens():
    q = mxq.quantize(gaussian(3, 40), "nvfp4")
    fields = pickle.dumps((q.elements, q.scales, "nvfp4", q.global_scale, (3, 40), "float32"), protocol=0)
    assert pickle.loads(b"cmxq._tensor\n_rebuild\n" + fields.removesuffix(b".") + b"R.") == q
