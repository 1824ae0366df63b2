# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "accelerate==1.16.0", "amd-quark==0.13", "auto-round==0.16.1", "comfy-kitchen==0.2.44",
#   "compressed-tensors==0.21.0", "gguf==0.19.0", "mlx[cpu]==0.32.5", "nvidia-modelopt==0.49.0", "pillow", "requests",
#   "safetensors==0.8.0", "torch==2.16.0", "torchao==0.18.0", "transformers==5.27.1",
# ]
# ///
"""Writes tests/data/writers: small checkpoints from other projects' writers, and what those projects decode from them.

Each folder NAME is a model, and NAME.expected.safetensors its quantized weights' values. No result comes from mxq.
Run it with `uv run`; arguments name the writers to run, by default all.
"""

import copy
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).resolve().parents[1] / "data" / "writers"
LAYER = "model.layers.0.mlp.down_proj"
TOKENS = torch.arange(16).unsqueeze(0)
Tensors = dict[str, torch.Tensor]


def random_matrix(*shape: int) -> torch.Tensor:
    """Its magnitude varies from block to block, so that a misplaced scale shows."""
    return torch.randn(shape) * torch.exp2(torch.randint(-3, 3, (*shape[:-1], shape[-1] // 16))).repeat_interleave(
        16, -1
    )


def start(name: str, expected: Tensors, config: dict[str, Any] | None = None) -> Path:
    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    save_file({key: value.detach().contiguous() for key, value in expected.items()}, f"{folder}.expected.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    return folder


def keep_layer(name: str, exported: Path, expected: Tensors, layer: str = LAYER) -> None:
    """Keeps the settings and one layer of a whole export."""
    config = json.loads((exported / "config.json").read_text())
    folder = start(name, expected, {"quantization_config": config["quantization_config"]})
    tensors = load_file(exported / "model.safetensors")
    save_file({key: value for key, value in tensors.items() if key.startswith(layer)}, folder / "model.safetensors")
    if (exported / "hf_quant_config.json").exists():
        shutil.copy(exported / "hf_quant_config.json", folder)


def tiny_model(kind: str = "Llama", width: int = 32, **settings: int) -> Any:
    config = getattr(transformers, "Llama4TextConfig" if kind == "Llama4" else f"{kind}Config")(
        hidden_size=width, intermediate_size=2 * width, num_hidden_layers=1, num_attention_heads=1,
        num_key_value_heads=1, head_dim=width, vocab_size=32, architectures=[f"{kind}ForCausalLM"], **settings
    )  # fmt: skip
    model = getattr(transformers, f"{kind}ForCausalLM")(config).eval()
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.data = random_matrix(*weight.shape) / 16
    return model


def write_comfy() -> None:
    """The layouts are comfy-kitchen's, and the names and marks those of ComfyUI's mixed-precision layers."""
    import comfy_kitchen as kitchen

    weight = random_matrix(160, 96)  # Its scales are padded along both axes.
    scale = weight.abs().max() / (448 * 6)
    codes, scales = kitchen.quantize_nvfp4(weight, scale)
    tensors = {"a.weight": codes, "a.weight_scale": scales, "a.weight_scale_2": scale}
    expected = {"a.weight": kitchen.dequantize_nvfp4(codes, scale, scales, torch.float32)}
    codes, scales = kitchen.quantize_mxfp8(weight[:64])
    tensors |= {"b.weight": codes, "b.weight_scale": scales.view(torch.uint8)}
    expected["b.weight"] = kitchen.dequantize_mxfp8(codes, scales, torch.float32)
    codes = kitchen.quantize_per_tensor_fp8(weight[:8], scale, torch.float8_e5m2)
    tensors |= {"c.weight": codes, "c.weight_scale": scale.clone()}
    expected["c.weight"] = kitchen.dequantize_per_tensor_fp8(codes, scale, torch.float32)
    for layer, name in (("b", "mxfp8"), ("c", "float8_e5m2")):
        tensors[f"{layer}.comfy_quant"] = torch.tensor(list(json.dumps({"format": name}).encode()), dtype=torch.uint8)
    marks = {"format_version": "1.0", "layers": {"a": {"format": "nvfp4"}}}
    save_file(tensors, start("comfy", expected) / "model.safetensors", {"_quantization_metadata": json.dumps(marks)})


def write_torchao() -> None:
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
    from torchao.quantization import Float8Tensor, PerRow, PerTensor
    from torchao.quantization.granularity import PerBlock

    small, ragged = random_matrix(8, 64), random_matrix(130, 32)
    weights = {
        "mxfp4.weight": MXTensor.to_mx(small, torch.float4_e2m1fn_x2),
        "mxfp6_e2m3.weight": MXTensor.to_mx(small, "fp6_e2m3"),
        "mxfp6_e3m2.weight": MXTensor.to_mx(small, "fp6_e3m2"),
        "mxfp8_e5m2.weight": MXTensor.to_mx(small, torch.float8_e5m2),
        "swizzled.weight": MXTensor.to_mx(ragged, torch.float8_e4m3fn, is_swizzled_scales=True),
        "nvfp4.weight": NVFP4Tensor.to_nvfp4(small),
        "two_level.weight": NVFP4Tensor.to_nvfp4(
            ragged, per_tensor_scale=ragged.abs().max() / 2688, is_swizzled_scales=True
        ),
        "row.weight": Float8Tensor.from_hp(small, granularity=PerRow()),
        "tensor.weight": Float8Tensor.from_hp(small, granularity=PerTensor()),
        "tiles.weight": Float8Tensor.from_hp(small, granularity=PerBlock([4, 16])),
        "experts.down_proj": Float8Tensor.from_hp(random_matrix(2, 4, 32), granularity=PerRow()),
    }
    expected = {name: weight.dequantize(torch.float32) for name, weight in weights.items()}
    tensors, metadata = flatten_tensor_state_dict(weights | {"norm.weight": torch.ones(8)})
    save_file(
        {name: part.contiguous() for name, part in tensors.items()},
        start("torchao", expected) / "model.safetensors",
        metadata,
    )


def write_mlx() -> None:
    import mlx.core as mx

    weight = mx.array(random_matrix(8, 128).numpy())
    modes: dict[str, dict[str, Any]] = {
        f"affine{bits}": {"bits": bits, "group_size": 64} for bits in (2, 3, 4, 5, 6, 8)
    }
    modes["mxfp4"] = {"bits": 4, "group_size": 32, "mode": "mxfp4"}
    modes["nvfp4"] = {"bits": 4, "group_size": 16, "mode": "nvfp4"}
    tensors: dict[str, Any] = {}
    expected = {}
    for layer, mode in modes.items():
        extra = {"global_scale": mx.abs(weight).max()} if layer == "nvfp4" else {}
        parts = mx.quantize(weight, **mode, **extra)
        named = dict(zip(("weight", "scales", "biases"), parts, strict=False)) | extra
        tensors |= {f"{layer}.{name}": part for name, part in named.items()}
        expected[f"{layer}.weight"] = torch.tensor(mx.dequantize(*parts, **mode, **extra, dtype=mx.float32).tolist())
    folder = start("mlx", expected, {"quantization": modes.pop("mxfp4") | modes})
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})


def write_gguf() -> None:
    import gguf

    weights = {"blk.0.attn_q.weight": ("Q8_0", (8, 64)), "blk.0.ffn_up_exps.weight": ("MXFP4", (2, 8, 64))}
    blocks = {
        name: (
            gguf.quantize(random_matrix(*shape).numpy(), gguf.GGMLQuantizationType[kind]),
            gguf.GGMLQuantizationType[kind],
        )
        for name, (kind, shape) in weights.items()
    }
    folder = start("gguf", {name: torch.tensor(gguf.dequantize(*stored)) for name, stored in blocks.items()})
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    for name, (data, kind) in blocks.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_compressed_tensors() -> None:
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams

    tiles = preset_name_to_scheme("FP8_BLOCK", [LAYER])
    tiles.weights.block_structure, tiles.input_activations = [16, 32], None
    for name, scheme, tile in (
        ("mxfp6", preset_name_to_scheme("MXFP6A16", [LAYER]), (1, 32)),
        ("tiles", tiles, (16, 32)),
    ):
        model = tiny_model()
        apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": scheme}))
        layer = model.get_submodule(LAYER)
        blocks = layer.weight.data.unflatten(1, (-1, tile[1])).unflatten(0, (-1, tile[0]))
        layer.weight_scale.data = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), scheme.weights)[0]
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        with tempfile.TemporaryDirectory() as exported:
            model.save_pretrained(exported)
            compressor.update_config(exported)
            compressor.decompress_model(model)
            keep_layer(f"compressed_tensors_{name}", Path(exported), {f"{LAYER}.weight": layer.weight.data})


