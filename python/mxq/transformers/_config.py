"""Finds a model's config and class."""

from __future__ import annotations

import copy
import os
from typing import Any

import transformers


def plain_config(model: str | os.PathLike[str], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The model's config without its quantization settings, and the options that are not fields of the config."""
    for_loader = {name: options.pop(name) for name in ("dtype", "torch_dtype") if name in options}
    trust = {name: options[name] for name in ("trust_remote_code",) if name in options}
    if isinstance(given := options.pop("config", model), transformers.PreTrainedConfig):
        config = copy.deepcopy(given)
    else:
        config, options = transformers.AutoConfig.from_pretrained(given, return_unused_kwargs=True, **options)
        options.pop("name_or_path", None)
    pending = [config]
    while pending:
        fields = vars(pending.pop())
        for key in ("quantization_config", "compression_config", "quantization"):
            fields.pop(key, None)
        pending += [each for each in fields.values() if isinstance(each, transformers.PreTrainedConfig)]
    return config, options | for_loader | trust


def class_of(config: Any, options: dict[str, Any]) -> Any:
    saved = (config.architectures or [""])[0]
    if options.get("trust_remote_code"):
        for auto_class, reference in getattr(config, "auto_map", {}).items():
            if str(reference).endswith(f".{saved}"):
                return getattr(transformers, auto_class)
    return getattr(transformers, saved, None) or transformers.AutoModelForCausalLM
