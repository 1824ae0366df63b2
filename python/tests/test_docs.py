"""The Python in the README and the docs runs."""

import re
from pathlib import Path

import pytest
import tiny_models
from tiny_models import save_with_tokenizer

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/transformers.md", "docs/gptq.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_with_tokenizer(tiny_models.build("llama"), "HuggingFaceTB/SmolLM2-135M-Instruct")  # A folder goes first.
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
