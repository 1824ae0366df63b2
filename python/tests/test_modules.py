"""The modules and the GEMM operators of mxq.torch, against PyTorch's own on the dequantized weights."""

import copy
import io

import mxq
import mxq.torch
import pytest
import torch
from mxq.torch import Embedding, Experts, Linear, PackedWeight
from torch.nn import functional
from torch_support import DEVICES, assert_close, compiled, gaussian

pytestmark = pytest.mark.parametrize("device", DEVICES)


def linear(format, device, dtype=torch.float32, shape=(72, 160), **options):
    plain = torch.nn.Linear(*shape[::-1], device=device, dtype=dtype)
    plain.load_state_dict({"weight": gaussian(*shape, seed=1), "bias": gaussian(shape[0], seed=2)})
    return Linear.from_linear(plain, format, **options)


def experts(format, device, dtype=torch.float32, activations=None):
    sizes = torch.tensor([0.05, 0.1, 0.2, 0.4])[:, None, None]  # So that each expert needs scales of its own.
    stacks = [(gaussian(4, *shape, seed=1) * sizes).to(device, dtype) for shape in ((128, 96), (96, 64))]
    biases = [gaussian(4, n, seed=2).to(device, dtype).requires_grad_() for n in (128, 96)]
    return Experts(*[PackedWeight.quantize(each, format, activations=activations) for each in stacks], *biases)


def routes(tokens, device, dtype=torch.float32):
    indices = gaussian(tokens, 4, seed=3).topk(2).indices
    indices[1::3, 0] = -1
    return gaussian(tokens, 96).to(device, dtype), indices.to(device), gaussian(tokens, 2, seed=4).to(device, dtype)


def plain_experts(module, x, indices, weights):
    first, second = module.gate_up_proj.dequantize(x.dtype)[indices], module.down_proj.dequantize(x.dtype)[indices]
    gate, up = (torch.einsum("tk,trnk->trn", x, first) + module.gate_up_proj_bias[indices]).chunk(2, -1)
    outputs = torch.einsum("trk,trnk->trn", functional.silu(gate) * up, second) + module.down_proj_bias[indices]
    return (outputs * (weights * (indices >= 0))[..., None]).sum(1)


def assert_same_function(found, expected, inputs):
    """Compares two results, and their gradients with respect to `inputs`."""
    assert_close(found, expected)
    seed = gaussian(*found.shape, seed=9).to(found)
    for ours, theirs in zip(*[torch.autograd.grad(each, inputs, seed) for each in (found, expected)], strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("format", mxq.formats)
def test_linear(format, dtype, device):
    layer = linear(format, device, dtype if dtype is not torch.float64 else torch.float32).to(dtype)
    rounded = gaussian(72, 160, seed=1).to(torch.float32 if dtype is torch.float64 else dtype)
    values = mxq.quantize(rounded, format).dequantize("float32").to(device, dtype)
    for x in (gaussian(160), gaussian(2, 3, 160), gaussian(160, 5, 2).permute(2, 1, 0), gaussian(0, 160)):
        x = x.to(device, dtype).requires_grad_()
        expected = functional.linear(x, values, layer.bias)
        assert_same_function(layer(x), expected, [x, layer.bias])
        with torch.inference_mode():
            assert_close(layer(x), expected)


@pytest.mark.parametrize("activations", ["int8", "fp8", "8bit", "mxfp8_e4m3", "nvfp4"])
def test_quantized_activations(activations, device):
    names = {"int8": "int8_tile_1x32", "fp8": "fp8_row", "8bit": "int8_tile_1x32" if device == "cpu" else "fp8_row"}
    layer, x = linear("mxfp4", device, activations=activations), gaussian(2, 9, 160).to(device).requires_grad_()
    options = {"scale_rule": "rceil"} if activations == "mxfp8_e4m3" else {}
    rounded = mxq.torch.fake_quantize(x, names.get(activations, activations), **options)
    found, expected = layer(x), functional.linear(rounded, layer.weight.dequantize(), layer.bias)
    assert_close(found, expected, 1e-5 if device == "cpu" else 2**-8)
    assert_close(*[torch.autograd.grad(each.sum(), x)[0] for each in (found, expected)])


@pytest.mark.parametrize("format", mxq.formats)
def test_embedding(format, device):
    plain = torch.nn.Embedding.from_pretrained(gaussian(300, 200).to(device, torch.bfloat16))
    ids = torch.tensor([[0, 299, 128], [7, 7, 127]], device=device)
    assert torch.equal(Embedding.from_embedding(plain, format)(ids), mxq.fake_quantize(plain.weight, format)[ids])


@pytest.mark.parametrize("tokens", [0, 1, 50])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "nvfp4_row", "fp8_tensor", "fp8_tile"])
def test_experts(format, dtype, tokens, device):
    module = experts(format, device, dtype)
    x, indices, weights = routes(tokens, device, dtype)
    inputs = [x.requires_grad_(), weights.requires_grad_(), *module.parameters()]
    assert_same_function(module(x, indices, weights), plain_experts(module, x, indices, weights), inputs)


