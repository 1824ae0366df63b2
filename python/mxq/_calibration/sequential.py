"""Quantizes one block: each layer on the inputs that it gets from the layers which are quantized before it."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from .._formats import formats
from .._streaming.hooks import CacheHook
from .._streaming.model import Block, StreamedModel, call_of
from .._streaming.weights import Matrix, Positions, index_of
from .collector import Batches, Collector, CollectorOptions, require_finite
from .heads import head_size, output_hessians
from .inputs import Input
from .plan import Plan, Segment
from .results import BlockResult, Piece
from .solver import Part, Problem, solve
from .threads import on_threads

# Processes share a layer in whole heads, and in runs of this many rows, which are whole tiles in every format.
_SHARED_ROWS = 128
_HEAD_TOKENS = 4096


class LoadedBlock:
    """A block with its original weights, and with a second set of them that is being quantized."""

    def __init__(
        self, model: StreamedModel, block: Block, batches: Batches, plan: Plan, options: CollectorOptions
    ) -> None:
        self._model, self._block, self._batches, self._plan, self._options = model, block, batches, plan, options
        self._segments = plan.segments_in(model.weights)
        self._head_size = head_size(model.module.config)
        self._of_heads: dict[Matrix, Tensor] = {}
        exact = model.load(block)
        self._exact = {name: each for name, each in exact.items() if model.is_watched_parameter(name)}
        self._originals = {name: block.parameters[name].data for name in self._exact}
        self._quantized = {name: each.clone() for name, each in self._originals.items()}

    def quantize(self, scale_of: Callable[[int], float]) -> BlockResult:
        """`scale_of` gives the scale that a planned matrix must have."""
        for name, values in self._exact.items():
            if values.numel() != 0 and not all(map(math.isfinite, values.aminmax())):
                raise ValueError(f"{name} holds a NaN or an infinity; repair it, or leave it out with --exclude")
        result, ranks = BlockResult(), self._options.ranks
        collector = Collector(
            self._block, self._batches, self._is_planned, self._options, self._originals, self._quantized
        )
        sources = {source for name in self._exact for source in self._model.weights.sources_of(name)}
        indices = self._plan.made_of(sources)
        with ThreadPoolExecutor(1) as reader:  # The scales come from the files, while the first pass runs.
            scales = reader.submit(lambda: {index: scale_of(index) for index in indices})
            for inputs in collector.passes():
                require_finite(inputs)
                self._note_ranges(inputs, result)
                self._block.use(self._quantized)
                attended = collector.attended & {matrix for each in inputs for matrix in each.shape.matrices}
                self._of_heads = output_hessians(self._batches.sample_calls(_HEAD_TOKENS), attended, self._head_size)
                pieces = [piece for share in ranks.gather(self._solve(inputs, scales.result())) for piece in share]
                self.apply(pieces)
                result.pieces += pieces
        return result

    def apply(self, pieces: list[Piece]) -> None:
        """Puts quantized rows into the second set of weights."""

        def put(piece: Piece, threads: int) -> None:
            target = piece.matrix.within(self._quantized[piece.matrix.parameter])
            values = torch.empty(piece.rows.shape, dtype=target.dtype, pin_memory=target.is_cuda)
            piece.rows.dequantize(out=values, threads=threads)
            target[index_of(self._positions_of(piece))] = values.to(target.device, non_blocking=True)

        on_threads(put, pieces)

    def advance(self, measures_cache: bool) -> dict[str, tuple[float, float]]:
        """Moves all runs past the block, and drops its weights. Returns the ranges of its keys and values, if asked."""
        ranges: dict[str, Tensor] = {}

        def measure(module: str, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            found = torch.stack([keys.abs().max(), values.abs().max()]).float().cpu()
            ranges[module] = torch.maximum(ranges.get(module, found), found)
            return keys, values

        self._block.use(self._originals)
        self._batches.advance_originals()
        self._block.use(self._quantized)
        for batch in self._batches.all:
            with CacheHook(self._block, self._model.weights, measure) if measures_cache else contextlib.nullcontext():
                output = call_of(batch.quantized).compute()
            batch.quantized.resume(output)
        self._block.drop()
        reports = self._options.ranks.gather(ranges) if measures_cache else []
        widest = {module: torch.stack([each[module] for each in reports]).amax(dim=0) for module in ranges}
        return {module: (float(keys), float(values)) for module, (keys, values) in widest.items()}

    def _positions_of(self, piece: Piece) -> Positions:
        segments = (each for each in reversed(self._segments(piece.matrix)) if each.planned == piece.planned)
        segment = next(each for each in segments if each.first_row <= piece.first_row)
        return segment.positions[piece.first_row - segment.first_row :][: piece.rows.shape[0]]

    def _is_planned(self, matrix: Matrix) -> bool:
        return matrix.parameter in self._exact and bool(self._segments(matrix))

    def _note_ranges(self, inputs: list[Input], result: BlockResult) -> None:
        reports: list[Any] = self._options.ranks.gather(
            torch.stack([each.amax for each in inputs]).tolist() if inputs else []
        )
        for one, *maxima in zip(inputs, *reports, strict=True):
            for segment in (segment for matrix in one.shape.matrices for segment in self._segments(matrix)):
                result.input_amax[segment.planned] = max(result.input_amax.get(segment.planned, 0), *maxima)
                result.tokens[segment.planned] = one.tokens

    def _solve(self, inputs: list[Input], scales: dict[int, float]) -> list[Piece]:
        """Solves this process's share: whole inputs if there are many, as of experts, and otherwise rows of each."""
        ranks = self._options.ranks
        shares_rows = len(inputs) < 2 * ranks.count
        problems, places = [], []
        for one in inputs if shares_rows else inputs[ranks.own :: ranks.count]:
            by_format: dict[str, list[tuple[Matrix, Segment]]] = defaultdict(list)
            for matrix in one.shape.matrices:
                for whole in self._segments(matrix):
                    planned = self._plan.matrices[whole.planned]
                    segment = self._own_rows(whole) if shares_rows else whole
                    if not planned.is_repacked and len(segment.positions) != 0:
                        by_format[planned.format].append((matrix, segment))
            for format, members in by_format.items():
                parts = [self._part(matrix, segment, scales[segment.planned]) for matrix, segment in members]
                problems.append(Problem(one, format, parts))
                places += members
        solved = [rows for parts in solve(problems) for rows in parts]
        return [Piece(matrix, *segment[:2], rows) for (matrix, segment), rows in zip(places, solved, strict=True)]

    def _own_rows(self, segment: Segment) -> Segment:
        unit = math.lcm(_SHARED_ROWS, self._head_size or 1)
        ranks, runs = self._options.ranks, math.ceil(len(segment.positions) / unit)
        first, end = (runs * rank // ranks.count * unit for rank in (ranks.own, ranks.own + 1))
        return Segment(segment.planned, segment.first_row + first, segment.positions[first:end])

    def _part(self, matrix: Matrix, segment: Segment, scale: float) -> Part:
        rows, size, of_heads = segment.positions, self._head_size, None
        has_tiles = (formats[self._plan.matrices[segment.planned].format].block_rows or 1) > 1
        if (
            matrix in self._of_heads
            and isinstance(rows, range)
            and rows.start % size == rows.stop % size == 0
            and not has_tiles
        ):
            of_heads = self._of_heads[matrix][rows.start // size : rows.stop // size]
        return Part(matrix.within(self._exact[matrix.parameter])[index_of(rows)], rows, scale, of_heads)
