# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "gfloat==0.5.2", "ml_dtypes==0.7.0", "numpy==2.4.6", "safetensors==0.8.0", "torch==2.16.0", "torchao==0.18.0",
# ]
# ///
"""Writes tests/data/outside: inputs, and what torchao, ml_dtypes and gfloat make of them. No result comes from mxq.

Run it with `uv run`, or with the versions above installed. Codes take one byte each, except that E2M1 is packed in
pairs, low nibble first.
"""

import re
import sys
from importlib.metadata import version
from pathlib import Path

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import torch
from safetensors.torch import save_file
from torchao.prototype.mx_formats import constants
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.prototype.mx_formats.utils import to_blocked
from torchao.quantization.quant_primitives import (
    _choose_scale_float8,
    _dequantize_affine_float8,
    _quantize_affine_float8,
)

Tensors = dict[str, torch.Tensor]

ML_DTYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}
TORCHAO_DTYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e2m3": constants.DTYPE_FP6_E2M3,
    "e3m2": constants.DTYPE_FP6_E3M2,
    "e2m1": torch.float4_e2m1fn_x2,
}


def pinned_versions() -> dict[str, str]:
    pins = dict(re.findall(r'"(\w+)==([\d.]+)"', Path(__file__).read_text()))
    for package, pinned in pins.items():
        if version(package).split("+")[0] != pinned:
            sys.exit(f"{package} is at {version(package)}, expected {pinned}")
    return pins


def gaussian(rows: int, cols: int, seed: int) -> torch.Tensor:
    return torch.from_numpy(np.random.default_rng(seed).standard_normal((rows, cols), dtype=np.float32))


def with_neighbours(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float32)
    return np.concatenate([np.nextafter(values, np.float32(0)), values, np.nextafter(values, np.float32(np.inf))])


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.uint8)


def code_values(dtype: type) -> np.ndarray:
    return np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype(np.float32)


def decode() -> Tensors:
    tables = {name: code_values(dtype) for name, dtype in {**ML_DTYPES, "e8m0": ml_dtypes.float8_e8m0fnu}.items()}
    tables["int8"] = gfloat.decode_ndarray(gfloat.formats.format_info_ocp_int8, np.arange(256)).astype(np.float32)
    return {name: torch.from_numpy(table) for name, table in tables.items()}


def encode() -> Tensors:
    """Every value and midpoint, the first midpoint past the largest value included, each with both neighbours."""
    tensors = {}
    for name, dtype in ML_DTYPES.items():
        table = code_values(dtype)
        values = np.unique(np.abs(table[np.isfinite(table)]))
        largest = values[-1]
        values = np.append(values, 2 * largest - values[-2])
        magnitudes = with_neighbours(np.concatenate([values, (values[:-1] + values[1:]) / 2]))
        inputs = np.concatenate([magnitudes, -magnitudes])
        tensors[f"f32.{name}.input"] = inputs
        tensors[f"f32.{name}"] = inputs.clip(-largest, largest).astype(dtype).view(np.uint8)
        if name in ("e4m3", "e5m2"):
            tensors[f"f32.{name}.nosat"] = inputs.astype(dtype).view(np.uint8)
    return {name: torch.from_numpy(array) for name, array in tensors.items()}


def numbers() -> Tensors:
    """For each type of ml_dtypes: the values of all codes, its limits, and the codes of its values and midpoints."""
    others = ("float8_e8m0fnu", "float8_e5m3fnu", "float8_e4m3b11fnuz", "float8_e3m4", "float8_e4m3", "int4", "int2")
    tensors = {}
    for dtype in (*ML_DTYPES.values(), *(getattr(ml_dtypes, name) for name in others), ml_dtypes.bfloat16, np.float16):
        name = np.dtype(dtype).name
        if name.startswith("int"):
            integers = ml_dtypes.iinfo(dtype)
            tensors[f"{name}.limits"] = np.array([integers.max, integers.min], np.float32)
            tensors[f"{name}.values"] = np.arange(1 << integers.bits, dtype=np.uint8).view(dtype).astype(np.float32)
            continue
        info = ml_dtypes.finfo(dtype)
        magnitudes = [info.max, info.min, info.smallest_normal, info.smallest_subnormal, info.eps]
        exponents = [info.nmant + 1, info.maxexp, info.minexp + 1]  # As C++ counts them.
        tensors[f"{name}.limits"] = np.array([float(limit) for limit in magnitudes + exponents], np.float32)
        if info.bits > 8:
            continue
        table = tensors[f"{name}.values"] = code_values(dtype)
        values = np.unique(table[np.isfinite(table)])
        # ml_dtypes rounds to the nearest E8M0 and mxq down, so only its exact values are encoded.
        if dtype is not ml_dtypes.float8_e8m0fnu:
            values = with_neighbours(np.concatenate([values, (values[:-1] + values[1:]) / 2])).clip(*values[[0, -1]])
        tensors[f"{name}.input"] = values
        tensors[f"{name}.codes"] = values.astype(dtype).view(np.uint8)
    return {name: torch.from_numpy(array) for name, array in tensors.items()}