def test_experts_with_8_bit_activations(device):
    inputs = routes(50, device, torch.bfloat16)
    found, exact = (experts("mxfp4", device, torch.bfloat16, each)(*inputs) for each in ("8bit", None))
    assert not torch.equal(found, exact)
    assert_close(found, exact, 0.08)


@pytest.mark.parametrize("format", ["nvfp4", "fp8_row"])
def test_a_module_is_copied_moved_and_saved_without_a_changed_bit(format, device):
    def build():
        table = Embedding.from_embedding(torch.nn.Embedding.from_pretrained(gaussian(9, 160).to(device)), format)
        return torch.nn.ModuleList([table, linear(format, device), experts(format, device)])

    def run(model):
        return torch.cat([model[1](model[0](torch.arange(9, device=device))), model[2](*routes(9, device))], 1)

    def through_a_file(value):
        torch.save(value, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()))

    model = build()
    expected, state = run(model), through_a_file(model.state_dict())
    assert {type(each) for each in state.values()} == {torch.Tensor}
    emptied, assigned = build().to("meta").to_empty(device=device), build().to("meta")
    emptied.load_state_dict(state)
    assigned.load_state_dict(state, assign=True)
    loaded = torch.nn.ModuleList(through_a_file(list(model)))
    for other in (copy.deepcopy(model), loaded, emptied, assigned, build().cpu().double().float()):
        assert torch.equal(run(other.to(device)), expected)

    halved = build().half()
    assert halved[0](torch.arange(9, device=device)).dtype == torch.float16
    assert all(torch.equal(each, state[name]) for name, each in halved.state_dict().items() if "bias" not in name)


def test_a_layer_on_the_meta_device_gives_shapes(device):
    layer = Linear.from_linear(torch.nn.Linear(160, 72, device="meta"), "nvfp4")
    with torch.no_grad():
        assert layer(torch.empty(3, 160, device="meta")).shape == (3, 72)
    layer.load_state_dict(linear("nvfp4", device).state_dict(), assign=True)
    assert torch.equal(layer(x := gaussian(3, 160).to(device)), linear("nvfp4", device)(x))


def test_autocast(device):
    layer, x = linear("mxfp4", device), gaussian(3, 160).to(device).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        found, expected = layer(x), functional.linear(x, layer.weight.dequantize(), layer.bias)
    assert_close(found, expected)
    assert_close(*[torch.autograd.grad(each.sum(), x)[0] for each in (found, expected)], 2**-6)


def test_a_packed_weight_stands_in_for_a_tensor_but_cannot_be_written(device):
    weight, x = linear("nvfp4", device).weight, gaussian(3, 160).to(device)
    for use in (
        lambda w: functional.linear(x, w),
        lambda w: x @ w.T,
        lambda w: x[:, :72] @ w,
        lambda w: functional.embedding(torch.arange(3, device=device), w),
        lambda w: torch.cat([w[2:5], 2 * w]).sum(0) + w.abs().amax(),
    ):
        assert_close(use(weight), use(weight.dequantize()))
    for write in (
        lambda w: w.mul_(2),
        lambda w: w.data.copy_(x),
        lambda w: setattr(w, "data", x),
        torch.nn.init.zeros_,
        lambda w: torch.nn.init.normal_(w),
    ):
        with pytest.raises(RuntimeError, match="cannot be changed in place"):
            write(weight)


