"""The keyword options for quantization. They are those of the C++ library, with enumerators as strings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias, TypedDict

from ._arrays import Array, as_array, float_name, on_host

Rounding: TypeAlias = Literal["nearest_even", "nearest_away", "toward_zero", "upward", "downward", "stochastic"]
ScaleSearch: TypeAlias = Literal["none", "squared_error"]


class RoundingOptions(TypedDict, total=False):
    """How values are rounded to elements. An option that cannot be honoured raises ValueError."""

    rounding: Rounding
    random_bits: Array | None
    """For stochastic rounding: uint16 in the shape of the values."""
    seed: int | None
    """Stochastic rounding needs this or `random_bits`. Use a new seed for each tensor and each training step."""
    origin: tuple[int, int]
    """The row and column of a slice in its tensor, whose leading dimensions count as rows."""
    subnormals: Literal["keep", "flush"]


class QuantizeOptions(RoundingOptions, total=False):
    """The rounding options, and the options that choose the scales."""

    scale_rule: Literal["floor", "ceil", "even", "rceil", "mx_v1_1"]
    """MX formats: how a block's amax is rounded to a power of two."""
    scale: float | None
    """Float-scaled formats: one scale for every block."""
    scales: Array | None
    """Float-scaled formats: float32, in the shape of the result's scales. `fake_quantize` also takes byte scales."""
    global_scale: float | None
    """nvfp4: the global scale, in place of the one that the tensor's amax gives."""
    shared_rows: int
    """MX formats and nvfp4: this many vertically adjacent blocks get the same scale."""
    recipe: Literal["standard", "transformer_engine", "four_over_six_mae", "four_over_six_mse"]
    """nvfp4: the method that chooses the scales."""
    matrix_amax: float | None
    """nvfp4 with a non-standard recipe: the amax to use in place of the tensor's own."""
    scale_search: ScaleSearch
    """MX formats and nvfp4, on the CPU: try several scales for each block."""
    importance: Array | None
    """For a scale search: floats [K] that weight each column's squared error."""


def native_options(options: Mapping[str, object], to_host: bool = False) -> Mapping[str, object]:
    """The options with their arrays in the form that the native module takes."""
    if not options:
        return options
    for name in ("scale", "global_scale", "matrix_amax"):
        if getattr(options.get(name), "requires_grad", False):
            as_array(options[name], name)  # This raises ValueError if autograd is recording.
    for name in ("scales", "random_bits"):
        if options.get(name) is not None:
            backend, array = as_array(options[name], name)
            backend, array = backend.to_host(array) if to_host else (backend, array)
            options = {**options, name: backend.to_native(array)}
    if options.get("importance") is not None:
        _, backend, array = on_host(options["importance"], "importance")
        float_name(array.dtype, "the dtype of importance")
        options = {**options, "importance": backend.to_native(backend.converted(array, "float32"))}
    return options
