"""The forward pass of transformers' stacked experts, with one matmul for each expert on only its own tokens.

transformers' eager loop does the same, but waits for the GPU several times for each expert.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from ..torch._experts import k_axis_of, stack_names


def use_sorted_experts(model: torch.nn.Module) -> None:
    for module in model.modules():
        if (names := stack_names(module)) is not None:
            module.forward = functools.partial(_forward, module, names)


def _layers(module: Any, name: str) -> list[tuple[Tensor, Tensor | None]]:
    """The weight [N, K] and the bias of each expert."""
    stack, biases = getattr(module, name), getattr(module, f"{name}_bias", None)
    weights = (stack if k_axis_of(module) == -1 else stack.mT).unbind()
    return list(zip(weights, [None] * len(weights) if biases is None else biases.unbind(), strict=True))


def _forward(module: Any, names: tuple[str, str], hidden_states: Tensor, *routing: Tensor, **named: Tensor) -> Tensor:
    # Models have several names for the experts that each token goes to, and for their weights.
    top_k_index, top_k_weights = sorted([*routing, *named.values()], key=Tensor.is_floating_point)
    first, second = (_layers(module, name) for name in names)
    activation = module._apply_gate if names[0] == "gate_up_proj" else module.act_fn
    routes = top_k_index.flatten()
    order, counts = routes.argsort(stable=True), routes.bincount().tolist()
    all_tokens = (order // top_k_index.shape[-1]).split(counts)
    all_gates = top_k_weights.reshape(-1, 1)[order].split(counts)
    mixture = torch.zeros_like(hidden_states)
    for count, tokens, gates, up, down in zip(counts, all_tokens, all_gates, first, second, strict=False):
        if count != 0:
            outputs = linear(activation(linear(hidden_states.index_select(0, tokens), *up)), *down)
            mixture.index_add_(0, tokens, (outputs * gates).to(mixture.dtype))
    return mixture
