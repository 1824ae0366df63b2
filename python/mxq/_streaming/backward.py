"""Backpropagates through a StreamedModel, with one block's weights and activations in memory at a time."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from typing import IO, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from .model import Block, Call, StreamedModel


class BlockwiseBackward:
    """After `install`, the model's forward pass writes each block's inputs to `spool`, and keeps nothing else.

    The backward pass computes each block again, inside the context `watch(block)`, and then calls `after_block`.
    """

    def __init__(
        self,
        model: StreamedModel,
        spool: IO[bytes],
        watch: Callable[[Block], contextlib.AbstractContextManager[Any]],
        after_block: Callable[[], None],
    ) -> None:
        self.model, self.watch, self.after_block = model, watch, after_block
        self._spool = spool

    def install(self) -> None:
        self.model.handle_call = self._record

    def store(self, tensors: tuple[Tensor, ...]) -> Callable[[], list[Tensor]]:
        """Returns a function that reads the tensors back."""
        start = self._spool.seek(0, io.SEEK_END)
        buffer = io.BytesIO()
        torch.save([each.detach() for each in tensors], buffer)
        size = self._spool.write(buffer.getbuffer())

        def read() -> list[Tensor]:
            self._spool.seek(start)
            return list(torch.load(io.BytesIO(self._spool.read(size)), weights_only=True))

        return read

    def _record(self, call: Call) -> Any:
        step = _Step(self, call)
        # No weight needs a gradient, so the first block needs another reason to be in the graph.
        outputs = _Recomputed.apply(step, torch.empty(0, requires_grad=True), *step.inputs.take())
        return step.outputs.filled(outputs)


class _Nest:
    """Nested arguments or results, from which the tensors that `is_taken` selects can be taken out."""

    def __init__(self, nest: Any, is_taken: Callable[[Tensor], bool]) -> None:
        self._leaves, self._structure = tree_flatten(nest)
        self._places = [at for at, each in enumerate(self._leaves) if isinstance(each, Tensor) and is_taken(each)]

    def take(self) -> tuple[Tensor, ...]:
        tensors = tuple(self._leaves[at] for at in self._places)
        for at in self._places:
            self._leaves[at] = None
        return tensors

    def filled(self, tensors: Any) -> Any:
        given = dict(zip(self._places, tensors, strict=True))
        return tree_unflatten([given.get(at, each) for at, each in enumerate(self._leaves)], self._structure)


class _Step:
    """One call of a block. Other arguments than tensors stay the same objects, since blocks may share state in them."""

    def __init__(self, owner: BlockwiseBackward, call: Call) -> None:
        self.owner, self.block = owner, call.block
        self._given = {key: each for key, each in (*enumerate(call.args), *call.kwargs.items())}
        self._positional = len(call.args)
        self._varying = [key for key, each in self._given.items() if isinstance(each, Tensor) and each.requires_grad]
        self.inputs = _Nest({key: self._given[key] for key in self._varying}, lambda _: True)
        self._given |= dict.fromkeys(self._varying)
        self.outputs = _Nest(None, Tensor.is_floating_point)

    def compute(self, inputs: Any) -> tuple[Tensor, ...]:
        given = self._given | self.inputs.filled(inputs)
        args = tuple(given.pop(index) for index in range(self._positional))
        self.outputs = _Nest(Call(self.block, args, given).compute(), Tensor.is_floating_point)
        return self.outputs.take()


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, step: _Step, _anchor: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.step, context.read_inputs = step, step.owner.store(inputs)
        step.owner.model.load(step.block)
        outputs = step.compute(inputs)
        step.block.drop()
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        step = context.step
        inputs = [each.requires_grad_() for each in context.read_inputs()]
        step.owner.model.load(step.block)
        with torch.enable_grad(), step.owner.watch(step.block):
            outputs = step.compute(inputs)
        pairs = [pair for pair in zip(outputs, gradients, strict=True) if pair[0].requires_grad]
        if pairs:
            torch.autograd.backward(*zip(*pairs, strict=True))
        step.block.drop()
        step.owner.after_block()
        return None, None, *(each.grad for each in inputs)
