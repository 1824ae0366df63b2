"""Watches one execution of a block, and keeps what the statistics need of it.

A matrix is *pending* until it is quantized. Its input is final only if no other pending matrix has fed into it. So the
trace follows which matrices each tensor was computed from. That orders the layers of any block into stages: in Llama,
q, k and v; then o; then gate and up; then down. It also shows which layers add to the residual stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._streaming.hooks import ATTENTION_FUNCTIONS, Matmul, find_matmul
from .._streaming.model import Call
from .._streaming.weights import Matrix

_ADDITIONS = {"add", "add_", "__add__", "__radd__", "__iadd__"}
_IN_PLACE_OPERATORS = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__setitem__"}
# The functions with which a router chooses experts.
_CHOICES = {"topk", "argmax", "argsort", "sort", "max"}


class Addition(NamedTuple):
    """The residual stream gets a branch added. All three tensors are [tokens, width]."""

    stream: Tensor
    branch: Tensor
    inverse_rms: Tensor
    """Of the sum, [tokens, 1]."""


@dataclass(eq=False)
class Use:
    """One matmul on a pending matrix whose input is final."""

    matrix: Matrix
    inputs: Tensor
    """[rows, K]. Matrices with the same input have the same object here."""
    is_batched: bool
    outputs: Tensor | None = None
    """[rows, N], kept only if N is the width of the residual stream."""
    addition: Addition | None = None
    """Set if the outputs reach the residual stream through no other matrix."""
    tokens: Tensor | None = None
    """For an expert: the token of each row."""
    gates: Tensor | None = None
    """For an expert: the router's weight for each row, [rows, 1]."""
    mixture: Tensor | None = None
    """For an expert: the weighted sum of all experts' outputs."""


class _Ancestry(NamedTuple):
    is_final: bool = True
    producers: frozenset[int] = frozenset()
    """The latest matmuls that the tensor comes from: indices of uses, or else -1. The residual stream has none."""


_UNTOUCHED = _Ancestry()


class _Enough(Exception):
    pass


