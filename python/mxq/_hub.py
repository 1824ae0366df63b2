"""Finds a model on the disk or on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from pathlib import Path

_NAME = re.compile(r"(?P<name>(?:\w[\w.-]*/)?\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?", re.ASCII)
_FILE_ENDINGS = (".safetensors", ".gguf", ".json")

_NEEDED = [
    "*.safetensors",
    "*.json",
    "*.jinja",
    "*.txt",
    "*.model",
    "*.tiktoken",
    "*.py",
    "*.md",
    "LICEN?E*",
    "NOTICE*",
]
_OTHER_FRAMEWORKS = ["original/*", "metal/*", "onnx/*", "openvino/*", "coreml/*"]


def locate(model: str) -> str:
    """Returns a path unchanged, and downloads the model of a name such as OWNER/MODEL or OWNER/MODEL@REVISION."""
    match = _NAME.fullmatch(model)
    if os.path.lexists(model) or match is None or model.lower().endswith(_FILE_ENDINGS):
        return model
    try:
        import huggingface_hub
    except ImportError:
        raise OSError(f"{model}: does not exist; names on the Hub need pip install '.[transformers]'") from None

    def download(*ignored: str) -> str:
        return huggingface_hub.snapshot_download(
            match["name"], revision=match["revision"], allow_patterns=_NEEDED, ignore_patterns=[*ignored]
        )

    try:
        # Mistral's repositories have the weights a second time, under that name.
        folder = download(*_OTHER_FRAMEWORKS, "consolidated*")
        return folder if any(Path(folder).glob("*.safetensors")) else download(*_OTHER_FRAMEWORKS)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OSError(f"{model}: does not exist, and cannot be downloaded from the Hub: {cause}") from None
