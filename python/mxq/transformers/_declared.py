"""Reads how a checkpoint wants the input of each layer to be quantized."""

from __future__ import annotations

import fnmatch
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from .._checkpoint import Checkpoint, Weight

MODELOPT_FILE = "hf_quant_config.json"
METADATA_KEY = "mxq.activations."
"""In mxq's own layout, this and a weight's name are the key of the JSON {"format": ..., "scale": ...}."""

_MODELOPT_FORMATS = {
    "FP8": "fp8_tensor",
    "FP8_PER_CHANNEL_PER_TOKEN": "fp8_row",
    "MXFP4": "mxfp4",
    "MXFP8": "mxfp8_e4m3",
    "NVFP4": "nvfp4",
    "W4A8_MXFP4_FP8": "fp8_tensor",
    "W4A8_NVFP4_FP8": "fp8_tensor",
}
_PER_TENSOR, _PER_TOKEN = 0, -1
_FORMATS = {  # By the element and the group size.
    ("fp8_e4m3", _PER_TENSOR): "fp8_tensor",
    ("fp8_e4m3", _PER_TOKEN): "fp8_row",
    ("fp8_e4m3", 128): "fp8_tile_1x128",
    ("fp8_e4m3", 32): "mxfp8_e4m3",
    ("fp8_e5m2", 32): "mxfp8_e5m2",
    ("fp6_e2m3", 32): "mxfp6_e2m3",
    ("fp6_e3m2", 32): "mxfp6_e3m2",
    ("fp4", 32): "mxfp4",
    ("fp4", 16): "nvfp4",
}
_ELEMENTS = {8: "fp8_e4m3", 6: "fp6_e2m3", 4: "fp4"}


class _Rule(NamedTuple):
    format: str
    is_static: bool = False


def _rule(element: str | None, group: int, is_static: bool, weight: Weight) -> _Rule:
    format = _FORMATS.get((element or "", group))
    if format == "nvfp4" and weight.format == "nvfp4_ue5m3":
        return _Rule(weight.format)
    if format is None or (is_static and format not in ("nvfp4", "fp8_tensor")):
        raise ValueError(
            f"mxq: the checkpoint quantizes the input of {weight.name} in a way that mxq does not have; "
            "pass activations=None to mxq.transformers.from_pretrained to leave activations unquantized"
        )
    return _Rule(format, is_static)


def _compressed_tensors(settings: Any, layer: str, weight: Weight) -> _Rule | None:
    """A group that names the layer wins over one that targets a class, such as Linear."""

    def names_layer(target: str) -> bool:
        return bool(re.match(target[3:], layer)) if target.startswith("re:") else target == layer

    groups = list((settings.get("config_groups") or {}).values())
    named = [group for group in groups if any(map(names_layer, group.get("targets") or ()))]
    by_class = [group for group in groups if "Linear" in (group.get("targets") or ())]
    candidates = named + by_class + (groups if len(groups) == 1 else [])
    inputs = candidates[0].get("input_activations") if candidates else None
    if not inputs:
        return None
    is_float = inputs.get("type") == "float" and inputs.get("symmetric", True)
    group = _PER_TOKEN if inputs.get("strategy") == "token" else inputs.get("group_size") or _PER_TENSOR
    element = _ELEMENTS.get(inputs.get("num_bits")) if is_float else None
    is_static = inputs.get("dynamic") is not True and group in (_PER_TENSOR, _PER_TOKEN, 16)
    return _rule(element, group, is_static, weight)


def _modelopt(settings: Any, layer: str, weight: Weight) -> _Rule | None:
    layers = settings.get("quantized_layers") or {}
    while layer and layer not in layers:  # Experts are listed by the module that holds them.
        layer = layer.rpartition(".")[0]
    format = _MODELOPT_FORMATS.get(layers.get(layer, settings).get("quant_algo"))
    return None if format is None else _Rule(format, format in ("nvfp4", "fp8_tensor"))


def _like_weights(weight: Weight) -> _Rule:
    return _Rule("fp8_tile_1x128" if weight.format == "fp8_tile" else weight.format)


def _deepseek(settings: Any, layer: str, weight: Weight) -> _Rule | None:
    scheme = settings.get("activation_scheme", settings.get("qscheme_act"))
    if scheme == "dynamic":
        return _Rule("fp8_tile_1x128") if weight.format == "mxfp4" else _like_weights(weight)
    return _Rule("fp8_tensor", True) if scheme in ("static", "TENSOR") else None


