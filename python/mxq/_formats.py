"""The formats, by name."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from . import _native


@dataclass(frozen=True)
class FormatInfo:
    """A format's traits. A block's extent is None where it spans the whole axis."""

    name: str
    bits_per_value: float
    storage_bits: int
    element_max: float
    block_rows: int | None
    block_cols: int | None
    scale_dtype: str
    has_global_scale: bool
    has_row_scales: bool
    """Whether each row has a global scale of its own."""


formats: Mapping[str, FormatInfo] = MappingProxyType({row[0]: FormatInfo(*row) for row in _native.describe_formats()})
"""Maps the name of each format to its traits."""


def format_named(name: str) -> FormatInfo:
    if not isinstance(name, str):
        raise TypeError(f"mxq: format is {name!r}, expected a name such as 'mxfp4'")
    if name not in formats:
        raise ValueError(f"mxq: unknown format {name!r}, expected one of: {' '.join(formats)}")
    return formats[name]


@functools.lru_cache(maxsize=1024)
def stored_shapes(format: str, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of the elements and of the scales that store a tensor of `shape`."""
    elements, scales = _native.stored_shapes(format, shape)
    return tuple(elements), tuple(scales)
