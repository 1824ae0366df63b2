"""mxq quantize --bits."""

from pathlib import Path

import mxq
import pytest
import tiny_models
import vllm_rules
from model_support import DATA_FLAGS, DEVICES, calibrated, program
from tiny_models import save_with_tokenizer as save

pytestmark = pytest.mark.usefixtures("in_a_folder_with_a_text")


def bits_of(folder):
    weights = [each for each in mxq.Checkpoint(folder).values() if each.is_quantized]
    stored = sum(each.quantized().elements.nbytes + each.quantized().scales.nbytes for each in weights)
    return 8 * stored / sum(each.shape[0] * each.shape[1] for each in weights)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("block", [0, 1])
def test_the_layers_that_matter_get_the_bits(block, device):
    """Each layer has the same relative error, but only one MLP adds much to the residual stream."""
    model = tiny_models.build("llama")
    for number, each in enumerate(model.model.layers):
        each.self_attn.o_proj.weight.data /= 32
        each.mlp.down_proj.weight.data /= 1 if number == block else 32
    save(model)
    done = calibrated("out", bits=4.86, device=device)
    wider = {name for name, format in done.formats.items() if format != "mxfp4"}
    assert wider == {f"model.layers.{block}.mlp.{layer}_proj.weight" for layer in ("gate", "up", "down")}
    assert bits_of("out") == pytest.approx(4.85)


@pytest.mark.parametrize(("model_type", "bits"), [("llama", 5), ("llama", 7), ("qwen3_moe", 5), ("qwen3_moe", 6.3)])
def test_the_choice_fits_the_budget_and_the_loaders(model_type, bits):
    save(tiny_models.build(model_type))
    done = calibrated("out", bits=bits)
    assert done.layout == "compressed-tensors" and not done.warnings and vllm_rules.faults(Path("out")) == []
    assert 4.25 < bits_of("out") <= bits


def test_the_choice_is_printed_and_an_impossible_budget_is_refused():
    save(tiny_models.build("llama"))
    done = program("quantize", "model", "-o", "out", "--format", "mxfp4", *DATA_FLAGS, "--bits", "9")
    assert "8 of 8 groups of layers are wider, for 8.225 bits" in done.stdout, done
    assert "  fp8_row  model.layers.{0,1}.self_attn.qkv_proj\n" in done.stdout
    with pytest.raises(ValueError, match="the weights take 4.250 bits"):
        calibrated("other", bits=4)
    with pytest.raises(ValueError, match="no layer in fp8_row can get a wider format"):
        calibrated("other", "fp8_row", bits=9)
