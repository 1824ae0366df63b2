"""mxq.transformers, on tiny models. tests/loaders/check_loaders.py covers many more architectures and layouts."""

import copy
import json
import shutil
import warnings
from pathlib import Path

import mxq
import mxq.transformers
import pytest
import tiny_models
import torch
import torch.utils.flop_counter
import transformers
from mxq.torch import Embedding, Experts, Linear, PackedWeight
from mxq.transformers import from_pretrained, unpacked_weights
from safetensors.torch import load_file, save_file
from support import DATA
from torch_support import DEVICES, assert_close, compiled, gaussian, needs_gpu

TOKENS = torch.arange(10, 22)[None]
on_each_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def packed(model_type="llama", format="mxfp4", **options):
    if not Path(model_type).exists():
        tiny_models.build(model_type).save_pretrained(model_type, max_shard_size="300KB")
    return from_pretrained(model_type, format, **{"dtype": torch.float32} | options)


@torch.no_grad()
def logits(model, length=12):
    return model(TOKENS[:, :length].to(model.device)).logits


def weight_bytes(folder):
    return {name: each for file in Path(folder).glob("*.safetensors") for name, each in load_file(file).items()}


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
@pytest.mark.parametrize("model_type", ["llama", "gpt2", "granitemoe", "mixtral", "qwen3_moe", "gpt_oss"])
def test_a_packed_model_computes_what_its_dequantized_copy_does(model_type, format, dtype, device):
    model = packed(model_type, format, dtype=dtype, device_map=device)
    has_experts = any(isinstance(module, Experts) for module in model.modules())
    assert not unpacked_weights(model) and has_experts == (model_type not in ("llama", "gpt2"))
    plain = copy.deepcopy(model).dequantize()
    values = sum(each.numel() for each in model.modules() if isinstance(each, PackedWeight))
    assert plain.get_memory_footprint() - model.get_memory_footprint() > (dtype.itemsize - 0.6) * values > 0
    for length in (1, 12):
        assert_close(logits(model, length), logits(plain, length))


@pytest.mark.parametrize("model_type", ["llama", "mixtral", "gpt_oss"])
def test_saving_and_loading_keep_every_byte(model_type):
    model = packed(model_type, "nvfp4", format_for={"o_proj": "fp8_row", "q_proj": None}, activations="int8")
    attention = model.model.layers[0].self_attn
    assert (attention.o_proj.weight.format, type(attention.q_proj)) == ("fp8_row", torch.nn.Linear)
    model.save_pretrained("first", max_shard_size="100KB")
    again = transformers.AutoModelForCausalLM.from_pretrained("first")
    assert torch.equal(logits(again), logits(model))
    again.save_pretrained("second")
    torch.testing.assert_close(weight_bytes("second"), weight_bytes("first"), rtol=0, atol=0)
    assert mxq.Checkpoint("first").faults == []


def test_a_model_does_not_depend_on_its_files_and_can_replace_them():
    packed().save_pretrained("own")
    model = from_pretrained("own")
    expected = logits(model)
    model.save_pretrained("own")
    assert torch.equal(logits(model), expected) and torch.equal(logits(from_pretrained("own")), expected)


def test_a_tied_embedding_is_packed_once():
    model = packed("qwen3", format_for={"embed_tokens": "mxint8"}, tie_word_embeddings=False)
    assert type(model.lm_head) is torch.nn.Linear
    model = packed("gpt2", format_for={"wte": "mxint8"})
    model.save_pretrained("own")
    assert "lm_head.weight" not in mxq.Checkpoint("own")
    for each in (model, from_pretrained("own")):
        assert isinstance(each.transformer.wte, Embedding) and each.lm_head.weight is each.transformer.wte.weight
        expected = logits(each)
        assert_close(expected, logits(each.dequantize()))
        assert each.lm_head.weight is each.transformer.wte.weight


@pytest.mark.parametrize("first", ["cpu", pytest.param(0, marks=needs_gpu)])
@pytest.mark.parametrize("rest", ["disk", "cpu"])
@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_a_device_map_may_offload_layers(model_type, first, rest):
    whole = packed(model_type, "nvfp4")
    whole.save_pretrained("own")
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], first)
    model = from_pretrained("own", device_map=places | {"model.layers.1": rest}, offload_folder="offloaded")
    for length in (1, 12):
        assert_close(logits(model, length).cpu(), logits(whole, length))
    model.save_pretrained("again")
    torch.testing.assert_close(weight_bytes("again"), weight_bytes("own"), rtol=0, atol=0)


@on_each_device
def test_the_automatic_device_map_counts_packed_bytes(device):
    budget = {0 if device == "cuda" else "cpu": 900_000}  # The model takes 1.6 MB in float32.
    model = packed(device_map="auto", max_memory=budget)
    assert {each.device.type for each in model.state_dict().values()} == {device}