def one_level() -> Tensors:
    """PyTorch's cast to UE5M3, and E2M1 under the scales that its casts make of amax / 6."""
    table = torch.arange(255, dtype=torch.uint8).view(torch.float8_e5m3fnu).float().numpy()
    ties = with_neighbours(np.concatenate([table, (table[:-1] + table[1:]) / 2, [118784, 1e9]]))
    casts = torch.from_numpy(np.concatenate([ties, [-3, np.inf, np.nan]], dtype=np.float32))
    magnitudes = torch.tensor([0, 1e-9, 2e-5, 1e-4, 0.03, 1, 3e3, 1e6]).reshape(8, 1, 1)
    blocks = gaussian(32, 16, seed=13).reshape(8, 4, 16) * magnitudes
    tensors = {"cast.input": casts, "cast.codes": as_bytes(casts.to(torch.float8_e5m3fnu)), "input": blocks.flatten(1)}
    for name, dtype in (("ue5m3", torch.float8_e5m3fnu), ("e4m3", torch.float8_e4m3fn)):
        scales = (blocks.abs().amax(-1, keepdim=True) / 6).clamp(max=torch.finfo(dtype).max).to(dtype)
        scaled = torch.where(scales.float() == 0, 0, blocks / scales.float()).clamp(-6, 6)
        elements = scaled.numpy().astype(ml_dtypes.float4_e2m1fn)
        tensors[f"{name}.scales"] = as_bytes(scales).flatten(1)
        tensors[f"{name}.elements"] = torch.from_numpy(elements.view(np.uint8)).flatten(1)
        tensors[f"{name}.dequant"] = (torch.from_numpy(elements.astype(np.float32)) * scales.float()).flatten(1)
    return tensors


def mx_inputs() -> Tensors:
    magnitudes = 2.0 ** torch.linspace(-90, 120, 8).round().reshape(8, 1)
    # The largest value of each block lies on, or one step beside, the threshold of a scale rule.
    thresholds = with_neighbours(np.array([1, 1.5, 1.75, 1.875, 1.9375]) * 16)
    edges = gaussian(len(thresholds), 32, seed=3)
    edges[:, 5] = torch.from_numpy(thresholds)
    return {
        "gaussian": gaussian(2, 128, seed=1),
        "wide": (gaussian(8, 32, seed=2) * magnitudes).reshape(2, 128),
        "edges": edges,
        "bf16": (gaussian(2, 128, seed=4) ** 3).bfloat16(),
    }


