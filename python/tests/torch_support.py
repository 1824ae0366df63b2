"""What the tests of mxq.torch and mxq.transformers share."""

import mxq
import pytest
import torch

needs_gpu = pytest.mark.skipif(not (mxq.has_cuda and torch.cuda.is_available()), reason="needs a CUDA build and a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def gaussian(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def assert_close(found, expected, tolerance=None):
    """Compares shape and dtype, and bounds the norm of the error: by default at a few roundings in that dtype."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    tolerance = tolerance or max(2 * torch.finfo(found.dtype).eps, 1e-5)
    assert (found.double() - expected.double()).norm() <= tolerance * expected.double().norm()


def compiled(function, **options):
    """Traces `function` and its gradient into whole graphs, without the time that generating code takes."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)
