"""PyTorch's tensors on the CPU, the operator, and torchao."""

import io
import os
import pickle

import mxq
import pytest
import torch
from torch_support import DEVICES, compiled, gaussian

MX = {
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp4": getattr(torch, "float4_e2m1fn_x2", None),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8_row"])
def test_tensors_come_back_as_tensors(format, dtype):
    x = gaussian(70, 3, 2, dtype=dtype).permute(2, 1, 0)
    q = mxq.quantize(x, format)
    assert isinstance(q.elements, torch.Tensor)
    assert q == mxq.quantize(x.detach().double().numpy(), format) == pickle.loads(pickle.dumps(q))
    assert q.dequantize().dtype == mxq.gemm_nt(x, mxq.quantize(x[0], format)).dtype == dtype
    assert torch.equal(q.dequantize(), mxq.fake_quantize(x, format))


GRADIENT_DROPPERS = {
    "quantize": lambda x, q: mxq.quantize(x, "mxfp4"),
    "fake_quantize": lambda x, q: mxq.fake_quantize(x, "mxfp4"),
    "hadamard": lambda x, q: mxq.hadamard(x),
    "activations": lambda x, q: mxq.gemm_nt(x, q),
    "weights": lambda x, q: mxq.gemm_nt(q.dequantize(), x),
    "bias": lambda x, q: mxq.gemm_nt(q.dequantize(), q, bias=x[0]),
    "reference": lambda x, q: mxq.reference.gemm_nt(x, q),
    "scale": lambda x, q: mxq.fake_quantize(q.dequantize(), "fp8_row", scale=x.abs().max()),
    "scales": lambda x, q: mxq.torch.fake_quantize(q.dequantize(), "fp8_row", scales=x[:, :1].abs()),
}


@pytest.mark.parametrize("call", GRADIENT_DROPPERS.values(), ids=GRADIENT_DROPPERS)
def test_a_call_that_would_drop_a_gradient_raises(call):
    q, x = mxq.quantize(gaussian(32, 32), "mxfp4"), gaussian(32, 32).requires_grad_()
    with pytest.raises(ValueError, match="requires a gradient"):
        call(x, q)
    with torch.no_grad():
        call(x, q)


def test_measuring_needs_no_gradient():
    q, x = mxq.quantize(gaussian(32, 32), "mxfp4"), gaussian(32, 32).requires_grad_()
    assert mxq.amax(x) == x.abs().max()
    assert mxq.error_stats(x, q) == mxq.error_stats(x.detach(), q)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_stochastic_rounding_draws_from_the_generator(is_compiled):
    operator = mxq.torch.fake_quantize

    def round_twice(x):
        return torch.stack([operator(x, "mxfp4", rounding="stochastic"), operator(x, "mxfp4", rounding="stochastic")])

    call = torch.compile(round_twice, fullgraph=True, backend="aot_eager") if is_compiled else round_twice
    x = torch.full((4, 32), 4.5, requires_grad=True)
    torch.manual_seed(1)
    steps = torch.cat([call(x) for _ in range(200)])
    assert not torch.equal(steps[0], steps[1])
    assert (steps.mean(dim=0) - x).abs().max() < 0.26  # Six standard deviations.
    torch.manual_seed(1)
    assert torch.equal(call(x), steps[:2])
    with pytest.raises(ValueError, match="expected a seed"):
        mxq.fake_quantize(x.detach(), "mxfp4", rounding="stochastic")


def test_writing_to_a_saved_tensor_is_noticed_by_autograd():
    x, saved = gaussian(32).requires_grad_(), gaussian(32)
    product = (x * saved).sum()
    mxq.fake_quantize(saved, "mxfp4", out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_tensors_without_plain_memory_are_refused():
    with pytest.raises(ValueError, match="meta"):
        mxq.quantize(torch.empty(32, device="meta"), "mxfp4")
    with pytest.raises(TypeError, match="dense"):
        mxq.quantize(gaussian(2, 32).to_sparse(), "mxfp4")


def test_the_gradient_passes_straight_through():
    x, gradient = gaussian(4, 64).requires_grad_(), gaussian(4, 64) * 3
    options = {"rounding": "stochastic", "seed": 2**64 - 2, "origin": (1, 32)}
    y = mxq.torch.fake_quantize(x, "mxfp4", **options)
    y.backward(gradient)
    assert torch.equal(y, mxq.fake_quantize(x.detach(), "mxfp4", **options))
    assert torch.equal(x.grad, gradient)


def test_compiling_keeps_the_operator_in_one_graph():
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    targets, fake_quantize = [], mxq.torch.fake_quantize

    def record(graph, _inputs):
        targets.extend(node.target for node in graph.graph.nodes)
        return make_boxed_func(graph)

    @torch.compile(fullgraph=True, backend=aot_autograd(fw_compiler=record))
    def layer(x, seed):
        return fake_quantize(x.T, "mxfp4", rounding="stochastic", seed=seed) * 2

    for seed in range(12):  # More seeds than the recompile limit of torch.compile.
        x = gaussian(64, 4 + seed).requires_grad_()
        y = layer(x, seed)
        y.sum().backward()
        assert torch.equal(y, mxq.fake_quantize(x.detach().T, "mxfp4", rounding="stochastic", seed=seed) * 2)
        assert (x.grad == 2).all()
    assert torch.ops.mxq.fake_quantize.default in targets


@pytest.mark.parametrize("device", DEVICES)
def test_seeds_and_scales_in_tensors_need_no_recompilation(device):
    def rounded(x, seed, scale, call=mxq.torch.fake_quantize):
        drawn = call(x, "mxfp4", rounding="stochastic", seed=seed, origin=(3, 64))
        return torch.stack([drawn, call(x, "fp8_tensor", scale=scale), call(x, "nvfp4", global_scale=scale)])

    fast, x = compiled(rounded), gaussian(5, 70).to(device)
    for seed, scale in ((0, 0.5), (7, 0.375), (2**40, 3.0)):
        with torch._dynamo.config.patch(error_on_recompile=True):
            found = fast(x, torch.tensor(seed, device=device), torch.tensor(scale, device=device))
        assert torch.equal(found, rounded(x, seed, scale, mxq.fake_quantize))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "nvfp4_row", "fp8_row"])
