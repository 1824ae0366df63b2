"""mxq quantize --data: the method, and the models that it takes."""

import json
import os
from pathlib import Path

import mxq
import pytest
import tiny_models
import torch
import transformers
from model_support import DEVICES, TOKENS, calibrated, divergences, files_in, values_in
from mxq import calibrate
from mxq._calibration import sequential, solver
from tiny_models import save_with_tokenizer as save
from torch_support import assert_close

pytestmark = pytest.mark.usefixtures("in_a_folder_with_a_text")

WINDOWS = torch.tensor(TOKENS).reshape(16, 64)


def observe(model, tokens, layer):
    """The input of a layer of the last block, and the residual stream before and after its MLP."""
    block, seen = model.model.layers[1], {}
    hooks = [
        block.get_submodule(layer).register_forward_pre_hook(lambda _, given: seen.update(input=given[0])),
        block.post_attention_layernorm.register_forward_pre_hook(lambda _, given: seen.update(before=given[0])),
        block.register_forward_hook(lambda *call: seen.update(after=call[2])),
    ]
    with torch.no_grad():
        model(tokens)
    for hook in hooks:
        hook.remove()
    return {name: each.flatten(0, 1).double() for name, each in seen.items()}


@pytest.mark.parametrize("layer", ["mlp.up_proj", "mlp.down_proj"])
def test_the_hessian_and_the_target_follow_their_definitions(layer, monkeypatch):
    original = tiny_models.build("granite")
    original.config.residual_multiplier = 0.25
    save(original)
    original, quantized = (
        transformers.AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32) for _ in "ab"
    )
    solved = {}
    find_targets = solver._targets

    def record(problems, hessians, dampings):
        targets = find_targets(problems, hessians, dampings)
        for matrix, rows in zip(
            problems[0].input.shape.matrices,
            targets[0].split([len(each.weights) for each in problems[0].parts]),
            strict=True,
        ):
            solved[matrix.parameter] = hessians[0].clone(), rows.clone()
        return targets

    monkeypatch.setattr(solver, "_targets", record)
    calibrated("out")
    quantized.load_state_dict(values_in("out"))

    weight = original.model.layers[1].get_submodule(layer).weight.detach().double()
    moments = []
    for tokens in (WINDOWS, WINDOWS.reshape(-1, 1)):
        x, z = observe(original, tokens, layer), observe(quantized, tokens, layer)
        rows, lack = z["input"], (x["input"] - z["input"]) @ weight.T
        if layer == "mlp.down_proj":
            rms = x["after"].square().mean(dim=1, keepdim=True).sqrt()
            rows, lack = rows / rms, (lack + (x["before"] - z["before"]) / 0.25) / rms
        moments.append((rows.T @ rows / 1024, lack.T @ rows / 1024))
    share = 0.1 * min(1, moments[0][0].trace() / moments[1][0].trace())
    hessian, drift = (of_text + share * alone for of_text, alone in zip(*moments, strict=True))
    diagonal = hessian.diagonal()
    damping = len(hessian) / 1024 * diagonal + 0.01 * diagonal.sort().values[len(hessian) // 2]
    change = solver.CORRECTION * drift @ torch.linalg.inv(hessian + damping.diag())

    found_hessian, target = solved[f"model.layers.1.{layer}.weight"]
    assert_close(found_hessian.double(), hessian, 1e-4)
    assert_close(target.double() - weight, change, 2e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model_type", "format", "layout"),
    [
        ("llama", "nvfp4", "compressed-tensors"),
        ("llama", "fp8_tile", "mxq"),
        ("gpt2", "mxfp4", "mxq"),
        ("gemma2", "nvfp4_row", "mxq"),
        ("gpt_neox", "fp8_tensor", "mxq"),
        ("mixtral", "nvfp4", "mxq"),
        ("granitemoe", "mxfp4", "mxq"),
        ("llama4_text", "mxfp4", "compressed-tensors"),
        ("gpt_oss", "mxfp4", "gpt-oss"),
        ("qwen3_next", "mxfp4", "mxq"),
    ],
)
def test_it_beats_calibrating_each_layer_alone(model_type, format, layout, device):
    save(tiny_models.build(model_type))
    assert calibrate.main(["model", "text", "-o", "stats", "--length", "64"]) == 0
    mxq.quantize_checkpoint("model", "alone", format, layout=layout, calibration="stats")
    assert not calibrated("out", format, layout=layout, device=device).uncalibrated
    alone, sequential = divergences("alone", "out")
    assert 0 < sequential < 0.95 * alone
    assert sorted(os.listdir()) == ["alone", "model", "out", "stats", "text"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_errors_of_queries_go_where_the_keys_are_not(attention, device, monkeypatch):
    """With keys of rank 4 in heads of 64, most of the queries' error can be put where no score depends on it."""
    monkeypatch.setattr(transformers.OPTPreTrainedModel, "_supports_sdpa", attention == "sdpa")
    model = tiny_models.build("opt")
    layer = model.model.decoder.layers[0].self_attn
    directions = torch.linalg.qr(torch.randn(2, 64, 4)).Q
    layer.k_proj.weight.data = (directions @ torch.randn(2, 4, 128) / 8).flatten(0, 1).bfloat16()
    save(model)
    name = next(name for name, each in model.named_parameters() if each is layer.q_proj.weight)

    def error_of_scores():
        calibrated("out", device=device, layout="mxq")
        return (directions.mT @ (values_in("out")[name] - layer.q_proj.weight).view(2, 64, 128)).square().sum()

    with_rounds = error_of_scores()
    monkeypatch.setattr(sequential, "head_size", lambda _: 0)
    assert with_rounds < 0.5 * error_of_scores()


def test_experts_get_the_same_tokens_in_both_models_and_are_counted():
    model = tiny_models.build("mixtral")
    model.config.num_experts_per_tok = 2
    router = model.model.layers[1].mlp.gate.weight.data
    router[1], router[3] = -router[0], -router[2]
    model.model.layers[0].mlp.gate.weight.data[:] = router[0] * torch.tensor([1, -1, 0.5, -0.5])[:, None]
    save(model)
    done = calibrated("out")
    assert [sum(each) for each in done.expert_tokens.values()] == [2048, 2048]
    assert calibrated("in_passes", memory="300KB") == done
    assert files_in("in_passes") == files_in("out")
    assert calibrate.main(["model", "text", "-o", "stats", "--length", "64"]) == 0
    mxq.quantize_checkpoint("model", "alone", "mxfp4", calibration="stats")
    alone, sequential = divergences("alone", "out")
    assert sequential < alone


def test_an_expert_without_tokens_is_listed():
    model = tiny_models.build("deepseek_v3")
    model.config.num_experts_per_tok = 2
    model.model.layers[1].mlp.gate.e_score_correction_bias[3] = -100
    save(model)
    done = calibrated("out")
    (counts,) = done.expert_tokens.values()
    assert counts[3] == 0 and sum(counts) == 2048
    assert done.uncalibrated == [
        f"model.layers.1.mlp.experts.3.{layer}_proj.weight" for layer in ("down", "gate", "up")
    ]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(("format", "scales"), [("nvfp4", {}), ("nvfp4", {"scale_rule": "floor"}), ("mxfp4", {})])
def test_weights_on_the_grid_stay_even_beside_others(format, scales, dtype):
    save(tiny_models.build("llama"), "plain")
    mxq.quantize_checkpoint("plain", "model", format, include="layers.1", fake=True, dtype=dtype, **scales)
    calibrated("with_data", format)
    mxq.quantize_checkpoint("model", "without", format)
    before = values_in("model")
    for output in ("with_data", "without"):
        for name, values in values_in(output).items():
            if "layers.1" in name:
                torch.testing.assert_close(values, before[name], atol=0, rtol=1e-6 if dtype == "f32" else 2**-7)


def test_a_sharded_or_quantized_source_gives_the_bytes_of_its_values():
    save(tiny_models.build("qwen3_moe"), "plain")
    mxq.quantize_checkpoint("plain", "fp8", "fp8_row", activations="dynamic", shard_size="200KB")
    mxq.dequantize_checkpoint("fp8", "model")
    calibrated("expected")
    with pytest.raises(mxq.CheckpointError, match="--requantize"):
        calibrated("out", model="fp8")
    calibrated("out", model="fp8", requantize=True)
    torch.testing.assert_close(values_in("out"), values_in("expected"), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["reward", "embedding", "bert", "t5", "albert", "untied head"])
def test_models_of_other_kinds_get_all_their_layers_calibrated(kind):
    config, options = tiny_models.build("llama").config, {}
    config.pad_token_id = None
    if kind == "reward":
        save(transformers.LlamaForSequenceClassification(config))
    elif kind == "embedding":
        save(transformers.LlamaModel(config))
        Path("model/config.json").write_text(json.dumps(config.to_dict() | {"architectures": ["LlamaForCausalLM"]}))
    else:
        save(tiny_models.build("llama" if kind == "untied head" else kind))
        options = {"include": "proj|lm_head"} if kind == "untied head" else {"bits": 5}
    done = calibrated("out", layout="mxq", **options | ({"bits": 5} if kind in ("reward", "embedding") else {}))
    assert len(done.converted) >= 6 and not done.uncalibrated


def test_a_model_s_own_code_runs_only_with_the_flag(monkeypatch, tmp_path):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    config = save(tiny_models.build("llama")).config.to_dict()
    Path("model/own.py").write_text(
        "import pathlib, transformers\n"
        "pathlib.Path('ran').touch()\n"
        "class OwnConfig(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(transformers.LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config |= {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}
    Path("model/config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="--trust-remote-code"):
        calibrated("out")
    assert not Path("ran").exists()
    assert not calibrated("out", trust_remote_code=True).uncalibrated
    assert Path("ran").exists()


def test_wrong_input_is_named_before_the_work_and_leaves_nothing():
    model = save(tiny_models.build("llama"))
    with pytest.raises(mxq.CheckpointError, match="is the input"):
        calibrated("model", data="absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        calibrated("out", data="absent")
    model.model.layers[0].self_attn.q_proj.weight.data[3, 3] = torch.nan
    save(model)
    with pytest.raises(ValueError, match="layers.0.self_attn.q_proj.weight holds a NaN"):
        calibrated("out")
    with pytest.raises(ValueError, match="the input of .*o_proj.weight has NaN"):
        calibrated("out", exclude="[qkv]_proj")
    assert sorted(os.listdir()) == ["model", "text"]
