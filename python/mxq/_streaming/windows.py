"""Cuts a text, or a data set of texts or chats, into windows of tokens."""

from __future__ import annotations

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
import transformers

from .records import Chat, read_records

DEFAULT_LENGTH = 512

# Samples are spread over this many times as many windows from the start of the file, and no more of the file is read.
SPREAD = 20

_MARK = "MXQ"


class Windows:
    """`length` may be 0 for the default. With `is_chat`, each window of plain text becomes a user's turn.

    `model` is the folder or the GGUF file that has the tokenizer.
    """

    def __init__(self, path: Path, model: Path, config: Any, length: int, is_chat: bool, trust_code: bool) -> None:
        most = getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize
        self.length = length or min(DEFAULT_LENGTH, most)
        if self.length > most:
            raise ValueError(f"--length is {length}, but the model takes at most {most} tokens")
        self._path, self._is_chat = path, is_chat
        folder, file = (model, {}) if model.is_dir() else (model.parent, {"gguf_file": model.name})
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_code, **file)
        if self._tokenizer.chat_template is None and (folder / "chat_template.json").is_file():  # A processor's.
            self._tokenizer.chat_template = json.loads((folder / "chat_template.json").read_bytes()).get(
                "chat_template"
            )
        self._takes_parts: bool | None = None

    def first(self, count: int) -> torch.Tensor:
        """Up to `count` windows, as [windows, length]. A text shorter than a window gives one short window."""
        with contextlib.closing(self._windows()) as windows:
            return torch.from_numpy(
                np.stack([np.array(each, np.int32) for each in itertools.islice(windows, count)])
            ).long()

    def sample(self, count: int) -> torch.Tensor:
        """Up to `count` windows that are evenly spaced."""
        return evenly_spaced(self.first(min(SPREAD * count, sys.maxsize)), count)

    def _windows(self) -> Any:
        pending: list[int] = []
        frame: tuple[list[int], list[int]] | None = None
        is_empty = True
        for record in read_records(self._path):
            tokens = self._encode(self._render(record) if isinstance(record, Chat) else record)
            # Models rely on their first token, so a window that starts inside a chat gets that of a whole chat.
            frame = frame or ((tokens[:1], []) if isinstance(record, Chat) else self._text_frame())
            pending += tokens
            for window in self._cut(pending, *frame):
                is_empty = False
                yield window
        if is_empty and (frame is None or len(pending) < 2):
            raise ValueError(f"{self._path}: has {len(pending)} tokens for this model's tokenizer, expected a text")
        if is_empty and frame is not None:
            yield _lead(frame[0], pending) + pending + frame[1]

    def _cut(self, pending: list[int], before: list[int], after: list[int]) -> Iterator[list[int]]:
        """Takes whole windows off the start of `pending`."""
        if self.length < len(before) + len(after) + 2:
            raise ValueError(f"--length is {self.length}, expected at least {len(before) + len(after) + 2}")
        while len(pending) >= (count := self.length - len(lead := _lead(before, pending)) - len(after)):
            yield lead + pending[:count] + after
            del pending[:count]

    def _encode(self, text: str) -> list[int]:
        # JSON can hold half of a surrogate pair, which no tokenizer takes.
        return self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False, verbose=False)

    def _text_frame(self) -> tuple[list[int], list[int]]:
        """The tokens that the model expects before and after a piece of text."""
        if self._is_chat:
            turn = Chat([{"role": "user", "content": _MARK}], None, "--chat")
            before, _, after = self._render(turn, add_generation_prompt=True).partition(_MARK)
            return self._encode(before), self._encode(after)
        framed = self._tokenizer(_MARK, return_special_tokens_mask=True)
        positions = [index for index, is_special in enumerate(framed.special_tokens_mask) if not is_special] or [0]
        return framed.input_ids[: positions[0]], framed.input_ids[positions[-1] + 1 :]

    def _render(self, chat: Chat, **options: Any) -> str:
        if self._tokenizer.chat_template is None:
            raise ValueError(f"{chat.place}: the model has no chat template")
        if self._takes_parts is None:  # The templates of vision-language models want a list of parts.
            self._takes_parts = True
            with contextlib.suppress(jinja2.TemplateError, TypeError):
                self._takes_parts = _MARK not in self._apply([{"role": "user", "content": _MARK}])
        messages = chat.messages
        if self._takes_parts:
            messages = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
        try:
            return self._apply(messages, tools=chat.tools, **options) if messages else ""
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise ValueError(f"{chat.place}: the model's chat template refuses it: {error}") from None

    def _apply(self, messages: list[dict[str, Any]], **options: Any) -> str:
        return self._tokenizer.apply_chat_template(messages, tokenize=False, **options)


def evenly_spaced(windows: torch.Tensor, count: int) -> torch.Tensor:
    """Up to `count` of the windows."""
    count = min(count, len(windows))
    return windows[torch.arange(count) * len(windows) // count]


def _lead(before: list[int], tokens: list[int]) -> list[int]:
    return [] if tokens[: len(before)] == before else before
