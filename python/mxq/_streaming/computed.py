"""Reads the values of a weight, which is either in a file or computed when it is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from .._checkpoint import Checkpoint, Weight
from ..transformers._sources import read_values


class ComputedWeight(Weight):
    """Has only what it takes to run a model on it."""

    def __init__(
        self, name: str, shape: Iterable[int], format: str, compute: Callable[[], Tensor], convention: str = "none"
    ) -> None:
        self.name, self.shape, self.format, self.convention = name, tuple(shape), format, convention
        self.is_quantized = False
        self.compute = compute


class ComputedCheckpoint(Checkpoint):
    def __init__(self, path: str, weights: Iterable[Weight]) -> None:
        self._weights = {weight.name: weight for weight in weights}
        self.path, self.faults, self.metadata, self.is_gguf, self.files = path, [], {}, False, []


def read_weight(weight: Weight, is_pinned: bool = False) -> Tensor:
    """The values on the CPU, which must not be changed. The weight takes no memory afterwards."""
    if isinstance(weight, ComputedWeight):
        return weight.compute()
    if weight.convention == "gguf":  # A view of ggml's blocks would stay in memory, as a converted copy.
        values = torch.empty(weight.shape, dtype=torch.float32, device="cpu")
        weight._native.read_values(values.numpy(), torch.get_num_threads())
    else:
        values = read_values(weight, is_pinned)
    weight._native.release()
    return values
