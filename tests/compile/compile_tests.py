"""Tests that need a compiler. Usage: compile_tests.py TEST COMPILER [FLAG...]"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
INCLUDE = ROOT / "include"


def run(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def failures_of(what: str, command: list[str], folder: Path) -> list[str]:
    result = run(command, folder)
    return [] if result.returncode == 0 else [f"{what} failed with status {result.returncode}:\n{result.stdout}"]


def compile_alone(compiler: list[str], folder: Path, source: str, wants_cuda: bool) -> list[str]:
    names = [path.relative_to(INCLUDE) for path in sorted(INCLUDE.rglob("*")) if path.suffix in (".hpp", ".cuh")]
    names = [name for name in names if "detail" not in name.parts and ("cuda" in str(name)) == wants_cuda]
    names = [name for name in names if name.stem != "openmp" or "-fopenmp" in compiler]
    failures = [] if names else ["no header found"]
    for name in names:
        (folder / source).write_text(f"#include <{name}>\n#include <{name}>\n")
        failures += failures_of(str(name), [*compiler, source], folder)
    return failures


def headers(compiler: list[str], folder: Path) -> list[str]:
    """Every public header compiles alone, and twice over."""
    return compile_alone([*compiler, "-fsyntax-only"], folder, "alone.cpp", wants_cuda=False)


def cuda_headers(compiler: list[str], folder: Path) -> list[str]:
    return compile_alone([*compiler, "--cuda"], folder, "alone.cu", wants_cuda=True)


def misuse(compiler: list[str], folder: Path) -> list[str]:
    """Each statement of misuse.txt fails to compile, and the first error is the message written beside it."""
    prelude, cases = (HERE / "misuse.txt").read_text().split("\n---\n")
    (folder / "prelude.hpp").write_text(prelude + "\n")
    failures = failures_of("the prelude", [*compiler, "-x", "c++-header", "prelude.hpp", "-oprelude.hpp.gch"], folder)
    for case in cases.strip().split("\n\n"):
        statement, message = case.split("\n=> ")
        (folder / "case.cpp").write_text(f"void misuse() {{ {statement} }}\n")
        result = run([*compiler, "-fsyntax-only", "-include", "prelude.hpp", "case.cpp"], folder)
        errors = [line for line in result.stdout.splitlines() if "error:" in line]
        if not errors or message not in errors[0]:
            failures.append(f"{statement}\n  expected: {message}\n  found: {errors[0] if errors else 'no error'}")
    return failures


def programs(compiler: list[str], folder: Path) -> list[str]:
    """Every C++ block of the README builds and runs, and so does each block of the docs that has a main()."""
    blocks = [
        (page.name, block)
        for page in (*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md")))
        for block in re.findall(r"^```(?:cpp|c\+\+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        if page.name == "README.md" or ("int main()" in block and "<mxq/cuda" not in block)
    ]
    print("Programs in:", *(page for page, _ in blocks))
    failures = [] if blocks else ["no program found"]
    for page, block in blocks:
        (folder / "block.cpp").write_text(block)
        what = f"{page}:\n{block}"
        broken = failures_of(what, [*compiler, "block.cpp", "-oblock"], folder)
        failures += broken or failures_of(what, [str(folder / "block")], folder)
    return failures


def main() -> int:
    test = {test.__name__: test for test in (headers, cuda_headers, misuse, programs)}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        failures = test([*sys.argv[2:], f"-I{INCLUDE}"], Path(folder))
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
