#!/usr/bin/env python3
"""Compiles the two files of this folder in turns at -O2, and prints the median CPU time of each and their ratio."""

import argparse
import os
import resource
import statistics
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent


def compile_seconds(compiler: str, source: Path, include: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([compiler, "-std=c++20", "-O2", f"-I{include}", "-c", str(source), "-o", os.devnull], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default=os.environ.get("CXX", "c++"))
    parser.add_argument("--eigen", type=Path, default=Path("/usr/include/eigen3"))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    files = [(HERE / "with_mxq.cpp", HERE.parents[1] / "include"), (HERE / "with_eigen.cpp", arguments.eigen)]
    rounds = [[compile_seconds(arguments.compiler, *file) for file in files] for _ in range(arguments.rounds)]
    ours, eigen = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{arguments.compiler}: mxq {ours:.2f} s, Eigen {eigen:.2f} s, ratio {ours / eigen:.2f}")


if __name__ == "__main__":
    main()
