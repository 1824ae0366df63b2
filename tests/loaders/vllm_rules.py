"""What vLLM 0.36 would make of a compressed-tensors checkpoint, by the rules in its source. vLLM itself is not run.

The rules are in vllm/model_executor/layers/quantization/compressed_tensors, and in each model's packed_modules_mapping.
"""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

FUSED = [
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
]
Scheme = dict[str, Any] | None


def matches(name: str, target: str) -> bool:
    return re.match(target[3:], name) is not None if target.startswith("re:") else name == target


def scheme_of(name: str, settings: dict[str, Any]) -> Scheme:
    """Finds a layer's scheme. The ignore list counts first, then a target by name, then a target by class."""
    if any(matches(name, pattern) for pattern in settings["ignore"]):
        return None
    for wanted in (name, "Linear"):
        for group in settings["config_groups"].values():
            if any(matches(wanted, target) for target in group["targets"]):
                return group
    return None


def stored_bits(module: str, tensors: dict[str, torch.Tensor]) -> int | None:
    """The bits of the layer's codes, or None if it is not quantized."""
    if f"{module}.weight_scale" not in tensors:
        return None
    if f"{module}.weight" in tensors:
        return 8
    per_block = tensors[f"{module}.weight_packed"].shape[1] // tensors[f"{module}.weight_scale"].shape[1]
    return 6 if per_block == 24 else 4


def expert_fault(scheme: Scheme) -> str | None:
    if scheme is None:
        return None
    if scheme["format"] == "float-quantized" and scheme["input_activations"] is None:
        return "no method for FP8 experts without activations"
    if input_scale_name(scheme) == "input_scale" and scheme["weights"]["strategy"] != "tensor":
        return "static FP8 experts need weights with one scale"
    return None


def input_scale_name(scheme: Scheme) -> str | None:
    """The tensor that a layer needs for its activations. If it is missing, vLLM leaves the scale uninitialized."""
    inputs = scheme and scheme["input_activations"]
    if not inputs or inputs["dynamic"] is True:
        return None
    return "input_global_scale" if inputs["strategy"] == "tensor_group" else "input_scale"


def faults(folder: Path) -> list[str]:
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    tensors = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    modules = {
        name.rpartition(".")[0]
        for name, tensor in tensors.items()
        if tensor.ndim == 2 and name.endswith((".weight", ".weight_packed"))
    }
    found = []
    experts = defaultdict(list)
    for module in sorted(modules):
        # vLLM renames prefixes, and does not apply that to regular expressions.
        for name in (module, f"language_model.{module}"):
            scheme = scheme_of(name, settings)
            if (scheme and scheme["weights"]["num_bits"]) != stored_bits(module, tensors):
                found.append(f"the config is wrong about {name}")
        needed = input_scale_name(scheme_of(module, settings))
        for leaf in ("input_scale", "input_global_scale"):
            scale = tensors.get(f"{module}.{leaf}")
            if (scale is not None and scale.shape == (1,) and 0 < scale < torch.inf) != (leaf == needed):
                found.append(f"{module} disagrees with the config about {leaf}")
        if expert := re.fullmatch(r"(.*\.experts)\.\d+\.\w+", module):
            experts[expert[1]].append(scheme_of(module, settings))
        parent, _, leaf = module.rpartition(".")
        for layers in (layers for layers in FUSED if leaf == layers[0]):
            group = [f"{parent}.{layer}" for layer in layers if f"{parent}.{layer}" in modules]
            if any(scheme_of(other, settings) != scheme_of(module, settings) for other in group):
                found.append(f"{module} is fused with a layer of another scheme")
            for shared in ("weight_global_scale", "input_scale", "input_global_scale"):
                if len({float(tensors[key]) for other in group if (key := f"{other}.{shared}") in tensors}) > 1:
                    found.append(f"{module} is fused with a layer of another {shared}")
            strategy = (scheme_of(module, settings) or {"weights": {}})["weights"].get("strategy")
            scales = [tensors[key] for other in group if (key := f"{other}.weight_scale") in tensors]
            if strategy == "tensor" and len({float(scale) for scale in scales if scale.numel() == 1}) > 1:
                found.append(f"{module} is fused with a layer of another scale")
            if strategy == "block" and any(len(tensors[f"{other}.weight"]) % 128 for other in group[:-1]):
                found.append(f"{module} is fused with layers that end inside a tile")
    for name, schemes in experts.items():
        if any(scheme != schemes[0] for scheme in schemes):
            found.append(f"{name} has several schemes")
        elif fault := expert_fault(schemes[0]):
            found.append(fault)
    for name, tensor in tensors.items():
        stack = re.fullmatch(r"(.*)\.(experts\.(gate_up|down)_proj|(in|out)put_linear\.weight)", name)
        if stack and tensor.ndim == 3:
            asked = [
                f"{stack[1]}.experts.0.{layer}" for layer in ("gate_proj", "up_proj", "down_proj", "w1", "w2", "w3")
            ]
            if any(scheme_of(layer, settings) for layer in asked):
                found.append(f"{name} is not quantized, but the config says so")
    return found
