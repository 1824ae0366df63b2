"""Finds the rows of a GGUF model's matrices in the checkpoint that it was converted from, by their values.

llama.cpp's converter renames weights, and stacks, splits, joins, transposes and permutes them. No table here says how.
A few rows of each matrix, the probes, are searched among all rows of the original's layer. If most lie at one offset in
one matrix, so do all rows that fit there, and the others change places among themselves. Otherwise each row gets the
nearest row of the matrices that the probes hit. A match counts only if it is within the tolerance.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from .._checkpoint import Checkpoint, Weight
from .._streaming.computed import read_weight
from .._streaming.weights import Positions, as_range, index_of, matrix_in

_PROBES = 128
_PROBES_IN_A_STACK = 4
_PROBED_COLUMNS = 128
_COMPARED_COLUMNS = 1024
_CHUNK_ROWS = 2048
_BLOCK = 32
# Upcycling makes experts equal, or nearer to each other than to their quantized values. So a probe prefers the expert
# with its own number, unless another is nearer by this factor.
_PREFERENCE = 1.25


class Oriented(NamedTuple):
    """One matrix of a weight. With the axis -2, its rows are those of the transpose."""

    weight: str
    axis: int
    matrix: int

    def within(self, values: Tensor) -> Tensor:
        return matrix_in(values, self.matrix, self.axis)


class Match(NamedTuple):
    """The rows `rows` of a GGUF matrix are the rows `source_rows` of `source`, which ascend."""

    source: Oriented
    source_rows: Positions
    rows: Positions


Matches: TypeAlias = dict[Oriented, list[Match]]


class Tolerance(NamedTuple):
    relative: Callable[[Weight, Weight], float]
    """The largest relative error, for a weight of the GGUF model and one of the original."""
    is_for_each_row: bool
    """If false, it is for the matrix as a whole."""


class _Hit(NamedTuple):
    row: int
    source: Oriented
    source_row: int


def is_matrix(weight: Weight) -> bool:
    """Whether the weight is a matrix or a stack of them, with values that mxq can read."""
    if len(weight.shape) not in (2, 3) or 0 in weight.shape:
        return False
    return weight.format in ("F16", "BF16", "F32", "F64") or not (weight._native.reason_to_leave(True) or weight.fault)


def is_layer(weight: Weight) -> bool:
    """Whether a weight of a GGUF model is one that is usually quantized. The converter may compute the others."""
    is_usual = weight.name.endswith("weight") and not weight._native.reason_to_leave(False)
    return is_usual and weight.shape[-1] % _BLOCK == 0


def matrices_of(weight: Weight, axis: int) -> list[Oriented]:
    return [Oriented(weight.name, axis, index) for index in range(math.prod(weight.shape[:-2]))]


def match_rows(gguf: Checkpoint, wanted: Iterable[Oriented], original: Checkpoint, tolerance: Tolerance) -> Matches:
    """Returns the matches of those `wanted` matrices that are found. One layer is in memory at a time."""
    matcher = _Matcher(gguf, original, tolerance)
    pending = list(wanted)
    layers: dict[str, list[Weight]] = defaultdict(list)
    for weight in filter(is_matrix, original.values()):
        layers[_layer_of(weight.name)].append(weight)
    for layer, weights in layers.items():
        matcher.search([each for each in pending if _layer_of(each.weight) == layer], weights)
    for weights in layers.values():  # The converter may number the layers differently.
        used = {match.source.weight for matches in matcher.found.values() for match in matches}
        matcher.search(pending, [each for each in weights if each.name not in used])
    return matcher.found


def _layer_of(name: str) -> str:
    return next((part for part in name.split(".") if part.isdecimal()), "")


def _expert_of(matrix: Oriented, checkpoint: Checkpoint) -> int:
    """Its place in a stack, or the number that follows the layer's in its name, or else -1."""
    if len(checkpoint[matrix.weight].shape) == 3:
        return matrix.matrix
    numbers = [int(part) for part in matrix.weight.split(".") if part.isdecimal()]
    return numbers[-1] if len(numbers) > 1 else -1


