"""Calibrating and scoring GGUF models, whose tensors have other names and orders than those of transformers."""

import json
import re
import shutil
from pathlib import Path

import gguf
import gguf_models
import mxq
import pytest
import torch
from model_support import DEVICES, calibrated, divergences, program, scores
from mxq import calibrate, evaluate
from mxq._gguf.overlay import overlay
from safetensors import safe_open
from safetensors.torch import load_file, save_file

pytestmark = pytest.mark.usefixtures("in_a_folder_with_a_text")

MODEL, SOURCE = Path("model"), Path("source.gguf")
WEIGHTS = MODEL / "model.safetensors"
KINDS = ["llama", "mixtral", "granitemoe"]


def prepare(model_type="llama", dtype="F32"):
    gguf_models.save_tiny(model_type, MODEL)
    gguf_models.write(MODEL, SOURCE, dtype)


def collect_statistics(model="model"):
    assert calibrate.main([model, "text", "-o", "stats", "--force", "--length=64", "--windows=16", "--device=cpu"]) == 0


def assert_same_blocks(path, folder):
    """The blocks of the GGUF file must have the values of the checkpoint, as llama.cpp would arrange them."""
    mxq.dequantize_checkpoint(folder, "plain", force=True)
    expected, found = gguf_models.tensors_of(Path("plain")), gguf_models.decode(path)
    assert found.keys() == expected.keys()
    assert [name for name in found if name.startswith("blk.") and not torch.equal(found[name], expected[name])] == []


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
@pytest.mark.parametrize("model_type", KINDS)
def test_the_gguf_package_decodes_the_same_values(model_type, format):
    prepare(model_type, "BF16")
    done = mxq.quantize_checkpoint(SOURCE, "out.gguf", format)
    assert done.layout == "gguf" and done.substituted["q8_0: embedding"] == ["token_embd.weight"]
    ours, theirs = mxq.Checkpoint("out.gguf"), gguf_models.decode("out.gguf")
    assert ours.keys() == theirs.keys()
    for name, weight in ours.items():
        # llama.cpp applies a global scale last, and mxq to the block's scale, which rounds differently.
        torch.testing.assert_close(torch.from_numpy(weight.dequantize()), theirs[name], rtol=2**-22, atol=0)
    embedding = next(each for each in gguf.GGUFReader("out.gguf").tensors if each.name == "token_embd.weight")
    expected = gguf.quantize(gguf_models.decode(SOURCE)[embedding.name].numpy(), gguf.GGMLQuantizationType.Q8_0)
    assert embedding.data.tobytes() == expected.tobytes()


@pytest.mark.parametrize("model_type", KINDS)
def test_data_and_statistics_give_the_values_that_they_give_in_transformers(model_type):
    prepare(model_type)
    done = calibrated("out.gguf", model=SOURCE, original=MODEL)
    calibrated("out", layout="mxq")
    assert_same_blocks("out.gguf", "out")
    assert done.uncalibrated == [] and list(done.expert_tokens) == ([] if model_type == "llama" else ["blk.0", "blk.1"])

    collect_statistics()
    assert mxq.quantize_checkpoint(SOURCE, "out.gguf", "mxfp4", calibration="stats", force=True).uncalibrated == []
    mxq.quantize_checkpoint(MODEL, "out", "mxfp4", calibration="stats", layout="mxq", force=True)
    assert_same_blocks("out.gguf", "out")


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_joined_and_interleaved_weights_are_found_in_any_float_type(dtype):
    gguf_models.save_tiny("llama", MODEL)
    tensors = gguf_models.tensors_of(MODEL)

    def rearranged(plain):
        joined = torch.cat([plain.pop(f"blk.0.attn_{each}.weight") for each in "qkv"])
        up = plain.pop("blk.1.ffn_up.weight")
        return plain | {"blk.0.attn_qkv.weight": joined, "blk.7.a.weight": up[::2], "blk.7.b.weight": up[1::2]}

    gguf_models.write(MODEL, SOURCE, dtype, rearranged(tensors))
    assert calibrated("out.gguf", model=SOURCE, original=MODEL).uncalibrated == []
    calibrated("out", layout="mxq")
    mxq.dequantize_checkpoint("out", "plain")
    expected, found = rearranged(gguf_models.tensors_of(Path("plain"))), gguf_models.decode("out.gguf")
    assert all(torch.equal(found[name], expected[name]) for name in found if name.startswith("blk."))
    collect_statistics()
    assert mxq.quantize_checkpoint(SOURCE, "other.gguf", "mxfp4", calibration="stats").uncalibrated == []


