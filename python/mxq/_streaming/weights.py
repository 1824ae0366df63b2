"""Reads a model's parameters from a checkpoint, and says where in the checkpoint the rows of a matrix come from."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping

from .._checkpoint import Checkpoint, CheckpointError, Weight
from ..transformers._conversions import Layout, convert, group_sources, orient
from ..transformers._sources import Source
from .computed import read_weight

Positions: TypeAlias = range | Tensor
"""Row numbers. They are nearly always a range, which selects rows without a copy."""


def index_of(positions: Positions) -> slice | Tensor:
    return slice(positions.start, positions.stop) if isinstance(positions, range) else positions


def matrix_in(values: Tensor, index: int, k_axis: int) -> Tensor:
    """A matrix, or matrix `index` of a stack, as a view [N, K]."""
    whole = values[index] if values.ndim == 3 else values
    return whole if k_axis == -1 else whole.T


class Matrix(NamedTuple):
    """The matrix [N, K] of one matmul, as some rows of a parameter. A Linear layer's has all rows of its weight."""

    parameter: str
    k_axis: int
    expert: int
    """The index in a stack, or else 0."""
    first_row: int
    rows: int

    def within(self, parameter: Tensor) -> Tensor:
        """This matrix as a view of `parameter`."""
        return matrix_in(parameter, self.expert, self.k_axis).narrow(0, self.first_row, self.rows)


class Origin(NamedTuple):
    """Consecutive rows of a matrix in the checkpoint. With the axis -2, they are rows of its transpose."""

    weight: str
    axis: int
    matrix: int
    first_row: int
    positions: Positions
    """The row of the model's Matrix that each of them becomes."""


class _Numbering(NamedTuple):
    """Numbers the rows of a parameter's sources in turn."""

    axis: int
    """The sources' K axis."""
    table: Tensor
    """[experts, N]: the number of the row that each row of the parameter comes from."""
    sources: list[Source]
    starts: Tensor
    """The number of each source's first row."""


