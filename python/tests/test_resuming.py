"""mxq quantize --data in several processes: one after another, and side by side."""

import os
import subprocess
import sys
from pathlib import Path

import mxq
import pytest
import tiny_models
import torch
import transformers
from model_support import (
    DATA_FLAGS,
    DEVICES,
    PROGRAM,
    calibrated,
    files_in,
    scores,
    text_of,
    values_in,
)
from mxq._calibration.sequential import LoadedBlock
from tiny_models import save_with_tokenizer as save

pytestmark = pytest.mark.usefixtures("in_a_folder_with_a_text")

COMMAND = ["quantize", "model", "-o", "out", "--format", "nvfp4", *DATA_FLAGS, "--compute-dtype", "float32"]


def deep_model(blocks):
    model = tiny_models.build("llama")
    model.config.num_hidden_layers = blocks
    save(type(model)(model.config))


def count_solved_blocks(monkeypatch, stop_at=None):
    solved, quantize = [], LoadedBlock.quantize

    def counting(*arguments):
        if len(solved) == stop_at:
            raise KeyboardInterrupt
        solved.append(1)
        return quantize(*arguments)

    monkeypatch.setattr(LoadedBlock, "quantize", counting)
    return solved


def test_a_killed_run_resumes_to_the_same_bytes(monkeypatch):
    deep_model(8)
    with subprocess.Popen(
        [*PROGRAM, *COMMAND, "--activations", "static", "--kv-cache", "fp8"], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("Calibrating: 2 of 8"))
        process.kill()
    assert not Path("out").exists() and Path(".out.progress").stat().st_mode & 0o077 == 0
    options = {"format": "nvfp4", "activations": "static", "kv_cache": "fp8"}
    calibrated("expected", **options)
    solved = count_solved_blocks(monkeypatch)
    calibrated("out", **options)
    assert 0 < len(solved) <= 6
    assert files_in("out") == files_in("expected")
    assert sorted(os.listdir()) == ["expected", "model", "out", "text"]


@pytest.mark.parametrize("change", ["text", "weights", "format"])
def test_the_results_of_another_job_are_not_used(change, monkeypatch):
    deep_model(2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        count_solved_blocks(patch, stop_at=1)
        calibrated("out")
    if change == "text":
        Path("text").write_text(text_of(range(64, 320)))
    elif change == "weights":
        deep_model(2)
    solved = count_solved_blocks(monkeypatch)
    calibrated("out", "mxint4" if change == "format" else "mxfp4")
    assert len(solved) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_two_processes_share_the_work(device):
    model = tiny_models.build("deepseek_v3")  # A dense block, whose rows they share, and a block of experts.
    model.config.num_experts_per_tok = 2
    save(model)
    options = {"format": "nvfp4", "activations": "static", "loader": "vllm", "device": device}
    alone = calibrated("alone", **options)
    flags = ["--activations", "static", "--loader", "vllm"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [
        *torchrun,
        "--nproc-per-node",
        "2",
        "-m",
        "mxq",
        *(device if each == "cpu" else each for each in COMMAND),
        *flags,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("Wrote out") == 1 and "Not calibrated" not in done.stdout, done
    (counts,) = alone.expert_tokens.values()
    assert sum(map(int, done.stdout.split("mlp.experts: ")[1].splitlines()[0].split())) == sum(counts) == 2048
    # The Hessians are summed in another order, which changes a few roundings, and through them the later layers.
    expected, found = values_in("alone"), values_in("out")
    first = "model.layers.0.self_attn.q_a_proj"
    assert (expected[f"{first}.weight"] == found[f"{first}.weight"]).float().mean() > 0.95
    assert torch.equal(expected[f"{first}.input_global_scale"], found[f"{first}.input_global_scale"])
    mxq.quantize_checkpoint("model", "nearest", "nvfp4")
    of_one, of_two, nearest = (
        each["kl_divergence"] for each in scores("alone", "out", "nearest", "text", "--activations=none")["quantized"]
    )
    assert of_two == pytest.approx(of_one, rel=0.25) and of_two < 0.7 * nearest


def test_memory_does_not_grow_with_the_number_of_blocks():
    def peak(*arguments):
        """A child's ru_maxrss would include the peak of this process."""
        script = "from mxq.__main__ import main; assert main() == 0; print(open('/proc/self/status').read())"
        # glibc otherwise keeps 100 to 200 MB of freed tensors, by chance, which is as much as four of these blocks.
        settings = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(1 << 20)}
        command = [sys.executable, "-c", script, *arguments]
        said = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
        return int(said.stdout.split("VmHWM:")[1].split()[0])

    peaks = []
    for blocks in (2, 8):  # Each takes 38 MB in float32.
        sizes = {"hidden_size": 512, "intermediate_size": 512, "num_local_experts": 11, "vocab_size": 320}
        config = transformers.MixtralConfig(**sizes, num_hidden_layers=blocks, num_attention_heads=8)
        save(transformers.MixtralForCausalLM(config))
        quantizing = peak(*COMMAND, "--force", "--layout", "mxq")
        peaks.append((quantizing, peak("evaluate", "model", "out", "text", "--length", "64", "--device", "cpu")))
    assert all(many < 1.05 * few for few, many in zip(*peaks, strict=True)), peaks
