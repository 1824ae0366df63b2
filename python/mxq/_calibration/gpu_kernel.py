"""GPTQ's inner loop on a GPU. It is written in Triton, which comes with PyTorch, so that pip needs no CUDA compiler.

include/mxq/gptq/row_tile_quantizer.hpp explains the algorithm and its symbols. Arrays are [batch, column, row]. The
rows of a matrix are independent, so each program takes a few of them through one block of columns.
"""

import triton
import triton.language as tl

BLOCK_COLUMNS = 128
GROUP_COLUMNS = 16
# One row for each thread. A group's columns then lie in one thread's registers, where selecting one costs nothing.
PROGRAM_ROWS = 64
WARPS = PROGRAM_ROWS // 32

_BLOCK = tl.constexpr(BLOCK_COLUMNS)
_GROUP = tl.constexpr(GROUP_COLUMNS)
_ROWS = tl.constexpr(PROGRAM_ROWS)


@triton.jit
def _nearest(
    value: tl.tensor, factor: tl.tensor, largest: tl.tensor, least_normal: tl.tensor, dropped_bits: tl.tensor
) -> tl.tensor:
    """The nearest element times `factor`. Adding a large power of two rounds away the bits that the element lacks."""
    magnitude = tl.minimum(tl.abs(value) / tl.where(factor > 0, factor, 1.0), largest)
    exponent = tl.maximum(magnitude, least_normal).to(tl.int32, bitcast=True) & 0x7F800000
    addend = (exponent + (dropped_bits << 23)).to(tl.float32, bitcast=True)
    rounded = ((magnitude + addend) - addend) * factor
    return tl.where(value < 0, -rounded, rounded)


@triton.jit
def _round_group(
    targets: tl.tensor,
    values: tl.tensor,
    factors: tl.tensor,
    coefficients: tl.tensor,
    loss_weights: tl.tensor,
    units: tl.tensor,
    largest: tl.tensor,
    least_normal: tl.tensor,
    dropped_bits: tl.tensor,
) -> "tuple[tl.tensor, tl.tensor]":
    """Rounds a group's columns from the last to the first. Returns their new values, and the loss of each row."""
    columns = tl.arange(0, _GROUP)
    losses = tl.zeros([_ROWS], tl.float32)
    for column in tl.static_range(_GROUP - 1, -1, -1):
        is_current = (columns == column)[:, None]
        target = tl.sum(tl.where(is_current, targets, -0.0), axis=0)
        factor = tl.sum(tl.where(is_current, factors, -0.0), axis=0)
        old = tl.sum(tl.where(is_current, values, -0.0), axis=0)
        value = _nearest(target, factor, largest, least_normal, dropped_bits)
        residual = (target - value) * units
        losses += residual * residual * tl.load(loss_weights + column)
        targets += tl.load(coefficients + column * _BLOCK + columns)[:, None] * (old - value)[None, :]
        values = tl.where(is_current, value[None, :], values)
    return values, losses


@triton.jit(do_not_specialize=["start", "width", "height", "scale_blocks", "dropped_bits", "lowest", "highest"])
def round_block(
    weights: tl.tensor,  # [batch, width, height]
    errors: tl.tensor,  # The same, and updated here.
    feedback: tl.tensor,  # [batch, BLOCK_COLUMNS, height]: from the errors of the other blocks.
    coefficients: tl.tensor,  # [batch, BLOCK_COLUMNS, BLOCK_COLUMNS]: within this block, as [from, to].
    loss_weights: tl.tensor,  # [batch, width]
    scale_block_of: tl.tensor,  # [batch, width]
    factors: tl.tensor,  # [batch, scale_blocks, height]: what an element is multiplied by.
    codes: tl.tensor,  # The same shape: the scale bytes.
    global_scales: tl.tensor,  # [batch, height]
    scale_values: tl.tensor,  # [256]: the value of each scale byte.
    offsets: tl.tensor,  # [candidates]: the scale search's.
    start: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    scale_blocks: tl.tensor,
    largest: tl.tensor,
    least_normal: tl.tensor,
    dropped_bits: tl.tensor,
    lowest: tl.tensor,
    highest: tl.tensor,
    candidates: tl.constexpr,  # If not 0, each group is a scale block, and gets the scale with the least loss.
) -> None:
    """Rounds the block of columns from `start` on."""
    batch = tl.program_id(1).to(tl.int64)
    rows = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS)
    is_row = rows < height
    inside = is_row[None, :]
    columns = tl.arange(0, _GROUP)
    block = batch * width + start
    global_scale = tl.load(global_scales + batch * height + rows, is_row, 1.0)
    units = 1.0 / global_scale
    for step in range(_BLOCK // _GROUP):
        first = _BLOCK - _GROUP * (step + 1)
        places = (block + first + columns)[:, None] * height + rows[None, :]
        own = tl.load(weights + places, inside, 0.0)
        old = own - tl.load(errors + places, inside, 0.0)
        group_rows = batch * _BLOCK + first + columns
        targets = own + tl.load(feedback + group_rows[:, None] * height + rows[None, :], inside, 0.0)
        for other in tl.range(0, _BLOCK, loop_unroll_factor=8):
            shares = tl.load(coefficients + (batch * _BLOCK + other) * _BLOCK + first + columns)
            targets += shares[:, None] * tl.load(errors + (block + other) * height + rows, is_row, 0.0)[None, :]
        within = coefficients + (batch * _BLOCK + first) * _BLOCK + first
        weighting = loss_weights + block + first
        if candidates == 0:
            scale_rows = batch * scale_blocks + tl.load(scale_block_of + block + first + columns)
            factor = tl.load(factors + scale_rows[:, None] * height + rows[None, :], inside, 1.0)
            best, _ = _round_group(targets, old, factor, within, weighting, units, largest, least_normal, dropped_bits)
        else:
            # The scale byte without a search is the nearest to amax / largest. The bytes are ordered like their values.
            wanted = tl.max(tl.abs(targets), axis=0) * units / largest
            plain = tl.zeros([_ROWS], tl.int32) + lowest
            for bit in tl.static_range(7, -1, -1):
                above = tl.minimum(plain + (1 << bit), highest)
                is_reached = 2 * wanted > tl.load(scale_values + above - 1) + tl.load(scale_values + above)
                plain = tl.where(is_reached, above, plain)
            best, best_code, least = old, plain, tl.full([_ROWS], float("inf"), tl.float32)
            for index in range(candidates):
                code = tl.minimum(tl.maximum(plain + tl.load(offsets + index), lowest), highest)
                factor = tl.broadcast_to((tl.load(scale_values + code) * global_scale)[None, :], (_GROUP, _ROWS))
                tried, losses = _round_group(
                    targets, old, factor, within, weighting, units, largest, least_normal, dropped_bits
                )
                is_better = (losses < least) | (index == 0)
                best = tl.where(is_better[None, :], tried, best)
                best_code, least = tl.where(is_better, code, best_code), tl.where(is_better, losses, least)
            scale_places = (batch * scale_blocks + tl.load(scale_block_of + block + first)) * height + rows
            tl.store(codes + scale_places, best_code.to(tl.uint8), is_row)
            tl.store(factors + scale_places, tl.load(scale_values + best_code) * global_scale, is_row)
        tl.debug_barrier()  # All threads have read the old errors.
        tl.store(errors + places, own - best, inside)
        tl.debug_barrier()
