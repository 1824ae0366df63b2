"""The matrices that the program wants quantized, and where they are in the model."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._formats import formats
from .._streaming.weights import Matrix, ModelWeights, Positions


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
    def __init__(self, described: Sequence[Any]) -> None:
        self.matrices = [Planned(*fields) for fields in described]
        self.weights = {each.weight for each in self.matrices}
        self._indices: dict[tuple[str, int, int], list[int]] = defaultdict(list)
        for index, each in enumerate(self.matrices):
            self._indices[each.weight, each.axis, each.matrix].append(index)

    def segments_in(self, weights: ModelWeights) -> Callable[[Matrix], list[Segment]]:
        """Returns a function that lists the segments of a Matrix, and remembers them."""
        return functools.cache(functools.partial(self._segments, weights))

    def _segments(self, weights: ModelWeights, matrix: Matrix) -> list[Segment]:
        segments = []
        for origin in weights.origins(matrix):
            for index in self._indices.get((origin.weight, origin.axis, origin.matrix), ()):
                planned = self.matrices[index]
                start = origin.first_row - planned.first_row
                first, end = max(start, 0), min(start + len(origin.positions), planned.rows)
                tile = formats[planned.format].block_rows or 1  # One tile cannot be quantized with two Hessians.
                if first < end and first % tile == 0 and (end % tile == 0 or end == planned.rows):
                    segments.append(Segment(index, first, origin.positions[first - start : end - start]))
        return segments