def write_modelopt() -> None:
    torch.jit.script = lambda function: function  # ModelOpt still decorates with what this PyTorch has dropped.
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization import qtensor

    def decode(name: str, tensors: Tensors, key: str, scale_key: str) -> torch.Tensor:
        codes, scale = tensors[key], tensors[scale_key]
        if name == "fp8_row_experts":
            return qtensor.FP8QTensor(codes.shape, torch.float32, codes).dequantize(
                scale=scale.reshape(len(codes), 1, -1)
            )
        if name == "nvfp4_experts":
            codes, scale = codes.mT.contiguous(), scale.mT.contiguous()
        shape = torch.Size((*codes.shape[:-1], codes.shape[-1] * (2 if codes.dtype == torch.uint8 else 1)))
        if name.startswith("nvfp4"):
            values = qtensor.NVFP4QTensor(shape, torch.float32, codes).dequantize(
                scale=scale, double_scale=tensors[f"{scale_key}_2"], block_sizes={-1: 16}
            )
            values = values * tensors.get(f"{LAYER}.pre_quant_scale", 1)
            return values.mT if name == "nvfp4_experts" else values
        if name == "mxfp4":
            return qtensor.MXFP4QTensor(shape, torch.float32, codes).dequantize(
                scale=scale.reshape(-1, 1), block_sizes={-1: 32}
            )
        if name == "mxfp8":
            return qtensor.MXFP8QTensor(shape, torch.float32, codes).dequantize(scale=scale)
        stored = qtensor.FP8QTensor(shape, torch.float32, codes)
        if name == "fp8_tile":
            return stored.dequantize(scale=scale.reshape(scale.shape[0], -1), block_sizes={-1: 128, -2: 128}).bfloat16()
        return stored.dequantize(scale=scale.reshape(-1, 1))

    recipes = {
        "nvfp4": mtq.NVFP4_DEFAULT_CFG,
        "nvfp4_awq": mtq.NVFP4_DEFAULT_CFG,
        "nvfp4_experts": mtq.NVFP4_DEFAULT_CFG,
        "mxfp4": mtq.MXFP4_DEFAULT_CFG,
        "mxfp8": mtq.MXFP8_DEFAULT_CFG,
        "fp8": mtq.FP8_DEFAULT_CFG,
        "fp8_row": mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG,
        "fp8_row_experts": mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG,
        "fp8_tile": mtq.FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG,
    }
    for name, recipe in recipes.items():
        if name.endswith("experts"):
            model = tiny_model("Llama4", num_local_experts=2, intermediate_size_mlp=32)
            layer = key = "model.layers.0.feed_forward.experts.down_proj"
            scale_key = f"{key}_weight_scale"
        else:
            model = tiny_model(width=128 if name == "fp8_tile" else 32)
            layer, key, scale_key = LAYER, f"{LAYER}.weight", f"{LAYER}.weight_scale"
        mtq.quantize(model, copy.deepcopy(recipe), lambda model: model(TOKENS))
        if name == "nvfp4_awq":  # AWQ's search for these factors needs a GPU.
            model.get_submodule(LAYER).input_quantizer.pre_quant_scale = torch.rand(64) + 0.5
        with tempfile.TemporaryDirectory() as exported:
            export_hf_checkpoint(model, export_dir=exported)
            tensors = load_file(Path(exported) / "model.safetensors")
            keep_layer(f"modelopt_{name}", Path(exported), {key: decode(name, tensors, key, scale_key)}, layer)


