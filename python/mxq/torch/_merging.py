"""Runs the Linear layers that share an input, such as q, k and v, as one GEMM, without changing the model's code.

The first layer that is called computes the outputs of all, and the others return theirs if they get the same tensor.
That happens only within one call of the parent module, and only without gradients. The layers keep their own weights.
Those are placed one after another in memory, and the kernel checks that in each call. So whatever moves or replaces a
weight can cost speed, but cannot leave a stale copy in use.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _operators, _products
from ._layers import Linear
from ._operator import is_transformed

_SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), ("gate_proj", "up_proj"), ("w1", "w3"))


class MergedLayers:
    def __init__(self, parent: torch.nn.Module, layers: list[Linear]) -> None:
        self.layers = layers
        self.is_useful = True
        self.is_open = False
        # The input, its version, and the outputs that have not been asked for yet.
        self.pending: tuple[Tensor, int | None, list[Tensor | None]] | None = None
        self.hooks = (
            parent.register_forward_pre_hook(self.open),
            parent.register_forward_hook(self.close, always_call=True),
        )
        for layer in layers:
            layer.merged = self
        self.make_adjacent()

    def remove(self) -> None:
        for hook in self.hooks:
            hook.remove()
        for layer in self.layers:
            layer.merged = None

    def make_adjacent(self) -> None:
        weights = [layer.weight for layer in self.layers]
        for name in ("elements", "scales", "global_scale"):
            parts = [getattr(weight, name) for weight in weights]
            if parts[0] is None or parts[0].ndim != 2 or len({(each.device, each.shape[1:]) for each in parts}) != 1:
                continue
            if len({each.untyped_storage().data_ptr() for each in parts}) != 1:
                for weight, part in zip(weights, torch.cat(parts).split([len(each) for each in parts]), strict=True):
                    setattr(weight, name, part.detach())

    def open(self, *_: Any) -> None:
        self.is_open = self.is_useful

    def close(self, *_: Any) -> None:
        if self.pending is not None and any(output is not None for output in self.pending[2]):
            self.is_useful = False  # The layers have different inputs, as in cross-attention.
        self.is_open, self.pending = False, None

    def output_of(self, layer: Linear, x: Tensor) -> Tensor | None:
        """The result of `layer(x)`, or None if the layer must compute it by itself."""
        if not self.is_open or torch.is_grad_enabled():
            return None
        is_compiling = torch.compiler.is_compiling()
        version = None if is_compiling or x.is_inference() else x._version
        pending = self.pending
        if pending is None:
            # Splitting the result of several tokens copies it, unless a compiler fuses that into the next kernels.
            outputs = self._outputs(x) if is_compiling or x.numel() == layer.in_features else None
            if outputs is None:
                return None
            pending = self.pending = x, version, outputs
        if pending[0] is not x or pending[1] != version:
            return None
        for index, other in enumerate(self.layers):
            if other is layer:
                output, pending[2][index] = pending[2][index], None
                return output
        return None

    def _outputs(self, x: Tensor) -> list[Tensor | None] | None:
        """The outputs of all layers, or None if they cannot share a GEMM."""
        shared, device, parts = None, x.device, []
        for layer in self.layers:
            # A hook could change the input. The dictionaries are ten times as fast as a module's attributes.
            if layer._forward_pre_hooks or layer._forward_hooks or "bias" not in layer._parameters:
                return None
            weight: Any = layer._modules["weight"]
            bias, tensors = layer._parameters["bias"], weight.tensors()
            settings = weight.format, weight.cols, weight.activations, weight.activation_scale, bias is None
            if (shared is not None and settings != shared) or weight.axis != -1 or tensors[0].device != device:
                return None
            shared = settings
            parts.append((*tensors, bias, weight.shape[0]))
        if x.shape[-1] != settings[1] or is_transformed():
            return None
        elements, scales, global_scales, biases, widths = map(list, zip(*parts, strict=True))
        bias = None if biases[0] is None else torch.cat(biases)
        joined = _operators.merged_gemm(_products.autocast(x), bias, elements, scales, global_scales, *settings[:4])
        return [part.contiguous() for part in joined.split_with_sizes(widths, -1)]


def merge_layers(model: torch.nn.Module) -> None:
    """Merges the layers of `model` that have the usual names of such siblings."""
    for parent in list(model.modules()):
        for names in _SIBLINGS:
            layers: list[Any] = [getattr(parent, name, None) for name in names]
            if all(isinstance(layer, Linear) and layer.merged is None and not layer.weight.is_meta for layer in layers):
                MergedLayers(parent, layers)