def test_fake_quantization_keeps_given_scales(format, device):
    w = gaussian(16, 64)
    q = mxq.quantize_calibrated(w, w.T @ w + torch.eye(64), format).to(device)
    values, scales = q.dequantize().requires_grad_(), {"scales": q.scales, "global_scale": q.global_scale}
    for call in (mxq.torch.fake_quantize, compiled(mxq.torch.fake_quantize)):
        kept = call(values * 1.01, format, **scales)
        assert torch.equal(kept, values)
        assert (torch.autograd.grad(kept.sum(), values)[0] == 1.01).all()


def test_fake_quantization_under_function_transforms():
    def rounded(x):
        return mxq.torch.fake_quantize(x, "nvfp4")

    x = gaussian(3, 32) * torch.tensor([[1.0], [0.01], [70.0]])
    rows = torch.stack([mxq.fake_quantize(row, "nvfp4") for row in x])
    assert torch.equal(torch.func.vmap(rounded)(x), rows)
    assert torch.equal(torch.func.vmap(torch.func.grad(lambda row: rounded(row).square().sum()))(x), 2 * rows)
    assert torch.equal(torch.func.jacfwd(rounded)(x[0]), torch.eye(32))


def check_shards(rank, store):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))
    cases = [(format, {}) for format in mxq.formats] + [("mxfp4", {"rounding": "stochastic", "seed": 3})]
    for whole in (gaussian(256, 256), gaussian(5, 80)):  # Only the first splits between blocks.
        for placement in (Shard(0), Shard(1), Replicate()):
            for format, options in cases:
                x = distribute_tensor(whole, mesh, [placement]).requires_grad_()
                y = mxq.torch.fake_quantize(x, format, **options)
                assert y.placements == x.placements
                assert torch.equal(y.full_tensor(), mxq.fake_quantize(whole, format, **options)), format
                assert (torch.autograd.grad(y.sum(), x)[0].full_tensor() == 1).all()
    torch.distributed.barrier()
    os._exit(0)  # Shutting Python down while gloo's threads still run can abort the process.


def test_a_dtensor_gets_the_values_of_the_whole_tensor(tmp_path):
    torch.multiprocessing.spawn(check_shards, (tmp_path / "store",), nprocs=2)


def test_torch_load_takes_a_quantized_tensor():
    import mxq.torch

    torch.save(q := mxq.quantize(gaussian(3, 40), "nvfp4"), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())) == q


@pytest.mark.parametrize(
    ("shape", "is_swizzled"), [((130, 96), False), ((130, 96), True), ((3, 5, 64), False), ((2, 128, 128), True)]
)
@pytest.mark.parametrize("format", MX)
def test_an_mx_tensor_of_torchao(format, shape, is_swizzled):
    mx_tensor = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    x = gaussian(*shape, dtype=torch.bfloat16)
    theirs = mx_tensor.MXTensor.to_mx(x, MX[format], 32, is_swizzled_scales=is_swizzled)
    q = mxq.torch.from_torchao(theirs)
    assert q == mxq.quantize(x, format)
    assert torch.equal(mxq.torch.to_torchao(q).dequantize(), q.dequantize())


@pytest.mark.parametrize("is_swizzled", [False, True])
@pytest.mark.parametrize("global_scale", [None, 2.0**-9])
@pytest.mark.parametrize("shape", [(130, 96), (2, 128, 64)])
def test_an_nvfp4_tensor_of_torchao(shape, global_scale, is_swizzled):
    nvfp4_tensor = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    scale = None if global_scale is None else torch.tensor(global_scale)
    theirs = nvfp4_tensor.NVFP4Tensor.to_nvfp4(gaussian(*shape), per_tensor_scale=scale, is_swizzled_scales=is_swizzled)
    q = mxq.torch.from_torchao(theirs)
    assert torch.equal(q.dequantize(), theirs.dequantize())
    assert torch.equal(mxq.torch.to_torchao(q).dequantize(), theirs.dequantize())


def test_experts_of_torchao_with_a_scale_each():
    nvfp4_tensor = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    scales = torch.tensor([2.0**-9, 2.0**-3]).reshape(2, 1, 1)
    theirs = nvfp4_tensor.NVFP4Tensor.to_nvfp4(gaussian(2, 128, 64) * scales * 512, per_tensor_scale=scales)
    q = mxq.torch.from_torchao(theirs)
    assert q.format == "nvfp4_row" and torch.equal(q.dequantize(), theirs.dequantize())
    assert torch.equal(mxq.torch.to_torchao(q).dequantize(), theirs.dequantize())