class ModelWeights:
    """`model` must be on the meta device."""

    def __init__(self, model: Any, checkpoint: Checkpoint, device: torch.device) -> None:
        if checkpoint.faults:
            raise CheckpointError(checkpoint.faults[0])
        self._device = device
        self._layout = Layout(model.config, model.state_dict())
        sources = {name: Source(weight, [name]) for name, weight in checkpoint.items()}
        self._groups = group_sources(model, self._layout, get_model_conversion_mapping(model), sources)
        self._group_of: dict[str, str] = {}
        shapes: dict[str, Tensor] = {}
        for first in self._groups:
            results = self._convert(first, lambda source: torch.empty(source.weight.shape, device="meta"))
            shapes |= {name: each for name, each in results.items() if name in self._layout.parameters}
            self._group_of |= dict.fromkeys(results, first)
        orient(model, self._layout, shapes)
        self._tied: dict[str, str] = {}
        """Maps a parameter that the checkpoint lacks to the parameter that it is tied to."""
        for pair in model.all_tied_weights_keys.items():
            for absent, present in (pair, pair[::-1]):
                if absent not in self._group_of and (found := self._tied.get(present, present)) in self._group_of:
                    self._tied[absent] = found
        self._row_numbers: dict[Any, tuple[int, Tensor] | None] = {}
        self._numbering = functools.lru_cache(maxsize=64)(self._find_numbering)

    def __contains__(self, parameter: str) -> bool:
        return parameter in self._group_of or parameter in self._tied

    def sources_of(self, parameter: str) -> list[str]:
        """The weights of the checkpoint that a parameter is made of. A parameter that is only tied has none."""
        group = self._groups.get(self._group_of.get(parameter, ""))
        return [source.weight.name for _, source in group.sources] if group else []

    def read(self, parameters: Iterable[str]) -> dict[str, Tensor]:
        """The exact values of the parameters, on the device. Quantized weights are decoded to float32."""

        def values_of(weight: Weight) -> Tensor:
            return read_weight(weight, is_pinned=self._device.type == "cuda").to(self._device, non_blocking=True)

        stored = {name: self._tied.get(name, name) for name in parameters}
        groups = dict.fromkeys(self._group_of[name] for name in stored.values())
        weights = [source.weight for first in groups for _, source in self._groups[first].sources]
        with ThreadPoolExecutor(torch.get_num_threads() if self._device.type == "cuda" else 1) as threads:
            unconverted = dict(zip(weights, threads.map(values_of, weights), strict=True))
        values: dict[str, Tensor] = {}
        for first in groups:
            values |= self._convert(first, lambda source: unconverted.pop(source.weight))
        # Each parameter gets memory of its own, by which the matmuls on it are recognized.
        return {name: values[source].clone(memory_format=torch.contiguous_format) for name, source in stored.items()}

    def origins(self, matrix: Matrix) -> list[Origin]:
        """Returns nothing if the rows of `matrix` are not rows of the checkpoint."""
        if matrix.parameter not in self._group_of:
            return []
        if (found := self._numbering(matrix.parameter, matrix.k_axis)) is None:
            return []
        axis, table, sources, starts = found
        numbers, positions = table[matrix.expert, matrix.first_row :][: matrix.rows].sort()
        origins = []
        done = 0
        while done < len(numbers):
            number = int(numbers[done])
            index = int(torch.searchsorted(starts, number, right=True)) - 1
            weight = sources[index].weight
            height = weight.shape[-3 - axis]
            stacked, row = divmod(number - int(starts[index]), height)
            rest = numbers[done : done + height - row]
            count = int((rest == torch.arange(number, number + len(rest))).cumprod(0).sum())
            origins.append(Origin(weight.name, axis, stacked, row, as_range(positions[done : done + count])))
            done += count
        return origins

    def _convert(self, first: str, read: Callable[[Source], Tensor]) -> dict[str, Tensor]:
        results = convert(first, self._groups[first], self._layout, lambda source: source.as_modelled(read(source)))
        return {name: each.mT if name in self._layout.transposed else each for name, each in results.items()}

    def _find_numbering(self, parameter: str, k_axis: int) -> _Numbering | None:
        """transformers may stack, join, cut and transpose weights, so its converter is run on numbers, not on values.

        The result is the same for the like parameters of all blocks.
        """
        first = self._group_of[parameter]
        group = self._groups[first]
        sources = [source for _, source in group.sources]
        forms = tuple((pattern, each.weight.shape, each.weight.convention) for pattern, each in group.sources)
        kind = id(group.converter), forms, _without_numbers(parameter), parameter in self._layout.transposed, k_axis
        if kind not in self._row_numbers:
            are_matrices = all(len(each.weight.shape) in (2, 3) for each in sources)
            tries = (self._number_rows(parameter, k_axis, sources, axis) for axis in (k_axis, -3 - k_axis))
            self._row_numbers[kind] = next(filter(None, tries), None) if are_matrices else None
        found = self._row_numbers[kind]
        return found and _Numbering(*found, sources, _first_row_numbers(sources, found[0]))

    def _number_rows(self, parameter: str, k_axis: int, sources: list[Source], axis: int) -> tuple[int, Tensor] | None:
        starts = dict(zip(map(id, sources), _first_row_numbers(sources, axis).tolist(), strict=True))

        def count(first: int, *shape: int) -> Tensor:
            return torch.arange(first, first + math.prod(shape), dtype=torch.int32, device=self._device).view(shape)

        def converted(of_rows: bool) -> Tensor:
            def numbers(source: Source) -> Tensor:
                shape = torch.empty(source.weight.shape, device="meta").movedim(axis, -1).shape
                line = count(starts[id(source)], *shape[:-1], 1) if of_rows else count(0, shape[-1])
                return line.expand(shape).movedim(-1, axis)

            return self._convert(self._group_of[parameter], numbers)[parameter].movedim(k_axis, -1)

        columns = converted(of_rows=False)
        width = columns.shape[-1]
        if any(each.weight.shape[axis] != width for each in sources):
            return None
        if not torch.equal(columns, count(0, width).expand(columns.shape)):
            return None
        del columns
        return axis, converted(of_rows=True)[..., 0].cpu().long().reshape(-1, self._height(parameter, k_axis))

    def _height(self, parameter: str, k_axis: int) -> int:
        return self._layout.parameters[parameter].shape[-3 - k_axis]


def _first_row_numbers(sources: list[Source], axis: int) -> Tensor:
    counts = [math.prod(each.weight.shape) // max(each.weight.shape[axis], 1) for each in sources]
    return torch.tensor([0, *itertools.accumulate(counts[:-1])])


def as_range(positions: Tensor) -> Positions:
    first = int(positions[0])
    is_range = torch.equal(positions, torch.arange(first, first + len(positions)))
    return range(first, first + len(positions)) if is_range else positions


def _without_numbers(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.split(".") if not part.isdecimal())
