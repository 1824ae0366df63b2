"""The weights of a model in safetensors or GGUF files."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _native
from ._arrays import DType, float_name, numpy_dtype
from ._formats import format_named, stored_shapes
from ._native import CheckpointError
from ._tensor import QuantizedTensor

__all__ = ["Checkpoint", "CheckpointError", "Weight"]

_NUMPY_TYPES = {"BOOL": "bool", "C64": "complex64", "BF16": "bfloat16"} | {
    f"{letter}{bits}": f"{word}{bits}"
    for letter, word in (("U", "uint"), ("I", "int"), ("F", "float"))
    for bits in (8, 16, 32, 64)
}


class Weight:
    """One weight under the name and shape that it has in an unquantized model, however it is stored.

    format      A name in `mxq.formats`, a plain tensor's dtype such as "BF16", or another project's format.
    convention  The convention that it is stored in, such as "compressed-tensors"; "none" for a plain tensor.
    axis        The axis that blocks run along, -1 or -2. With -2, `quantized` gives the transpose.
    fault       What mxq does not understand about it, or "". Reading it then raises CheckpointError.

    The arrays that view the file are read-only NumPy arrays, and keep the file mapped.
    """

    def __init__(self, native: _native.Weight) -> None:
        self._native = native
        self.name: str = native.name
        self.shape: tuple[int, ...] = tuple(native.shape)
        self.format: str = native.format
        self.convention: str = native.convention
        self.axis: int = native.axis
        self.fault: str = native.fault
        self.is_quantized: bool = native.is_quantized

    def quantized(self, index: int | None = None) -> QuantizedTensor:
        """The whole weight, or matrix `index` of a stack. A stack in nvfp4, fp8_tensor or fp8_tile needs the index."""
        if index is not None and not 0 <= operator.index(index) < self._native.matrix_count:
            raise ValueError(f"mxq: index is {index}, expected 0 to {self._native.matrix_count - 1}")
        elements, scales, global_scale, cols = self._native.quantized_parts(index)
        stored = self.shape if self.axis == -1 else (*self.shape[:-2], self.shape[-1], self.shape[-2])
        elements_shape, scales_shape = stored_shapes(self.format, stored if index is None else stored[-2:])
        elements, scales = elements.reshape(elements_shape), scales.reshape(scales_shape)
        if format_named(self.format).has_row_scales:
            global_scale = global_scale.reshape((*elements_shape[:-1], 1))
        return QuantizedTensor(elements, scales, self.format, global_scale=global_scale, cols=cols)

    def array(self) -> npt.NDArray[Any]:
        """Returns a plain tensor in its own dtype. BF16 needs ml_dtypes."""
        if self.fault:
            raise CheckpointError(self.fault)
        if self.format not in _NUMPY_TYPES:
            raise ValueError(f"mxq: {self.name!r} is {self.format}, which NumPy does not have; try dequantize")
        return self._native.plain_bytes()[0].view(numpy_dtype(_NUMPY_TYPES[self.format])).reshape(self.shape)

    def dequantize(self, dtype: DType = "float32", *, threads: int = 1) -> npt.NDArray[Any]:
        """Returns the weight's values in a new array of its `shape`, however the weight is stored."""
        values = np.empty(self.shape, numpy_dtype(float_name(dtype)))
        if self.is_quantized:
            stored = values if self.axis == -1 else values.swapaxes(-1, -2)
            for index, position in enumerate(np.ndindex(self.shape[:-2])):
                self.quantized(index).dequantize(out=stored[position], threads=threads)
        elif self.format in _NUMPY_TYPES and self.format != "BF16":
            values[...] = self.array()
        else:
            floats = values if values.dtype == np.float32 else np.empty(self.shape, np.float32)
            self._native.read_values(floats, threads)
            values[...] = floats
        return values

    def __repr__(self) -> str:
        return f"<Weight {self.name!r}, {self.format}, shape={self.shape}>"


class Checkpoint(Mapping[str, Weight]):
    """The weights of a file, a shard index or a folder, by name. Opening it maps the files and reads no weights.

    `convention` settles what the files leave ambiguous, and "none" lists raw tensors. A file that is missing, damaged
    or ambiguous raises CheckpointError, an OSError. What mxq merely does not understand is in `faults`.
    """

    def __init__(self, path: str | os.PathLike[str], convention: str | None = None) -> None:
        weights, faults, metadata, is_gguf, files = _native.open_checkpoint(os.fspath(path), convention)
        self._weights = {weight.name: Weight(weight) for weight in weights}
        self.path: str = os.fsdecode(path)
        self.faults: list[str] = faults
        self.metadata: dict[str, str] = metadata
        self.is_gguf: bool = is_gguf
        self.files: list[Path] = files

    def __getitem__(self, name: str) -> Weight:
        return self._weights[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.path!r}, {len(self)} weights>"
