"""Static scales of activations and of the KV cache, and the scores of models that declare them."""

import json
from pathlib import Path

import mxq
import mxq.transformers
import pytest
import tiny_models
import torch
import transformers
import vllm_rules
from model_support import TOKENS, calibrated, scores, values_in
from tiny_models import save_with_tokenizer as save

pytestmark = pytest.mark.usefixtures("in_a_folder_with_a_text")

WINDOWS = torch.tensor(TOKENS).reshape(16, 64)


def dequantized(folder):
    mxq.dequantize_checkpoint(folder, "plain", force=True)
    return transformers.AutoModelForCausalLM.from_pretrained("plain", dtype=torch.float32)


def divergence(original, logits):
    p, q = (
        torch.distributions.Categorical(logits=each[:, :-1].double()) for each in (original(WINDOWS).logits, logits)
    )
    return torch.distributions.kl_divergence(p, q).mean().item()


@torch.no_grad()
@pytest.mark.parametrize("format", ["nvfp4", "fp8_tensor", "fp8_row"])
def test_static_scales_come_from_the_amax_and_are_scored(format):
    original = save(tiny_models.build("llama"))
    calibrated("out", format, activations="static")
    assert vllm_rules.faults(Path("out")) == []
    model, seen = dequantized("out"), []
    model.model.layers[1].mlp.down_proj.register_forward_pre_hook(lambda _, given: seen.append(given[0].abs().max()))
    for tokens in (WINDOWS, WINDOWS.reshape(-1, 1)):
        model(tokens)
    leaf, expected = ("input_global_scale", 2688 / max(seen)) if format == "nvfp4" else ("input_scale", max(seen) / 448)
    assert values_in("out")[f"model.layers.1.mlp.down_proj.{leaf}"].item() == pytest.approx(expected.item(), rel=1e-4)

    (declared,), (ignored,) = (
        scores("out", "text", "--activations", each)["quantized"] for each in ("declared", "none")
    )
    assert declared["activations"] == ["nvfp4" if format == "nvfp4" else "fp8_tensor"] and "activations" not in ignored
    assert declared["kl_divergence"] > 1.5 * ignored["kl_divergence"]
    on_kernels = mxq.transformers.from_pretrained("out", dtype=torch.float32)
    assert declared["kl_divergence"] == pytest.approx(divergence(original, on_kernels(WINDOWS).logits), rel=0.02)
    stock, report = transformers.AutoModelForCausalLM.from_pretrained("out", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert divergence(original, stock(WINDOWS).logits) == pytest.approx(declared["kl_divergence"], rel=0.2)


def test_an_expert_without_tokens_gets_the_scale_of_its_layer():
    model = tiny_models.build("deepseek_v3")
    model.config.num_experts_per_tok = 2
    model.model.layers[1].mlp.gate.e_score_correction_bias[3] = -100
    save(model)
    with pytest.warns(UserWarning, match="transformers"):
        calibrated("out", "nvfp4", activations="static", loader="vllm")
    assert vllm_rules.faults(Path("out")) == []
    values = values_in("out")
    scales = {
        layer: {
            values[f"model.layers.1.mlp.experts.{expert}.{layer}_proj.input_global_scale"].item() for expert in range(4)
        }
        for layer in ("gate", "up", "down")
    }
    assert all(len(each) == 1 for each in scales.values()) and scales["gate"] == scales["up"] != scales["down"]


def test_a_quantized_model_can_get_static_scales_and_keep_its_codes():
    save(tiny_models.build("llama"), "plain")
    mxq.quantize_checkpoint("plain", "model", "nvfp4")
    assert len(calibrated("out", "nvfp4", activations="static").repacked) == 14
    before, after = values_in("model"), values_in("out")
    assert len(after) == len(before) + 14 and all(torch.equal(after[name], each) for name, each in before.items())


@torch.no_grad()
def test_the_scales_of_the_kv_cache_come_from_its_amax_and_are_scored():
    save(tiny_models.build("llama"))
    calibrated("out", "fp8_row", kv_cache="fp8")
    scheme = json.loads(Path("out/config.json").read_text())["quantization_config"]["kv_cache_scheme"]
    assert scheme == {"num_bits": 8, "type": "float", "symmetric": True, "strategy": "tensor", "dynamic": False}
    model = dequantized("out")
    caches = [model(tokens).past_key_values.layers[1] for tokens in (WINDOWS, WINDOWS.reshape(-1, 1))]
    for leaf, kind in (("k_scale", "keys"), ("v_scale", "values")):
        amax = max(getattr(each, kind).abs().max().item() for each in caches)
        assert values_in("out")[f"model.layers.1.self_attn.{leaf}"].item() == pytest.approx(amax / 448, rel=1e-4)
    (declared,), (ignored,) = (
        scores("out", "text", "--activations", each)["quantized"] for each in ("declared", "none")
    )
    assert declared["kv_cache"] == "fp8" and declared["kl_divergence"] > 1.1 * ignored["kl_divergence"]
    for loaded in (transformers.AutoModelForCausalLM.from_pretrained("out"), mxq.transformers.from_pretrained("out")):
        assert tiny_models.distance(tiny_models.run(loaded), tiny_models.run(model)) < 0.05


def test_what_cannot_be_measured_is_refused():
    save(tiny_models.build("deepseek_v3"))
    with pytest.raises(ValueError, match="--kv-cache fp8: needs a model that caches keys and values"):
        calibrated("out", "mxfp4", kv_cache="fp8")
    with pytest.raises(ValueError, match="--activations static is for nvfp4"):
        calibrated("out", "mxfp4", activations="static")
