"""The example decoder against logits recorded from transformers. MXQ and DECODER name the two programs."""

# mypy: allow-untyped-defs

import json
import math
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

MODEL = Path(__file__).resolve().parents[1] / "data" / "llama"
RECORDING = json.loads(MODEL.with_suffix(".expected.json").read_text())
TOKENS = RECORDING["tokens"]

# Transformers has neither the int8 cache nor int8 activations. The logits of any two formats are further apart.
TOLERANCE = 0.04


def decode(model, tokens, *flags):
    command = [os.environ["DECODER"], model, *map(str, tokens), *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def distance(found, expected):
    found, expected = ([value for row in rows for value in row] for rows in (found, expected))
    return math.dist(found, expected) / math.hypot(*expected)


class Decoder(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def lines(self, *arguments):
        result = decode(*arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return [[float(word) for word in line.split()] for line in result.stdout.splitlines()]

    def check_logits(self, model, expected):
        for batch in (1, 7, 37):
            ends = [*range(batch, len(TOKENS), batch), len(TOKENS)]
            for flags in ([], ["--float-activations"]):
                found = self.lines(model, TOKENS, "--logits", "--generate=1", f"--batch={batch}", *flags)[:-1]
                self.assertLess(distance(found, [expected[end - 1] for end in ends]), TOLERANCE, (batch, flags))

    def test_gives_the_logits_of_transformers(self):
        for name, expected in RECORDING["logits"].items():
            # In the layout of the recording, NVFP4 layers that servers fuse share a global scale. In mxq's they do not.
            for layout in ["compressed-tensors"] + ([] if name == "nvfp4" else ["mxq"]):
                with self.subTest(format=name, layout=layout):
                    model = MODEL if name == "plain" else self.folder / f"{name}-{layout}"
                    if name != "plain":
                        flags = ["-o", model, "--format", name, "--layout", layout, "--scale-rule", "floor"]
                        subprocess.run([os.environ["MXQ"], "quantize", MODEL, *flags], check=True, capture_output=True)
                    self.check_logits(model, expected)

    def test_the_tolerance_tells_the_formats_apart(self):
        for name, logits in RECORDING["logits"].items():
            if name != "plain":
                self.assertGreater(distance(logits, RECORDING["logits"]["plain"]), TOLERANCE, name)

    def test_continues_with_the_likeliest_tokens(self):
        *logits, tokens = self.lines(MODEL, TOKENS[:1], "--logits", "--generate=6")
        self.assertEqual(tokens, [row.index(max(row)) for row in logits])
        prompt = [TOKENS[0], *map(int, tokens[:-1])]
        again = self.lines(MODEL, prompt, "--logits", "--generate=1", "--batch=1")[:-1]
        self.assertLess(distance(again, logits), 1e-5)  # The order of Eigen's sums follows the addresses.

    def test_refuses_what_it_would_get_wrong(self):
        config = json.loads((MODEL / "config.json").read_text())
        shutil.copy(MODEL / "model.safetensors", self.folder)
        for change, token, cause in [
            ({}, 24, "token 24 is outside the vocabulary"),
            ({"model_type": "gemma"}, 1, "model_type is gemma"),
            ({"rope_parameters": {"rope_type": "yarn"}}, 1, "rope_type is yarn"),
            ({"intermediate_size": 128}, 1, "gate_proj.weight has another shape"),
        ]:
            (self.folder / "config.json").write_text(json.dumps(config | change))
            result = decode(self.folder, [token])
            self.assertEqual(result.returncode, 1)
            self.assertIn(cause, result.stderr)


if __name__ == "__main__":
    unittest.main()
