"""The GPU's solver against the library's. Without a GPU, Triton's interpreter runs the kernel."""

import importlib.util
import os
import subprocess
import sys

import mxq
import pytest
import torch

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")


def compare(format, heights, cols, device):
    from mxq._calibration.gpu_solver import GpuSolver

    torch.manual_seed(0)
    weights = torch.randn(2, sum(heights), cols)
    weights[:, 1] = 0
    x = torch.randn(2, 400, cols) @ (torch.eye(cols) + 0.15 * torch.randn(cols, cols)) * (0.5 + torch.rand(cols))
    x[1, 3:] = 0  # With three samples, some rows fall back to rounding to nearest.
    x[:, :, 5] = 0
    hessians, dampings = x.mT @ x / 400, torch.tensor([[0.1], [1.0]])
    scales = {"nvfp4": [{"global_scale": 0.002}, {"global_scale": 0.003}], "fp8_tensor": [{"scale": 0.01}] * 2}
    options = scales.get(format, [{}, {}])
    solver = GpuSolver(hessians.to(device), dampings.to(device), format)
    results = solver.quantize(weights.to(device), heights, [options] * 2)
    for index, parts in enumerate(results):
        factored = mxq.FactoredHessian(hessians[index], format, damping=dampings[index].item())
        for found, rows, own in zip(parts, weights[index].split(heights), options, strict=True):
            others = mxq.quantize_calibrated(rows, factored, format, **own), mxq.quantize(rows, format, **own)
            errors = [q.dequantize() - rows for q in (found, *others)]
            losses = [((each @ hessians[index]) * each).sum(dim=1) for each in errors]
            assert (losses[0] <= 1.02 * losses[2] + 1e-9).all() and losses[0].sum() < 0.8 * losses[2].sum(), format
            # Both solvers minimize the loss under the damped Hessian.
            damping = dampings[index] * hessians[index].diagonal()
            ours, theirs = (losses[at].sum() + (errors[at].square() @ damping).sum() for at in (0, 1))
            assert ours < 1.03 * theirs, format


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("format", mxq.formats)
@pytest.mark.parametrize(("heights", "cols"), [([128, 75], 300), ([256, 128], 128), ([64, 33], 40)])
def test_it_loses_what_the_library_does(format, heights, cols):
    compare(format, heights, cols, "cuda")


def test_it_loses_what_the_library_does_in_the_interpreter():
    subprocess.run([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


if __name__ == "__main__":
    for name in ("mxfp4", "nvfp4", "nvfp4_e4m3"):
        compare(name, [16, 13], 140, "cpu")
