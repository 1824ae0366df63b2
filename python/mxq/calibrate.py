"""Runs a transformers model on a text, and writes the activation statistics for `mxq quantize --calibration`."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ._calibration.collector import Batches, Collector, CollectorOptions, require_finite
from ._calibration.inputs import Input
from ._calibration.ranks import Ranks
from ._calibration.samples import LEAST_WINDOWS, TOKENS_PER_COLUMN, take_sample
from ._calibration.statistics import StatisticsWriter
from ._checkpoint import Checkpoint
from ._hub import locate
from ._streaming.arguments import add_arguments, run
from ._streaming.model import Placement, StreamedModel, config_of
from ._streaming.progress import Progress
from ._streaming.windows import Windows

__all__ = ["main"]


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", text.upper())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 8GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mxq calibrate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the Hugging Face Hub")
    add_arguments(
        parser,
        f"how many to take, spread over the text (default: {LEAST_WINDOWS}, or more to get {TOKENS_PER_COLUMN} "
        "tokens for each column of the widest layer)",
    )
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help="a .safetensors file")
    parser.add_argument("--force", action="store_true", help="replace an earlier output")
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        type=_size,
        default="4GB",
        help="the most that statistics take beside a block; what does not fit gets another pass (default: 4GB)",
    )
    parser.add_argument("--diagonal", action="store_true", help="keep only the diagonals, for a weighted scale search")
    return parser


def _check_output(output: Path, may_replace: bool) -> None:
    if not output.parent.is_dir():
        raise ValueError(f"{output}: its folder does not exist")
    if not os.path.lexists(output):
        return
    if not may_replace:
        raise ValueError(f"{output}: exists; pass --force to replace it")
    if not output.is_file() or "mxq.calibration" not in Checkpoint(output, "none").metadata:
        raise ValueError(f"{output}: holds no statistics, so --force does not replace it")


def _collect(model: StreamedModel, batches: Batches, writer: StatisticsWriter, options: CollectorOptions) -> int:
    """Returns the most passes that a block needed."""
    most_passes = 1
    with contextlib.closing(Progress("Calibrating", len(model.blocks), for_terminals=True)) as progress:
        while (block := batches.next_block()) is not None and (block is not model.head or model.is_watched(block)):
            model.load(block)
            collector = Collector(block, batches, lambda each: bool(model.weights.origins(each)), options, {}, {})
            for number, inputs in enumerate(collector.passes(), 1):
                most_passes = max(most_passes, number)
                _write(inputs, writer, options.budget)
            if block is model.head:
                break
            batches.advance_originals()
            block.drop()
            progress.advance()
    return most_passes


def _write(inputs: list[Input], writer: StatisticsWriter, budget: int) -> None:
    require_finite(inputs)
    for each in inputs:
        if each.shape.bytes > budget:
            raise ValueError(
                f"--memory is {budget} bytes, but an input of width {each.shape.width} needs {each.shape.bytes}"
            )
        writer.write(each)


def _calibrate(arguments: argparse.Namespace) -> None:
    _check_output(arguments.output, arguments.force)
    folder = Path(locate(arguments.model))
    config = config_of(folder, arguments.trust_remote_code)
    placement = Placement.named(arguments.device, arguments.dtype, config, arguments.trust_remote_code)
    text = Windows(arguments.text, folder, config, arguments.length, arguments.chat, placement.trust_remote_code)
    checkpoint = Checkpoint(folder)
    matrices = {name: weight for name, weight in checkpoint.items() if len(weight.shape) in (2, 3)}
    widest = max((each.shape[-1] for each in matrices.values() if not each._native.reason_to_leave(False)), default=0)
    windows = take_sample(text, arguments.windows, widest)

    sources = [arguments.text, *(each for each in folder.glob("*.safetensors") if each.exists())]
    options = CollectorOptions(Ranks(), arguments.memory, arguments.diagonal)
    with (
        StreamedModel(config, checkpoint, placement, matrices.keys()) as model,
        tempfile.TemporaryFile(dir=arguments.output.parent) as spool,
    ):
        model.require_weights(of_heads=False)
        writer = StatisticsWriter(spool, checkpoint, model.weights)
        passes = _collect(model, Batches(model, windows, options.ranks, is_sequential=False), writer, options)
        _check_output(arguments.output, arguments.force)  # Another program may have written it meanwhile.
        weights = writer.finish(arguments.output, sources, may_replace=os.path.lexists(arguments.output))
    print(
        f"Wrote {arguments.output}: {len(writer.shapes)} inputs of {weights} weights, "
        f"from {len(windows)} x {windows.shape[1]} tokens in {passes} pass{'' if passes == 1 else 'es'}."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Takes the command line without the program's name, and returns the exit code."""
    return run(_calibrate, _parser().parse_args(arguments))


if __name__ == "__main__":
    sys.exit(main())