def test_statistics_without_fingerprints_are_matched_by_their_checksums():
    prepare("mixtral")
    collect_statistics()
    mxq.quantize_checkpoint(SOURCE, "new.gguf", "nvfp4", calibration="stats")
    with safe_open("stats", "pt") as file:
        description = json.loads(file.metadata()["mxq.calibration"])
    for entry in description["weights"].values():
        del entry["fingerprints"]
    save_file(load_file("stats"), "old", {"mxq.calibration": json.dumps(description)})
    mxq.quantize_checkpoint(SOURCE, "old.gguf", "nvfp4", calibration="old")
    assert Path("old.gguf").read_bytes() == Path("new.gguf").read_bytes()


@pytest.mark.parametrize("method", ["data", "statistics"])
def test_a_changed_tensor_falls_back_and_another_model_is_refused(method):
    gguf_models.save_tiny("llama", MODEL)
    collect_statistics()

    def quantize(change):
        tensors = {name: change(name, values) for name, values in gguf_models.tensors_of(MODEL).items()}
        gguf_models.write(MODEL, SOURCE, "F32", tensors)
        if method == "data":
            return calibrated("out.gguf", model=SOURCE, original=MODEL)
        return mxq.quantize_checkpoint(SOURCE, "out.gguf", "mxfp4", calibration="stats", force=True)

    changed = "blk.1.attn_v.weight"
    assert quantize(lambda name, values: values.flip(1) if name == changed else values).uncalibrated == [changed]
    searched = mxq.fake_quantize(gguf_models.decode(SOURCE)[changed], "mxfp4", scale_search="squared_error")
    assert torch.equal(gguf_models.decode("out.gguf")[changed], searched)
    for tuned in (lambda _, values: values * 1.02, lambda _, values: values + 2e-4 * torch.randn_like(values)):
        with pytest.raises((ValueError, mxq.CheckpointError), match="another model"):
            quantize(tuned)


def test_the_original_is_the_named_one_or_in_the_folder_or_rebuilt():
    prepare("llama", "F32")
    calibrated("named.gguf", "nvfp4", SOURCE, original=MODEL)
    shutil.copy(SOURCE, MODEL)
    calibrated("beside.gguf", "nvfp4", MODEL / SOURCE)
    calibrated("rebuilt.gguf", "nvfp4", SOURCE)
    assert Path("named.gguf").read_bytes() == Path("beside.gguf").read_bytes() == Path("rebuilt.gguf").read_bytes()

    prepare("granitemoe")
    refused = program("quantize", SOURCE, "-o", "out.gguf", "--format=nvfp4", "--data=text")
    assert refused.returncode == 1 and "--original" in refused.stderr and "Traceback" not in refused.stderr
    assert not list(Path().glob("*out.gguf*"))


@pytest.mark.parametrize("device", DEVICES)
def test_a_budget_is_met_with_q8_0(device):
    prepare("granitemoe")
    formats = calibrated("wide.gguf", "nvfp4", SOURCE, original=MODEL, bits=5.5, device=device).formats
    assert "q8_0" in {format for name, format in formats.items() if name.startswith("blk.")}
    tensors = [each for each in gguf.GGUFReader("wide.gguf").tensors if each.name in formats and "blk" in each.name]
    spare = sum(5.5 * each.n_elements - 8 * each.n_bytes for each in tensors)
    assert 0 <= spare < min(4 * each.n_elements for each in tensors if formats[each.name] != "q8_0")
    calibrated("narrow.gguf", "nvfp4", SOURCE, original=MODEL, device=device)
    mxq.quantize_checkpoint(SOURCE, "nearest.gguf", "nvfp4")
    wide, narrow, nearest = divergences("wide.gguf", "narrow.gguf", "nearest.gguf")
    assert wide < narrow < nearest


@pytest.mark.parametrize("model_type", KINDS)
def test_evaluate_scores_the_values_of_the_file(model_type):
    prepare(model_type)
    calibrated("out.gguf", model=SOURCE, original=MODEL, exclude=["token_embd", "^output"])
    calibrated("out", layout="mxq")
    mxq.quantize_checkpoint(SOURCE, "embedding.gguf", "mxfp4", include=["token_embd"])
    mxq.quantize_checkpoint(MODEL, "embedding", "mxfp4", include=["embed_tokens"], layout="mxq")
    found = divergences("out.gguf", "embedding.gguf", str(SOURCE))
    assert found == pytest.approx([*divergences("out", "embedding"), 0], rel=1e-5) and min(found[:2]) > 0