def _quark(settings: Any, layer: str, weight: Weight) -> _Rule | None:
    special = [
        each for name, each in (settings.get("layer_quant_config") or {}).items() if fnmatch.fnmatchcase(layer, name)
    ]
    inputs = next(iter(special), settings.get("global_quant_config") or {}).get("input_tensors")
    if not inputs:
        return None
    if not isinstance(inputs, dict):  # Several steps, one after another.
        return _rule(None, 0, False, weight)
    groups = {"per_tensor": _PER_TENSOR, "per_channel": _PER_TOKEN}
    group = groups.get(inputs.get("qscheme", ""), inputs.get("group_size") or _PER_TENSOR)
    return _rule(inputs.get("dtype"), group, not inputs.get("is_dynamic"), weight)


def _auto_round(settings: Any, layer: str, weight: Weight) -> _Rule | None:
    own = settings | (settings.get("extra_config") or {}).get(layer, {})
    if (own.get("act_bits") or 16) >= 16:
        return None
    element = _ELEMENTS.get(own["act_bits"]) if "fp" in own.get("act_data_type", "") else None
    group = own.get("act_group_size") or _PER_TENSOR
    return _rule(element, group, group == 16 or not own.get("act_dynamic", True), weight)


def _torchao(settings: Any, layer: str, weight: Weight) -> _Rule | None:
    return _like_weights(weight) if "DynamicActivation" in str(settings.get("quant_type")) else None


_RULES = {
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "deepseek": _deepseek,
    "mistral": _deepseek,
    "fbgemm": lambda settings, layer, weight: _Rule("fp8_row"),
    "quark": _quark,
    "auto-round": _auto_round,
    "torchao": _torchao,
}


def scale_names(weight: Weight) -> list[str]:
    """The names that the conventions have for the static scale of a layer's input, and for what goes with it."""
    stem = weight.name.removesuffix("weight") if weight.name.endswith(".weight") else f"{weight.name}_"
    leaves = "input_scale", "input_global_scale", "activation_scale", "qscale_act", "input_scale_ub"
    return [stem + leaf for leaf in leaves]


class DeclaredActivations:
    def __init__(self, checkpoint: Checkpoint, folder: Path) -> None:
        self._checkpoint = checkpoint
        config = json.loads((folder / "config.json").read_bytes()) if (folder / "config.json").exists() else {}
        places = config, config.get("text_config") or {}
        found = [place.get(key) for place in places for key in ("quantization_config", "compression_config")]
        self._settings: dict[str, Any] = next(filter(None, found), {})
        if (folder / MODELOPT_FILE).exists():
            modelopt = json.loads((folder / MODELOPT_FILE).read_bytes())
            self._settings = modelopt.get("quantization", modelopt) | self._settings

    def cache_scales(self, module: str) -> tuple[float, float] | None:
        """The scales of the keys and the values, if the checkpoint declares an FP8 cache for this attention module."""
        names = [f"{module}.k_scale", f"{module}.v_scale"]
        if not self._settings.get("kv_cache_scheme") or not all(name in self._checkpoint for name in names):
            return None
        keys, values = (float(self._checkpoint[name].dequantize().max()) for name in names)
        return keys, values

    def of(self, weight: Weight) -> tuple[str | None, float | None]:
        """The format of the input of `weight`, and its static scale."""
        if (text := self._checkpoint.metadata.get(METADATA_KEY + weight.name)) is not None:
            entry = json.loads(text)
            return entry["format"], entry["scale"]
        find_rule = _RULES.get(weight.convention)
        rule = find_rule(self._settings, weight.name.removesuffix(".weight"), weight) if find_rule else None
        if rule is None or not rule.is_static:
            return rule and rule.format, None
        stored = next((name for name in scale_names(weight)[:-1] if name in self._checkpoint), None)
        if stored is None and weight.convention == "modelopt":  # Its weight-only models name the same algorithms.
            return None, None
        if stored is None:
            raise ValueError(
                f"mxq: the checkpoint declares a static scale for the input of {weight.name}, but has none"
            )
        values = self._checkpoint[stored].dequantize().ravel()
        # An expert that calibration never reached has no usable scale. The largest of the others serves for all.
        usable = [value for value in values if 0 < value < math.inf]
        scales = [float(1 / value if stored.endswith("global_scale") else value) for value in usable]
        return rule.format, max(scales, default=None)
