"""Turns a model with packed weights into the tensors and the metadata of mxq's layout (see docs/checkpoints.md)."""

from __future__ import annotations

import json
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion
from transformers.integrations.accelerate import load_offloaded_parameter
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from ..torch import PackedWeight
from ._conversions import EXPERT_LAYERS, Layout
from ._declared import METADATA_KEY
from ._rearranging import unwrapped, wrapped

VERSION = "2"


def packed_weights(model: Any) -> dict[str, PackedWeight]:
    return {name: each for name, each in model.named_modules(remove_duplicate=False) if isinstance(each, PackedWeight)}


def _weights(model: Any, layout: Layout) -> dict[str, Any]:
    """The model's tensors and packed weights, each once, and with any offloaded ones brought back."""
    packed = packed_weights(model)
    plain = {name: each for name, each in model.state_dict().items() if name.rpartition(".")[0] not in packed}
    plain = remove_tied_weights_from_state_dict(plain, model)
    weights: dict[str, Any] = {
        name: load_offloaded_parameter(model, name) if each.is_meta else each for name, each in plain.items()
    }
    for name, weight in packed.items():
        if name not in layout.tied:
            # Rearranging copies the weights, for which a GPU may have no room.
            weights[name] = weight.forward(lambda present: present.replace().cpu())
    return weights


def _as_in_checkpoint(weights: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """Undoes what loading did to the names and the shapes."""
    weights = wrapped({name: each.mT if name in layout.transposed else each for name, each in weights.items()})
    for name in sorted(layout.split & weights.keys()):
        path, _, stack = name.rpartition(".")
        layers = EXPERT_LAYERS[stack]
        for layer, part in zip(layers, weights.pop(name).chunk(len(layers), 1), strict=True):
            weights |= {f"{path}.{index}.{layer}.weight": each.squeeze(0) for index, each in enumerate(part.split(1))}
    return unwrapped(revert_weight_conversion(layout, weights))


def stored(model: Any, layout: Layout) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    tensors, metadata = {}, {"mxq.version": VERSION}
    for name, weight in _as_in_checkpoint(_weights(model, layout), layout).items():
        if not isinstance(weight, PackedWeight):
            tensors[name] = weight
            continue
        entry = {"axis": weight.axis, "format": weight.format, "shape": list(weight.shape)}
        metadata[f"mxq.weight.{name}"] = json.dumps(entry, separators=(",", ":"))
        if weight.activations is not None:
            metadata[METADATA_KEY + name] = json.dumps({"format": weight.activations, "scale": weight.activation_scale})
        tensors |= weight.state_dict(prefix=f"{name}.") | {name: torch.empty(0, dtype=torch.uint8)}
        if weight.global_scale is not None and weight.format == "nvfp4":
            tensors[f"{name}.global_scale"] = weight.global_scale.flatten()
            tensors[f"{name}.global_scale_inv"] = 1 / weight.global_scale.flatten()
    return tensors, metadata
