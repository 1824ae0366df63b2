#!/usr/bin/env python3
"""Calibrates tiny models of many architectures block by block, with `--data` and `--bits`.

Every chosen weight must be calibrated, and the result must be closer to the original than without calibration. For a
causal language model, `mxq evaluate` must find the perplexity that transformers does.
"""

import argparse
import contextlib
import io
import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import mxq
import tiny_models
import torch
import transformers
from mxq import evaluate
from tiny_models import Mismatch

WINDOWS = torch.randint(4, 320, (8, 64), generator=torch.Generator().manual_seed(0))
TOKENIZER = transformers.PreTrainedTokenizerFast
TEXT_FLAGS = ["--length", "64", "--device", "cpu"]


def outputs_of(model_class: Any, folder: Path) -> torch.Tensor:
    plain = folder.with_name("plain")
    mxq.dequantize_checkpoint(folder, plain, force=True)
    model = model_class.from_pretrained(plain, dtype=torch.float32)
    return model(input_ids=WINDOWS, **({"decoder_input_ids": WINDOWS} if model.config.is_encoder_decoder else {}))[0]


@torch.no_grad()
def check(original: Any, work: Path) -> str:
    source, text = work / "source", work / "text"
    tiny_models.save_with_tokenizer(original, source)
    text.write_text(" ".join(f"w{token}" for token in WINDOWS.flatten().tolist()))
    # No text reaches an image encoder. The norms are named only so that the pattern matches in every model.
    options = {"layout": "mxq", "exclude": "vis|connector|projector|cross_attn|[nN]orm|ln_"}
    data = {"data": text, "length": 64, "windows": 8, "device": "cpu", "compute_dtype": "float32"}
    with contextlib.redirect_stderr(io.StringIO()):
        mxq.quantize_checkpoint(source, work / "nearest", "mxfp4", **options)
        done = mxq.quantize_checkpoint(source, work / "out", "mxfp4", **options, **data)
        mixed = mxq.quantize_checkpoint(source, work / "mixed", "mxfp4", bits=5.5, **options, **data)
    assert done is not None and mixed is not None
    if done.uncalibrated:
        raise Mismatch(f"{len(done.uncalibrated)} matrices are not calibrated, such as {done.uncalibrated[0]}")
    expected = outputs_of(type(original), source)
    errors = [
        tiny_models.distance(outputs_of(type(original), work / name), expected) for name in ("nearest", "out", "mixed")
    ]
    summary = "errors of " + ", ".join(f"{each:.3f}" for each in errors)
    if not errors[2] < errors[1] < errors[0]:
        raise Mismatch(summary)
    if original.can_generate() and not original.config.is_encoder_decoder:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            evaluate.main([str(source), str(work / "out"), str(text), "--json", *TEXT_FLAGS])
        logits = outputs_of(type(original), work / "out")[:, :-1]
        perplexity = torch.nn.functional.cross_entropy(logits.mT, WINDOWS[:, 1:]).exp()
        if not math.isclose(json.loads(printed.getvalue())["quantized"][0]["perplexity"], perplexity, rel_tol=1e-4):
            raise Mismatch("mxq evaluate finds another perplexity")
    return summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", action="append", help="a model_type; may repeat; the default is all listed ones")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for model_type in arguments.type or " ".join(tiny_models.FAMILIES.values()).split():
        original = tiny_models.build(model_type)
        # For some model types, AutoTokenizer would replace the tiny tokenizer by that type's own class.
        own_tokenizer = mock.patch.object(transformers.AutoTokenizer, "from_pretrained", TOKENIZER.from_pretrained)
        with tempfile.TemporaryDirectory() as work, own_tokenizer:
            try:
                is_of_text = original.main_input_name == "input_ids"
                result = check(original, Path(work)) if is_of_text else "SKIPPED: it takes no text"
            except (Mismatch, ValueError) as error:
                failures, result = failures + 1, f"FAILED: {error}"
        print(f"{model_type:14} {result}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
