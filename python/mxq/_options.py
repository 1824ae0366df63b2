"""The keyword options of quantizing. They are the C++ library's, with enumerators as names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias, TypedDict

from ._arrays import Array, accept, float_name, on_host

Rounding: TypeAlias = Literal["nearest_even", "nearest_away", "toward_zero", "upward", "downward", "stochastic"]
ScaleSearch: TypeAlias = Literal["none", "squared_error"]


class RoundingOptions(TypedDict, total=False):
    """How values become elements. An option that cannot be honoured raises ValueError."""

    rounding: Rounding
    random_bits: Array | None
    """For stochastic rounding: uint16 in the shape of the values."""
    seed: int | None
    """Stochastic rounding needs this or `random_bits`. Give each tensor and each step its own."""
    origin: tuple[int, int]
    """The row and column of a slice in its tensor, whose leading dimensions count as rows."""
    subnormals: Literal["keep", "flush"]


class QuantizeOptions(RoundingOptions, total=False):
    """Those, and how scales are chosen."""

    scale_rule: Literal["floor", "ceil", "even", "rceil"]
    """MX formats."""
    scale: float | None
    """Float-scaled formats: one scale for every block."""
    scales: Array | None
    """Float-scaled formats: float32, in the shape of the result's scales."""
    global_scale: float | None
    """nvfp4."""
    shared_rows: int
    """MX formats and nvfp4: so many blocks below one another get one scale."""
    recipe: Literal["standard", "transformer_engine", "four_over_six_mae", "four_over_six_mse"]
    """nvfp4."""
    matrix_amax: float | None
    """nvfp4's other recipes: the amax to work from."""
    scale_search: ScaleSearch
    """MX formats and nvfp4, on the CPU: try several scales for each block."""
    importance: Array | None
    """For a search: floats [K], by which each column's squared errors are multiplied."""


def lent(options: Mapping[str, object], to_host: bool = False) -> Mapping[str, object]:
    """The options with their arrays in the form that the native module takes."""
    if not options:
        return options
    for name in ("scale", "global_scale", "matrix_amax"):
        if getattr(options.get(name), "requires_grad", False):
            accept(options[name], name)  # It raises while autograd records.
    for name in ("scales", "random_bits"):
        if options.get(name) is not None:
            kind, array = accept(options[name], name)
            kind, array = kind.to_host(array) if to_host else (kind, array)
            options = {**options, name: kind.lend(array)}
    if options.get("importance") is not None:
        _, kind, array = on_host(options["importance"], "importance")
        float_name(array.dtype, "the dtype of importance")
        options = {**options, "importance": kind.lend(kind.converted(array, "float32"))}
    return options
