"""Presents a quantized GGUF model under the names and shapes of its original, so that transformers can run it."""

from __future__ import annotations

import functools
from collections import defaultdict

import torch
from torch import Tensor

from .._checkpoint import Checkpoint, CheckpointError, Weight
from .._streaming.computed import ComputedCheckpoint, ComputedWeight, read_weight
from .._streaming.weights import index_of
from .matching import Match, Matches, Oriented, Tolerance, is_layer, is_matrix, match_rows, matrices_of, require_most

# Calibration moves a matrix of 4-bit weights by up to half its norm, and an unimportant row by several times its norm.
# Unrelated matrices are 1.4 norms apart.
_TOLERANCE = Tolerance(lambda *_: 0.75, is_for_each_row=False)


def overlay(gguf: Checkpoint, original: Checkpoint) -> Checkpoint:
    """The original, with the rows of its matrices replaced by those of `gguf`. Its vectors, such as norms, stay."""
    if gguf.faults:
        raise CheckpointError(gguf.faults[0])
    changes: dict[str, list[tuple[Oriented, Match]]] = defaultdict(list)
    for matrix, matches in _find_all(gguf, original).items():
        for match in matches:
            changes[match.source.weight].append((matrix, match))
    read = functools.lru_cache(maxsize=2)(lambda name: read_weight(gguf[name]))

    def compute(source: str) -> Tensor:
        values = read_weight(original[source]).to(torch.float32, copy=True)
        for matrix, match in changes[source]:
            rows = matrix.within(read(matrix.weight))[index_of(match.rows)]
            match.source.within(values)[index_of(match.source_rows)] = rows.float()
        return values

    def replaced(weight: Weight) -> Weight:
        source = weight.name if weight.name in changes else _find_twin(weight, original, list(changes))
        if source is None:
            return weight
        return ComputedWeight(weight.name, weight.shape, "F32", functools.partial(compute, source), weight.convention)

    return ComputedCheckpoint(gguf.path, map(replaced, original.values()))


def _find_all(gguf: Checkpoint, original: Checkpoint) -> Matches:
    for weight in gguf.values():
        if weight.convention == "gguf" and not is_matrix(weight):
            raise ValueError(f"{gguf.path}: {weight.name} is {weight.format} {weight.shape}, which mxq cannot score")
    wanted = [each for weight in filter(is_matrix, gguf.values()) for each in matrices_of(weight, -1)]
    matches = match_rows(gguf, wanted, original, _TOLERANCE)
    require_most(matches, wanted, gguf, original)
    transposed = [each._replace(axis=-2) for each in wanted if each not in matches]
    matches |= match_rows(gguf, transposed, original, _TOLERANCE)
    for each in transposed:
        weight = gguf[each.weight]
        if each not in matches and (weight.convention == "gguf" or is_layer(weight)):
            raise ValueError(
                f"{gguf.path}: {weight.name} is no rearranged weight of {original.path}; score it with llama-perplexity"
            )
    _require_distinct(matches, gguf)
    return matches


def _require_distinct(matches: Matches, gguf: Checkpoint) -> None:
    """Equal matrices of one layer cannot be told apart, unless they are experts, which have numbers."""
    owners: dict[tuple[Oriented, int], Oriented] = {}
    for matrix, own in matches.items():
        for match in own if is_layer(gguf[matrix.weight]) else ():
            if owners.setdefault((match.source, int(match.source_rows[0])), matrix) != matrix:
                raise ValueError(
                    f"{gguf.path}: {matrix.weight} cannot be placed, since the original has the values of "
                    f"{match.source.weight} more than once; score it with llama-perplexity"
                )


def _find_twin(weight: Weight, original: Checkpoint, changed: list[str]) -> str | None:
    """A checkpoint may hold a tied head twice, where the GGUF model has it once."""
    if not is_matrix(weight) or any(map(str.isdecimal, weight.name.split("."))):
        return None
    alike = (name for name in changed if original[name].shape == weight.shape)
    return next((name for name in alike if torch.equal(read_weight(original[name]), read_weight(weight))), None)
