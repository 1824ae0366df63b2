"""Linear and Embedding with packed weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._options import QuantizeOptions
from .._tensor import QuantizedTensor
from . import _products
from ._weight import PackedWeight

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._merging import MergedLayers


def own_parameter(tensor: Tensor | None) -> torch.nn.Parameter | None:
    """A copy of a bias for a new module. It is trainable if the original is."""
    return None if tensor is None else torch.nn.Parameter(tensor.detach().clone(), tensor.requires_grad)


def _matrix(weight: PackedWeight | QuantizedTensor) -> PackedWeight:
    packed = weight if isinstance(weight, PackedWeight) else PackedWeight.from_quantized(weight)
    if packed.ndim != 2:
        raise ValueError(f"mxq: the weight has shape {tuple(packed.shape)}, expected a matrix")
    return packed


class Linear(torch.nn.Linear):
    """A torch.nn.Linear whose `weight` is a PackedWeight. The input and the bias get gradients."""

    weight: Any
    merged: MergedLayers | None = None

    def __init__(self, weight: PackedWeight | QuantizedTensor, bias: Tensor | None = None) -> None:
        torch.nn.Module.__init__(self)
        self.weight = _matrix(weight)
        self.out_features, self.in_features = self.weight.shape
        if bias is not None and bias.shape != (self.out_features,):
            raise ValueError(f"mxq: bias has shape {tuple(bias.shape)}, expected {(self.out_features,)}")
        self.register_parameter("bias", own_parameter(bias))

    @classmethod
    def from_linear(
        cls, linear: torch.nn.Linear, format: str, *, activations: str | None = None, **options: Unpack[QuantizeOptions]
    ) -> Linear:
        """A quantized copy of `linear`. PackedWeight explains `activations`, and `mxq.quantize` the options."""
        if not isinstance(linear, torch.nn.Linear):
            raise TypeError(f"mxq: linear is a {type(linear).__name__}, expected a torch.nn.Linear")
        weight = PackedWeight.quantize(linear.weight, format, activations=activations, **options)
        return cls(weight, linear.bias).train(linear.training)

    def forward(self, input: Tensor) -> Tensor:
        if self.merged is not None and (output := self.merged.output_of(self, input)) is not None:
            return output
        weight: Any = self._modules["weight"]  # This is ten times as fast as the attribute.
        return weight.forward(_products.gemm, input, self.bias, -1)

    def _apply(self, fn: Any, recurse: bool = True) -> Linear:
        super()._apply(fn, recurse)
        if self.merged is not None and self is self.merged.layers[-1]:  # Each layer was moved to memory of its own.
            self.merged.make_adjacent()
        return self


class Embedding(torch.nn.Embedding):
    """A torch.nn.Embedding whose `weight` is a PackedWeight. To tie a head to it, pass that weight to Linear."""

    weight: Any

    def __init__(self, weight: PackedWeight | QuantizedTensor, padding_idx: int | None = None) -> None:
        torch.nn.Module.__init__(self)
        self.weight = _matrix(weight)
        if self.weight.axis != -1:
            raise ValueError("mxq: the blocks of an embedding must run along its rows")
        self.num_embeddings, self.embedding_dim = self.weight.shape
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, None, 2.0
        self.scale_grad_by_freq = self.sparse = False

    @classmethod
    def from_embedding(
        cls, embedding: torch.nn.Embedding, format: str, **options: Unpack[QuantizeOptions]
    ) -> Embedding:
        """A quantized copy of `embedding`, with the options of `mxq.quantize`."""
        if embedding.max_norm is not None:
            raise ValueError("mxq: the embedding has a max_norm, which would have to change the packed weight")
        weight = PackedWeight.quantize(embedding.weight, format, **options)
        return cls(weight, embedding.padding_idx).train(embedding.training)

    def forward(self, input: Tensor) -> Tensor:
        return self.weight.forward(_products.lookup, input)
