#!/usr/bin/env python3
"""Times `mxq quantize` against `cp --reflink=never` on a generated checkpoint, and measures its peak memory.

Both start with the input in the page cache, or both with it evicted, and both wait until the output is on the disk.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path


def set_cache(path: Path, state: str) -> None:
    with path.open("rb", buffering=0) as file:
        if state == "cold":
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return
        while file.read(1 << 20):
            pass


def measure(command: list[str], output: Path) -> tuple[float, float]:
    """Returns the seconds until `output` is synced, and the command's peak resident MiB."""
    start = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ, file_actions=quiet), 0)
    if status != 0:
        raise SystemExit(f"failed: {' '.join(command)}")
    with output.open("rb") as file:
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    output.unlink()
    return seconds, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder, also used for the files")
    parser.add_argument("--size", default="4G")
    parser.add_argument("--input", type=Path, help="a checkpoint file to use in place of a generated one")
    parser.add_argument("--cache", choices=["warm", "cold"], default="warm")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeat", type=int, default=3)
    cases = ["mxfp4", "mxfp8_e4m3", "nvfp4", "nvfp4 --scale-rule floor"]
    parser.add_argument("cases", nargs="*", default=cases, help="a format, then any flags")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.build) as scratch:
        source, output = arguments.input or Path(scratch) / "in.safetensors", Path(scratch) / "out.safetensors"
        if not arguments.input:
            subprocess.run([arguments.build / "bin/mxq_generate", source, arguments.size], check=True)
        quantize = [str(arguments.build / "bin/mxq"), "quantize", str(source), "-o", str(output)]
        quantize += ["--threads", str(arguments.threads), "--format"]
        commands = {"cp": ["cp", "--reflink=never", str(source), str(output)]}
        commands |= {case: quantize + case.split() for case in arguments.cases}
        results: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
        for _ in range(arguments.repeat):
            for name, command in commands.items():
                set_cache(source, arguments.cache)
                results[name].append(measure(command, output))

    medians = {name: statistics.median(seconds for seconds, _ in runs) for name, runs in results.items()}
    print("| Job | Seconds | Against cp | Peak MiB |\n|---|--:|--:|--:|")
    for name, seconds in medians.items():
        peak = max(memory for _, memory in results[name])
        print(f"| {name} | {seconds:.2f} | {seconds / medians['cp']:.2f}x | {peak:.0f} |")


if __name__ == "__main__":
    main()
