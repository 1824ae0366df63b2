"""mxq calibrate and mxq evaluate, on tiny models of transformers' own architectures."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import mxq
import numpy as np
import pytest
import tiny_models
import torch
import transformers
from model_support import DEVICES, TOKENS, divergences, scores, text_of
from mxq import calibrate, evaluate
from tiny_models import save_with_tokenizer as save

TOKENS = TOKENS[:256]
TEXT = text_of(TOKENS)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text(TEXT)


def collect(*flags, output="stats.safetensors"):
    assert calibrate.main(["model", "text", "-o", output, "--length", "64", "--force", *flags]) == 0
    file = mxq.Checkpoint(output, "none")
    weights = json.loads(file.metadata["mxq.calibration"])["weights"]
    return {name: weight.array().copy() for name, weight in file.items()}, weights


@pytest.mark.parametrize("device", DEVICES)
def test_the_statistics_are_those_of_the_inputs_each_once(device):
    model = save(tiny_models.build("llama"))
    seen = []
    model.model.layers[1].mlp.down_proj.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0].flatten(0, 1))
    )
    with torch.no_grad():
        model(torch.tensor(TOKENS).reshape(4, 64))
        model(torch.tensor(TOKENS).reshape(256, 1))
    text, alone = (x.T @ x / 256 for x in seen)
    expected = text + 0.1 * min(1, text.trace() / alone.trace()) * alone

    tensors, weights = collect("--device", device)
    np.testing.assert_allclose(tensors["model.layers.1.mlp.down_proj.weight"], expected, atol=1e-4 * expected.max())
    assert (len(tensors), len(weights)) == (2 * 4 + 1, 2 * 7 + 1)
    assert weights["model.layers.0.self_attn.v_proj.weight"]["inputs"] == ["model.layers.0.self_attn.q_proj.weight"]
    for name, diagonal in collect("--diagonal", "--device", device)[0].items():
        np.testing.assert_allclose(diagonal, tensors[name].diagonal(), rtol=1e-4)


@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_passes_under_a_budget_give_the_same_statistics(model_type, capsys):
    save(tiny_models.build(model_type))
    whole, weights = collect()
    assert "in 1 pass." in capsys.readouterr().out
    in_passes, same_weights = collect("--memory", "300KB")
    assert "passes" in capsys.readouterr().out
    assert weights == same_weights
    np.testing.assert_equal(in_passes, whole)


@pytest.mark.parametrize("groups", [4, 64])
def test_each_group_of_rows_has_its_own_input(groups, monkeypatch):
    def grouped(layer, x):
        """As DeepSeek-V4's wo_a: each group of rows is multiplied by another input."""
        inputs = torch.stack([x.flatten(0, 1) * (1 + group) for group in range(groups)])
        outputs = torch.bmm(inputs, layer.weight.view(groups, -1, x.shape[-1]).mT)
        return outputs.transpose(0, 1).reshape(*x.shape[:2], -1)

    def forward(mlp, x):
        return grouped(mlp.down_proj, mlp.act_fn(mlp.gate_proj(x)) * mlp.up_proj(x))

    monkeypatch.setattr(transformers.models.llama.modeling_llama.LlamaMLP, "forward", forward)
    save(tiny_models.build("llama"))
    tensors, weights = collect("--diagonal")
    (listed,) = weights["model.layers.0.mlp.down_proj.weight"]["inputs"]
    assert [rows for rows, _ in listed] == [128 // groups] * groups
    for group, (_, name) in enumerate(listed):
        np.testing.assert_allclose(tensors[name], tensors[listed[0][1]] * (1 + group) ** 2, rtol=1e-4)
        assert tensors[name].min() > 0


def test_statistics_replace_nothing_that_appeared_meanwhile(monkeypatch, capsys):
    save(tiny_models.build("llama"))
    collect_inputs = calibrate._collect

    def collect_while_another_writes(*arguments):
        Path("stats.safetensors").write_text("theirs")
        return collect_inputs(*arguments)

    monkeypatch.setattr(calibrate, "_collect", collect_while_another_writes)
    for flags in ([], ["--force"]):
        assert calibrate.main(["model", "text", "-o", "stats.safetensors", "--length", "64", *flags]) == 1
        assert "stats.safetensors" in capsys.readouterr().err
        assert Path("stats.safetensors").read_text() == "theirs"
        Path("stats.safetensors").unlink()


def test_statistics_are_as_private_as_the_text():
    save(tiny_models.build("llama"))
    Path("model/model.safetensors").chmod(0o644)
    Path("text").chmod(0o600)
    collect("--diagonal")
    assert Path("stats.safetensors").stat().st_mode & 0o077 == 0


def test_equal_experts_keep_their_own_inputs_and_one_without_tokens_has_none():
    model = tiny_models.build("mixtral")
    model.config.num_experts_per_tok = 1
    block = model.model.layers[1].mlp
    block.gate.weight.data[1] = -block.gate.weight.data[0]
    block.gate.weight.data[2:] = 0
    for stack in (block.experts.gate_up_proj, block.experts.down_proj):
        stack.data[:] = stack.data[0]
    save(model)
    _, weights = collect()
    own = {name.partition("experts.")[2]: entry["inputs"] for name, entry in weights.items() if ".1.block" in name}
    assert set(own) - {""} == {f"{expert}.w{layer}.weight" for expert in (0, 1) for layer in (1, 2, 3)}
    assert own["0.w1.weight"] == own["0.w3.weight"] != own["1.w1.weight"] == own["1.w3.weight"]


@pytest.mark.parametrize(
    ("model_type", "layout"),
    [
        ("gpt2", "mxq"),
        ("qwen3_moe", "compressed-tensors"),
        ("llama4_text", "compressed-tensors"),
        ("gpt_oss", "gpt-oss"),
    ],
)
def test_a_calibrated_model_is_closer_to_the_original(model_type, layout):
    save(tiny_models.build(model_type))
    collect()
    mxq.quantize_checkpoint("model", "nearest", "mxfp4", layout=layout)
    done = mxq.quantize_checkpoint("model", "calibrated", "mxfp4", layout=layout, calibration="stats.safetensors")
    assert not done.uncalibrated
    nearest, calibrated = divergences("nearest", "calibrated")
    assert 0 < calibrated < 0.8 * nearest


@pytest.mark.parametrize("changed", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight"])
def test_the_statistics_of_another_model_are_refused(changed):
    model = save(tiny_models.build("llama"))
    collect("--dtype", "bfloat16")
    save(model, "in_float32")
    model.half().save_pretrained("in_float16")
    for same in ("in_float32", "in_float16"):
        mxq.quantize_checkpoint(same, "same", "nvfp4", calibration="stats.safetensors", force=True)
    model.get_parameter(changed).data[5] *= 1.01
    save(model, "tuned")
    with pytest.raises(mxq.CheckpointError, match="another model"):
        mxq.quantize_checkpoint("tuned", "other", "nvfp4", calibration="stats.safetensors")


@pytest.mark.parametrize("device", DEVICES)
def test_the_scores_follow_their_definitions(device):
    model = save(tiny_models.build("llama"))
    windows = torch.tensor(TOKENS).reshape(4, 64)
    with torch.no_grad():
        before = model(windows, labels=windows)
        model.lm_head.weight.copy_(mxq.fake_quantize(model.lm_head.weight, "mxfp4"))
        after = save(model, "changed")(windows, labels=windows)
    p, q = (torch.distributions.Categorical(logits=one.logits[:, :-1].double()) for one in (before, after))
    found = scores("changed", "text", "--device", device)
    assert (found["original"].pop("model"), found["quantized"][0].pop("model")) == ("model", "changed")
    assert found["original"] == pytest.approx(
        {"perplexity": before.loss.exp().item(), "kl_divergence": 0, "top1_agreement": 1}, rel=1e-4
    )
    assert found["quantized"][0] == pytest.approx(
        {
            "perplexity": after.loss.exp().item(),
            "kl_divergence": torch.distributions.kl_divergence(p, q).mean().item(),
            "top1_agreement": (p.mode == q.mode).double().mean().item(),
        },
        rel=1e-3,
    )


def test_a_text_as_windows_saves_it_gives_the_same_file_and_a_chat_another():
    save(tiny_models.build("llama"))
    collect(output="clean")
    collect("--chat", output="chat")
    Path("text").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    command = [sys.executable, "-m", "mxq.calibrate", "model", "text", "-o", "saved", "--length", "64"]
    subprocess.run(command, check=True, capture_output=True)
    assert Path("saved").read_bytes() == Path("clean").read_bytes() != Path("chat").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("model text -o text", "pass --force"),
        ("model text -o model/model.safetensors --force", "holds no statistics"),
        ("model text -o nowhere/stats", "does not exist"),
        ("model missing -o stats", "missing"),
        ("model empty -o stats", "has 0 tokens"),
        ("model utf16 -o stats", "not UTF-8"),
        (". text -o stats", "no config.json"),
        ("model text -o stats --length 9999999", "takes at most"),
        ("model text -o stats --memory 1KB", "but an input of width"),
        ("model text -o stats --device abacus", "--device abacus"),
    ],
)
def test_wrong_input_is_named_and_nothing_is_written(arguments, cause, capsys):
    save(tiny_models.build("llama"))
    Path("empty").touch()
    Path("utf16").write_text(TEXT, "utf-16")
    assert calibrate.main(arguments.split()) == 1
    assert cause in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"model", "text", "empty", "utf16"}


