"""The matrices that the program wants quantized, and where they are in the model."""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

import torch

from .._formats import formats
from .._gguf.matching import Match, Matches, Oriented
from .._streaming.weights import Matrix, ModelWeights, Origin, Positions, as_range
from .._tensor import QuantizedTensor
from .results import join_rows


class Planned(NamedTuple):
    """mxq::io::PlannedMatrix."""

    weight: str
    matrix: int
    first_row: int
    rows: int
    cols: int
    axis: int
    format: str
    is_repacked: bool
    group: str


class Segment(NamedTuple):
    """Consecutive rows of a planned matrix, which are the rows `positions` of a Matrix of the model."""

    planned: int
    first_row: int
    positions: Positions


class Plan:
    """With `matches`, the planned matrices are those of a GGUF model, and the model that runs is its original.

    The rows of a planned matrix are then counted in the original's order, so that the solver sees whole heads.
    """

    def __init__(self, described: Sequence[Any], matches: Matches | None = None) -> None:
        self.matrices = [Planned(*fields) for fields in described]
        self._matches = [_matches_of(each, matches) for each in self.matrices]
        self._users: dict[Oriented, list[tuple[int, int, Positions]]] = defaultdict(list)
        """For each matrix of the checkpoint that runs: a planned matrix, its first row, and the rows that it takes."""
        for index, own in enumerate(self._matches):
            first = 0
            for match in own:
                self._users[match.source].append((index, first, match.source_rows))
                first += len(match.rows)
        self.weights = {source.weight for source in self._users}
        """The weights of the checkpoint that runs."""

    def made_of(self, weights: Set[str]) -> list[int]:
        """The planned matrices that take rows of these weights."""
        return [index for index, own in enumerate(self._matches) if any(each.source.weight in weights for each in own)]

    def in_output_order(self, index: int, q: QuantizedTensor) -> QuantizedTensor:
        """Puts the rows of a planned matrix in the order of the output."""
        parts = [each.rows for each in self._matches[index]]
        if len(parts) == 1 and isinstance(parts[0], range):
            return q
        return join_rows([q], torch.cat([torch.as_tensor(each) for each in parts]).argsort())

    def segments_in(self, weights: ModelWeights) -> Callable[[Matrix], list[Segment]]:
        """Returns a function that lists the segments of a Matrix, and remembers them."""
        return functools.cache(functools.partial(self._segments, weights))

    def _segments(self, weights: ModelWeights, matrix: Matrix) -> list[Segment]:
        segments = []
        for origin in weights.origins(matrix):
            for index, start, rows in self._users.get(Oriented(origin.weight, origin.axis, origin.matrix), ()):
                planned = self.matrices[index]
                first, end = (_count_below(rows, origin.first_row + each) for each in (0, len(origin.positions)))
                tile = formats[planned.format].block_rows or 1  # One tile cannot be quantized with two Hessians.
                if first < end and first % tile == 0 and (end % tile == 0 or end == planned.rows):
                    segments.append(Segment(index, start + first, _positions_of(rows[first:end], origin)))
        return segments


def _matches_of(planned: Planned, matches: Matches | None) -> list[Match]:
    own = Oriented(planned.weight, planned.axis, planned.matrix)
    if matches is None:
        return [Match(own, range(planned.first_row, planned.first_row + planned.rows), range(planned.rows))]
    can_permute = (formats[planned.format].block_rows or 1) == 1
    return matches.get(own, []) if can_permute else []


def _count_below(rows: Positions, limit: int) -> int:
    return bisect.bisect_left(rows, limit) if isinstance(rows, range) else int((rows < limit).sum())


def _positions_of(rows: Positions, origin: Origin) -> Positions:
    """Where these rows of the origin's matrix are in the model's Matrix."""
    if isinstance(rows, range):
        return origin.positions[rows.start - origin.first_row : rows.stop - origin.first_row]
    return as_range(torch.as_tensor(origin.positions)[rows - origin.first_row])
