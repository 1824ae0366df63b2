"""Carries out the recipes of CONTRIBUTING.md on a copy of the sources, and tries what they added.

Usage: follow_recipes.py COMPILER [NVCC]
"""

import json
import math
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command: str | Path, cwd: Path) -> str:
    result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        sys.exit(f"{command} failed:\n{result.stdout}")
    return result.stdout


def expect(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"expected {what}")


def apply_diff(diff: str, headers: Path) -> None:
    """Each part names its file after "@@", and must match in exactly one place. A new file is empty at first."""
    for name, *lines in (part.splitlines(keepends=True) for part in diff.split("@@ ")[1:]):
        path = headers / name.strip()
        text = path.read_text() if path.exists() else ""
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        expect(text.count(old) == 1, f"one place in {path.name} that reads:\n{old}")
        path.write_text(text.replace(old, new))


def follow_recipes(headers: Path) -> None:
    recipes = (ROOT / "CONTRIBUTING.md").read_text().split("\n## Recipes\n")[1]
    for kind, block in re.findall(r"^```(diff|sh)\n(.*?)^```", recipes, re.MULTILINE | re.DOTALL):
        if kind == "diff":
            apply_diff(block, headers)
        else:
            run("sh", "-ec", block, cwd=headers)


def build(compiler: str, tree: Path, output: str, sources: list[Path], *libraries: str) -> None:
    """Compiles `sources` unoptimized and as one file, and links them with any `libraries`."""
    (tree / "joined.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    flags = ["-std=c++20", "-pthread", "-DMXQ_DEBUG", "-DMXQ_DYNAMIC_COMPILED", "-Iinclude", "-I/usr/include/eigen3"]
    run(compiler, *flags, "-DFEWER_FORMATS", "joined.cpp", *(libraries or ["-c"]), "-o", output, cwd=tree)


def try_library(compiler: str, tree: Path) -> None:
    """The contract program compares every op with the reference, in the named formats, on each instruction set."""
    contract = ROOT / "tests" / "contract"
    build(compiler, tree, "kernels.o", [ROOT / "src" / "dynamic.cpp"])
    build(compiler, tree, "sweep.o", [contract / "sweep.cpp"])
    build(compiler, tree, "contract", [contract / "main.cpp"], "sweep.o", "kernels.o")
    output = run(tree / "contract", cwd=tree)
    for text in ("mxfp4_b16", "int8_half", "the best instruction set is novel"):
        expect(text in output, f"{text!r} in:\n{output}")


def write_tensors(path: Path, tensors: dict[str, tuple[str, list[int], bytes]]) -> None:
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def floats(values: list[float]) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)


def expect_values(tree: Path, model: str, values: list[float]) -> None:
    run(tree / "mxq", "dequantize", model, "-o", "plain.safetensors", "--force", cwd=tree)
    expect((tree / "plain.safetensors").read_bytes().endswith(floats(values)), f"the values of {model}")


def try_format(tree: Path, name: str, values: list[float], bits_per_weight: float, *supersets: str) -> None:
    """Only this format, and the formats that hold all its values, may hold `values` exactly."""
    program = tree / "mxq"
    write_tensors(tree / "in.safetensors", {"w": ("F32", [len(values) // 64, 64], floats(values))})
    run(program, "quantize", "in.safetensors", "-o", f"{name}.safetensors", "--format", name, cwd=tree)
    expect_values(tree, f"{name}.safetensors", values)
    totals = json.loads(run(program, "report", "in.safetensors", "--json", cwd=tree))["totals"]
    exact = {key for key, total in totals.items() if total["max_error"] == 0}
    expect(exact == {name, *supersets}, f"only {name} and {supersets} to be exact, found {exact}")
    expect(totals[name]["bits_per_weight"] == bits_per_weight, f"{bits_per_weight} bits per weight")


def try_program(compiler: str, tree: Path) -> None:
    build(compiler, tree, "mxq", sorted(ROOT.glob("tools/program/*.cpp")), "kernels.o", "-lre2")
    try_format(tree, "mxfp4_b16", [math.ldexp([6, -1.5, 0.5, 4][i % 4], i // 16 % 2 * 40) for i in range(128)], 4.5)
    tenth: float = struct.unpack("<e", struct.pack("<e", 0.1))[0]
    try_format(
        tree, "int8_half", [(127 - i % 32 * 7) * tenth * (1 + i // 32 % 2) for i in range(128)], 8.5, "int8_tile_1x32"
    )

    acme = {"w.codes": ("U8", [1, 16], b"\x71" * 16), "w.exponents": ("U8", [1, 1], b"\x80")}
    write_tensors(tree / "theirs.safetensors", acme)
    expect("acme" in run(tree / "mxq", "inspect", "theirs.safetensors", cwd=tree), "the convention acme")
    expect_values(tree, "theirs.safetensors", [1, 12] * 16)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        shutil.copytree(ROOT / "include", tree / "include")
        follow_recipes(tree / "include" / "mxq")
        try_library(sys.argv[1], tree)
        try_program(sys.argv[1], tree)
        for nvcc in sys.argv[2:]:
            run(
                nvcc,
                "-std=c++20",
                "-arch=sm_80",
                "-Iinclude",
                "-c",
                Path(__file__).resolve().with_name("device.cu"),
                cwd=tree,
            )


if __name__ == "__main__":
    main()