def gfloat_blocks(block_format: gfloat.BlockFormatInfo, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Scales and unpacked codes under the floor rule."""
    blocks = []
    for block in values.double().numpy().reshape(-1, 32):
        scale = gfloat.compute_scale_amax(block_format.etype.emax, block)
        blocks.append(list(gfloat.encode_block(block_format, scale, block / scale)))
    encoded = torch.tensor(blocks, dtype=torch.uint8)
    return encoded[:, 0].reshape(len(values), -1), encoded[:, 1:].reshape(values.shape)


def mx_blocks() -> Tensors:
    tensors: Tensors = {}
    for group, values in mx_inputs().items():
        tensors[f"{group}.input"] = values
        for name, dtype in TORCHAO_DTYPES.items():
            for rule in ("floor", "ceil", "even", "rceil"):
                # torchao 0.18 takes rceil from a float logarithm, which comes out too low just above a threshold.
                if (group, rule) == ("edges", "rceil"):
                    continue
                scales, elements = to_mx(values, dtype, 32, ScaleCalculationMode[rule.upper()])
                tensors[f"{group}.{name}.{rule}.scales"] = as_bytes(scales)
                tensors[f"{group}.{name}.{rule}.elements"] = as_bytes(elements)
                if rule == "floor":
                    tensors[f"{group}.{name}.floor.dequant"] = to_dtype(elements, scales, dtype, 32, torch.bfloat16)

    # torchao 0.18 halves the elements under scale byte 0, so these blocks come from gfloat.
    tiny = tensors["tiny.input"] = gaussian(4, 32, seed=5) * 2.0 ** torch.tensor([[-120], [-126], [-128], [-136]])
    for name in TORCHAO_DTYPES:
        block_format = next(f for f in gfloat.formats.all_block_formats if f.name.endswith(name))
        scales, codes = gfloat_blocks(block_format, tiny)
        tensors[f"tiny.{name}.floor.scales"] = scales
        tensors[f"tiny.{name}.floor.elements"] = codes[:, 0::2] | codes[:, 1::2] << 4 if name == "e2m1" else codes
    return tensors


def mxint8() -> Tensors:
    tensors: Tensors = {}
    for group, values in mx_inputs().items():
        scales, elements = gfloat_blocks(gfloat.formats.format_info_mxint8, values)
        tensors |= {f"{group}.input": values, f"{group}.scales": scales, f"{group}.elements": elements}
    return tensors


def nvfp4() -> Tensors:
    # The block magnitudes reach both ends of the E4M3 scale's range, and zero.
    magnitudes = torch.tensor([0, 1e-9, 1e-4, 0.03, 1, 40, 3e3, 1e5]).reshape(8, 1)
    inputs = {
        "gaussian": gaussian(2, 128, seed=6),
        "range": (gaussian(8, 16, seed=7) * magnitudes).reshape(2, 64),
        "bf16": gaussian(2, 128, seed=8).bfloat16(),
    }
    tensors: Tensors = {}
    for group, values in inputs.items():
        global_scale = per_tensor_amax_to_scale(values.float().abs().max())
        tensors |= {f"{group}.input": values, f"{group}.two_level.global_scale": global_scale.reshape(1)}
        for levels, scale in (("one_level", None), ("two_level", global_scale)):
            quantized = NVFP4Tensor.to_nvfp4(values, per_tensor_scale=scale)
            tensors[f"{group}.{levels}.scales"] = as_bytes(quantized.scale)
            tensors[f"{group}.{levels}.elements"] = as_bytes(quantized.qdata)
            tensors[f"{group}.{levels}.dequant"] = quantized.dequantize(torch.float32)
    return tensors


def fp8_scaled() -> Tensors:
    values = gaussian(4, 72, seed=9) * torch.tensor([[1], [1e-14], [300], [0.02]])
    tensors = {"input": values}
    for name in ("e4m3", "e5m2"):
        for extent, block in (("row", [1, 72]), ("tensor", [4, 72])):
            scale = _choose_scale_float8(values, block, TORCHAO_DTYPES[name])
            elements = _quantize_affine_float8(values, scale, TORCHAO_DTYPES[name])
            tensors[f"div.{name}.{extent}.scale"] = scale
            tensors[f"div.{name}.{extent}.elements"] = as_bytes(elements)
            tensors[f"div.{name}.{extent}.dequant"] = _dequantize_affine_float8(elements, scale)

    # torchao takes whole tiles only. Zeros change no scale, so padding with them gives the partial ones.
    tiles = tensors["block.input"] = gaussian(130, 132, seed=10).bfloat16()
    padded = torch.nn.functional.pad(tiles.float(), (0, 256 - 132, 0, 256 - 130))
    scale = tensors["block.scale"] = _choose_scale_float8(padded, [128, 128])
    tensors["block.elements"] = as_bytes(_quantize_affine_float8(padded, scale))[:130, :132]
    return tensors


def swizzle() -> Tensors:
    tensors: Tensors = {}
    for rows, cols in ((1, 1), (128, 4), (130, 5), (33, 18)):
        scales = torch.from_numpy(np.random.default_rng(rows).integers(1, 256, (rows, cols), dtype=np.uint8))
        tensors |= {f"row.{rows}x{cols}.input": scales, f"row.{rows}x{cols}.output": to_blocked(scales)}
    return tensors


def products() -> Tensors:
    """NumPy's float64 GEMMs of operands that torchao quantized and dequantized: "<left>.<right>.product"."""
    a, b = gaussian(5, 160, seed=11), gaussian(7, 160, seed=12)

    def round_trip(values: torch.Tensor, name: str) -> np.ndarray:
        if name == "nvfp4":
            scale = per_tensor_amax_to_scale(values.abs().max())
            values = NVFP4Tensor.to_nvfp4(values, per_tensor_scale=scale).dequantize(torch.float32)
        elif name == "fp8_row":
            scale = _choose_scale_float8(values, [1, values.shape[1]])
            values = _dequantize_affine_float8(_quantize_affine_float8(values, scale), scale)
        elif name != "float":
            scales, elements = to_mx(values, TORCHAO_DTYPES[name], 32)
            values = to_dtype(elements, scales, TORCHAO_DTYPES[name], 32, torch.float32)
        return values.double().numpy()

    formats = [*TORCHAO_DTYPES, "nvfp4", "fp8_row"]
    pairs = [(left, right) for right in formats for left in ("float", right)] + [("e4m3", "e2m1"), ("e2m3", "e3m2")]
    tensors = {"a": a, "b": b}
    for left, right in pairs:
        x, w = round_trip(a, left), round_trip(b, right)
        tensors[f"{left}.{right}.product"] = torch.from_numpy(x @ w.T)
        tensors[f"{left}.{right}.magnitudes"] = torch.from_numpy(np.abs(x) @ np.abs(w).T)
    return tensors


def main() -> None:
    made_by = ", ".join(f"{package} {pinned}" for package, pinned in pinned_versions().items())
    folder = Path(__file__).resolve().parent.parent / "data" / "outside"
    folder.mkdir(parents=True, exist_ok=True)
    for make in (decode, encode, numbers, mx_blocks, mxint8, nvfp4, one_level, fp8_scaled, swizzle, products):
        tensors = {name: tensor.contiguous().clone() for name, tensor in make().items()}
        save_file(tensors, folder / f"{make.__name__}.safetensors", metadata={"made_by": made_by})


if __name__ == "__main__":
    main()
