"""What the mxq program needs of Python. python/src/program.cpp calls it, and passes paths and patterns as bytes."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Sequence
from typing import Any

from ._hub import locate


class Host(contextlib.ExitStack):
    """Use it as a context manager around one run of the program, whose command line is `words`."""

    def __init__(self, words: Sequence[str], is_quiet: bool = False) -> None:
        super().__init__()
        self.words = [os.fsencode(word) for word in words]
        self.is_quiet = is_quiet
        self.started: Any = None
        """The runner, once --data has needed one."""

    def compile(self, pattern: bytes) -> Any:
        """Returns the pattern's search function, or RE2's message."""
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            return re2.compile(pattern, options).search
        except re2.error as error:
            return os.fsencode(error.args[0])

    def locate(self, model: bytes) -> bytes:
        return os.fsencode(locate(os.fsdecode(model)))

    def hand_over(self, command: str) -> int | None:
        if command == "quantize":
            return None
        return int(importlib.import_module(f".{command}", __package__).main(list(map(os.fsdecode, self.words[1:]))))

    def runner(self, **settings: Any) -> Any:
        from ._calibration.runner import Runner, Settings

        decoded: Any = {name: os.fsdecode(each) if isinstance(each, bytes) else each for name, each in settings.items()}
        self.started = self.enter_context(Runner(Settings(**decoded), self.is_quiet))
        return self.started

    def succeed(self) -> None:
        """Call this once the output is written."""
        if self.started is not None:
            self.started.discard_progress()