@pytest.mark.parametrize("name", ["model.norm.weight", "model.layers.1.mlp.up_proj.weight", "experts.2.w3.weight"])
@pytest.mark.parametrize("load", [from_pretrained, transformers.AutoModelForCausalLM.from_pretrained])
def test_a_missing_weight_is_an_error(name, load):
    packed("mixtral" if "experts" in name else "llama").save_pretrained("own")
    metadata = {key: each for key, each in mxq.Checkpoint("own").metadata.items() if name not in key}
    save_file(
        {key: each for key, each in weight_bytes("own").items() if name not in key}, "own/model.safetensors", metadata
    )
    with pytest.raises(ValueError, match="gate_up_proj" if "experts" in name else f"lacks {name}"):
        load("own")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "mxfp5"}, "mxfp5"),
        ({"format": "mxfp4", "format_for": {"nothing": None}}, "matches no weight"),
        ({"format": "nvfp4", "scale_rule": "ceil"}, "scale_rule"),
        ({"format": None, "activations": "int8"}, "pass a format"),
    ],
)
def test_wrong_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        packed(**options)


def test_a_quantized_weight_is_not_rounded_again():
    packed().save_pretrained("own")
    with pytest.raises(ValueError, match="is already mxfp4"):
        from_pretrained("own", "nvfp4")


class OneLayer(transformers.PreTrainedModel):
    """The one layer that the checkpoints in tests/data/writers keep."""

    def __init__(self, config):
        super().__init__(config)
        mlp = torch.nn.ModuleDict({"down_proj": torch.nn.Linear(*config.shape[::-1], bias=False)})
        self.model = torch.nn.ModuleDict({"layers": torch.nn.ModuleList([torch.nn.ModuleDict({"mlp": mlp})])})
        self.unused = torch.nn.Parameter(torch.zeros(1))  # transformers needs one Parameter.
        self._keys_to_ignore_on_load_missing = {"unused"}
        self.post_init()


@pytest.mark.parametrize(
    ("writer", "format", "activations"),
    [
        ("auto_round_ue5m3_as_auto_round", "nvfp4_ue5m3", "nvfp4_ue5m3"),
        ("compressed_tensors_mxfp6", "mxfp6_e2m3", None),
        ("compressed_tensors_tiles", None, None),
        ("modelopt_fp8", "fp8_tensor", "fp8_tensor"),
        ("modelopt_fp8_row", "fp8_row", "fp8_row"),
        ("modelopt_fp8_tile", "fp8_tile", None),
        ("modelopt_mxfp4", "mxfp4", "mxfp4"),
        ("modelopt_mxfp8", "mxfp8_e4m3", "mxfp8_e4m3"),
        ("modelopt_nvfp4", "nvfp4", "nvfp4"),
        ("modelopt_nvfp4_awq", None, None),
        ("quark_fp8", "fp8_tensor", "fp8_tensor"),
        ("quark_mxfp4", "mxfp4", "mxfp4"),
        ("quark_ptpc_fp8", "fp8_row", "fp8_row"),
    ],
)
def test_the_checkpoints_of_other_writers(writer, format, activations):
    ((name, expected),) = load_file(DATA / f"writers/{writer}.expected.safetensors").items()
    config = transformers.PreTrainedConfig(shape=list(expected.shape))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = from_pretrained(DATA / "writers" / writer, config=config, model_class=OneLayer, dtype=expected.dtype)
    weight = model.model.layers[0].mlp.down_proj.weight
    assert torch.equal(weight, expected)
    assert (
        list(unpacked_weights(model)) == [name for each in said if name in str(each.message)] == [name] * (not format)
    )
    if format is not None:
        assert (weight.format, weight.activations) == (format, activations)
        assert (weight.activation_scale is not None) == (activations in ("nvfp4", "fp8_tensor"))


