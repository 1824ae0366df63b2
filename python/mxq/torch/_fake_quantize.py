"""Fake quantization for training."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .. import _native, _quantize
from .._formats import format_named
from .._options import QuantizeOptions
from ._kernels import target_of
from ._operator import define
from ._sharded import on_shards

if TYPE_CHECKING:
    from typing_extensions import Unpack

# An operator's schema cannot have **kwargs, so each option is a positional argument, of the type given here.
_OPTIONS = {
    "scale_rule": "str?",
    "scale": "float?",
    "scales": "Tensor?",
    "global_scale": "float?",
    "rounding": "str?",
    "random_bits": "Tensor?",
    "seed": "SymInt?",
    "origin": "SymInt[]?",
    "subnormals": "str?",
    "shared_rows": "int?",
    "recipe": "str?",
    "matrix_amax": "float?",
    "scale_search": "str?",
    "importance": "Tensor?",
}
# These numbers may also be given as tensors, and then take further arguments.
_NUMBERS = ("seed", "scale", "global_scale", "matrix_amax")
_ARGUMENTS = [f"{kind} {name}" for name, kind in _OPTIONS.items()] + [
    f"Tensor? {name}_tensor=None" for name in _NUMBERS
]
_SCHEMA = f"(Tensor x, str format, int threads, {', '.join(_ARGUMENTS)}) -> Tensor"


def _seeded_bits(x: Tensor, seed: Tensor, origin: tuple[int, int]) -> Tensor:
    bits = x.new_empty(x.shape, dtype=torch.uint16)
    _native.seeded_bits_on_gpu(to_dlpack(seed), *origin, to_dlpack(bits.view(-1, x.shape[-1])), target_of(x))
    return bits


def _kernel(x: Tensor, format: str, threads: int, *values: Any) -> Tensor:
    options: Any = dict(zip(_OPTIONS, values, strict=False))
    tensors = zip(_NUMBERS, values[len(_OPTIONS) :], strict=False)  # PyTorch omits trailing defaults.
    for name, tensor in tensors:
        if tensor is None:
            continue
        if name == "seed" and tensor.is_cuda and x.numel() != 0 and options["random_bits"] is None:
            options["random_bits"] = _seeded_bits(x, tensor, options["origin"] or (0, 0))
        elif name == "global_scale" and options["scales"] is not None:
            options[name] = tensor
        else:
            options[name] = tensor.item()
    if options["seed"] is not None:
        options["seed"] %= 2**64
    with torch.no_grad():
        return _quantize.fake_quantize(x, format, threads=threads, **options)


def _define(name: str, tags: tuple[torch.Tag, ...] = ()) -> Any:
    return define(
        name,
        _kernel,
        lambda x, *_: x.new_empty(x.shape),
        save=lambda ctx, inputs, output: None,
        backward=lambda context, gradient: (gradient, *[None] * (len(context.needs_input_grad) - 1)),
        jvp=lambda _context, tangent, *_: tangent.clone(),
        schema=_SCHEMA,
        tags=tags,
    )


_operator = _define("fake_quantize")
# For a call that reads a tensor on the host. The tag, from PyTorch 2.8 on, keeps it out of torch.compile's CUDA graphs.
_synchronizing = _define("fake_quantize_sync", (torch.Tag.cudagraph_unsafe,) if torch.__version__ >= "2.8" else ())


def _check(name: str, value: object) -> None:
    if name not in _OPTIONS:
        raise TypeError(f"mxq: there is no option {name} for this call")
    if not isinstance(value, Tensor):
        return
    if value.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"mxq: {name} requires a gradient, but only x gets one; use .detach()")
    if name == "seed" and (value.is_floating_point() or value.numel() != 1):
        raise ValueError("mxq: seed is a tensor, but not of one integer")


def fake_quantize(x: Tensor, format: str, *, threads: int = 1, **options: Unpack[QuantizeOptions]) -> Tensor:
    """`mxq.fake_quantize` with a straight-through gradient: the result's gradient is passed on unchanged.

    It calls the operator `torch.ops.mxq.fake_quantize`, which `torch.compile` keeps in its graph. `seed`, `scale`,
    `global_scale` and `matrix_amax` may be tensors, whose values can change without a recompilation. Stochastic
    rounding without `seed` or `random_bits` draws from PyTorch's generator for the device of `x`. A DTensor gets the
    values that the whole tensor would, and keeps its placements.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"mxq: x is a {type(x).__name__}, expected a torch.Tensor")
    given: dict[str, Any] = {
        name: value for name, value in options.items() if value is not None or name not in _OPTIONS
    }
    for name, value in given.items():
        _check(name, value)
    if type(x) is not Tensor and isinstance(x, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())):
        return on_shards(x, format, given, lambda local, its: fake_quantize(local, format, threads=threads, **its))

    if given.get("rounding") == "stochastic" and "seed" not in given and "random_bits" not in given:
        given["seed"] = torch.randint(2**63 - 1, (), device=x.device)
    if isinstance(given.get("seed"), Tensor):
        given["seed"] = given["seed"].reshape(()).to(x.device, torch.int64)
    elif "seed" in given:
        if not 0 <= given["seed"] < 2**64:
            raise ValueError(f"mxq: seed is {given['seed']}, expected an int from 0 to 2**64 - 1")
        if given["seed"] >= 2**63:  # An operator's integers are signed.
            given["seed"] -= 2**64
    if isinstance(given.get("scale"), Tensor) and "scales" not in given and format_named(format).block_cols is None:
        rows = x.shape[:-1] if format_named(format).block_rows == 1 else (1,) * (x.ndim - 1)
        given["scales"] = given.pop("scale").reshape(()).to(x.device, torch.float32).expand(*rows, 1)

    tensors = {name: given.pop(name) for name in _NUMBERS if isinstance(given.get(name), Tensor)}
    on_device = ("seed", "global_scale") if "scales" in given else ("seed",)
    operator = _synchronizing if x.is_cuda and any(name not in on_device for name in tensors) else _operator
    return operator(
        x, format, threads, *[given.get(name) for name in _OPTIONS], *[tensors.get(name) for name in _NUMBERS]
    )
