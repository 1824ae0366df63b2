"""The plug-in for transformers, under the quant_method "mxq"."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from transformers.core_model_loading import Concatenate, WeightConverter, WeightRenaming
from transformers.integrations.accelerate import get_device
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from ..torch._merging import merge_layers
from . import _modules, _saving
from ._conversions import Layout
from ._plan import Plan
from ._sources import LoadOptions, open_sources


def require_all_weights(missing: Collection[str]) -> None:
    if missing:
        more = f" and {len(missing) - 1} more weights" if len(missing) > 1 else ""
        raise ValueError(f"mxq: the checkpoint lacks {min(missing)}{more}, which the model needs")


@register_quantization_config("mxq")
class MxqConfig(QuantizationConfigMixin):
    """The quantization_config of mxq's layout. The files describe the weights, so its fields only inform."""

    options = LoadOptions()

    def __init__(self, formats: Collection[str] = (), **_: Any) -> None:
        self.quant_method, self.version, self.formats = "mxq", _saving.VERSION, sorted(formats)

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method, "version": self.version, "formats": list(self.formats)}


class _Claim(WeightRenaming):
    """Renames each tensor of a group to a mark, which transformers' other rules do not match, and _Reader does."""

    def __init__(self, plan: Plan) -> None:
        super().__init__("mxq", "mxq")
        groups = enumerate(plan.groups.values())
        self.marks = {key: f"<{index}>" for index, group in groups for _, each in group.sources for key in each.keys}

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        return (self.marks[source_key], "mxq") if source_key in self.marks else (source_key, None)


class _Reader(WeightConverter):
    """A converter that ignores the tensors which transformers offers, and reads each group through the plan."""

    def __init__(self, plan: Plan) -> None:
        super().__init__("mxq", "mxq", [Concatenate()])  # A converter must have an operation. This one never runs.
        self.plan: Plan | None = plan
        self.device_map: dict[str, Any] | None = None
        self.report: Any = None
        # transformers loads a group only under a key of the state_dict.
        self.groups = {f"{name}.elements" if name in plan.packed else name: name for name in plan.groups}
        self.keys = list(self.groups)

    def __deepcopy__(self, memo: Any) -> _Reader:
        return self

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        mark = re.search(r"<(\d+)>", source_key)
        return (self.keys[int(mark[1])], "mxq") if mark else (source_key, None)

    def add_tensor(self, *_: Any) -> None:
        pass

    def convert(self, layer_name: str, loading_info: Any = None, **_: Any) -> dict[str, torch.Tensor]:
        assert self.plan is not None
        self.report = loading_info
        places = self.device_map or {"": "cpu"}
        tensors = self.plan.read(self.groups[layer_name])
        return {name: each.to(get_device(places, name, valid_torch_device=True)) for name, each in tensors.items()}


@register_quantizer("mxq")
class MxqQuantizer(HfQuantizer):
    layout: Layout

    def __init__(self, quantization_config: MxqConfig, **options: Any) -> None:
        # With pre_quantized, transformers would start to copy every tensor to its device, also those that mxq reads.
        super().__init__(quantization_config, **options | {"pre_quantized": False})
        self._device_map: Any = None
        self._pending: tuple[Any, list[str]] | None = None
        self._reader: _Reader | None = None

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        """transformers calls this with the user's device map, and again with the one that it infers for "auto"."""
        self._device_map = device_map
        if self._reader is not None:
            self._reader.device_map = device_map

    def _process_model_before_weight_loading(self, model: Any, checkpoint_files: Any = None, **_: Any) -> None:
        if not checkpoint_files or getattr(model.config, "distributed_config", None) is not None:
            raise ValueError(
                "mxq: a model must be loaded from safetensors files, and without tensor or expert parallelism"
            )
        self._pending = model, checkpoint_files

    def update_weight_conversions(self, weight_conversions: list[Any], *_: Any) -> list[Any]:
        """The first hook that knows the model's converters. It still comes before the device map is inferred."""
        if self._pending is None:
            return weight_conversions
        (model, files), self._pending = self._pending, None
        options = self.quantization_config.options
        plan = Plan(model, weight_conversions, open_sources(files, options), model.config.dtype)
        is_asked = options.format is not None or options.activations not in ("declared", None)
        if is_asked and not plan.packed:
            why = next(iter(plan.unpacked.values()), "the checkpoint is not quantized, so pass a format")
            raise ValueError(f"mxq: no weight of the model can be packed: {why}")
        if next(model.parameters(), None) is None:
            raise ValueError("mxq: transformers needs a model to have a Parameter, so leave one weight unquantized")
        self._reader = _Reader(plan)
        self._reader.device_map = self._device_map
        return [_Claim(plan), self._reader, *weight_conversions]

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        reader, self._reader = self._reader, None
        assert reader is not None and reader.plan is not None
        plan, reader.plan = reader.plan, None
        require_all_weights(reader.report.missing_keys if reader.report else ())
        self.layout = plan.layout
        model.mxq_unpacked_weights = plan.unpacked
        _warn_about(plan.unpacked)
        if not plan.packed:
            self._become_plain(model)
            return model
        for alias, source in self.layout.tied.items():
            if not any(hasattr(model.get_submodule(name), "_hf_hook") for name in (alias, source)):
                model.set_submodule(alias, model.get_submodule(source))
        merge_layers(model)
        model._weight_conversions = []  # Saving undoes the conversions itself.
        self.quantization_config = model.config.quantization_config = MxqConfig(
            {each.format for each in plan.packed.values()}
        )
        return model

    def _become_plain(self, model: Any) -> None:
        self.remove_quantization_config(model)
        for module in model.modules():
            vars(getattr(module, "config", self)).pop("_is_quantized", None)

    def dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        return super().dequantize(model, dtype or model.dtype)  # The config's dtype is stale after model.to().

    def _dequantize(self, model: Any, dtype: torch.dtype) -> Any:
        _modules.unpack_all(model, dtype)
        for path, ties in self.layout.forgotten_ties.items():
            module = model.get_submodule(path)
            module._tied_weights_keys = (module._tied_weights_keys or {}) | ties
        model.all_tied_weights_keys |= self.layout.tied
        return model

    def get_state_dict_and_metadata(
        self, model: Any, **_: Any
    ) -> tuple[dict[str, torch.Tensor] | None, dict[str, str]]:
        if getattr(model, "_hf_peft_config_loaded", False):  # transformers saves only the adapter then.
            return None, {}
        return _saving.stored(model, self.layout)

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True


def _warn_about(unpacked: dict[str, str]) -> None:
    by_reason = defaultdict(list)
    for name, reason in unpacked.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        warnings.warn(
            f"mxq: not packed, since {reason}: {listed} (see mxq.transformers.unpacked_weights)", stacklevel=2
        )
