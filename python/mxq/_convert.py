"""The commands `mxq quantize` and `mxq dequantize`, as functions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._program import Host


@dataclass(frozen=True)
class Conversion:
    """What a conversion did. The lists hold the names of weights."""

    layout: str
    formats: dict[str, str]
    """The format of each weight that was quantized or repacked."""
    converted: list[str]
    repacked: list[str]
    left: dict[str, list[str]]
    """The weights that stay as they are, by reason."""
    uncalibrated: list[str]
    dropped: list[str]
    warnings: list[str]
    """Each says that a loader will raise an error on the output. They are also issued as Python warnings."""
    substituted: dict[str, list[str]]
    """In GGUF, the weights that got another format than the chosen one, by that format and the reason."""
    expert_tokens: dict[str, list[int]]
    """With `data`: how many tokens each expert got, by the module of experts."""


def quantize_checkpoint(
    model: str | os.PathLike[str], output: str | os.PathLike[str], format: str, **options: Any
) -> Conversion | None:
    """Does what `mxq quantize MODEL -o OUTPUT --format FORMAT` does, and prints nothing.

    Each flag is an option, with underscores for hyphens: `data="chats.jsonl"`, `force=True`, `exclude=["mlp"]` or
    `format_for={"embed": "mxint8"}`. Wrong options raise ValueError, and a checkpoint that cannot be read or written
    raises CheckpointError. Under torchrun, all processes but the first return None.
    """
    return _convert("quantize", model, {"output": output, "format": format} | options)


def dequantize_checkpoint(
    model: str | os.PathLike[str], output: str | os.PathLike[str], **options: Any
) -> Conversion | None:
    """Does what `mxq dequantize MODEL -o OUTPUT` does. The options are its flags, as in `quantize_checkpoint`."""
    return _convert("dequantize", model, {"output": output} | options)


def _flags(name: str, value: Any) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if value is True:
        yield flag
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={each}" for key, each in value.items())
    elif isinstance(value, (list, tuple)):
        yield from (f"{flag}={each}" for each in value)
    elif value is not None and value is not False:
        yield f"{flag}={os.fsdecode(value) if isinstance(value, os.PathLike) else value}"


def _convert(command: str, model: str | os.PathLike[str], options: dict[str, Any]) -> Conversion | None:
    flags = [flag for name, value in options.items() for flag in _flags(name, value)]
    with Host([command, *flags, "--", os.fsdecode(model)], is_quiet=True) as host:
        fields = _native.convert(host.words, host)
        host.succeed()
        if fields is None:
            return None
        fields += (host.started.expert_tokens() if host.started else {},)
    result = Conversion(*fields)
    for text in result.warnings:
        warnings.warn(f"mxq: {text}", stacklevel=3)
    return result