def test_compiling_gives_one_graph_for_any_number_of_tokens(device):
    layer, mixture = linear("nvfp4", device, shape=(96, 96)), experts("mxfp4", device)

    def model(x, indices, weights):
        return mixture(layer(x), indices, weights)

    fast = compiled(model, dynamic=True)
    for tokens in (5, 11):
        x, indices, weights = routes(tokens, device)
        inputs = [x.requires_grad_(), weights.requires_grad_(), layer.bias]
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_same_function(fast(x, indices, weights), model(x, indices, weights), inputs)


def test_the_operators_meet_pytorchs_rules(device):
    layer, stack = linear("nvfp4", device, shape=(64, 96)), experts("nvfp4", device).gate_up_proj
    x, indices, weights = routes(5, device)
    settings = "nvfp4", 96, None, None
    torch.library.opcheck(
        torch.ops.mxq.gemm, (x.requires_grad_(), layer.bias, *layer.weight.tensors(), *settings, True)
    )
    torch.library.opcheck(torch.ops.mxq.grouped_gemm, (x, None, weights, indices, *stack.tensors(), *settings, False))


def test_function_transforms(device):
    layer, x = linear("mxfp4", device), gaussian(3, 160).to(device)
    assert_close(torch.func.vmap(layer)(x), layer(x))
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(jacobian(layer)(x[0]), layer.weight.dequantize())
    mixture, (x, indices, weights) = experts("mxfp4", device), routes(3, device)
    by_token = torch.func.vmap(torch.func.grad(lambda *each: mixture(*each).sum()))
    expected = torch.autograd.grad(mixture(x.requires_grad_(), indices, weights).sum(), x)[0]
    assert_close(by_token(x[:, None], indices[:, None], weights[:, None])[:, 0], expected)


def test_the_functions_take_a_quantized_tensor(device):
    q, x = mxq.quantize(gaussian(3, 96, 96, seed=1).to(device), "nvfp4"), gaussian(4, 96).to(device).requires_grad_()
    one = mxq.quantize(gaussian(96, 96, seed=2).to(device), "mxfp4")
    assert_same_function(mxq.torch.gemm_nt(x, one), x @ one.dequantize().T, [x])
    assert_same_function(mxq.torch.gemm_nn(x, one), x @ one.dequantize(), [x])
    indices = torch.tensor([[2], [0], [1], [2]], device=device)
    expected = torch.einsum("tk,tnk->tn", x, q.dequantize()[indices[:, 0]])
    assert_same_function(mxq.torch.grouped_gemm_nt(x, q, indices), expected, [x])


def test_the_result_does_not_depend_on_pytorchs_threads(device):
    layer, x = linear("mxfp4", device, shape=(2048, 1024)), gaussian(40, 1024).to(device)
    threads, results = torch.get_num_threads(), []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        results.append(layer(x))
    assert torch.equal(results[0], results[1])


def test_wrong_calls(device):
    with pytest.raises(ValueError, match=r"shape \(3, 96\) does not fit weights of \(72, 160\)"):
        linear("mxfp4", device)(gaussian(3, 96).to(device))
    with pytest.raises(ValueError, match="int7"):
        linear("mxfp4", device, activations="int7")
    with pytest.raises(TypeError, match="expected a torch.nn.Linear"):
        Linear.from_linear(torch.nn.ReLU(), "mxfp4")
    with pytest.raises(RuntimeError, match="size mismatch"):
        linear("mxfp4", device).load_state_dict(linear("mxfp4", device, shape=(72, 96)).state_dict())
    with pytest.raises(RuntimeError, match="weight was saved in mxfp6_e2m3, expected mxfp6_e3m2"):
        linear("mxfp6_e3m2", device).load_state_dict(linear("mxfp6_e2m3", device).state_dict())
