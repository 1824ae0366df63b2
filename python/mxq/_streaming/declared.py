"""Simulates the quantization of activations and of the KV cache that a checkpoint declares."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _native
from .._checkpoint import Checkpoint
from .._quantize import fake_quantize
from ..torch._kernels import activation_format, activation_options
from ..transformers._declared import DeclaredActivations
from .hooks import CacheHook, find_matmul
from .model import Call, StreamedModel
from .weights import Matrix


def _rounded(values: Tensor, format: str | None, scale: float | None) -> Tensor:
    if format is None:
        return values
    info = activation_format(format, values.is_cuda)
    local = values if _native.has_cuda and values.is_cuda else values.cpu()
    return fake_quantize(local, info.name, **activation_options(info, scale)).to(values.device)


class Simulation(TorchFunctionMode):
    def __init__(self, model: StreamedModel, checkpoint: Checkpoint) -> None:
        super().__init__()
        path = Path(checkpoint.path)
        declared = DeclaredActivations(checkpoint, path if path.is_dir() else path.parent)
        self._model, self._cache_scales = model, functools.cache(declared.cache_scales)
        self._inputs = {name: declared.of(weight) for name, weight in checkpoint.items() if weight.is_quantized}
        self._input_of = functools.cache(self._find_input)
        self._block: Any = None
        self.formats = sorted({format for format, _ in self._inputs.values() if format is not None})
        """Those of the activations."""
        modules = [name.removesuffix(".k_scale") for name in checkpoint if name.endswith(".k_scale")]
        self.has_fp8_cache = any(map(self._cache_scales, modules))

    def compute(self, call: Call) -> Any:
        self._block = call.block
        cache = CacheHook(call.block, self._model.weights, self._round_cache)
        with (
            self if self.formats else contextlib.nullcontext(),
            cache if self.has_fp8_cache else contextlib.nullcontext(),
        ):
            return call.compute()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if matmul := find_matmul(self._block, getattr(function, "__name__", ""), args):
            inputs = args[matmul.position]
            parts = zip(matmul.rows_of(inputs), matmul.matrices, strict=True)
            rounded = torch.cat([_rounded(rows, *self._input_of(matrix)) for rows, matrix in parts])
            args = (
                *args[: matmul.position],
                matmul.oriented(rounded.view(matmul.oriented(inputs).shape)),
                *args[matmul.position + 1 :],
            )
        return function(*args, **(kwargs or {}))

    def _find_input(self, matrix: Matrix) -> tuple[str | None, float | None]:
        """The format and the static scale. Layers that transformers has joined get the largest of their scales."""
        inputs = [self._inputs.get(origin.weight, (None, None)) for origin in self._model.weights.origins(matrix)]
        return max(inputs, key=lambda each: each[1] or 0, default=(None, None))

    def _round_cache(self, module: str, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if (scales := self._cache_scales(module)) is None:
            return keys, values
        return _rounded(keys, "fp8_tensor", scales[0]), _rounded(values, "fp8_tensor", scales[1])
