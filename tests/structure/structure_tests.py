"""Holds the sources to their structure, and to what the docs say of them. Usage: structure_tests.py TEST"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / "include" / "mxq"

# A folder includes only the folders before it. Those that are joined by a comma do not include one another.
ORDER = "base < format < core < reference, cpu, cuda < ops < check, gptq, eigen < io"

Include = tuple[str, str]  # A header, and one that it includes.


def header_names() -> list[str]:
    return sorted(path.relative_to(HEADERS).as_posix() for path in HEADERS.rglob("*.*"))


def includes() -> Iterator[Include]:
    for name in header_names():
        for line in re.findall(r'^#include "(\S+)"', (HEADERS / name).read_text(), re.MULTILINE):
            yield name, ((HEADERS / name).parent / line).resolve().relative_to(HEADERS).as_posix()


def includes_out_of_order(pairs: Iterable[Include]) -> Iterator[str]:
    rank = {folder: index for index, layer in enumerate(ORDER.split(" < ")) for folder in layer.split(", ")}
    for name, included in pairs:
        upper, lower = (path.split("/")[0] for path in (name, included))
        if "/" in name and upper not in rank:
            yield f"the folder {upper} has no place in the order {ORDER}"
        elif upper != lower and upper in rank and lower in rank and rank[lower] >= rank[upper]:
            yield f"{name} includes {included}, against the order {ORDER}"


def cycles(pairs: Iterable[Include]) -> Iterator[str]:
    """In any folder, among its files and subfolders."""
    graphs: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, included in pairs:
        upper, lower = PurePosixPath(name).parts, PurePosixPath(included).parts
        shared = next(depth for depth, (a, b) in enumerate(zip(upper, lower, strict=False)) if a != b)
        graphs["/".join(upper[:shared])][upper[shared]].add(lower[shared])
    for folder, graph in graphs.items():
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield f"in mxq/{folder}, these include one another: {' '.join(error.args[1])}"


def layers() -> Iterator[str]:
    """The folders are the layers."""
    yield from includes_out_of_order(includes())
    yield from cycles(includes())
    upward = [("cpu/gemm/a.hpp", "cpu/tiles/b.hpp"), ("cpu/tiles/c.hpp", "cpu/gemm/d.hpp"), ("cpu/e.hpp", "cuda/f.hpp")]
    if len(list(cycles(upward))) != 1 or len(list(includes_out_of_order(upward))) != 1:
        yield "the search for wrong includes is broken"
    if ORDER not in (ROOT / "CONTRIBUTING.md").read_text():
        yield f"CONTRIBUTING.md does not give the order {ORDER}"


def public_api_only() -> Iterator[str]:
    """The program, the Python package and the examples use nothing that a user could not."""
    for path in (*ROOT.glob("tools/**/*.*"), *ROOT.glob("python/src/*.*"), *ROOT.glob("examples/**/*.*")):
        for number, line in enumerate(path.read_text().splitlines(), start=1):
            if re.search(r"\bdetail\b|<mxq/(?!(?:io/|cuda/)?\w+\.\w+>)", line):
                yield f"{path.relative_to(ROOT)}:{number} uses an internal name or header: {line.strip()}"


def public_types(header: str) -> Iterator[str]:
    """It relies on clang-format, which indents all that is not at namespace scope."""
    code = re.sub(r"//.*|\"(?:\\.|[^\"\\\n])*\"|'.'", "", (HEADERS / header).read_text())
    scopes: list[str] = []  # The lines that opened them.
    for line in code.splitlines():
        if scopes and not any("detail" in scope or "namespace Eigen" in scope for scope in scopes):
            yield from re.findall(r"^(?:struct|class|enum class|concept|using) (?:MXQ_\w+ )?(\w+)\b(?!::)", line)
        for brace in re.findall(r"[{}]", line):
            scopes = [*scopes, line] if brace == "{" else scopes[:-1]


def documented_types() -> Iterator[str]:
    """The manual names every public type."""
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    types = {name: header for header in header_names() if not header.endswith(".inl") for name in public_types(header)}
    if not {"QuantizeOptions", "Storage", "Weight"} <= types.keys():
        yield "the search for types is broken"
    yield from (f"the docs do not name {name} of {header}" for name, header in types.items() if name not in named)


def conformance_tests() -> Iterator[str]:
    """Every test that the conformance table names exists."""
    sources = "".join(path.read_text() for path in ROOT.glob("tests/*/*_test.cpp"))
    named = re.findall(r"`([A-Z]\w+)\.(\w+)`", (ROOT / "docs" / "conformance.md").read_text())
    if not named:
        yield "the search for tests is broken"
    yield from (f"there is no test {suite}.{name}" for suite, name in named if f"({suite}, {name})" not in sources)


def prose_of(markdown: str) -> str:
    return re.sub(r"^```.*?^```", "", markdown, flags=re.MULTILINE | re.DOTALL)


def anchors_of(page: Path) -> set[str]:
    """GitHub makes an anchor from a heading by dropping punctuation and replacing spaces with hyphens."""
    headings = re.findall(r"^#+ (.*)", prose_of(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (anchor != "" and anchor not in anchors_of(target))


def broken_links(page: Path, markdown: str) -> Iterator[str]:
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(markdown))):
        if "://" not in link and is_broken(page, link):
            yield f"{page.relative_to(ROOT)} links to {link}, which does not exist"


def links() -> Iterator[str]:
    """Every relative link in a Markdown file exists, and so does every page of the manual that a source file names."""
    readme = ROOT / "README.md"
    if len(list(broken_links(readme, "[a](nowhere) [b](#nowhere) [c](#limits) [d](docs/api.md#gemm)"))) != 2:
        yield "the search for broken links is broken"
    folders = (".ci", ".github", "bench", "cmake", "docs", "examples", "include", "python", "src", "tests", "tools")
    for path in (*ROOT.iterdir(), *(path for folder in folders for path in (ROOT / folder).rglob("*"))):
        if path.suffix == ".md":
            yield from broken_links(path, path.read_text())
        elif path.is_file() and path.suffix != ".pyc":
            for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace")):
                if is_broken(readme, link):
                    yield f"{path.relative_to(ROOT)} names {link}, which does not exist"


def main() -> int:
    tests = (layers, public_api_only, documented_types, conformance_tests, links)
    failures = list({test.__name__: test for test in tests}[sys.argv[1]]())
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
