"""For PyTorch: modules with packed weights, differentiable GEMMs, fake quantization, and torchao's tensors.

>>> layer = mxq.torch.Linear.from_linear(linear, "mxfp4")
"""

import torch

from .._tensor import QuantizedTensor, _rebuild
from ._experts import Experts
from ._fake_quantize import fake_quantize
from ._functions import gemm_nn, gemm_nt, grouped_gemm_nt
from ._layers import Embedding, Linear
from ._torchao import from_torchao, to_torchao
from ._weight import PackedWeight

__all__ = [
    "Embedding",
    "Experts",
    "Linear",
    "PackedWeight",
    "fake_quantize",
    "from_torchao",
    "gemm_nn",
    "gemm_nt",
    "grouped_gemm_nt",
    "to_torchao",
]

# These hold only tensors and settings, and every call checks the tensors' shapes, so torch.load may build them.
torch.serialization.add_safe_globals([Embedding, Experts, Linear, PackedWeight, QuantizedTensor, _rebuild])
