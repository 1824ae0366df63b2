"""A transformers model whose blocks hold weights only while they are needed.

A block is an element of an outermost ModuleList, such as a decoder layer, or a single layer outside those lists, such
as the output head. The model's own `forward` runs for every batch, as a coroutine that pauses whenever it calls a
block. The caller then loads that block once, computes it for all batches, and resumes them. So whatever the model does
between its blocks stays as it is, and no code here knows an architecture.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import re
from collections.abc import Callable, Collection, Iterator, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import accelerate
import greenlet
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._checkpoint import Checkpoint
from ..transformers._config import class_of, plain_config
from .experts import use_sorted_experts
from .weights import Matrix, ModelWeights


@dataclass(frozen=True)
class Placement:
    """Where and how a model runs."""

    device: torch.device
    dtype: torch.dtype
    trust_remote_code: bool = False

    @classmethod
    def named(cls, device: str, dtype: str, config: Any, trust_remote_code: bool) -> Placement:
        """An empty `device` is a GPU if there is one.

        An empty `dtype` is bfloat16 if the device multiplies that natively and the model was saved in 16 bits, and
        otherwise float32.
        """
        try:
            found = torch.empty(0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")).device
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"--device {device}: {error}") from None
        is_native = found.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        is_native |= found.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        is_half = config.dtype in (torch.bfloat16, torch.float16)
        return cls(
            found, getattr(torch, dtype or ("bfloat16" if is_native and is_half else "float32")), trust_remote_code
        )


def config_of(folder: Path, trust_remote_code: bool) -> Any:
    if not (folder / "config.json").is_file():
        raise ValueError(f"{folder}: has no config.json, expected the folder of a transformers model")
    try:
        return plain_config(folder, {"trust_remote_code": trust_remote_code})[0]
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise ValueError(f"{folder}: the model has Python code of its own; --trust-remote-code runs it") from None


class Block:
    def __init__(self, name: str, module: torch.nn.Module, parameters: dict[str, Tensor]) -> None:
        self.name, self.module, self.parameters = name, module, parameters
        self.forward = module.forward
        self._owners: dict[int, str] = {}

    def use(self, values: dict[str, Tensor]) -> None:
        """Gives these parameters their values."""
        for name, each in values.items():
            self.parameters[name].data = each
        self._owners = {each.untyped_storage().data_ptr(): name for name, each in self.parameters.items()}

    def drop(self) -> None:
        self.use({name: _absent(each) for name, each in self.parameters.items()})

    def matrix_at(self, view: Tensor) -> Matrix | None:
        """Identifies a matrix [N, K] if it consists of whole rows of a parameter, or of its transpose."""
        name = self._owners.get(view.untyped_storage().data_ptr())
        if name is None or self.parameters[name].ndim not in (2, 3) or view.numel() == 0:
            return None
        height, width = self.parameters[name].shape[-2:]
        expert, offset = divmod(view.storage_offset(), height * width)
        is_one_row = len(view) == 1
        if view.shape[1] == width and view.stride(1) == 1 and (view.stride(0) == width or is_one_row):
            return Matrix(name, -1, expert, offset // width, len(view))
        if view.shape[1] == height and view.stride(1) == width and (view.stride(0) == 1 or is_one_row):
            return Matrix(name, -2, expert, offset, len(view))
        return None


class Call(NamedTuple):
    block: Block
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def hidden_states(self) -> Tensor | None:
        """The first argument of floats."""
        given = (*self.args, *self.kwargs.values())
        return next((each for each in given if isinstance(each, Tensor) and each.is_floating_point()), None)

    def for_first(self, count: int) -> Call:
        """This call for the first sequences of its batch, which is the first axis of each tensor of that size."""
        hidden = self.hidden_states()
        assert hidden is not None

        def cut(tensor: Tensor) -> Tensor:
            return tensor[:count] if tensor.ndim > 1 and len(tensor) == len(hidden) else tensor

        return Call(self.block, *tree_map_only(Tensor, cut, (self.args, self.kwargs)))

    def compute(self) -> Any:
        """Runs the block. A call can be repeated, even if the block changes its hidden states in place."""
        hidden = self.hidden_states()

        def fresh(value: Any) -> Any:
            return value.clone() if hidden is not None and value is hidden else value

        return self.block.forward(*map(fresh, self.args), **{key: fresh(each) for key, each in self.kwargs.items()})


class Run:
    """The forward pass of one batch. It is paused at `call`, or has ended with `result`."""

    def __init__(self, forward: Callable[[], Any]) -> None:
        self.call: Call | None = None
        self.result: Any = None
        self._coroutine = _Coroutine(lambda _: forward())
        self.resume(None)

    def resume(self, output: Any) -> None:
        """Goes on with `output` as the result of the call."""
        self.call = None
        reached = self._coroutine.switch(output)
        self.call, self.result = (None, reached) if self._coroutine.dead else (reached, None)

    def close(self) -> None:
        self.call = self.result = None
        self._coroutine.throw()


class _Coroutine(greenlet.greenlet):
    pass


def _pause(call: Call) -> Any:
    current = greenlet.getcurrent()
    if not isinstance(current, _Coroutine):  # One block calls another.
        return call.block.forward(*call.args, **call.kwargs)
    assert current.parent is not None
    return current.parent.switch(call)


class StreamedModel(contextlib.ExitStack):
    """Use it as a context manager, which ends the runs.

    A module outside the lists is a block if it is the head, or if its weight is among the `watched` weights of the
    checkpoint. All other parameters stay loaded.
    """

    def __init__(self, config: Any, checkpoint: Checkpoint, placement: Placement, watched: Set[str]) -> None:
        super().__init__()
        self.name, self.placement = checkpoint.path, placement
        self.module = _build(copy.deepcopy(config), placement)
        self.weights = ModelWeights(self.module, checkpoint, placement.device)
        self.handle_call: Callable[[Call], Any] = _pause
        self._names = self._leave_meta_device()
        self._watched = {name for name in self._names.values() if not watched.isdisjoint(self.weights.sources_of(name))}
        self.blocks = {module: self._block(name, module) for name, module in self._find_blocks("", self.module)}
        self.head = self.blocks.get(self.module.get_output_embeddings())
        self.rest = self._block("", self.module)
        """The parameters outside the blocks."""
        for block in self.blocks.values():
            block.module.forward = functools.partial(self._intercept, block)
            for name in block.parameters:
                self.rest.parameters.pop(name, None)
        self.load(self.rest)
        self._load_buffers()
        computed = self._compute_unsaved()
        self.missing = sorted(
            name for name in self._names.values() if name not in self.weights and name not in computed
        )
        """The parameters that the checkpoint lacks. They are NaN."""

    def is_watched(self, block: Block) -> bool:
        return not self._watched.isdisjoint(block.parameters)

    def is_watched_parameter(self, name: str) -> bool:
        return name in self._watched

    def require_weights(self, of_heads: bool) -> None:
        """Checkpoints of embedding models often lack the heads of their class, which calibration does not need."""
        body = {self._names[id(each)] for each in self.module.base_model.parameters()}
        missing = [name for name in self.missing if of_heads or (name in body and "pooler." not in name)]
        if missing:
            raise ValueError(f"{self.name}: {len(missing)} of the model's weights are missing, such as {missing[0]}")

    def load(self, block: Block) -> dict[str, Tensor]:
        """Gives the block its weights, and returns their exact values."""
        exact = self.weights.read(name for name in block.parameters if name in self.weights)
        block.use({name: each.to(block.parameters[name].dtype) for name, each in exact.items()})
        return exact

    def forward(self, tokens: Tensor, without_heads: bool = False) -> Any:
        inputs = {"input_ids": tokens.to(self.placement.device)}
        if self.module.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = inputs["input_ids"]
        return (self.module.base_model if without_heads else self.module)(**inputs, use_cache=False)

    def start(self, tokens: Tensor) -> Run:
        run = Run(functools.partial(self.forward, tokens))
        self.callback(run.close)
        return run

    def _intercept(self, block: Block, /, *args: Any, **kwargs: Any) -> Any:
        return self.handle_call(Call(block, args, kwargs))

    def _leave_meta_device(self) -> dict[int, str]:
        """Puts the model on its device without any weights, and returns the name of each parameter by its id."""
        in_float32 = self.module._get_dtype_plan(self.placement.dtype)
        for path, module in self.module.named_modules():
            for leaf, each in list(module.named_parameters(recurse=False)):
                is_kept = any(re.search(pattern.replace("*", ".*"), f"{path}.{leaf}") for pattern in in_float32)
                like = torch.empty(0, dtype=torch.float32 if is_kept else each.dtype, device=self.placement.device)
                setattr(module, leaf, torch.nn.Parameter(_absent(like, each.shape), requires_grad=False))
            for leaf, each in list(module.named_buffers(recurse=False)):
                setattr(module, leaf, each.to(self.placement.device))
        return {id(each): name for name, each in self.module.named_parameters()}

    def _load_buffers(self) -> None:
        buffers = dict(self.module.named_buffers())
        for name, values in self.weights.read(name for name in buffers if name in self.weights).items():
            buffers[name].data = values.to(torch.promote_types(values.dtype, buffers[name].dtype))

    def _compute_unsaved(self) -> set[str]:
        """Gives their values to the parameters that the model never saves, such as sinusoidal position tables."""
        unsaved = self.rest.parameters.keys() & set(self.module._keys_to_ignore_on_save or ())
        computed = {name for name in unsaved if name not in self.weights and name.endswith(".weight")}
        for name in computed:
            self.rest.use({name: self.rest.parameters[name].data.clone()})
            self.module._init_weights(self.module.get_submodule(name.removesuffix(".weight")))
        return computed

    def _block(self, name: str, module: torch.nn.Module) -> Block:
        return Block(name, module, {self._names[id(each)]: each for each in module.parameters()})

    def _find_blocks(self, prefix: str, parent: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
        for leaf, module in parent.named_children():
            own = [self._names[id(each)] for each in module.parameters(recurse=False)]
            is_listed = isinstance(parent, torch.nn.ModuleList) and not isinstance(module, _CONTAINERS)
            is_layer = next(module.children(), None) is None and not isinstance(module, torch.nn.Embedding)
            is_head = module is self.module.get_output_embeddings()
            if is_listed or (is_layer and (is_head or not self._watched.isdisjoint(own))):
                yield prefix + leaf, module
            else:
                yield from self._find_blocks(f"{prefix}{leaf}.", module)


_CONTAINERS = torch.nn.ModuleList, torch.nn.ModuleDict


def call_of(run: Run) -> Call:
    """The call that the run is paused at. The run must not have ended."""
    assert run.call is not None
    return run.call


def next_block(runs: Collection[Run]) -> Block | None:
    """The block that the runs are paused at, or None if they have ended."""
    blocks = {run.call and run.call.block for run in runs}
    if len(blocks) > 1:
        raise ValueError("the model calls different blocks for different inputs, so it cannot run block by block")
    return blocks.pop()


def _absent(like: Tensor, shape: torch.Size | None = None) -> Tensor:
    """Takes no memory, and makes any result NaN that is computed from it."""
    return like.new_full((), math.nan if like.is_floating_point() else 0).expand(like.shape if shape is None else shape)


def _build(config: Any, placement: Placement) -> Any:
    """Builds the model with eager experts, which work for any dtype and device, and each see only their own tokens."""
    trust = {"trust_remote_code": placement.trust_remote_code}
    model_class = class_of(config, trust)
    options = {"dtype": placement.dtype, "experts_implementation": "eager"}
    with accelerate.init_empty_weights(include_buffers=False):
        is_auto = hasattr(model_class, "from_config")
        model = (
            model_class.from_config(config, **options, **trust)
            if is_auto
            else model_class._from_config(config, **options)
        )
    if model.main_input_name != "input_ids":
        raise ValueError(f"the model takes {model.main_input_name}, expected a model of text")
    text_config = model.config.get_text_config()
    if getattr(text_config, "pad_token_id", None) is None:
        text_config.pad_token_id = -1  # A reward model takes a batch only if it knows which tokens are padding.
    use_sorted_experts(model)
    return model.eval()
