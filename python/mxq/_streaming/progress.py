"""Shows how many blocks are done, and the time left."""

from __future__ import annotations

import sys
import time
from datetime import timedelta


class Progress:
    """Rewrites one line on a terminal. In a log it prints a line for each block, unless it is only `for_terminals`."""

    def __init__(self, action: str, blocks: int, is_shown: bool = True, for_terminals: bool = False) -> None:
        self._action, self._blocks = action, blocks
        self._is_terminal = sys.stderr.isatty()
        self._is_shown = is_shown and (self._is_terminal or not for_terminals)
        self._done = self._timed = 0
        self._start = time.monotonic()
        if self._is_terminal:
            self._show("")

    def advance(self, is_typical: bool = True) -> None:
        """Counts a block. The estimate restarts after a block that is not typical, such as one of an earlier run."""
        self._done += 1
        self._blocks = max(self._blocks, self._done)
        self._timed = self._timed + 1 if is_typical else 0
        if not is_typical:
            self._start = time.monotonic()
            return self._show("")
        left = (time.monotonic() - self._start) / self._timed * (self._blocks - self._done)
        self._show(f", {timedelta(seconds=round(left))} left")

    def close(self) -> None:
        if self._is_shown and self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _show(self, estimate: str) -> None:
        line = f"{self._action}: {self._done} of {self._blocks} blocks{estimate}"
        if self._is_shown:
            print(f"\r{line}\x1b[K" if self._is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
