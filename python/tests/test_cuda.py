"""CUDA tensors give the bytes of the CPU."""

import pickle

import mxq
import pytest
import torch
import torch_support

pytestmark = torch_support.needs_gpu


def gaussian(*shape, dtype=torch.bfloat16, seed=0):
    return torch_support.gaussian(*shape, dtype=dtype, seed=seed).cuda()


@pytest.mark.parametrize("options", [{}, {"rounding": "stochastic", "seed": 7}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("format", mxq.formats)
def test_quantizing(format, dtype, options):
    whole = gaussian(3, 130, 200, dtype=dtype)
    for x in (whole, whole.transpose(0, 1), whole[0].T, whole[0, 0, 1:], whole[:, :0]):
        q, expected = mxq.quantize(x, format, **options), mxq.quantize(x.cpu(), format, **options)
        assert q.elements.is_cuda and q == expected
        assert torch.equal(q.dequantize(), expected.dequantize().cuda())
        assert torch.equal(mxq.fake_quantize(x, format, **options), q.dequantize())
        assert mxq.quantize_with_scales(x, mxq.choose_scales(x, format), **options) == expected


def test_a_search_is_refused_and_calibrating_goes_through_the_host():
    w, hessian = gaussian(16, 64), torch.eye(64).cuda()
    with pytest.raises(ValueError, match="scale_search is set, expected it only on the host"):
        mxq.quantize(w, "mxfp4", scale_search="squared_error")
    q = mxq.quantize_calibrated(w, hessian, "nvfp4")
    assert q.elements.is_cuda and q == mxq.quantize_calibrated(w.cpu(), hessian.cpu(), "nvfp4")


def test_arrays_among_the_options():
    x, bits = gaussian(16, 64), gaussian(16, 64, seed=1).view(torch.uint16)
    scales = gaussian(16, 1, dtype=torch.float32).abs()
    q = mxq.quantize(x, "fp8_row", scales=scales, rounding="stochastic", random_bits=bits)
    assert q == mxq.quantize(x.cpu(), "fp8_row", scales=scales.cpu(), rounding="stochastic", random_bits=bits.cpu())


@pytest.mark.parametrize("rows", [1, 40, 600])
@pytest.mark.parametrize("format", mxq.formats)
def test_gemm(format, rows):
    a, b, bias = gaussian(2, rows, 256), mxq.quantize(gaussian(384, 256, seed=1), format), gaussian(384, seed=2)
    for left in (a, a.half(), mxq.quantize(a, format), mxq.quantize(a, "mxfp4"), mxq.quantize(a, "fp8_row")):
        found = mxq.gemm_nt(left, b, bias=bias, dtype="float32")
        expected = mxq.reference.gemm_nt(left, b, bias=bias)
        assert (found - expected).norm() < 2**-8 * expected.norm()  # Operands may be rounded to bfloat16.


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8_tile"])
def test_gemm_nn(format):
    gradient, w = gaussian(2, 70, 130), mxq.quantize(gaussian(130, 200, seed=1), format)
    found, expected = mxq.gemm_nn(gradient, w, dtype="float32"), mxq.reference.gemm_nn(gradient, w)
    assert (found - expected).norm() < 2**-8 * expected.norm()


def test_only_fast_accumulation_gives_mx_activations_to_the_fp8_tensor_cores():
    a, b = mxq.quantize(gaussian(2048, 2048), "mxfp8_e4m3"), mxq.quantize(gaussian(4096, 2048, seed=1), "mxfp4")
    expected = a.dequantize().double() @ b.dequantize().double().T
    accurate, fast = (mxq.gemm_nt(a, b, dtype="float32", fast_accumulation=flag) for flag in (False, True))
    assert (accurate - expected).norm() < 2**-18 * expected.norm()
    assert (fast - expected).norm() < 2**-10 * expected.norm()
    assert torch.equal(accurate, fast) == (torch.cuda.get_device_capability() != (9, 0))


def test_a_16_bit_bias_is_not_converted():
    x, w, bias, y = gaussian(4, 64), mxq.quantize(gaussian(8, 64, seed=1), "mxfp4"), gaussian(8), gaussian(4, 8)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    mxq.gemm_nt(x, w, bias=bias, out=y)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert torch.equal(y, mxq.gemm_nt(x, w, bias=bias.float()))


@pytest.mark.parametrize("tokens", [1, 300])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "nvfp4_row", "fp8_row"])
def test_the_grouped_gemm(format, tokens):
    a, experts = gaussian(tokens, 256), mxq.quantize(gaussian(8, 128, 256, seed=1), format)
    indices = gaussian(tokens, 8, seed=2).topk(2).indices - 1  # Some routes are skipped.
    options = {"bias": gaussian(8, 128, seed=3), "route_weights": gaussian(tokens, 2, seed=4)}
    for left in (a, mxq.quantize(a, "fp8_row")):
        found = mxq.grouped_gemm_nt(left, experts, indices, dtype="float32", **options)
        expected = mxq.reference.grouped_gemm_nt(left, experts, indices, **options)
        assert (found - expected).norm() < 2**-8 * expected.norm()


