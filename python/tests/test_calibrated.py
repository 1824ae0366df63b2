"""The scale search, and calibrated quantization."""

import mxq
import numpy as np
import pytest
import torch
from support import gaussian


def activations(samples, cols):
    return gaussian(samples, cols, seed=1).cumsum(axis=1, dtype=np.float32)


def output_error(x, w, q):
    return np.square(x @ (w - np.asarray(q.dequantize("float32"))).T).sum()


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_a_search_spans_a_stack_and_takes_any_floats_as_importance(format):
    x, importance = gaussian(3, 5, 70).transpose(1, 0, 2), np.abs(gaussian(140, dtype=np.float64))[::2]
    q = mxq.quantize(x, format, scale_search="squared_error", importance=importance)
    options = {"scale_search": "squared_error", "importance": torch.tensor(importance).float()}
    assert q == mxq.reference.quantize(x.copy(), format, **options)
    assert (mxq.torch.fake_quantize(torch.tensor(x), format, **options).numpy() == q.dequantize()).all()
    assert ((q.dequantize() - x) ** 2 @ importance).sum() < ((mxq.fake_quantize(x, format) - x) ** 2 @ importance).sum()
    with pytest.raises(ValueError, match="importance"):
        mxq.quantize(x, format, scale_search="squared_error", importance=importance[1:])


def test_the_accumulator_gives_the_mean():
    x = activations(60, 50)
    accumulator = mxq.HessianAccumulator(50)
    accumulator.add(x[:48].reshape(4, 12, 50).transpose(1, 0, 2), threads=2)
    accumulator.add(torch.tensor(x[48:]).double())
    assert accumulator.samples == 60
    np.testing.assert_allclose(accumulator.hessian(), x.T @ x / 60, atol=1e-4)
    with pytest.raises(ValueError, match="activations"):
        accumulator.add(x[:, 1:])


@pytest.mark.parametrize("format", mxq.formats)
def test_calibrating_lowers_the_output_error(format):
    x, w = activations(300, 150), gaussian(200, 150)
    hessian = x.T @ x / len(x)
    q = mxq.quantize_calibrated(w, hessian, format)
    assert output_error(x, w, q) < 0.3 * output_error(x, w, mxq.quantize(w, format))
    shared = mxq.FactoredHessian(torch.tensor(hessian).double(), format, threads=2)
    from_torch = mxq.quantize_calibrated(torch.tensor(w), shared, format, threads=2)
    assert isinstance(from_torch.elements, torch.Tensor) and from_torch == q


def test_layers_share_a_global_scale():
    x, w = activations(100, 64), gaussian(40, 64)
    shared, scale = mxq.FactoredHessian(x.T @ x, "nvfp4"), mxq.nvfp4_global_scale(mxq.amax(w))
    parts = [mxq.quantize_calibrated(part, shared, "nvfp4", global_scale=scale) for part in (w[:7], w[7:])]
    assert (
        np.vstack([part.dequantize() for part in parts]) == mxq.quantize_calibrated(w, shared, "nvfp4").dequantize()
    ).all()


@pytest.mark.parametrize("hessian", [np.eye(31), np.eye(32)[1:], np.full((32, 32), np.nan)])
def test_a_wrong_hessian_is_refused_by_name(hessian):
    with pytest.raises(ValueError, match=r"\(mlp.up\): the Hessian has"):
        mxq.quantize_calibrated(gaussian(2, 32), hessian, "mxfp4", name="mlp.up")
