"""Loads models for transformers, with weights that stay packed and run on mxq's kernels.

>>> model = mxq.transformers.from_pretrained(FOLDER_OR_HUB_NAME)
>>> model = mxq.transformers.from_pretrained(UNQUANTIZED, format="nvfp4")

Importing this module also lets transformers' own `from_pretrained` load mxq's layout.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

try:
    import transformers
except ImportError as error:
    raise ImportError(f"mxq: {error}; install mxq with its extra: pip install '.[transformers]'") from error

from ._config import class_of, plain_config
from ._declared import MODELOPT_FILE
from ._quantizer import MxqConfig, require_all_weights
from ._sources import LoadOptions

__all__ = ["from_pretrained", "unpacked_weights"]

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def from_pretrained(
    model: str | os.PathLike[str],
    format: str | None = None,
    *,
    format_for: Mapping[str, str | None] | None = None,
    scale_rule: str | None = None,
    scale_search: str | None = None,
    activations: str | None = "declared",
    model_class: Any = None,
    **options: Any,
) -> Any:
    """Loads a folder, or a model of the Hugging Face Hub, in any convention that mxq reads. It needs safetensors files.

    format        Quantizes an unquantized model while loading it. It takes the same tensors as `mxq quantize`.
    format_for    Maps regular expressions to formats, for the weights whose names in the checkpoint contain a match.
                  The first match counts. It can select an embedding or a head, and None leaves a weight unquantized.
    scale_rule, scale_search
                  The options of `mxq.quantize`, for the formats that have them.
    activations   "declared" quantizes activations only as the checkpoint says, and None never does. "int8" is fastest
                  on the CPU, and "fp8" on Hopper GPUs. "8bit" chooses between those two by the device.
    model_class   Such as transformers.AutoModel. By default it is the class that the model was saved from.
    options       Passed on to transformers, such as `dtype`, `device_map`, `revision` or `trust_remote_code`.

    A weight that cannot stay packed is dequantized, with a warning. A weight that is missing raises ValueError.
    """
    if "quantization_config" in options or "gguf_file" in options:
        raise ValueError("mxq: from_pretrained takes no quantization_config or gguf_file; to quantize, pass a format")
    if os.path.isfile(model):
        raise ValueError(f"mxq: {os.fspath(model)} is a file, expected the folder of a transformers model")
    settings = MxqConfig()
    settings.options = LoadOptions(format, dict(format_for or {}), scale_rule, scale_search, activations)
    hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
    config, options = plain_config(model, options)
    transformers.utils.cached_file(model, MODELOPT_FILE, _raise_exceptions_for_missing_entries=False, **hub)

    wants_report = options.pop("output_loading_info", False)
    options = {"use_safetensors": True, "offload_buffers": True} | options | hub
    loaded, report = (model_class or class_of(config, options)).from_pretrained(
        model, config=config, quantization_config=settings, output_loading_info=True, **options
    )
    require_all_weights(report["missing_keys"])
    return (loaded, report) if wants_report else loaded


def unpacked_weights(model: Any) -> dict[str, str]:
    """Maps the name of each weight that could not be loaded in packed form to the reason."""
    return dict(getattr(model, "mxq_unpacked_weights", {}))
