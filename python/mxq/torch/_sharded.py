"""Fake quantization of a DTensor, with as little communication as gives the values of the whole tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._formats import format_named


def _splits_between_blocks(x: Any, dim: int, format: str, options: dict[str, Any]) -> bool:
    """Whether every shard of dimension `dim` holds whole blocks, and the options mean the same for a shard."""
    if any(name in options for name in ("seed", "random_bits", "scales", "importance")):
        return False  # These go by a value's position in the whole tensor.
    info = format_named(format)
    if format == "fp8_tensor" or dim < x.ndim - 2:
        return True
    if dim == x.ndim - 2:
        extent = (info.block_rows or 1) * max(options.get("shared_rows", 1), 1)
    elif info.block_cols is None or info.has_row_scales:
        return False
    else:
        extent = info.block_cols
    shards = math.prod(
        x.device_mesh.size(axis) for axis, placement in enumerate(x.placements) if placement.is_shard(dim)
    )
    return extent == 1 or x.shape[dim] % (shards * extent) == 0


def on_shards(
    x: Any, format: str, options: dict[str, Any], round: Callable[[Tensor, dict[str, Any]], Tensor]
) -> Tensor:
    """Calls `round(local, options)` on each shard of the DTensor `x`. A dimension that splits blocks is gathered."""
    from torch.distributed import _functional_collectives as collectives
    from torch.distributed.tensor import DTensor, Replicate

    mesh = x.device_mesh
    kept = [
        each if each.is_shard() and _splits_between_blocks(x, each.dim, format, options) else Replicate()
        for each in x.placements
    ]
    local = x.redistribute(placements=kept).to_local()
    options = {name: each.full_tensor() if isinstance(each, DTensor) else each for name, each in options.items()}
    sharded_axes = [axis for axis, each in enumerate(kept) if each.is_shard()]
    has_own_scale = any(name in options for name in ("scale", "global_scale", "matrix_amax"))
    if format not in ("nvfp4", "fp8_tensor") or has_own_scale or not sharded_axes:
        result = round(local, options)
    else:
        # One scale spans all shards. A further matrix that holds the whole tensor's amax gives each shard that scale.
        amax = torch.cat([local.detach().abs().flatten(), local.new_zeros(1)]).amax()[None]
        for axis in sharded_axes:
            amax = collectives.all_gather_tensor(amax, 0, (mesh, axis)).amax()[None]  # A maximum may drop a NaN.
        stack = local.reshape(math.prod(local.shape[:-2]), *(1, *local.shape)[-2:])
        result = round(torch.cat([stack, amax.expand(1, *stack.shape[1:])]), options)[:-1].reshape(local.shape)
    whole = DTensor.from_local(
        result, mesh, kept, run_check=False, shape=x.shape, stride=torch.empty(x.shape, device="meta").stride()
    )
    return whole.redistribute(placements=[Replicate() if each.is_partial() else each for each in x.placements])
