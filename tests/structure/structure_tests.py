"""Holds the sources to what the docs say of them. Usage: structure_tests.py TEST"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / "include" / "mxq"


def header_names() -> list[str]:
    return sorted(path.relative_to(HEADERS).as_posix() for path in HEADERS.rglob("*.*"))


def documented_layers() -> tuple[dict[str, str], dict[str, set[str]]]:
    """From the table in architecture.md: the layer of each header or folder, and the layers that each may include."""
    section = (ROOT / "docs" / "architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    layer_at: dict[str, str] = {}
    visible: dict[str, set[str]] = {}
    for layer, bases, places in re.findall(r"^\| (\w+) \|([\w, ]*)\| (`.*?) \|", section, re.MULTILINE):
        visible[layer] = {layer}.union(*(visible[base] for base in re.findall(r"\w+", bases)))
        layer_at.update(dict.fromkeys(re.findall(r"`(.*?)`", places), layer))
    return layer_at, visible


def layers() -> Iterator[str]:
    """Every header is in a layer, and includes only that layer and those that it builds on."""
    layer_at, visible = documented_layers()
    yield from (f"architecture.md names {place}, which is gone" for place in layer_at if not (HEADERS / place).exists())
    layer_of = {name: layer for name in header_names() for place, layer in layer_at.items() if name.startswith(place)}
    yield from (f"{name} is in no layer of architecture.md" for name in header_names() if name not in layer_of)
    for name, layer in layer_of.items():
        for line in re.findall(r'^#include "(\S+)"', (HEADERS / name).read_text(), re.MULTILINE):
            included = ((HEADERS / name).parent / line).resolve().relative_to(HEADERS).as_posix()
            if layer_of.get(included) not in visible[layer]:
                yield f"{name} ({layer}) includes {included} ({layer_of.get(included)})"


def public_api_only() -> Iterator[str]:
    """The program, the Python package and the examples use nothing that a user could not."""
    for path in (*ROOT.glob("tools/**/*.*"), *ROOT.glob("python/src/*.*"), *ROOT.glob("examples/**/*.*")):
        for number, line in enumerate(path.read_text().splitlines(), start=1):
            if re.search(r"\bdetail\b", line):
                yield f"{path.relative_to(ROOT)}:{number} names detail: {line.strip()}"


def public_types(header: str) -> Iterator[str]:
    """It relies on clang-format, which indents all that is not at namespace scope."""
    code = re.sub(r"//.*|\"(?:\\.|[^\"\\\n])*\"|'.'", "", (HEADERS / header).read_text())
    scopes: list[str] = []  # The lines that opened them.
    for line in code.splitlines():
        if scopes and not any("detail" in scope for scope in scopes):
            yield from re.findall(r"^(?:struct|class|enum class|concept|using) (?:MXQ_\w+ )?(\w+)\b(?!::)", line)
        for brace in re.findall(r"[{}]", line):
            scopes = [*scopes, line] if brace == "{" else scopes[:-1]


def documented_types() -> Iterator[str]:
    """api.md names every public type."""
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "api.md").read_text()))))
    types = {name: header for header in header_names() if not header.endswith(".inl") for name in public_types(header)}
    if not {"QuantizeOptions", "Storage", "Weight"} <= types.keys():
        yield "the search for types is broken"
    yield from (f"api.md does not name {name} of {header}" for name, header in types.items() if name not in named)


def main() -> int:
    failures = list({test.__name__: test for test in (layers, public_api_only, documented_types)}[sys.argv[1]]())
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
