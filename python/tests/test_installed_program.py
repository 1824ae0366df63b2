"""The program that pip installs, and its commands as functions."""

import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import mxq
import pytest
import tiny_models
from model_support import DATA_FLAGS, STANDALONE, calibrated, files_in, program
from tiny_models import save_with_tokenizer as save

pytestmark = pytest.mark.usefixtures("in_a_folder_with_a_text")

needs_standalone = pytest.mark.skipif(not STANDALONE.exists(), reason="needs the mxq program in build/bin")


def standalone(*arguments, python=sys.executable):
    return subprocess.run(
        [STANDALONE, *arguments], capture_output=True, text=True, env=os.environ | {"MXQ_PYTHON": python}
    )


@needs_standalone
@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "quantize --help",
        "inspect model --json",
        "quantize model -o out --force --format nvfp4 --exclude mlp --format-for o_proj=fp8_row",
        "quantize model -o out --format nvfp4 --include *mlp",
        "quantize model -o out --format nvfp4 --include (?!mlp)",
        "quantize model -o text --format nvfp4",
    ],
)
def test_it_is_the_program_that_cmake_builds(command):
    save(tiny_models.build("llama"))
    outcomes = []
    for run in (program, standalone):
        done = run(*command.split())
        outcomes.append((done.returncode, done.stdout, done.stderr, Path("out").exists() and files_in("out")))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1] or outcomes[0][2]


@needs_standalone
def test_the_standalone_program_hands_data_over_to_the_package():
    save(tiny_models.build("llama"))
    Path("mxq").mkdir()
    Path("mxq/__init__.py").write_text("raise SystemExit('imported from the current folder')")
    arguments = ["quantize", "model", "-o", "out", "--format", "mxfp4", *DATA_FLAGS, "--compute-dtype", "float32"]
    done = standalone(*arguments)
    assert done.returncode == 0 and "Calibrating: 2 of 2 blocks, 0:00:00 left" in done.stderr, done
    calibrated("expected")
    assert files_in("out") == files_in("expected")
    assert "pip install" in standalone(*arguments, python="no-such-python").stderr


def test_the_functions_take_the_flags_and_say_what_they_did(capfd):
    save(tiny_models.build("llama"))
    capfd.readouterr()
    options = {"exclude": ["mlp", "layers.1"], "format_for": {"o_proj": "fp8_row"}, "shard_size": "100KB"}
    done = mxq.quantize_checkpoint(Path("model"), Path("out"), "nvfp4", **options)
    assert capfd.readouterr() == ("", "")
    assert done.layout == "compressed-tensors" and len(done.left["matches --exclude"]) > 10
    stored = {name: weight.format for name, weight in mxq.Checkpoint("out").items() if weight.is_quantized}
    assert done.formats == stored and sorted(stored.values()) == ["fp8_row", "nvfp4", "nvfp4", "nvfp4"]
    assert sorted(mxq.dequantize_checkpoint("out", "plain", dtype="bf16").converted) == sorted(stored)
    assert {weight.format for weight in mxq.Checkpoint("plain").values()} == {"BF16"}

    with pytest.raises(mxq.CheckpointError, match="already exists.*--force"):
        mxq.quantize_checkpoint("model", "out", "nvfp4")
    with pytest.raises(ValueError, match="--forc was not expected"):
        mxq.quantize_checkpoint("model", "other", "nvfp4", forc=True)
    with pytest.raises(ValueError, match="--bits needs --data"):
        mxq.quantize_checkpoint("model", "other", "nvfp4", bits=5)
    with pytest.warns(UserWarning, match="vLLM cannot load"):
        mxq.quantize_checkpoint("model", "other", "nvfp4", exclude="q_proj")


def test_a_name_on_the_hub_is_downloaded_and_a_path_never_is(monkeypatch):
    save(tiny_models.build("llama"))
    asked = []

    def download(name, revision, **_):
        asked.append((name, revision))
        if name != "owner/tiny":
            raise OSError("404 Not Found\nMore lines.")
        return "model"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert len(mxq.quantize_checkpoint("owner/tiny@v2", "out", "mxfp4").converted) == 14
    with pytest.raises(
        OSError, match="owner/absent: does not exist, and cannot be downloaded from the Hub: 404 Not Found$"
    ):
        mxq.quantize_checkpoint("owner/absent", "other", "mxfp4")
    for path in ("./absent", "a/b/absent", "absent.safetensors"):
        with pytest.raises(mxq.CheckpointError, match="absent"):
            mxq.quantize_checkpoint(path, "other", "mxfp4")
    assert asked == [("owner/tiny", "v2"), ("owner/absent", None)]
