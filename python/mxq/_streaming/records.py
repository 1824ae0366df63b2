"""Reads a file of text, or of JSON records, piece by piece."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

_PIECE_CHARACTERS = 1 << 14
_LAST_WORD_BREAK = re.compile(r"(?s).*[^\W_](?= [^\W_])|.*\S(?=\n)")
_TEXT_KEYS = ("text", "content", "document")
_CHAT_KEYS = ("messages", "conversations", "conversation", "chosen")
_ROLES = {"human": "user", "gpt": "assistant"}


class Chat(NamedTuple):
    messages: list[dict[str, Any]]
    tools: Any
    place: str
    """Where the chat is in its file, for error messages."""


def read_records(path: Path) -> Iterator[str | Chat]:
    """Yields chats, and pieces of text that follow one another. The file is read only as far as it is consumed."""
    with path.open(encoding="utf-8-sig") as file:
        try:
            start = file.read(_PIECE_CHARACTERS)
            if start.lstrip().startswith(("{", "[")) or path.suffix.lower() in (".jsonl", ".ndjson"):
                start += file.readline()
            if _is_json_lines(path, start):
                lines = itertools.chain(start.removesuffix("\n").split("\n"), file)
                places = ((f"{path}, line {number}", line) for number, line in enumerate(lines, 1))
                yield from (_record(_parse(line, place), place) for place, line in places if line.strip())
            elif path.suffix.lower() == ".json":
                whole = _parse(start + file.read(), str(path))
                for number, each in enumerate(whole if isinstance(whole, list) else [whole], 1):
                    yield _record(each, f"{path}, record {number}")
            else:
                yield from _pieces(start, file)
        except UnicodeDecodeError as error:
            raise ValueError(f"{path}: is not UTF-8, expected a text or JSON Lines: {error}") from None


def _is_json_lines(path: Path, start: str) -> bool:
    try:
        return path.suffix.lower() in (".jsonl", ".ndjson") or isinstance(
            json.loads(start.lstrip().split("\n")[0]), dict
        )
    except ValueError:
        return False


def _pieces(text: str, file: IO[str]) -> Iterator[str]:
    """Cuts between words, so that the pieces have the tokens of the whole."""
    while more := file.read(_PIECE_CHARACTERS):
        end = match.end() if (match := _LAST_WORD_BREAK.match(text)) else len(text)
        yield text[:end]
        text = text[end:] + more
    yield text


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{place}: is not JSON: {error}") from None


def _record(record: Any, place: str) -> str | Chat:
    if not isinstance(record, dict):
        record = {"messages" if isinstance(record, list) else "text": record}
    if key := next((key for key in _CHAT_KEYS if isinstance(record.get(key), list)), None):
        return Chat([_message(each, place) for each in record[key]], record.get("tools"), place)
    if key := next((key for key in _TEXT_KEYS if isinstance(record.get(key), str)), None):
        return f"{record[key]}\n\n"
    if isinstance(record.get("prompt"), str):
        return f"{record['prompt']}{record.get('completion') or ''}\n\n"
    if isinstance(record.get("instruction"), str) and isinstance(record.get("output"), str):
        question = f"{record['instruction']}\n\n{record.get('input') or ''}".strip()
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": record["output"]}]
        return Chat(turns, None, place)
    raise ValueError(
        f'{place}: expected a string under "text", or a list under "messages"; the keys are {list(record)}'
    )


def _message(message: Any, place: str) -> dict[str, Any]:
    """Returns the message with a `role`, and with a string as its `content`."""
    role = message.get("role", message.get("from")) if isinstance(message, dict) else None
    if not isinstance(role, str):
        raise ValueError(f'{place}: expected messages with a "role" and a "content"')
    content = message.get("content", message.get("value")) or ""
    if isinstance(content, list):
        content = "".join(str(part.get("text") or "") if isinstance(part, dict) else str(part) for part in content)
    others = {key: each for key, each in message.items() if each is not None}  # Data sets fill absent keys with null.
    return others | {"role": _ROLES.get(role, role), "content": str(content)}