def write_quark() -> None:
    """The expected values are the weights as Quark's frozen model computes with them."""
    from quark.torch import LLMTemplate, ModelQuantizer, export_safetensors

    for scheme in ("mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "fp8", "ptpc_fp8"):
        quantizer = ModelQuantizer(LLMTemplate.get("llama").get_config(scheme=scheme))
        model = quantizer.freeze(quantizer.quantize_model(tiny_model(), torch.utils.data.DataLoader(TOKENS)))
        expected = {f"{LAYER}.weight": model.get_submodule(LAYER).weight.data.clone()}
        with tempfile.TemporaryDirectory() as exported:
            export_safetensors(model, exported)
            keep_layer(f"quark_{scheme}", Path(exported), expected)


def write_auto_round() -> None:
    """E2M1 under UE5M3 scales, in both of its exports. The expected values come from its layer for inference."""
    from auto_round import AutoRound
    from auto_round.experimental.qmodules.nvfp4_e5m3 import NVFP4E5M3QuantLinear
    from auto_round.schemes import PRESET_SCHEMES

    for export in ("auto_round", "llm_compressor"):
        model = tiny_model()
        model.get_submodule(LAYER).weight.data[:4] /= 2**10  # Subnormal scales.
        quantizer = AutoRound(model, transformers.ByT5Tokenizer(), scheme="NVFP4_E5M3", iters=0, disable_opt_rtn=True)
        with tempfile.TemporaryDirectory() as parent:
            quantizer.quantize_and_save(parent, format=export)
            exported = next(Path(parent).rglob("config.json")).parent
            tensors = load_file(exported / "model.safetensors")
            codes, scales = tensors[f"{LAYER}.weight_packed"], tensors[f"{LAYER}.weight_scale"]
            layer = NVFP4E5M3QuantLinear(64, 32, PRESET_SCHEMES["NVFP4_E5M3"], codes, scales, dtype=torch.float32)
            keep_layer(f"auto_round_ue5m3_as_{export}", exported, {f"{LAYER}.weight": layer.dequant_weight_online()})


WRITERS: list[Callable[[], None]] = [
    write_comfy, write_torchao, write_mlx, write_gguf, write_compressed_tensors, write_modelopt, write_quark,
    write_auto_round,
]  # fmt: skip

if __name__ == "__main__":
    for write in WRITERS:
        if len(sys.argv) == 1 or write.__name__.removeprefix("write_") in sys.argv[1:]:
            torch.manual_seed(0)
            write()
