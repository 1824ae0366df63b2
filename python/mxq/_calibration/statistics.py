"""The file of statistics, in the format that docs/gptq.md describes."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from .. import _native
from .._checkpoint import Checkpoint
from .._streaming.weights import ModelWeights
from .inputs import Input


def _covering(groups: dict[range, str], rows: int) -> list[tuple[int, str | None]]:
    """Lists (rows, input) for all rows, in order. Rows in no group get None; of overlapping groups the first counts."""
    listed: list[tuple[int, str | None]] = []
    end = 0
    for group in sorted(groups, key=lambda each: each.start):
        if group.start >= end:
            listed += [(group.start - end, None), (len(group), groups[group])]
            end = group.stop
    return [each for each in [*listed, (rows - end, None)] if each[0] != 0]


class StatisticsWriter:
    """Collects the Hessians of a model's inputs, and writes them under the names that the checkpoint has.

    A safetensors header must list every tensor before the data, and the Hessians need not fit in memory together. So
    each one waits in `spool`, a temporary file, until `finish`.
    """

    def __init__(self, spool: IO[bytes], checkpoint: Checkpoint, weights: ModelWeights) -> None:
        self._spool, self._checkpoint, self._weights = spool, checkpoint, weights
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._offsets: dict[str, int] = {}  # Into the spool.
        self._tokens: dict[str, int] = {}
        self._axes: dict[str, int] = {}
        self._inputs: dict[tuple[str, int], dict[range, str]] = defaultdict(dict)  # By matrix, and by its rows.

    def write(self, collected: Input) -> None:
        """Keeps the Hessian under the name of its first matrix. A matrix that has a Hessian already keeps that."""
        name = None
        for origin in (each for matrix in collected.shape.matrices for each in self._weights.origins(matrix)):
            shape = self._checkpoint[origin.weight].shape
            rows = range(origin.first_row, origin.first_row + len(origin.positions))
            inputs = self._inputs[origin.weight, origin.matrix]
            if self._axes.setdefault(origin.weight, origin.axis) == origin.axis and rows not in inputs:
                label = f"{origin.weight}.{origin.matrix}" if len(shape) == 3 else origin.weight
                name = name or (label if len(rows) == shape[-3 - origin.axis] else f"{label}[{rows.start}:{rows.stop}]")
                inputs[rows] = name
        if name is not None:
            self.shapes[name], self._offsets[name] = tuple(collected.hessian.shape), self._spool.tell()
            self._spool.write(collected.hessian.cpu().numpy().data)
            self._tokens[name] = collected.tokens

    def finish(self, output: Path, sources: Sequence[Path], may_replace: bool) -> int:
        """Writes `output`, as private as its `sources`, and returns the number of weights that have statistics."""
        if not self._axes:
            raise ValueError("the model multiplied the text by none of the matrices in its files")
        sums = {name: found for name, weight in self._checkpoint.items() if (found := weight._native.sums())}
        weights: dict[str, Any] = {name: self._entry(name) | {"checksum": sums[name][0]} for name in sorted(self._axes)}
        has_groups = any(isinstance(each, list) for entry in weights.values() for each in entry["inputs"])
        description = {
            "version": 2 if has_groups else 1,  # Only groups of rows need a newer reader.
            "weights": weights,
            "tokens": self._tokens,
            "digests": {name: digest for name, (_, digest) in sums.items()},
        }
        metadata = {"mxq.calibration": json.dumps(description, sort_keys=True)}
        _native.write_float_tensors(output, self.shapes, self._read_back, metadata, sources, may_replace)
        return len(weights)

    def _entry(self, name: str) -> dict[str, Any]:
        weight, axis = self._checkpoint[name], self._axes[name]
        inputs: list[Any] = []
        for matrix in range(math.prod(weight.shape[:-2])):
            groups = _covering(self._inputs[name, matrix], weight.shape[-3 - axis])
            inputs.append(groups[0][1] if len({each for _, each in groups}) == 1 else groups)
        fingerprints = "".join(f"{each:016x}" for each in weight._native.fingerprints(axis))
        return {"shape": weight.shape, "axis": axis, "inputs": inputs, "fingerprints": fingerprints}

    def _read_back(self, name: str) -> bytes:
        self._spool.seek(self._offsets[name])
        return self._spool.read(4 * math.prod(self.shapes[name]))