def test_the_other_calls():
    x = gaussian(2, 130, 128)
    q = mxq.quantize(x, "mxfp6_e2m3")
    for call, argument in [
        (lambda values: mxq.hadamard(values, 32, 0xBEEF), x),
        (lambda values: mxq.inverse_hadamard(values, 128), x),
        (lambda values: mxq.encode(values, "e4m3"), x),
        (lambda packed: mxq.unpack(packed, "e2m3"), q.elements),
        (mxq.swizzle, q.scales),
        (lambda scales: mxq.swizzle(scales, "cdna4"), q.scales),
        (lambda scales: mxq.unswizzle(mxq.swizzle(scales), scales.shape), q.scales),
    ]:
        assert torch.equal(call(argument), call(argument.cpu()).cuda())
    assert mxq.amax(x) == x.abs().max().item()
    assert mxq.error_stats(x, q) == mxq.error_stats(x.cpu(), q.to("cpu"))
    assert pickle.loads(pickle.dumps(q)) == q


def test_work_goes_to_the_current_stream():
    """A graph records only the stream that is current, and fails if a call waits or uses the default one."""
    x, weights = gaussian(8, 256), mxq.quantize(gaussian(128, 256, seed=1), "mxfp4")

    def layer():
        return mxq.gemm_nt(mxq.quantize(x, "nvfp4").dequantize(), weights)

    layer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer()
    x.copy_(gaussian(8, 256, seed=2))
    graph.replay()
    assert torch.equal(y, layer())


def test_the_operator():
    x = gaussian(4, 64).requires_grad_()
    y = torch.compile(lambda values: mxq.torch.fake_quantize(values, "mxfp4") * 2, backend="aot_eager")(x)
    y.sum().backward()
    assert torch.equal(y.cpu(), mxq.fake_quantize(x.detach().cpu(), "mxfp4") * 2) and (x.grad == 2).all()


def test_wrong_calls():
    x = gaussian(4, 64)
    with pytest.raises(ValueError, match="is on the CPU, expected all arguments on cuda:0"):
        mxq.gemm_nt(x, mxq.quantize(x.cpu(), "mxfp4"))
    with pytest.raises(ValueError, match="is on cuda:0, expected all arguments on the CPU"):
        mxq.quantize(x.cpu(), "mxfp4").dequantize(out=x)
    with pytest.raises(TypeError, match="float16, bfloat16 or quantized"):
        mxq.gemm_nt(x.float(), mxq.quantize(x, "mxfp4"))


def test_stochastic_rounding_draws_new_bits_in_each_replay_of_a_graph():
    x, graph = torch.full((64, 32), 4.5, device="cuda"), torch.cuda.CUDAGraph()
    mxq.torch.fake_quantize(x, "mxfp4", rounding="stochastic")
    with torch.cuda.graph(graph):
        y = mxq.torch.fake_quantize(x, "mxfp4", rounding="stochastic")
    total = torch.zeros_like(x)
    for _ in range(200):
        graph.replay()
        total += y
    assert (total / 200 - x).abs().max() < 0.4  # Six standard deviations.
