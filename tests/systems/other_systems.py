"""Builds the program for another system. The Windows build then runs under wine; the macOS build is only compiled.

Usage: other_systems.py windows|macos NATIVE_PROGRAM [WARNING_FLAG...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAINS = Path(os.environ["MXQ_TOOLCHAINS"])
RE2 = TOOLCHAINS / "re2"
SKIPPED = 77

COMPILERS = {
    "windows": ["x86_64-w64-mingw32-g++-posix", "-Wa,-mbig-obj"],
    "macos": [
        str(TOOLCHAINS / "zig/bin/python"),
        "-m",
        "ziglang",
        "c++",
        "-target",
        "aarch64-macos",
        "-g0",
        "-fno-sanitize=undefined",
    ],
}


def join_sources(sources: Iterable[Path], joined: Path) -> Path:
    """Writes one file that includes all `sources`, so that their headers are parsed once."""
    joined.write_text("".join(f'#include "{path}"\n' for path in sorted(sources)))
    return joined


def compile_program(compiler: list[str], warnings: list[str], folder: Path) -> None:
    """Compiles the program unoptimized and header-only, which instantiates only the kernels that it calls."""
    headers = folder / "headers"  # Not /usr/include itself, whose C library is this system's.
    headers.mkdir()
    for library in ("eigen3/Eigen", "nlohmann"):
        (headers / Path(library).name).symlink_to(Path("/usr/include", library))
    # One object would be simpler, but the names of its sections would overflow the 10 MB that MinGW's assembler takes.
    parser = ROOT / "tools/program/options.cpp"
    commands = join_sources({*parser.parent.glob("*.cpp")} - {parser}, folder / "commands.cpp")
    includes = [f"-I{ROOT}/include", "-isystem", str(headers), "-isystem", str(RE2)]
    flags = ["-std=c++20", "-O0", "-DMXQ_DEBUG", *includes, *warnings]
    subprocess.run([*compiler, *flags, "-c", parser, commands], cwd=folder, check=True)


def link_with_re2(compiler: list[str], folder: Path) -> Path:
    sources = {*RE2.glob("re2/*.cc"), RE2 / "util/rune.cc", RE2 / "util/strutil.cc"}
    alone = {path for path in sources if b"ExtraDebug" in path.read_bytes()}  # Each defines a constant of this name.
    joined = join_sources(sources - alone, folder / "joined_re2.cpp")
    subprocess.run([*compiler, "-std=c++11", "-w", f"-I{RE2}", "-c", joined, *alone], cwd=folder, check=True)
    # GNU ld takes minutes over so many inline functions, and MinGW's g++ cannot call lld.
    libraries = Path(subprocess.check_output([*compiler, "-print-libgcc-file-name"], text=True).strip()).parent
    linker = ["clang++-14", "--target=x86_64-w64-mingw32", "-fuse-ld=lld", "-static", "-pthread", f"-L{libraries}"]
    subprocess.run([*linker, *folder.glob("*.o"), "-omxq.exe"], cwd=folder, check=True)
    return folder / "mxq.exe"


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def use(program: list[str], folder: Path) -> tuple[list[tuple[int, str]], dict[str, bytes]]:
    """Runs some commands, and returns their output and files. No Windows code page holds all these names."""
    model, out = "modèle 模型", "résultat Ω/出力"
    shutil.copytree(ROOT / "tests/data/llama", folder / model)
    (folder / model / "LICENSE-日本語").write_text("licence")
    said = []

    def mxq(*arguments: str) -> None:
        done = subprocess.run([*program, *arguments], cwd=folder, capture_output=True, encoding="utf-8")
        said.append((done.returncode, (done.stdout + done.stderr).replace("\\", "/")))

    mxq("quantize", model, "-o", out, "--format", "nvfp4", "--shard-size", "20KB")
    mxq("inspect", out)
    mxq("quantize", model, "-o", out, "--format", "mxfp4")
    (folder / out / "Ünïcode notes.txt").write_text("mine")
    mxq("quantize", model, "-o", out, "--format", "mxint8", "--force", "--exclude", r"layers\.0\.")
    mxq("dequantize", out, "-o", "résultat Ω", "--force")
    for dtype in ("f32", "bf16"):
        mxq("dequantize", out, "-o", "обратно.safetensors", "--dtype", dtype, "--force")
    mxq("compare", model, "обратно.safetensors")
    mxq("vectors", "--format", "mxfp6_e2m3", "-o", "벡터")
    shutil.copy(ROOT / "tests/data/checkpoints/ggml.gguf", folder / "量化.gguf")
    mxq("inspect", "量化.gguf")
    codes = [code for code, _ in said]
    if codes != [0, 0, 1, 0, 1, 0, 0, 0, 0, 0]:
        raise SystemExit(f"{program} ended with {codes}: {said}")
    return said, files_in(folder)


def main() -> int:
    system, native, *warnings = sys.argv[1:]
    tools = [COMPILERS[system][0], *(["clang++-14", "ld.lld-14", "wine"] if system == "windows" else [])]
    if not RE2.is_dir() or not all(map(shutil.which, tools)):
        print("SKIPPED: `.ci/run toolchains` installs the cross compilers, lld and RE2's source.")
        return SKIPPED
    os.environ["LC_ALL"] = "C.UTF-8"  # wine takes the encoding of file names from it.
    with tempfile.TemporaryDirectory() as scratch:
        compile_program(COMPILERS[system], warnings, Path(scratch))
        if system == "macos":
            return 0
        program = link_with_re2(COMPILERS[system], Path(scratch))
        # On its first start wine reports that it sets up its files.
        subprocess.run(["wine", program, "--version"], check=True)
        expected_output, expected_files = use([native], Path(scratch, "native"))
        output, files = use(["wine", str(program)], Path(scratch, "windows"))
    failures = [
        f"found {one}\nexpected {other}" for one, other in zip(output, expected_output, strict=True) if one != other
    ]
    failures += [f"{name} differs" for name in {*files, *expected_files} if files.get(name) != expected_files.get(name)]
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
