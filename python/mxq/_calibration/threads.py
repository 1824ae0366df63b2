"""Shares the library's work on many matrices among the CPU's threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_threads(work: Callable[[Item, int], Result], items: Sequence[Item]) -> list[Result]:
    """Returns `work(item, threads)` for each item. Many items, such as experts, get one thread each."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) < 2 * threads:
        return [work(each, threads) for each in items]
    with ThreadPoolExecutor(threads // 2 + 1) as pool:
        return list(pool.map(lambda each: work(each, 1), items))