@pytest.mark.parametrize("format", ["mxfp8_e4m3", "nvfp4"])
def test_a_quantized_model_gets_the_statistics_of_its_values(format):
    save(tiny_models.build("llama"), "plain")
    mxq.quantize_checkpoint("plain", "model", format)
    found, _ = collect()
    mxq.dequantize_checkpoint("model", "values")
    Path("model").rename("quantized")
    Path("values").rename("model")
    np.testing.assert_equal(found, collect()[0])


def test_one_file_is_scored_like_a_folder():
    save(tiny_models.build("llama"))
    for output in ("folder", "one.safetensors"):
        mxq.quantize_checkpoint("model", output, "mxfp4")
    of_folder, of_file = divergences("folder", "one.safetensors")
    assert of_folder == of_file > 0


def test_the_lora_example_lowers_the_loss(capsys):
    save(tiny_models.build("llama"))
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/python/lora.py"))
    assert example["main"](["model", "--steps", "5"]) == 0
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if line.startswith("step")]
    assert len(losses) == 5 and losses[-1] < 0.9 * losses[0]


def test_a_checkpoint_of_another_model_is_not_scored(capsys):
    save(tiny_models.build("llama"))
    save(tiny_models.build("gpt2"), "other")
    assert evaluate.main(["model", "other", "text"]) == 1
    assert "weights are missing" in capsys.readouterr().err
