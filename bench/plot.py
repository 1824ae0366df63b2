#!/usr/bin/env python3
"""Draws the chart of docs/performance.md from the JSON that mxq_bench writes. Needs matplotlib."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

# For each panel: its title, the counter with mxq's rate, and rows of (label, benchmark, baseline).
PANELS = [
    (
        "Billions of values per second",
        "Gvalues/s",
        [
            ("Quantize MXFP8", "quantize/mxfp8_e4m3", "memcpy"),
            ("Quantize MXFP4 from BFloat16", "quantize_bfloat16/mxfp4", "memcpy"),
            ("Quantize MXFP4", "quantize/mxfp4", "ggml"),
            ("Dequantize MXFP8", "dequantize/mxfp8_e4m3", "memcpy"),
            ("Dequantize MXFP4", "dequantize/mxfp4", "ggml"),
        ],
    ),
    (
        "GFLOP/s with MXFP4 weights",
        "GFLOP/s",
        [
            ("float, M = 1", "gemm/mxfp4/m1", "eigen"),
            ("float, M = 512", "gemm/mxfp4/m512", "openblas"),
            ("int8, prepared, M = 1", "gemm_int8/prepared/4096x14336/m1", "ik_llama"),
            ("int8, M = 512", "gemm_int8/4096x14336/m512", "ik_llama"),
        ],
    ),
]
BASELINE_NAMES = {"eigen": "Eigen float", "openblas": "OpenBLAS float", "ik_llama": "ik_llama.cpp"}


def median_of(runs: list[dict[str, Any]], benchmark: str, counter: str) -> float:
    values = [run[counter] for run in runs if run["name"].startswith(benchmark + "/") and counter in run]
    if not values:
        raise SystemExit(f"the results have no {counter} for {benchmark}; was that baseline found by CMake?")
    return float(statistics.median(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="written by mxq_bench --benchmark_out=FILE")
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    runs = [run for path in arguments.results for run in json.loads(path.read_text())["benchmarks"]]
    runs = [run for run in runs if run["run_type"] == "iteration"]

    figure, all_axes = plt.subplots(1, len(PANELS), figsize=(10, 3), layout="constrained")
    for axes, (title, unit, rows) in zip(all_axes, PANELS, strict=True):
        for place, (_, benchmark, baseline) in enumerate(rows):
            rate = median_of(runs, benchmark, unit)
            ratio = median_of(runs, benchmark, f"x_{baseline}")
            ours = axes.barh(place - 0.2, rate, 0.38, color="#1f6fb2")
            theirs = axes.barh(place + 0.2, rate / ratio, 0.38, color="#b5b5b5")
            axes.bar_label(ours, [f"mxq, {ratio:.1f}x"], padding=3, fontsize=9)
            axes.bar_label(theirs, [BASELINE_NAMES.get(baseline, baseline)], padding=3, fontsize=9)
        axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
        axes.set_title(title, fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
