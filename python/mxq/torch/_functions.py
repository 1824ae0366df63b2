"""The GEMMs of `mxq` as PyTorch operators: differentiable, and fit for torch.compile and CUDA graphs."""

from __future__ import annotations

from torch import Tensor

from .._tensor import QuantizedTensor
from . import _products
from ._weight import PackedWeight


def _packed(weight: PackedWeight | QuantizedTensor) -> PackedWeight:
    return weight if isinstance(weight, PackedWeight) else PackedWeight.from_quantized(weight)


def gemm_nt(a: Tensor, b: PackedWeight | QuantizedTensor, *, bias: Tensor | None = None) -> Tensor:
    """a[..., K] @ b[N, K].T + bias[N], in the dtype of `a`. `a` and `bias` get gradients."""
    return _packed(b).forward(_products.gemm, a, bias, -1)


def gemm_nn(a: Tensor, b: PackedWeight | QuantizedTensor, *, bias: Tensor | None = None) -> Tensor:
    """a[..., K] @ b[K, N] + bias[N]; otherwise as `gemm_nt`."""
    return _packed(b).forward(_products.gemm, a, bias, -2)


def grouped_gemm_nt(
    a: Tensor,
    experts: PackedWeight | QuantizedTensor,
    indices: Tensor,
    *,
    bias: Tensor | None = None,
    route_weights: Tensor | None = None,
    per_route: bool = False,
) -> Tensor:
    """`mxq.grouped_gemm_nt` for a stack [E, N, K]. `a`, `bias` and `route_weights` get gradients."""
    stack = _packed(experts)
    if stack.axis != -1:
        raise ValueError("mxq: the blocks of the experts run down the columns; for a stack [E, K, N], pass experts.mT")
    return stack.forward(_products.grouped_gemm, a, indices, bias, route_weights, per_route)
