"""A file that appears complete or not at all, replaces only what it may, and is as private as what it is made from."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO


def _restrict(file: Path, sources: Iterable[Path], output: Path) -> None:
    """Takes the rights to `file` from whoever cannot read all `sources`.

    The folders above a source count too, except those that also guard the output.
    """
    own = file.stat()
    mode = stat.S_IMODE(own.st_mode)
    for source in map(Path.resolve, sources):
        for path in {source, *source.parents} - {*output.resolve().parents}:
            status = path.stat()
            group, others = (stat.S_IXGRP, stat.S_IXOTH) if path.is_dir() else (stat.S_IRGRP, stat.S_IROTH)
            if status.st_mode & group and status.st_mode & others:
                continue
            mode &= ~stat.S_IRWXO
            if not status.st_mode & group or status.st_gid != own.st_gid:
                mode &= ~stat.S_IRWXG
    file.chmod(mode)


@contextlib.contextmanager
def staged_file(output: Path, sources: Iterable[Path], check_existing: Callable[[], None]) -> Iterator[BinaryIO]:
    """`check_existing` raises unless what is at `output` may be replaced. Something may appear there meanwhile."""
    with tempfile.TemporaryDirectory(prefix=".mxq-", dir=output.parent) as staging:
        staged = Path(staging, "output")
        with staged.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _restrict(staged, [*sources, *filter(Path.exists, [output])], output)
        with contextlib.suppress(OSError):  # The name is taken, or the file system has no links.
            os.link(staged, output)  # Unlike a rename, it never replaces.
            return
        if os.path.lexists(output):
            check_existing()
        staged.replace(output)