class Trace(TorchFunctionMode):
    """Runs `call` on construction.

    is_pending     Says which matrices to watch.
    is_sequential  If false, every input counts as final.
    enough         Ends the execution once these matrices are recorded. Each says whether it adds to the stream.
    routing        The `choices` of another trace. Experts then get the same tokens as they did there.
    """

    def __init__(
        self,
        call: Call,
        is_pending: Callable[[Matrix], bool],
        is_sequential: bool,
        enough: dict[Matrix, bool] | None = None,
        routing: list[Any] | None = None,
    ) -> None:
        super().__init__()
        self.uses: list[Use] = []
        self.choices: list[Any] = []
        self.attended: set[Matrix] = set()
        """The matrices of those uses that make queries and keys."""
        self.has_later_stage = False
        """Whether a pending matrix had an input that is not final."""
        self.output: list[Any] = []
        """The block's result, if it ran to its end, on its own routing and with all its GEMMs."""
        hidden = call.hidden_states()
        self._width: int = 0 if hidden is None else hidden.shape[-1]
        self.tokens: int = 0 if hidden is None else hidden.numel() // self._width
        self._block, self._is_pending, self._is_sequential = call.block, is_pending, is_sequential
        self._awaited = dict(enough) if enough else None
        self._routing = iter(routing or ())
        self._is_exact = not routing
        self._token = object()
        self._inputs: dict[Any, tuple[Tensor, Tensor]] = {}
        try:
            with self:
                result = call.compute()
            self.output = [result] if self._is_exact else []
        except _Enough:
            pass
        self._inputs.clear()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if matmul := find_matmul(self._block, name, args):
            return self._multiply(matmul, args[matmul.position], lambda: function(*args, **kwargs))
        if not self._is_sequential:
            return function(*args, **kwargs)
        if name in _ADDITIONS and (pair := self._stream_and_branch(args)):
            return self._add(*pair, lambda: function(*args, **kwargs))
        for each in args[: ATTENTION_FUNCTIONS.get(name, 0)]:
            self.attended |= {self.uses[at].matrix for at in self._ancestry_of(each).producers if at >= 0}
        if name == "index_add_" and len(args) == 4:
            self._mix(*args)
        result = function(*args, **kwargs)
        if name in _CHOICES and not all(each.is_floating_point() for each in _tensors([result])):
            result = self._choose(result, args[0])
        self._inherit(name, (*args, *kwargs.values()), result)
        return result

    def _ancestry_of(self, tensor: Tensor) -> _Ancestry:
        token, ancestry = getattr(_base(tensor), "_mxq_ancestry", (None, _UNTOUCHED))
        return ancestry if token is self._token else _UNTOUCHED

    def _mark(self, tensor: Tensor, ancestry: _Ancestry) -> None:
        """Views share the mark of their base, so a change in place reaches all of them."""
        vars(_base(tensor))["_mxq_ancestry"] = self._token, ancestry

    def _inherit(self, name: str, given: tuple[Any, ...], result: Any) -> None:
        is_in_place = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
        if not is_in_place and (not isinstance(result, (Tensor, tuple, list)) or isinstance(result, torch.Size)):
            return
        sources = list(_tensors(given))
        joined = _UNTOUCHED
        for parent in map(self._ancestry_of, sources):
            if joined is _UNTOUCHED:
                joined = parent
            elif parent is not _UNTOUCHED:
                joined = _Ancestry(joined.is_final and parent.is_final, joined.producers | parent.producers)
        for each in sources[:1] if is_in_place else _tensors([result]):
            if is_in_place or not sources or _base(each) is not _base(sources[0]):
                self._mark(each, joined)

    def _multiply(self, matmul: Matmul, inputs: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        is_final = self._ancestry_of(inputs).is_final
        pending = [self._is_pending(matrix) for matrix in matmul.matrices]
        self.has_later_stage |= any(pending) and not is_final
        uses = {}
        for index, (matrix, rows) in enumerate(zip(matmul.matrices, matmul.rows_of(inputs), strict=True)):
            if pending[index] and is_final:
                identity = inputs.data_ptr(), inputs.stride(), rows.shape, inputs._version, index
                if identity not in self._inputs:  # The copy is safe from changes, and the original keeps its address.
                    self._inputs[identity] = rows.clone(), inputs
                uses[index] = Use(matrix, self._inputs[identity][0], matmul.is_batched)
        self.uses += uses.values()
        self._check_off([use.matrix for use in uses.values()], has_added=False)
        if self._can_skip(matmul, inputs, pending, has_use=bool(uses)):
            self._is_exact = False
            result = inputs.new_zeros(*inputs.shape[:-1], matmul.matrices[0].rows)
        else:
            result = compute()
        if self._is_sequential:
            for index, use in uses.items():
                use.outputs = matmul.rows_of(result)[index].clone() if use.matrix.rows == self._width else None
            producers = frozenset([-1, *range(len(self.uses) - len(uses), len(self.uses))])
            self._mark(result, _Ancestry(is_final and not any(pending), producers))
        return result

    def _can_skip(self, matmul: Matmul, inputs: Tensor, pending: list[bool], has_use: bool) -> bool:
        """An execution cannot end among the experts, so it skips those of their GEMMs that no statistics depend on."""
        is_expert = inputs.ndim == 2 and not matmul.is_transposed and len(inputs) != self.tokens
        may_add_to_stream = has_use and matmul.matrices[0].rows == self._width and self._ancestry_of(inputs).producers
        return self._is_sequential and is_expert and all(pending) and not may_add_to_stream and bool(self.choices)

    def _stream_and_branch(self, args: tuple[Any, ...]) -> tuple[Tensor, Tensor] | None:
        if len(args) != 2 or not all(isinstance(each, Tensor) and each.ndim > 1 for each in args):
            return None
        if any(each.shape[-1] != self._width or each.numel() != self.tokens * self._width for each in args):
            return None
        are_branches = [bool(self._ancestry_of(each).producers) for each in args]
        return None if are_branches[0] == are_branches[1] else (args[are_branches[0]], args[are_branches[1]])

    def _add(self, stream: Tensor, branch: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        is_final = self._ancestry_of(stream).is_final and self._ancestry_of(branch).is_final
        uses = [use for use in self._uses_behind(branch) if use.tokens is not None or len(use.inputs) == self.tokens]
        before = [each.reshape(-1, self._width).to(torch.float32, copy=True) for each in (stream, branch) if uses]
        result = compute()
        self._mark(result, _Ancestry(is_final))
        if uses:
            squares = result.reshape(-1, self._width).float().square().mean(dim=1, keepdim=True)
            addition = Addition(before[0], before[1], squares.rsqrt().nan_to_num(nan=torch.nan, posinf=0))
            for use in uses:
                use.addition = addition
            self._check_off([use.matrix for use in uses], has_added=True)
        return result

    def _mix(self, mixture: Tensor, _dim: int, tokens: Tensor, weighted: Tensor) -> None:
        """An expert's outputs, times the router's weights, are added to the rows of their tokens."""
        for use in self._uses_behind(weighted):
            assert use.outputs is not None
            if use.outputs.shape == weighted.shape and mixture.shape == (self.tokens, self._width):
                outputs = use.outputs.float()
                gates = torch.linalg.vecdot(weighted.float(), outputs) / torch.linalg.vecdot(outputs, outputs)
                use.tokens, use.gates, use.mixture = tokens, gates.nan_to_num(0, 0, 0)[:, None], mixture

    def _uses_behind(self, tensor: Tensor) -> list[Use]:
        uses = (self.uses[index] for index in self._ancestry_of(tensor).producers if index >= 0)
        return [use for use in uses if use.outputs is not None]

    def _choose(self, result: Any, scores: Tensor) -> Any:
        if not scores.is_floating_point():
            return result
        if not self._ancestry_of(scores).is_final:  # Nor will the experts' inputs be final.
            self.has_later_stage = True
            raise _Enough
        given = next(self._routing, result)
        is_alike = [each.shape for each in _tensors([given])] == [each.shape for each in _tensors([result])]
        result = given if is_alike else result
        # The model may change its choice in place, as it does to normalize the router's weights.
        self.choices.append(
            result.clone() if isinstance(result, Tensor) else type(result)([*map(Tensor.clone, result)])
        )
        return result

    def _check_off(self, matrices: list[Matrix], has_added: bool) -> None:
        if self._awaited is None:
            return
        for matrix in matrices:
            if self._awaited.get(matrix) is has_added:
                del self._awaited[matrix]
        if not self._awaited:
            raise _Enough


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (tuple, list)):
            yield from _tensors(value)
