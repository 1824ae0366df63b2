#!/usr/bin/env python3
"""Models the innermost loops that use sdot or smmla in Arm assembly from g++ -S, and prints their cycles.

llvm-mca assumes that every load hits the L1 cache, so this is a model of the core, and not a measurement.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

MULTIPLIES = {"sdot": 16, "smmla": 32}
ITERATIONS = 200


def multiplies_in(loop: list[str]) -> int:
    return sum(MULTIPLIES.get(line.split()[0], 0) for line in loop)


def innermost_loops(assembly: str) -> Iterator[tuple[str, list[str]]]:
    """Yields the function and the instructions of each loop that multiplies and holds no other such loop."""
    function = ""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    last_end = 0
    for line in map(str.strip, assembly.splitlines()):
        if line.startswith(".L") and line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif line.endswith(":"):
            function, instructions, labels, last_end = line[:-1], [], {}, 0
        elif line and not line.startswith((".", "/", "#")):
            instructions.append(line)
            start = labels.get(line.split()[-1], -1) if re.match(r"(b\.?\w\w|cbn?z|tbn?z)\s", line) else -1
            if start >= last_end and multiplies_in(instructions[start:]):
                last_end = len(instructions)
                yield function, instructions[start:]


def cycles_of(loop: list[str], llvm_mca: str, cpu: str) -> float:
    command = [llvm_mca, "-mtriple=aarch64", f"-mcpu={cpu}", "-mattr=+i8mm", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input="\n".join(loop), stdout=subprocess.PIPE, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s*(\d+)", report)[0]) / ITERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assembly", type=Path, nargs="+")
    parser.add_argument("--functions", default="", help="a regular expression for their demangled names")
    parser.add_argument("--cpus", nargs="+", default=["neoverse-n1", "neoverse-v1", "neoverse-v2"])
    parser.add_argument("--llvm-mca", default="llvm-mca-22")
    arguments = parser.parse_args()
    print("Cycles per 1024 multiplications on", ", ".join(arguments.cpus))
    for path in arguments.assembly:
        for symbol, loop in innermost_loops(path.read_text()):
            name = subprocess.run(["c++filt", "-p", symbol], stdout=subprocess.PIPE, text=True, check=True).stdout
            name = re.sub(r"mxq::(detail::\w+::)?", "", name.strip())
            if not re.search(arguments.functions, name):
                continue
            count = multiplies_in(loop)
            lacks = ["neoverse-n1"] if any(line.startswith("smmla") for line in loop) else []
            for cpu in arguments.cpus:
                cycles = "-" if cpu in lacks else f"{cycles_of(loop, arguments.llvm_mca, cpu) * 1024 / count:.1f}"
                print(f"{cycles:>7}", end="")
            print(f"  {count} per iteration in {name}")


if __name__ == "__main__":
    main()
