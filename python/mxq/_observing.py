"""Shows what each matrix of a running model is multiplied by.

It watches PyTorch's products, not modules, so that it sees Linear layers, GPT-2's Conv1D and stacks of experts alike.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode

Observer: TypeAlias = Callable[[torch.Tensor, torch.Tensor], None]
"""Takes a matrix [N, K] that lies in a parameter, and its input [..., K]."""

# Where the activations stand among the arguments. The weights follow them.
_PRODUCTS = {"linear": 0, "matmul": 0, "__matmul__": 0, "mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}


class _ReachedHead(Exception):
    """The logits are large, and of no use here."""


class _Watch(TorchFunctionMode):
    def __init__(self, model: Any, observe: Observer) -> None:
        super().__init__()
        self.observe = observe
        self.storages = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
        self.tables = {each.weight.data_ptr() for each in model.modules() if isinstance(each, torch.nn.Embedding)}
        head = model.get_output_embeddings()
        self.head = head.weight.data_ptr() if isinstance(head, torch.nn.Linear) else None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        operands = list(args[_PRODUCTS[name] :][:2]) if name in _PRODUCTS else []
        if len(operands) == 2 and operands[1].ndim > 1 and operands[1].untyped_storage().data_ptr() in self.storages:
            inputs, weights = operands
            self._show(weights if name == "linear" else weights.mT, inputs)
        return function(*args, **(kwargs or {}))

    def _show(self, weights: torch.Tensor, inputs: torch.Tensor) -> None:
        # A table that is tied to the head is looked up too, which the head's inputs say nothing about.
        if weights.ndim == 2 and weights.data_ptr() not in self.tables:
            self.observe(weights, inputs)
        elif weights.ndim == inputs.ndim == 3 and len(weights) == len(inputs):
            for matrix, rows in zip(weights, inputs, strict=True):
                self.observe(matrix, rows[rows.any(dim=1)])  # Tokens that were routed elsewhere are zeros.
        if weights.data_ptr() == self.head:
            raise _ReachedHead


def run_observed(model: Any, tokens: torch.Tensor, observe: Observer) -> None:
    """Runs a batch of tokens through the model, up to its output head."""
    inputs = {"input_ids": tokens.to(model.device)}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    with contextlib.suppress(_ReachedHead), _Watch(model, observe):
        model(**inputs, use_cache=False)
