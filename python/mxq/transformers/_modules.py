"""Decides which of a model's modules can hold packed weights, and puts the weights in and takes them out."""

from __future__ import annotations

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from ..torch import Embedding, Experts, Linear, PackedWeight
from ..torch._experts import k_axis_of, stack_names

_PACKED_CLASSES: dict[type, type] = {torch.nn.Linear: Linear, torch.nn.Embedding: Embedding}


def k_axes(module: torch.nn.Module) -> dict[str, int]:
    """Maps the names of the module's weights that can be packed to their K axes."""
    if isinstance(module, torch.nn.Linear) or (isinstance(module, torch.nn.Embedding) and module.max_norm is None):
        return {"weight": -1}
    if isinstance(module, Conv1D):
        return {"weight": -2}
    if type(module).__name__ == "Llama4TextExperts":  # It calls torch.bmm, which a PackedWeight serves.
        return {"gate_up_proj": -2, "down_proj": -2}
    return dict.fromkeys(stack_names(module) or (), k_axis_of(module))


def why_not_packed(module: torch.nn.Module, weights: dict[str, PackedWeight], needs_k_axis: bool) -> str | None:
    """Why `module` cannot hold `weights`, or None. A matrix with blocks across K can, but its GEMM is slow."""
    axes = k_axes(module)
    if not weights.keys() <= axes.keys():
        return f"mxq has no kernel for this weight of a {type(module).__name__}"
    if weights.keys() != axes.keys():
        return "only one of the two stacks of experts is in one of mxq's formats"
    needs_k_axis = needs_k_axis or len(axes) > 1 or isinstance(module, torch.nn.Embedding)
    if needs_k_axis and any(weight.axis != axes[name] for name, weight in weights.items()):
        return "its blocks do not run along K"
    return None


def pack(model: Any, path: str, weights: dict[str, PackedWeight]) -> None:
    """Gives `weights` to the module at `path`. A subclass keeps its own code, to which they stand in for tensors."""
    module = model.get_submodule(path)
    if (names := stack_names(module)) is not None:
        module = Experts.in_place_of(module, *[weights[name] for name in names])
        model.set_submodule(path, module)
    else:
        for name, weight in weights.items():
            delattr(module, name)
            module.add_module(name, weight)
        module.__class__ = _PACKED_CLASSES.get(type(module), type(module))
    for each in weights.values():
        each._is_hf_initialized = True  # transformers would otherwise draw random values for it.


def unpack_all(model: Any, dtype: torch.dtype) -> None:
    """Turns every PackedWeight into a Parameter, and every module back into the original's class."""
    plain_classes = {packed: plain for plain, packed in _PACKED_CLASSES.items()}
    parameters: dict[PackedWeight, torch.nn.Parameter] = {}  # Tied weights stay tied.
    for path, module in list(model.named_modules()):
        if isinstance(module, Linear) and module.merged is not None:
            module.merged.remove()
        weights = {name: each for name, each in module.named_children() if isinstance(each, PackedWeight)}
        if isinstance(module, Experts):
            model.set_submodule(path, module.template)
            for name, bias in module.named_parameters(recurse=False):
                module.template.register_parameter(name, bias)
            module = module.template
        for name, weight in weights.items():
            if weight not in parameters:
                parameters[weight] = torch.nn.Parameter(weight.dequantize(dtype).contiguous(), requires_grad=False)
            module._modules.pop(name, None)
            module.register_parameter(name, parameters[weight])
        module.__class__ = plain_classes.get(type(module), type(module))