@pytest.mark.parametrize("preset", ["NVFP4", "NVFP4A16", "MXFP4", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"])
def test_activations_are_quantized_as_compressed_tensors_does_it(preset):
    library = pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization

    theirs = OneLayer(transformers.PreTrainedConfig(shape=[128, 256]))
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    quantization.apply_quantization_config(theirs, quantization.QuantizationConfig(config_groups={"all": scheme}))
    layer, x = theirs.model.layers[0].mlp.down_proj, gaussian(5, 256)
    layer.weight.data = gaussian(128, 256, seed=1)
    for name, value in {
        "weight_scale": 0.5,
        "weight_global_scale": 1,
        "input_scale": 0.005,
        "input_global_scale": 900,
    }.items():
        if hasattr(layer, name):
            getattr(layer, name).data.fill_(value)  # The static scales clip some inputs.
    expected = layer(x).detach()
    compressor = library.ModelCompressor.from_pretrained_model(theirs)
    compressor.compress_model(theirs)
    theirs.save_pretrained("theirs")
    compressor.update_config("theirs")

    def output(**options):
        model = from_pretrained("theirs", config=theirs.config, model_class=OneLayer, dtype=torch.float32, **options)
        return model.model.layers[0].mlp.down_proj(x)

    assert_close(output(), expected)
    assert torch.equal(output(activations=None), output()) == (preset == "NVFP4A16")


def test_deepseeks_convention():
    model = transformers.AutoModelForCausalLM.from_config(tiny_models.build("llama").config, dtype=torch.float32)
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        q = mxq.quantize(tensors[name], "fp8_tile")
        tensors[name].copy_(q.dequantize())
        tensors |= {name: q.elements.view(torch.float8_e4m3fn), f"{name}_scale_inv": q.scales}
    settings = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    Path("config.json").write_text(json.dumps(model.config.to_dict() | {"quantization_config": settings}))
    save_file(tensors, "model.safetensors")
    assert from_pretrained(".").model.layers[0].mlp.up_proj.weight.activations == "fp8_tile_1x128"
    assert_close(logits(from_pretrained(".", activations=None, dtype=torch.float32)), logits(model))


@pytest.mark.parametrize("name", ["ct_fp8", "ct_mxfp4", "ct_mxfp8", "ct_nvfp4"])
def test_a_model_as_the_hub_caches_it(name):
    """Each file of a snapshot is a link to a blob."""
    snapshot = Path("cache/models--maker--model/snapshots", "0" * 40)
    shutil.copytree(DATA / "checkpoints" / name, "blobs")
    snapshot.mkdir(parents=True)
    for file in Path("blobs").iterdir():
        (snapshot / file.name).symlink_to(file.resolve())
    model = from_pretrained("maker/model", revision="0" * 40, cache_dir="cache", local_files_only=True)
    for key, expected in load_file(DATA / f"checkpoints/{name}.expected.safetensors").items():
        if isinstance(weight := model.get_submodule(key.removesuffix(".weight")).weight, PackedWeight):
            assert torch.equal(weight.dequantize(), expected)
    assert isinstance(model.model.layers[0].mlp.up_proj, Linear)


@on_each_device
@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "gpt2"])
def test_a_model_compiles_into_one_graph(model_type, device):
    model = packed(model_type, device_map=device, dtype=torch.bfloat16 if device == "cuda" else torch.float32)
    fast = compiled(model)
    for _ in range(2):
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_close(logits(fast), logits(model))


@needs_gpu
@pytest.mark.parametrize("activations", [None, "fp8"])
@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_generating_in_cuda_graphs(model_type, activations):
    model = packed(model_type, device_map="cuda", dtype=torch.bfloat16, activations=activations)
    torch.compiler.reset()
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
    config = transformers.CompileConfig(fullgraph=True)
    result = model.generate(TOKENS.cuda(), cache_implementation="static", compile_config=config, **options)
    assert hasattr(model, "_compiled_call")
    with torch.no_grad():
        expected = model(result.sequences[:, :-1]).logits[:, -8:]
    assert_close(torch.stack(result.logits, 1), expected.float(), 0.08 if activations else 2**-6)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_merged_layers_use_their_current_weights_and_inputs(format, mode):
    model = packed(format=format, activations="int8")
    first, second = model.model.layers
    first.self_attn.v_proj.weight = PackedWeight.quantize(gaussian(128, 128), format, activations="int8")
    first.mlp.up_proj.register_forward_pre_hook(lambda _, inputs: inputs[0].mul_(2))
    second.mlp.forward = lambda x, mlp=second.mlp: mlp.down_proj(mlp.gate_proj(x) * mlp.up_proj(3 * x))
    with mode(), torch.profiler.profile() as profile, torch.utils.flop_counter.FlopCounterMode(display=False):
        found = model(TOKENS[:, :1]).logits
    assert any(event.name == "mxq::merged_gemm" for event in profile.events())
    assert_close(found, model(TOKENS[:, :1]).logits.detach())  # With gradients, no layers are merged.


@on_each_device
@pytest.mark.parametrize("model_type", ["llama", "mixtral", "gpt2"])
def test_lora_gets_the_gradients_of_the_dequantized_copy(model_type, device):
    peft = pytest.importorskip("peft")
    base, tokens = packed(model_type, "nvfp4", device_map=device), TOKENS.to(device)
    layers = ["c_attn", "c_fc"] if model_type == "gpt2" else ["q_proj", "v_proj", "o_proj"]
    models = []
    for each in (copy.deepcopy(base).dequantize(), base):
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=layers, init_lora_weights=False, fan_in_fan_out=model_type == "gpt2")
        models.append(peft.get_peft_model(each, config).eval())
        models[-1](tokens, labels=tokens).loss.backward()
    for theirs, ours in zip(*[[p.grad for p in each.parameters() if p.requires_grad] for each in models], strict=True):
        assert_close(ours, theirs)

    tuned, expected = models[1], logits(models[0], 1)
    assert_close(logits(tuned, 1), expected)
    tuned.save_pretrained("adapter")
    with pytest.raises(RuntimeError, match="dequantize"):
        tuned.merge_and_unload()
    fresh = packed(model_type, "nvfp4", device_map=device)
    assert_close(logits(peft.PeftModel.from_pretrained(copy.deepcopy(fresh), "adapter"), 1), expected)
    assert_close(logits(peft.PeftModel.from_pretrained(fresh.dequantize(), "adapter").merge_and_unload(), 1), expected)
