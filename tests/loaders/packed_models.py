"""Checks mxq.transformers: a packed model must compute what its dequantized copy does, and survive saving."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import mxq
import mxq.transformers
import tiny_models
import torch
from tiny_models import Mismatch, distance
from transformers.quantizers import auto

# Both models compute in float32 from the same values. Only the order of the sums differs.
TOLERANCE = 1e-4


@contextlib.contextmanager
def without_the_plug_in() -> Iterator[None]:
    """Makes transformers behave as it does in a program that has not imported mxq.transformers."""
    with mock.patch.dict(auto.AUTO_QUANTIZER_MAPPING), mock.patch.dict(auto.AUTO_QUANTIZATION_CONFIG_MAPPING):
        del auto.AUTO_QUANTIZER_MAPPING["mxq"], auto.AUTO_QUANTIZATION_CONFIG_MAPPING["mxq"]
        yield


def load(folder: Path, model_class: Any, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "mxq: not packed")
        return mxq.transformers.from_pretrained(folder, model_class=model_class, dtype=torch.float32, **options)


def require_same_tensors(found: Any, expected: Any, what: str) -> None:
    ours, theirs = found.state_dict(), expected.state_dict()
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs or not torch.equal(ours[name], theirs[name]):
            raise Mismatch(f"{what}: {name} differs")


def require_same_outputs(model: Any, plain: Any, what: str) -> None:
    for tokens in (12, 1):  # A single token takes the merged GEMMs.
        gap = distance(tiny_models.run(model, tokens), tiny_models.run(plain, tokens))
        if not gap <= TOLERANCE:
            raise Mismatch(f"{what}: the output for {tokens} tokens is off by {gap:.2g}")


def check(model_class: Any, folder: Path, copy: Path) -> bool:
    """`copy` is the model in `folder`, dequantized to float32. Returns whether every weight stayed packed."""
    plain = model_class.from_pretrained(copy, dtype=torch.float32)
    model = load(folder, model_class, activations=None)
    require_same_outputs(model, plain, "packed")
    is_all_packed = not mxq.transformers.unpacked_weights(model)

    saved = folder.with_name("saved")
    model.save_pretrained(saved)
    require_same_tensors(model_class.from_pretrained(saved, dtype=torch.float32), model, "saved")
    if is_all_packed:
        written = mxq.Checkpoint(saved)
        for name, weight in mxq.Checkpoint(folder).items():
            if weight.is_quantized and (name not in written or written[name].quantized(0) != weight.quantized(0)):
                raise Mismatch(f"saved: {name} is not the checkpoint's")
    if model.is_quantized:
        require_same_tensors(model.dequantize(), plain, "dequantized")
    return is_all_packed


def check_quantizing(model_class: Any, source: Path, format: str, folder: Path) -> None:
    """Quantizing `source` while loading must give the model in `folder`, which the program wrote in mxq's layout."""
    expected = load(folder, model_class)
    if not mxq.transformers.unpacked_weights(expected):
        require_same_tensors(load(source, model_class, format=format), expected, "quantized while loading")
