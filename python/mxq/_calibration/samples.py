"""Decides how much text calibration takes."""

from __future__ import annotations

import math

import torch

from .._streaming.arguments import warn_of_short_text
from .._streaming.windows import Windows

LEAST_WINDOWS = 96
TOKENS_PER_COLUMN = 10


def take_sample(text: Windows, count: int, widest: int, is_quiet: bool = False) -> torch.Tensor:
    """Takes `count` windows. If that is 0, it takes enough for a layer with `widest` columns."""
    enough = math.ceil(TOKENS_PER_COLUMN * widest / text.length)
    windows = text.sample(count or max(LEAST_WINDOWS, enough))
    if not is_quiet:
        warn_of_short_text(len(windows), count or enough)
    return windows
