"""Finds the transformers model that runs in place of a checkpoint."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from .._checkpoint import Checkpoint, Weight
from .._hub import locate
from .._streaming.computed import ComputedCheckpoint, ComputedWeight
from .._streaming.model import config_of
from .matching import Matches, Tolerance, is_matrix, match_rows, matrices_of, require_most

# The relative error of a row after it is rounded to each type. Any other type, such as Q8_0, has more.
_PRECISIONS = {"F64": 0, "F32": 2.0**-23, "F16": 2.0**-10, "BF16": 2.0**-8}
_OTHER_PRECISION = 0.02
_DTYPES = {"F16": torch.float16, "BF16": torch.bfloat16}


class Original(NamedTuple):
    config: Any
    checkpoint: Checkpoint
    tokenizer: Path
    """A folder or a GGUF file."""
    matches: Matches | None = None
    """Where the matrices of a GGUF model are in `checkpoint`."""


def find_original(model: Checkpoint, named: str, trust_remote_code: bool, advice: str) -> Original:
    """A safetensors model runs as itself.

    A GGUF model runs as the model `named`, or as the model in its folder, or else as what transformers rebuilds from
    the file. `advice` says how to name a model.
    """
    path = Path(model.path)
    folder = path if path.is_dir() else path.parent
    if not model.is_gguf:
        if named:
            raise ValueError(f"--original is for a GGUF model, but {path} is none")
        return Original(config_of(folder, trust_remote_code), model, folder)
    if named:
        return _matched(model, _saved(Path(locate(named)), trust_remote_code))
    with contextlib.suppress(OSError, ValueError):  # The folder may hold no model, or another one.
        return _matched(model, _saved(folder, trust_remote_code))
    return _matched(model, _rebuilt(model, advice))


def _saved(folder: Path, trust_remote_code: bool) -> Original:
    config, checkpoint = config_of(folder, trust_remote_code), Checkpoint(folder)
    if checkpoint.is_gguf:
        raise ValueError(f"{folder}: has no safetensors weights")
    return Original(config, checkpoint, folder)


def _rebuilt(model: Checkpoint, advice: str) -> Original:
    """transformers reads only some architectures, and holds the whole model in memory."""
    file = model.files[0]
    if len(model.files) > 1:
        raise ValueError(f"{model.path}: is split, so transformers cannot run it; {advice}")
    format = max(model.values(), key=lambda each: torch.Size(each.shape).numel()).format
    format = format if format in _DTYPES else "F32"
    options = {"gguf_file": file.name, "dtype": _DTYPES.get(format, torch.float32), "output_loading_info": True}
    if hasattr(transformers, "GgufConfig"):  # The versions that have it would keep Q8_0 weights packed.
        options["quantization_config"] = transformers.GgufConfig(dequantize=True)
    try:
        loaded, report = transformers.AutoModelForCausalLM.from_pretrained(file.parent, **options)
    except (ValueError, KeyError, RuntimeError, NotImplementedError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(f"{model.path}: transformers cannot run it ({cause}); {advice}") from None
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{model.path}: transformers cannot run it (it finds no {missing[0]}); {advice}")
    vars(loaded.config).pop("quantization_config", None)
    weights = [
        ComputedWeight(name, each.shape, format, each.detach)
        for name, each in loaded.state_dict().items()
        if name not in loaded.all_tied_weights_keys
    ]
    return Original(loaded.config, ComputedCheckpoint(model.path, weights), file)


def _tolerance(one: Weight, other: Weight) -> float:
    """The solver starts from the original's values, so they may differ by no more than a change of type."""
    if one.format == other.format and one.format in _PRECISIONS:
        return 0
    return max(_PRECISIONS.get(each.format, _OTHER_PRECISION) for each in (one, other))


def _matched(model: Checkpoint, original: Original) -> Original:
    wanted = [each for weight in filter(is_matrix, model.values()) for each in matrices_of(weight, -1)]
    matches = match_rows(model, wanted, original.checkpoint, Tolerance(_tolerance, is_for_each_row=True))
    require_most(matches, wanted, model, original.checkpoint)
    return original._replace(matches=matches)
