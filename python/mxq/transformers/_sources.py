"""The weights of a checkpoint that mxq reads itself, in place of transformers."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from .._checkpoint import Checkpoint, CheckpointError, Weight
from .._formats import format_named
from .._quantize import amax
from ..torch._weight import PackedWeight, check_activations
from ._declared import DeclaredActivations, scale_names

_FLOATS = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32, "F64": torch.float64}


def read_values(weight: Weight, is_pinned: bool = False) -> torch.Tensor:
    """A copy of the weight's values: in their own dtype, or in float32 if they have to be decoded."""
    if weight.format in _FLOATS:
        values = torch.empty(weight.shape, dtype=_FLOATS[weight.format], device="cpu", pin_memory=is_pinned)
        values.view(-1).view(torch.uint8).numpy()[:] = weight._native.plain_bytes()[0]
        return values
    if weight._native.is_plain and weight.format.startswith(("I", "U", "BOOL")):
        return torch.from_numpy(weight.array().copy())
    return torch.from_numpy(weight.dequantize(threads=torch.get_num_threads()))


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of mxq.transformers.from_pretrained of the same names."""

    format: str | None = None
    format_for: dict[str, str | None] = field(default_factory=dict)
    scale_rule: str | None = None
    scale_search: str | None = None
    activations: str | None = "declared"

    def __post_init__(self) -> None:
        formats = [format_named(each).name for each in (self.format, *self.format_for.values()) if each is not None]
        if self.activations != "declared":
            check_activations(self.activations)
        for name in ("scale_rule", "scale_search"):
            if getattr(self, name) is not None and not any(name in self.quantize_options(each) for each in formats):
                raise ValueError(f"mxq: {name} is given, expected a format that has one")

    def quantize_options(self, format: str) -> dict[str, Any]:
        options = {"scale_rule": self.scale_rule} if format.startswith("mx") else {}
        if format_named(format).scale_dtype != "float32":
            options["scale_search"] = self.scale_search
        return options

    def format_of(self, weight: Weight) -> str | None:
        """The format that is asked for, or None to leave the weight as it is."""
        for pattern, format in self.format_for.items():
            if re.search(pattern, weight.name):
                return None if weight._native.reason_to_leave(True) else format
        return None if weight._native.reason_to_leave(False) else self.format


@dataclass
class Source:
    """One weight of the checkpoint, and the form in which it is read."""

    weight: Weight
    keys: list[str]
    """The names in the files that belong to the weight."""
    format: str | None = None
    """The format that a plain weight is quantized to, along `axis`."""
    axis: int = -1
    options: dict[str, Any] = field(default_factory=dict)
    activations: tuple[str | None, float | None] = (None, None)

    @property
    def is_plain(self) -> bool:
        """Whether transformers could read the weight as well."""
        return self.format is None and self.weight._native.is_plain and not self.weight.format.startswith("F8")

    def read(self, dtype: torch.dtype, is_meta: bool = False) -> Any:
        """A PackedWeight, or a tensor for a weight in none of mxq's formats, on the CPU or the meta device."""
        value = self._meta(dtype) if is_meta else self._read(dtype)
        if isinstance(value, PackedWeight):
            value.dtype, (value.activations, value.activation_scale) = dtype, self.activations
        return self.as_modelled(value)

    def as_modelled(self, value: Any) -> Any:
        """Turns a value of the weight's shape into one that transformers' converters take."""
        # The convention gpt-oss stores [E, out, in], and its models take [E, in, out].
        return value.mT if self.weight.convention == "gpt-oss" else value

    def _meta(self, dtype: torch.dtype) -> Any:
        weight = self.weight
        if weight.is_quantized:
            return PackedWeight.empty(weight.shape, weight.format, axis=weight.axis, device="meta")
        if self.format is not None:
            return PackedWeight.empty(weight.shape, self.format, axis=self.axis, device="meta")
        return torch.empty(weight.shape, dtype=dtype, device="meta")

    def _read(self, dtype: torch.dtype) -> Any:
        """Copies the weight, so that the model can be changed, and does not depend on the files."""
        weight = self.weight
        try:
            if weight.is_quantized:
                return self._copy()
            values = read_values(weight)
            if self.format is None:
                return values.to(dtype)
            if not math.isfinite(amax(values, threads=torch.get_num_threads())):
                raise ValueError(f"mxq: {weight.name} holds a NaN or an infinity; leave it unquantized with format_for")
            return PackedWeight.quantize(values, self.format, axis=self.axis, **self.options)
        finally:
            weight._native.release()

    def _copy(self) -> PackedWeight:
        packed = PackedWeight.empty(self.weight.shape, self.weight.format, axis=self.weight.axis, device="cpu")
        for index, (_, matrix) in enumerate(packed.matrices()):
            stored = self.weight.quantized(index)
            for name in ("elements", "scales", "global_scale"):
                if (part := getattr(matrix, name)) is not None:
                    part.numpy()[...] = getattr(stored, name)
        return packed


def _path_of(files: Sequence[str]) -> Path:
    """What to open for the files that transformers chose. A folder may hold several models."""
    first = Path(files[0])
    if first.suffix != ".safetensors":
        raise ValueError(f"mxq: {first} is no safetensors file; save the model again with save_pretrained")
    names = {Path(file).name for file in files}
    for index in sorted(first.parent.glob("*.safetensors.index*.json")):
        if set(json.loads(index.read_bytes()).get("weight_map", {}).values()) == names:
            return index
    return first if len(files) == 1 else first.parent


def open_sources(files: Sequence[str], options: LoadOptions) -> dict[str, Source]:
    """All weights of the checkpoint, by name."""
    path = _path_of(files)
    checkpoint = Checkpoint(path)
    if checkpoint.faults:
        raise CheckpointError(checkpoint.faults[0])
    for pattern in options.format_for:
        if not any(re.search(pattern, name) for name in checkpoint):
            raise ValueError(f"mxq: format_for has the pattern {pattern!r}, which matches no weight of the checkpoint")
    declared = DeclaredActivations(checkpoint, path if path.is_dir() else path.parent)

    sources = {}
    for name, weight in checkpoint.items():
        source = sources[name] = Source(weight, [name, *weight._native.tensor_names])
        if not source.is_plain:
            source.keys += [key for key in scale_names(weight) if key in checkpoint]
        if (format := options.format_of(weight)) is not None and format != weight.format:
            if not source.is_plain:
                raise ValueError(f"mxq: {name} is already {weight.format}; load the model without a format for it")
            source.format, source.options = format, options.quantize_options(format)
        if options.activations != "declared":
            source.activations = options.activations, None
        elif weight.is_quantized:
            source.activations = declared.of(weight)
    return sources
