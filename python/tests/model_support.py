"""What the tests of the program share. They run in a folder of their own, with a text in the file "text"."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path

import mxq
import numpy as np
import pytest
import torch
from mxq import evaluate

STANDALONE = Path(__file__).parents[2] / "build/bin/mxq"
TOKENS = np.random.default_rng(0).integers(4, 320, 1024)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
PROGRAM = [sys.executable, "-m", "mxq"]
DATA_FLAGS = ["--data", "text", "--length", "64", "--windows", "16", "--device", "cpu"]


def text_of(tokens):
    return "\n".join(" ".join(f"w{token}" for token in line) for line in np.reshape(tokens, (-1, 16)))


def program(*arguments):
    return subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True)


def calibrated(output, format="mxfp4", model="model", **options):
    defaults = {"data": "text", "length": 64, "windows": 16, "device": "cpu", "compute_dtype": "float32", "force": True}
    return mxq.quantize_checkpoint(model, output, format, **defaults | options)


def scores(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert evaluate.main(["--length", "64", "--json", "--device", "cpu", "model", *arguments]) == 0
    return json.loads(printed.getvalue())


def divergences(*outputs):
    return [each["kl_divergence"] for each in scores(*outputs, "text")["quantized"]]


def values_in(folder):
    return {name: torch.from_numpy(weight.dequantize()) for name, weight in mxq.Checkpoint(folder).items()}


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
