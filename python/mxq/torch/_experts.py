"""The experts of a mixture of experts, with packed weights."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._options import QuantizeOptions
from . import _products
from ._layers import own_parameter
from ._weight import PackedWeight

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up


def stack_names(module: torch.nn.Module) -> tuple[str, str] | None:
    """The names of the two stacks, if `module` follows transformers' interface for experts and holds nothing else."""
    if not hasattr(module, "_apply_gate") or getattr(module, "has_post_expert_norm", False):
        return None
    names = "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj", "down_proj"
    own = {name.removesuffix("_bias") for name in module.state_dict()}
    return names if own == set(names) and not list(module.buffers()) else None


def k_axis_of(module: torch.nn.Module) -> int:
    """The K axis of the stacks of one of transformers' modules of experts."""
    return -2 if getattr(module, "is_transposed", False) else -1


class Experts(torch.nn.Module):
    """Two grouped GEMMs with an activation function between them.

    The weights are stacks [E, N, K] or [E, K, N] whose blocks run along K, and the biases are [E, N]. `activation`
    turns the result of the first GEMM into the input of the second. The default is SwiGLU, with the gate first.
    """

    down_proj: PackedWeight

    def __init__(
        self,
        gate_up_proj: PackedWeight,
        down_proj: PackedWeight,
        gate_up_proj_bias: Tensor | None = None,
        down_proj_bias: Tensor | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
        first_name: str = "gate_up_proj",
    ) -> None:
        super().__init__()
        if gate_up_proj.ndim != 3 or down_proj.ndim != 3 or gate_up_proj.shape[0] != down_proj.shape[0]:
            raise ValueError("mxq: expected two stacks with the same number of experts")
        self.num_experts, self.activation, self.first_name = down_proj.shape[0], activation, first_name
        for name, weight, bias in (
            (first_name, gate_up_proj, gate_up_proj_bias),
            ("down_proj", down_proj, down_proj_bias),
        ):
            self.add_module(name, weight)
            self.register_parameter(f"{name}_bias", own_parameter(bias))

    @classmethod
    def from_experts(
        cls,
        experts: torch.nn.Module,
        format: str,
        *,
        activations: str | None = None,
        **options: Unpack[QuantizeOptions],
    ) -> Experts:
        """A quantized copy of the experts of a transformers model, such as Granite, Qwen, Mixtral or gpt-oss."""
        if (names := stack_names(experts)) is None:
            raise TypeError(f"mxq: experts is a {type(experts).__name__}, expected a module with two stacks of experts")
        axis = k_axis_of(experts)
        first, second = (
            PackedWeight.quantize(getattr(experts, name), format, axis=axis, activations=activations, **options)
            for name in names
        )
        return cls.in_place_of(experts, first, second)

    @classmethod
    def in_place_of(cls, experts: Any, first: PackedWeight, second: PackedWeight) -> Experts:
        """A module that computes what transformers' module `experts` would with these weights."""
        first_name = "gate_up_proj" if getattr(experts, "has_gate", True) else "up_proj"
        biases = getattr(experts, f"{first_name}_bias", None), getattr(experts, "down_proj_bias", None)
        template = copy.copy(experts)  # It has the activation function and its settings, but must not keep the weights.
        template._parameters = {}
        activation = template._apply_gate if first_name == "gate_up_proj" else template.act_fn.forward
        packed = cls(first, second, *biases, activation, first_name)
        object.__setattr__(packed, "template", template)  # Not as a submodule.
        return packed.train(experts.training)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Sends each row of hidden_states[T, K] to its experts top_k_index[T, top_k]. The index -1 skips a route."""
        first, bias = getattr(self, self.first_name), getattr(self, f"{self.first_name}_bias")
        gate_up = first.forward(_products.grouped_gemm, hidden_states, top_k_index, bias, None, True)
        inner = _swiglu(gate_up) if self.activation is None else self.activation(gate_up)
        return self.down_proj.forward(
            _products.grouped_gemm, inner, top_k_index, self.down_proj_bias, top_k_weights, False
        )
