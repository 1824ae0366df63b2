"""The command line that `mxq calibrate` and `mxq evaluate` share."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from .._errors import exit_code_of
from .windows import DEFAULT_LENGTH


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser, windows_help: str) -> None:
    add = parser.add_argument
    add("text", metavar="TEXT", type=Path, help="a text, or JSON Lines of texts or chats, in UTF-8")
    add("--windows", metavar="N", type=_positive, default=0, help=windows_help)
    add("--length", metavar="N", type=_positive, default=0, help=f"tokens in a window (default: {DEFAULT_LENGTH})")
    add("--chat", action="store_true", help="make each window of plain text a user's turn in the chat template")
    add("--device", default="", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add("--dtype", "--compute-dtype", choices=["float32", "bfloat16"], default="float32", help="(default: float32)")
    add("--trust-remote-code", action="store_true", help="run the Python code that comes with the model")


def warn_of_short_text(found: int, wanted: int) -> None:
    if found < wanted:
        print(f"mxq: warning: the text fills only {found} of {wanted} windows", file=sys.stderr)


@contextlib.contextmanager
def running_models() -> Iterator[None]:
    """Turns off gradients, and turns a full GPU into an error with advice."""
    try:
        with torch.no_grad():
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(f"{str(error).partition('. ')[0]}; use fewer --windows, or less --memory") from None


def run(command: Callable[[argparse.Namespace], None], arguments: argparse.Namespace) -> int:
    return exit_code_of(lambda: running_models()(command)(arguments))