def test_evaluate_takes_a_gguf_original_and_refuses_another_model(capsys):
    prepare()
    mxq.quantize_checkpoint(SOURCE, "out.gguf", "nvfp4")
    expected = scores("out.gguf", "text")["quantized"][0]["kl_divergence"]
    assert evaluate.main([str(SOURCE), "out.gguf", "text", "--length=64", "--json", "--device=cpu"]) == 0
    assert json.loads(capsys.readouterr().out)["quantized"][0]["kl_divergence"] == pytest.approx(expected, rel=1e-4)
    gguf_models.save_tiny("llama", MODEL, seed=1)
    assert evaluate.main(["model", "out.gguf", "text", "--length=64", "--device=cpu"]) == 1
    assert "another model" in capsys.readouterr().err


def test_rows_are_placed_even_if_calibration_moved_them_far():
    gguf_models.save_tiny("llama", MODEL)
    shutil.copytree(MODEL, "moved")
    moved = {name: each + 0.3 * each.std() * torch.randn_like(each) for name, each in load_file(WEIGHTS).items()}
    for name in ("self_attn.q_proj", "mlp.down_proj"):
        moved[f"model.layers.1.{name}.weight"][[5, 77]] += 0.1 * torch.randn(2, 256 if "down" in name else 128)
    save_file(moved, "moved/model.safetensors")
    tensors = gguf_models.tensors_of(Path("moved"))
    tensors["blk.0.ffn_up.weight"][-16:] = tensors["blk.0.ffn_up.weight"][-16:].flip(0)
    tensors["blk.0.ffn_gate.weight"] = tensors["blk.0.ffn_gate.weight"].T
    gguf_models.write(MODEL, SOURCE, "F32", tensors)
    for name, weight in overlay(mxq.Checkpoint(SOURCE), mxq.Checkpoint(MODEL)).items():
        assert len(weight.shape) == 1 or torch.equal(weight.compute(), moved[name]), name

    gguf_models.write(MODEL, SOURCE, "F32", tensors | {"blk.1.attn_v.weight": -tensors["blk.1.attn_v.weight"]})
    with pytest.raises(ValueError, match=r"blk\.1\.attn_v\.weight is no rearranged weight"):
        overlay(mxq.Checkpoint(SOURCE), mxq.Checkpoint(MODEL))


def change_weights(change):
    save_file(change(load_file(WEIGHTS)), "changed")
    shutil.move("changed", WEIGHTS)
    gguf_models.write(MODEL, SOURCE, "F32")


@pytest.mark.parametrize("difference", [0, 1e-4])
@pytest.mark.parametrize("model_type", ["mixtral", "granitemoe"])
def test_upcycled_experts_are_calibrated_and_scored_each_as_itself(model_type, difference):
    def upcycled(tensors):
        for name, values in tensors.items():
            if values.ndim == 3 or ".experts." in name:
                first = values[0] if values.ndim == 3 else tensors[re.sub(r"experts\.\d+", "experts.0", name)]
                tensors[name] = first + difference * torch.randn_like(values)
        return tensors

    gguf_models.save_tiny(model_type, MODEL)
    change_weights(upcycled)
    calibrated("out.gguf", model=SOURCE, original=MODEL, exclude=["token_embd", "^output"])
    calibrated("out", layout="mxq")
    assert_same_blocks("out.gguf", "out")
    assert divergences("out.gguf") == pytest.approx(divergences("out"), rel=1e-5)

    if difference == 0:
        collect_statistics()
        listed = mxq.quantize_checkpoint(SOURCE, "other.gguf", "mxfp4", calibration="stats").uncalibrated
        assert listed and all("_exps" in name for name in listed)


def test_other_equal_matrices_are_refused_rather_than_scored_unquantized():
    gguf_models.save_tiny("llama", MODEL)
    gate, up = (f"model.layers.0.mlp.{each}_proj.weight" for each in ("gate", "up"))
    change_weights(lambda tensors: tensors | {up: tensors[gate].clone()})
    with pytest.raises(ValueError, match="more than once"):
        overlay(mxq.Checkpoint(SOURCE), mxq.Checkpoint(MODEL))
