"""Keeps the results of each block on the disk, from where a stopped run resumes and the output is written."""

from __future__ import annotations

import functools
import os
import shutil
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import torch

from .._formats import formats
from .._streaming.weights import Matrix
from .._tensor import QuantizedTensor


def join_rows(parts: list[QuantizedTensor], order: slice | torch.Tensor) -> QuantizedTensor:
    """Returns the rows `order` of all parts in turn. The parts must agree on any scale of the whole matrix."""
    first, info = parts[0], formats[parts[0].format]

    def joined(name: str, is_by_row: bool) -> Any:
        return torch.cat([getattr(each, name) for each in parts])[order] if is_by_row else getattr(first, name)

    stored = joined("elements", True), joined("scales", info.block_rows is not None), info.name
    return QuantizedTensor(*stored, global_scale=joined("global_scale", info.has_row_scales), cols=first.shape[1])


class Piece(NamedTuple):
    """The quantized rows from `first_row` on of a planned matrix. The model has them in `matrix`."""

    matrix: Matrix
    planned: int
    first_row: int
    rows: QuantizedTensor


@dataclass
class BlockResult:
    pieces: list[Piece] = field(default_factory=list)
    tokens: dict[int, int] = field(default_factory=dict)
    """How many tokens reached each planned matrix."""
    input_amax: dict[int, float] = field(default_factory=dict)

    def to_plain(self) -> dict[str, Any]:
        """Only types that `torch.load` takes without running code."""
        pieces = [
            (tuple(matrix), planned, first, (q.elements, q.scales, q.format), q.global_scale, q.shape[1])
            for matrix, planned, first, q in self.pieces
        ]
        return vars(self) | {"pieces": pieces}

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> BlockResult:
        pieces = [
            Piece(Matrix(*matrix), planned, first, QuantizedTensor(*stored, global_scale=global_scale, cols=cols))
            for matrix, planned, first, stored, global_scale, cols in fields["pieces"]
        ]
        return cls(pieces, fields["tokens"], fields["input_amax"])


class Results:
    """The private folder .NAME.progress beside the output. Results of another `job` in it are discarded."""

    def __init__(self, output: Path, job: str) -> None:
        output = Path(os.path.abspath(output))
        self.folder = output.with_name(f".{output.name}.progress")
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = filelock.FileLock(self.folder / "lock", blocking=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise OSError(f"{output}: is being written by another process") from None
        self._job = job
        for path in self.folder.glob("*.pt*"):
            if not (path.name.startswith(job) and path.suffix == ".pt"):
                path.unlink()
        self.is_resumed = any(self.folder.glob("*.pt"))
        self._holders: dict[int, set[str]] = defaultdict(set)
        self._writer = ThreadPoolExecutor(1)
        self._saving: dict[str, Future[None]] = {}
        self._latest = functools.lru_cache(maxsize=1)(self._pieces_in)

    def load(self, name: str) -> Any:
        """Returns None if nothing was saved under `name`."""
        if name in self._saving:
            self.wait()
        path = self.folder / f"{self._job}-{name}.pt"
        return torch.load(path, weights_only=True, mmap=True) if path.exists() else None

    def save(self, name: str, value: Any) -> None:
        """Writes `value` while the caller goes on. An error is raised by a later call."""
        self.wait()
        self._saving[name] = self._writer.submit(self._write, name, value)

    def wait(self) -> None:
        while self._saving:
            self._saving.popitem()[1].result()

    def _write(self, name: str, value: Any) -> None:
        path = self.folder / f"{self._job}-{name}.pt"
        partial = path.with_suffix(".pt~")
        with partial.open("wb") as file:
            try:
                torch.save(value, file)
            except RuntimeError as error:  # PyTorch wraps the error of a full disk.
                raise OSError(f"{partial}: cannot be written: {error.__context__ or error}") from None
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)

    def note(self, name: str, result: BlockResult) -> None:
        """Records which matrices the saved result `name` has."""
        for piece in result.pieces:
            self._holders[piece.planned].add(name)

    def matrix(self, planned: int, rows: int) -> QuantizedTensor | None:
        """Joins the pieces of a planned matrix. Returns None unless they cover its `rows` rows."""
        pieces = [each for name in sorted(self._holders[planned]) for each in self._latest(name)[planned]]
        parts = list({each.first_row: each.rows for each in sorted(pieces, key=lambda each: each.first_row)}.values())
        if not parts or sum(part.shape[0] for part in parts) != rows:
            return None
        return parts[0] if len(parts) == 1 else join_rows(parts, slice(None))

    def close(self, discards: bool = False) -> None:
        """Removes the folder if it `discards` the results, or if there are none."""
        self._writer.shutdown()
        if self._lock.is_locked:
            is_useless = discards or not any(self.folder.glob("*.pt"))
            self._lock.release()
            if is_useless:
                shutil.rmtree(self.folder, ignore_errors=True)

    def _pieces_in(self, name: str) -> dict[int, list[Piece]]:
        pieces = defaultdict(list)
        for piece in BlockResult.from_plain(self.load(name)).pieces:
            pieces[piece.planned].append(piece)
        return pieces
