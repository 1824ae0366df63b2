"""The processes that torchrun has started, or else this process alone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

T = TypeVar("T")

# A process waits this long for the slowest, which may be solving a large layer on a CPU.
_PATIENCE = timedelta(hours=12)


class Ranks:
    def __init__(self, own: int = 0, count: int = 1) -> None:
        self.own, self.count = own, count

    @classmethod
    @contextlib.contextmanager
    def joined(cls, device: str) -> Iterator[Ranks]:
        """Joins the other processes. Unless `device` names a GPU by its number, each process takes its own."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
            yield cls()
            return
        backend = "gloo"
        if device in ("", "cuda") and torch.cuda.is_available():
            processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
            if processes <= torch.cuda.device_count():  # NCCL needs a GPU for each process.
                backend = "cpu:gloo,cuda:nccl"
        is_ours = not distributed.is_initialized()
        if is_ours:
            distributed.init_process_group(backend, timeout=_PATIENCE)
        try:
            yield cls(distributed.get_rank(), distributed.get_world_size())
        finally:
            if is_ours:
                distributed.destroy_process_group()

    def gather(self, value: T) -> list[T]:
        """The values of all processes."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def of_first(self, value: T) -> T:
        """The value of the first process."""
        return self.gather(value if self.own == 0 else None)[0]  # type: ignore[return-value]

    def add_up(self, tensor: torch.Tensor) -> None:
        if self.count > 1:
            distributed.all_reduce(tensor)