def _distances(rows: Tensor, others: Tensor) -> Tensor:
    """The squared distances, less the squared norm of each of `rows`."""
    return torch.addmm(others.square().sum(dim=1), rows, others.T, alpha=-2).nan_to_num_(nan=math.inf)


def _squared_errors(rows: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """The squared norms of each row's error, and of each of `others`."""
    errors, sizes = [], []
    for ours, theirs in zip(rows.split(_CHUNK_ROWS), others.split(_CHUNK_ROWS), strict=True):
        errors.append((ours.float() - theirs.float()).square().sum(dim=1))
        sizes.append(theirs.float().square().sum(dim=1))
    return torch.cat(errors), torch.cat(sizes)


def _relative(errors: Tensor, sizes: Tensor) -> Tensor:
    """Rounding may flush a row that is much smaller than the others, so their size counts too."""
    return (errors / (sizes + 0.1 * sizes.mean())).sqrt()


def _nearest_rows(rows: Tensor, others: Tensor) -> Tensor:
    """Gives each of `rows` a different one of `others`. Of the rows that want the same, the nearest gets it."""
    rows, others = rows[:, :_COMPARED_COLUMNS].double(), others[:, :_COMPARED_COLUMNS].double()
    nearest = torch.cat([_distances(part, others).argmin(dim=1) for part in rows.split(_CHUNK_ROWS)])
    losers, taken = [], set()
    wishes = nearest.tolist()
    for row in (rows - others[nearest]).norm(dim=1).argsort(stable=True).tolist():
        if wishes[row] in taken:
            losers.append(row)
        taken.add(wishes[row])
    free = torch.tensor([each for each in range(len(others)) if each not in taken], dtype=torch.long)
    distances = _distances(rows[losers], others[free])
    for index, row in enumerate(losers):
        choice = distances[index].argmin()
        nearest[row], distances[:, choice] = free[choice], math.inf
    return nearest


class _Matcher:
    def __init__(self, gguf: Checkpoint, original: Checkpoint, tolerance: Tolerance) -> None:
        self.found: Matches = {}
        self._gguf, self._original, self._tolerance = gguf, original, tolerance
        self._read = functools.lru_cache(maxsize=1)(lambda name: read_weight(gguf[name]))
        self._values: dict[str, Tensor] = {}

    def search(self, wanted: list[Oriented], weights: list[Weight]) -> None:
        for axis in (-1, -2):
            by_width: dict[int, list[Oriented]] = defaultdict(list)
            for each in wanted:
                if each not in self.found:
                    by_width[self._gguf[each.weight].shape[each.axis]].append(each)
            for width, matrices in by_width.items():
                sources = [one for each in weights if each.shape[axis] == width for one in matrices_of(each, axis)]
                for matrix, hits in self._probe(matrices, sources) if sources else ():
                    if hits and (matches := self._at_one_offset(matrix, hits) or self._row_by_row(matrix, hits)):
                        self.found[matrix] = matches
        self._values = {}

    def _rows_of(self, matrix: Oriented) -> Tensor:
        return matrix.within(self._read(matrix.weight))

    def _source_rows(self, source: Oriented) -> Tensor:
        if source.weight not in self._values:
            self._values[source.weight] = read_weight(self._original[source.weight])
        return source.within(self._values[source.weight])

    def _tolerance_of(self, matrix: Oriented, source: Oriented) -> float:
        return self._tolerance.relative(self._gguf[matrix.weight], self._original[source.weight])

    def _probe(self, matrices: list[Oriented], sources: list[Oriented]) -> Iterator[tuple[Oriented, list[_Hit]]]:
        numbers, parts = [], []
        for matrix in matrices:
            rows = self._rows_of(matrix)
            count = _PROBES if len(self._gguf[matrix.weight].shape) == 2 else _PROBES_IN_A_STACK
            numbers.append(torch.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=torch.float64).long())
            parts.append(rows[numbers[-1], :_PROBED_COLUMNS].float())
        probes = torch.cat(parts)
        experts = torch.tensor([_expert_of(each, self._gguf) for each in matrices])
        experts = experts.repeat_interleave(torch.tensor([len(each) for each in parts]))
        least, costs = torch.full([2, len(probes)], math.inf)
        places = torch.zeros(len(probes), 2, dtype=torch.long)
        for index, source in enumerate(sources):
            others = self._source_rows(source)[:, :_PROBED_COLUMNS].float()
            nearest = _distances(probes, others).argmin(dim=1)
            distances = (probes - others[nearest]).norm(dim=1)
            is_own = experts == _expert_of(source, self._original)
            cost = torch.where(is_own, distances, _PREFERENCE * distances + torch.finfo().tiny)
            is_nearer = cost < costs
            least[is_nearer], costs[is_nearer] = distances[is_nearer], cost[is_nearer]
            places[is_nearer, 0], places[is_nearer, 1] = index, nearest[is_nearer]
        results = zip(least.tolist(), probes.norm(dim=1).tolist(), places.tolist(), strict=True)
        for matrix, own in zip(matrices, numbers, strict=True):
            hits = []
            for row, (distance, size, (index, source_row)) in zip(own.tolist(), results, strict=False):
                if size > 0 and distance <= self._tolerance_of(matrix, sources[index]) * size:
                    hits.append(_Hit(row, sources[index], source_row))
            yield matrix, hits

    def _at_one_offset(self, matrix: Oriented, hits: list[_Hit]) -> list[Match]:
        (source, offset), votes = Counter((each.source, each.source_row - each.row) for each in hits).most_common(1)[0]
        rows = self._rows_of(matrix)
        others = self._source_rows(source)[max(offset, 0) : offset + len(rows)]
        if 2 * votes <= len(hits) or len(others) != len(rows):
            return []
        errors = _relative(*_squared_errors(rows, others))
        doubtful = (errors > (2 * errors.median()).clamp(max=self._tolerance_of(matrix, source))).nonzero()[:, 0]
        nearest = torch.arange(len(rows))
        if len(doubtful) > 1:
            nearest[doubtful] = doubtful[_nearest_rows(rows[doubtful], others[doubtful])]
        return self._checked(matrix, [source], nearest + offset)

    def _row_by_row(self, matrix: Oriented, hits: list[_Hit]) -> list[Match]:
        rows, sources = self._rows_of(matrix), sorted({each.source for each in hits})
        others = torch.cat([self._source_rows(each) for each in sources])
        return [] if len(others) < len(rows) else self._checked(matrix, sources, _nearest_rows(rows, others))

    def _checked(self, matrix: Oriented, sources: list[Oriented], nearest: Tensor) -> list[Match]:
        """`nearest` has a row for each row of `matrix`, counted over the `sources` in turn."""
        parts = [self._source_rows(each) for each in sources]
        others = parts[0] if len(parts) == 1 else torch.cat(parts)
        errors, sizes = _squared_errors(self._rows_of(matrix), others[index_of(as_range(nearest))])
        error = (
            _relative(errors, sizes).max() if self._tolerance.is_for_each_row else (errors.sum() / sizes.sum()).sqrt()
        )
        if not error <= max(self._tolerance_of(matrix, each) for each in sources):
            return []
        nearest, order = nearest.sort()
        matches, start = [], 0
        for source, part in zip(sources, parts, strict=True):
            is_own = (start <= nearest) & (nearest < start + len(part))
            if is_own.any():
                matches.append(Match(source, as_range(nearest[is_own] - start), as_range(order[is_own])))
            start += len(part)
        return matches


def require_most(matches: Matches, wanted: list[Oriented], gguf: Checkpoint, original: Checkpoint) -> None:
    """Refuses another model."""
    wanted = [each for each in wanted if is_layer(gguf[each.weight])]
    found = sum(each in matches for each in wanted)
    if 2 * found < max(len(wanted), 1):
        raise ValueError(
            f"{original.path}: is another model than {gguf.path}, "
            f"of whose {len(wanted)} matrices it has the values of only {found}"
        )
