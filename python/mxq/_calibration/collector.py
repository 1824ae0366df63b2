"""Runs the windows through one block, and collects the statistics of its layers' inputs, stage by stage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._streaming.model import Block, Call, Run, StreamedModel, call_of, next_block
from .._streaming.weights import Matrix
from .inputs import Input, InputShape, StreamShares
from .ranks import Ranks
from .trace import Trace, Use

# A sequence's first token has huge activations, and all other tokens attend to it. So this many tokens are also run as
# sequences of length one.
SINGLE_TOKENS = 1024

_CPU_BATCH_TOKENS = 2048
# A GPU needs large batches, or Python's loop over the experts would take most of the time. A token takes about this
# many bytes for each column of the widest layer.
_GPU_BYTES_PER_COLUMN = 96


@dataclass
class Batch:
    quantized: Run
    """In the model that is quantized so far. If nothing is quantized, this is the only run."""
    original: Run | None
    output: list[Any] = field(default_factory=list)
    """The original block's result, if a pass has computed it."""


class Batches:
    """This process's share of the windows, and last the single tokens, which every process runs."""

    def __init__(self, model: StreamedModel, windows: Tensor, ranks: Ranks, is_sequential: bool) -> None:
        if len(windows) < ranks.count:
            raise ValueError(f"the text fills {len(windows)} windows, too few for {ranks.count} processes")
        tokens = windows.flatten()
        singles = tokens[:: max(len(tokens) // SINGLE_TOKENS, 1)][:SINGLE_TOKENS, None]
        size = max(_batch_tokens(model) // windows.shape[1], 1)
        self.is_sequential, self._length = is_sequential, windows.shape[1]
        self.all = [
            Batch(model.start(each), model.start(each) if is_sequential else None)
            for each in (*windows[ranks.own :: ranks.count].split(size), singles)
        ]

    def sample_calls(self, tokens: int) -> Iterator[Call]:
        """The quantized model's calls for about that many tokens of the windows."""
        for batch in self.all[:-1]:
            call = call_of(batch.quantized)
            hidden = call.hidden_states()
            if tokens <= 0 or hidden is None:
                return
            yield call.for_first(max(tokens // self._length, 1)) if hidden.shape[1] == self._length else call
            tokens -= hidden.numel() // hidden.shape[-1]

    def next_block(self) -> Block | None:
        return next_block([batch.quantized for batch in self.all])

    def advance_originals(self) -> None:
        """Moves the runs of the original model past the block, which must hold the original weights."""
        for batch in self.all:
            run = batch.original or batch.quantized
            run.resume(batch.output.pop() if batch.output else call_of(run).compute())


def _batch_tokens(model: StreamedModel) -> int:
    if model.placement.device.type != "cuda":
        return _CPU_BATCH_TOKENS
    blocks = [block for block in model.blocks.values() if block is not model.head]
    widest = max((max(each.shape, default=1) for block in blocks for each in block.parameters.values()), default=1)
    # A token's input is copied for each of its experts.
    config = model.module.config.get_text_config()
    routed = (getattr(config, "num_experts_per_tok", None) or 0) * getattr(config, "hidden_size", 0) // 4
    memory = torch.cuda.get_device_properties(model.placement.device).total_memory
    return memory // (_GPU_BYTES_PER_COLUMN * max(widest, routed))


@dataclass
class CollectorOptions:
    ranks: Ranks
    budget: int
    """The most bytes that the statistics of one pass take, unless one input needs more."""
    only_diagonals: bool = False


class Collector:
    """`is_wanted` says which matrices need statistics. `originals` and `quantized` are the two sets of the weights."""

    def __init__(
        self,
        block: Block,
        batches: Batches,
        is_wanted: Callable[[Matrix], bool],
        options: CollectorOptions,
        originals: dict[str, Tensor],
        quantized: dict[str, Tensor],
    ) -> None:
        self._block, self._batches, self._options, self._is_wanted = block, batches, options, is_wanted
        self._originals, self._quantized = originals, quantized
        self._done: set[Matrix] = set()
        self._seen: set[Matrix] = set()
        self.attended: set[Matrix] = set()
        """The matrices that make queries and keys."""
        self._has_later_stage = True
        self._enough: dict[Matrix, bool] | None = None

    def passes(self) -> Iterator[list[Input]]:
        """Yields the inputs of each pass. The caller updates `quantized` before it asks for the next."""
        while self._has_later_stage:
            self._has_later_stage, self._enough = False, None
            shapes, inputs = self._pass(None)
            if inputs is not None:
                yield inputs
                inputs.clear()
            else:
                for part in _partition(shapes, self._options.budget):
                    yield (inputs := self._pass(part)[1] or [])
                    inputs.clear()
            reports = self._options.ranks.gather((self._seen, self._has_later_stage))
            self._done = self._done.union(*(seen for seen, _ in reports))
            self._has_later_stage = any(more for _, more in reports)

    def _pass(self, part: list[InputShape] | None) -> tuple[list[InputShape], list[Input] | None]:
        """Collects `part`, or else all inputs of the stage. If those exceed the budget, returns only their shapes."""
        shapes = {shape.matrices[0]: shape for shape in part or ()}
        inputs: dict[Matrix, Input] | None = {}
        *of_windows, singles = self._batches.all
        # The single tokens are few. They run the whole block, and show where the windows can stop.
        probe = self._trace(singles.quantized, self._quantized)
        self._enough = self._enough or _enough_after(probe)
        for batch in of_windows:
            trace = self._trace(batch.quantized, self._quantized)
            if part is None:
                self._register(trace.uses, shapes)
                inputs = inputs if self._fits(shapes) else None
            if inputs is not None:
                self._add(batch, trace, shapes, inputs, are_single_tokens=False)
        for others in self._options.ranks.gather(shapes):
            shapes = others | shapes
        shapes = dict(sorted(shapes.items()))
        if inputs is None or not self._fits(shapes):
            return list(shapes.values()), None
        self._add_up(shapes, inputs)
        self._add(singles, probe, shapes, inputs, are_single_tokens=True)
        return list(shapes.values()), [inputs[first] for first in shapes if inputs[first].tokens != 0]

    def _fits(self, shapes: dict[Matrix, InputShape]) -> bool:
        return len(shapes) == 1 or sum(shape.bytes for shape in shapes.values()) <= self._options.budget

    def _trace(self, run: Run, weights: dict[str, Tensor], routing: Any = None) -> Trace:
        self._block.use(weights)
        trace = Trace(call_of(run), self._is_pending, self._batches.is_sequential, self._enough, routing)
        self._seen |= {use.matrix for use in trace.uses}
        self.attended |= trace.attended
        self._has_later_stage |= trace.has_later_stage
        return trace

    def _is_pending(self, matrix: Matrix) -> bool:
        return matrix not in self._done and self._is_wanted(matrix)

    def _register(self, uses: list[Use], shapes: dict[Matrix, InputShape]) -> None:
        known = {matrix for shape in shapes.values() for matrix in shape.matrices}
        sharers: dict[Any, list[Use]] = defaultdict(list)
        for use in uses:
            if use.matrix not in known:  # A layer that adds to the stream weights its rows in its own way.
                sharers[id(use if use.addition else use.inputs)].append(use)
                known.add(use.matrix)
        for first, *others in sharers.values():
            width, adds = first.inputs.shape[1], first.addition is not None
            drift_rows = (first.matrix.rows if adds else width) if self._batches.is_sequential else 0
            matrices = tuple(use.matrix for use in (first, *others))
            shapes[first.matrix] = InputShape(
                matrices, width, 1 if self._options.only_diagonals else 2, drift_rows, adds
            )

    def _add(
        self,
        batch: Batch,
        trace: Trace,
        shapes: dict[Matrix, InputShape],
        inputs: dict[Matrix, Input],
        are_single_tokens: bool,
    ) -> None:
        original = trace
        counterparts: dict[Use, Use] = {}
        if batch.original is not None and trace.uses:
            original = self._trace(batch.original, self._originals, trace.choices)
            forms = [[(use.matrix, use.inputs.shape) for use in each.uses] for each in (trace, original)]
            if forms[0] == forms[1]:
                counterparts = dict(zip(trace.uses, original.uses, strict=True))
        if (batch.original is None or original is not trace) and not self._has_later_stage:
            batch.output = original.output
        shares = StreamShares(trace.uses)
        for use in trace.uses:
            if use.matrix in shapes:
                if use.matrix not in inputs:
                    inputs[use.matrix] = Input(shapes[use.matrix], use.inputs.device)
                inputs[use.matrix].add(use, counterparts.get(use), shares, are_single_tokens)

    def _add_up(self, shapes: dict[Matrix, InputShape], inputs: dict[Matrix, Input]) -> None:
        """Joins the sums of all processes, and turns them into means."""
        ranks, device = self._options.ranks, next(iter(self._block.parameters.values())).device
        for first, shape in shapes.items():
            if first not in inputs:
                inputs[first] = Input(shape, device)
        counts = ranks.gather([inputs[first].tokens for first in shapes])
        for first, *tokens in zip(shapes, *counts, strict=True):
            ranks.add_up(inputs[first].hessian)
            ranks.add_up(inputs[first].drift)
            inputs[first].finish_windows(sum(tokens))


def _enough_after(probe: Trace) -> dict[Matrix, bool] | None:
    """Returns None in the last stage, and if it depends on the tokens which matrices are used."""
    enough = {use.matrix: use.addition is not None for use in probe.uses}
    is_fixed = len(enough) == len(probe.uses) and all(len(use.inputs) == probe.tokens for use in probe.uses)
    return enough if is_fixed and probe.has_later_stage else None


def _partition(shapes: list[InputShape], budget: int) -> Iterator[list[InputShape]]:
    part: list[InputShape] = []
    for shape in shapes:
        if part and sum(each.bytes for each in part) + shape.bytes > budget:
            yield part
            part = []
        part.append(shape)
    yield part


def require_finite(inputs: list[Input]) -> None:
    if not inputs:
        return
    sums = torch.stack([each.amax + each.hessian.max() + each.drift.sum() for each in inputs])
    for each, is_finite in zip(inputs, sums.isfinite().tolist(), strict=True):
        if not is_finite:
            raise ValueError(f"the input of {each.shape.matrices[0].parameter} has NaN or infinite values")
