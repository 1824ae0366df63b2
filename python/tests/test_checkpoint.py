"""Checkpoints of other projects, against what those projects decode."""

import gc

import mxq
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import DATA, gaussian

MODELS = [
    "checkpoints/gptoss_original",
    "checkpoints/gptoss_hf",
    "checkpoints/ggml.gguf",
    "checkpoints/mlx.safetensors",
    "writers/auto_round_ue5m3_as_auto_round",
    "writers/modelopt_nvfp4",
    "writers/modelopt_nvfp4_experts",
    "writers/modelopt_fp8_tile",
    "writers/quark_mxfp6_e2m3",
    "writers/torchao",
]


@pytest.mark.parametrize("path", MODELS)
def test_weights_have_the_values_of_their_writer(path):
    model = mxq.Checkpoint(DATA / path)
    expected = mxq.Checkpoint((DATA / path).with_suffix(".expected.safetensors"))
    assert any(model[name].is_quantized for name in expected)
    for name, weight in expected.items():
        values = weight.array()
        np.testing.assert_array_equal(model[name].dequantize(values.dtype), values, name)


def test_an_array_is_read_only_and_keeps_its_file():
    weights = mxq.Checkpoint(DATA / "checkpoints/gptoss_original").values()
    elements = next(weight for weight in weights if weight.is_quantized).quantized().elements
    expected = elements.copy()
    del weights
    gc.collect()
    np.testing.assert_array_equal(elements, expected)
    assert not elements.flags.writeable


def test_a_file_of_the_first_release_opens():
    model = mxq.Checkpoint(DATA / "convention_v1.safetensors")
    assert model.faults == []
    assert {weight.dequantize().shape == weight.shape for weight in model.values()} == {True}


def test_a_missing_or_damaged_file_is_named(tmp_path):
    (tmp_path / "cut.safetensors").write_bytes((DATA / "convention_v1.safetensors").read_bytes()[:100])
    for name in ("cut.safetensors", "missing.safetensors"):
        with pytest.raises(mxq.CheckpointError, match=name):
            mxq.Checkpoint(tmp_path / name)


def test_a_stack_with_a_global_scale_for_each_row(tmp_path):
    q = mxq.quantize(gaussian(2, 3, 40), "nvfp4_row")
    metadata = {"mxq.version": "2", "mxq.weight.w": '{"axis":-1,"format":"nvfp4_row","shape":[2,3,40]}'}
    tensors = {"w.elements": q.elements, "w.scales": q.scales, "w.global_scale": q.global_scale}
    save_file(tensors, tmp_path / "w.safetensors", metadata)
    weight = mxq.Checkpoint(tmp_path / "w.safetensors")["w"]
    assert weight.quantized() == q
    np.testing.assert_array_equal(weight.quantized(1).dequantize(), q.dequantize()[1])
