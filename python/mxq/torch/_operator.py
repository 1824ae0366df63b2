"""Makes a function a PyTorch operator with derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

Function = Callable[..., Any]


def is_transformed() -> bool:
    """Whether the caller runs under torch.func, or under forward-mode differentiation."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_observed(tensor: torch.Tensor) -> bool:
    """Whether anything in PyTorch wants to see an operator on `tensor`: autograd, a tracer, a mode or a subclass."""
    return (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or type(tensor) is not torch.Tensor
        or tensor.is_meta
        or torch._C._len_torch_dispatch_stack() != 0
        or torch._C._is_tracing()
    )


def one_by_one(operator: Function, info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[torch.Tensor, int]:
    """A rule for torch.vmap that calls `operator` on each item of the batch."""
    pairs = list(zip(arguments, dims, strict=False))  # PyTorch omits trailing defaults.
    items = [
        operator(*[each.select(dim, index) if isinstance(dim, int) else each for each, dim in pairs])
        for index in range(info.batch_size)
    ]
    return torch.stack(items), 0


def define(
    name: str,
    kernel: Function,
    fake: Function,
    *,
    save: Function | None = None,
    backward: Function | None = None,
    jvp: Function | None = None,
    vmap: Function | None = None,
    schema: str | None = None,
    tags: tuple[torch.Tag, ...] = (),
) -> Function:
    """Registers torch.ops.mxq.NAME, and returns the function to call it by. The first argument must be a tensor.

    `save`, `backward` and `jvp` are the setup_context, backward and jvp of a torch.autograd.Function. By default,
    torch.vmap takes one item at a time, since some scales span a whole tensor. The dispatcher costs more than a small
    GEMM, so the returned function calls `kernel` directly when nothing would notice.
    """
    qualified = f"mxq::{name}"
    torch.library.define(qualified, schema or torch.library.infer_schema(kernel, mutates_args=()), tags=tags)
    torch.library.impl(qualified, "default", kernel)
    torch.library.register_fake(qualified, fake)
    operator = getattr(torch.ops.mxq, name).default
    torch.library.register_vmap(qualified, vmap or functools.partial(one_by_one, operator))
    transformed: Function = operator
    if save is not None and backward is not None:
        torch.library.register_autograd(qualified, backward, setup_context=save)
        # torch.func cannot use the formula above, and forward mode would silently take the derivative for 0.
        methods = {"forward": lambda *arguments: operator(*arguments), "setup_context": save, "backward": backward}
        members = {key: staticmethod(each) for key, each in (methods | ({"jvp": jvp} if jvp else {})).items()}
        function: Any = type(name, (torch.autograd.Function,), {**members, "generate_vmap_rule": True})
        transformed = torch.compiler.allow_in_graph(lambda *arguments: function.apply(*arguments))

    def call(*arguments: Any) -> torch.Tensor:
        if is_transformed():
            return transformed(*arguments)
        return operator(*arguments) if is_observed(arguments[0]) else kernel(*arguments)

    return call
