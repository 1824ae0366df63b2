"""Checks that mxq_check can fail, by running it on damaged copies of the data. Usage: corruption_test.py MXQ_CHECK"""

import json
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "data"

# Each file and each kind of comparison: the file, the tensor to damage, and the text that must appear in a failure.
DAMAGE = [
    ("outside/decode", "e8m0", "decode, e8m0:"),
    ("outside/encode", "f32.e2m1", "encode, f32.e2m1:"),
    ("outside/fp8_scaled", "block.scale", "quantize, block:"),
    ("outside/mx_blocks", "wide.e2m3.ceil.scales", "quantize, wide.e2m3.ceil:"),
    ("outside/mx_blocks", "gaussian.e2m1.floor.dequant", "dequantize, gaussian.e2m1.floor:"),
    ("outside/mxint8", "bf16.elements", "quantize, bf16:"),
    ("outside/numbers", "float8_e5m3fnu.limits", "float8_e5m3fnu.limits:"),
    ("outside/one_level", "ue5m3.scales", "quantize, ue5m3:"),
    ("outside/nvfp4", "range.two_level.global_scale", "finding the global scale, range.two_level:"),
    ("outside/products", "float.e2m1.product", "2^-23 sum|ab|, float.e2m1:"),
    ("outside/products", "nvfp4.nvfp4.product", "1.2e-14 sum|ab|, nvfp4.nvfp4:"),
    ("outside/products", "e4m3.e2m1.magnitudes", "1e-11, e4m3.e2m1:"),
    ("outside/swizzle", "row.33x18.output", "row.33x18:"),
    ("collected/encode", "bf16.e4m3.nosat", "bf16.e4m3.nosat:"),
    ("collected/ggml_blocks", "ties.mxfp4.dequant", "round trip, ties.mxfp4.dequant:"),
    ("collected/mx_blocks", "ties.e3m2.floor.packed6", "pack and unpack, ties.e3m2.floor.packed6:"),
    ("collected/mx_special", "torchao.e4m3.even.elements", " quantize special values, torchao.e4m3.even:"),
    ("collected/mx_special", "gfloat.int8.dequant", "dequantize special values, gfloat.int8:"),
    ("collected/mx_special", "microxcaling.e2m1.dequant", "microxcaling.e2m1:"),
    ("collected/mxint4", "ties.dequant", "ties.dequant:"),
    ("collected/mxint8", "edges.dequant_microxcaling", "edges.dequant_microxcaling:"),
    ("collected/recipes", "round.e5m2.stochastic", "round.e5m2.stochastic:"),
    ("collected/recipes", "heavy.te.four_six_mse.elements", "heavy.te.four_six_mse:"),
    ("collected/recipes", "range.te.hadamard.rotated", "Hadamard transform, range.te.hadamard.rotated:"),
    ("collected/recipes", "heavy.te.per_row.scales", "heavy.te.per_row:"),
    ("collected/recipes", "gaussian.tile32.scales", "gaussian.tile32:"),
    ("collected/swizzle", "amd.256x8.output", "amd.256x8:"),
]


class CorruptionTest(unittest.TestCase):
    program = ""

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        for name in ("outside", "collected"):
            shutil.copytree(DATA / name, self.folder / name)

    def damage(self, file: str, tensor: str) -> None:
        """Flips the lowest bit of the tensor's first integer, or an exponent bit of its first floating-point value."""
        path = self.folder / f"{file}.safetensors"
        content = bytearray(path.read_bytes())
        (header_size,) = struct.unpack_from("<Q", content)
        entry = json.loads(content[8 : 8 + header_size])[tensor]
        highest_byte = {"U8": 0, "BF16": 1, "F32": 3, "F64": 7}[entry["dtype"]]
        content[8 + header_size + entry["data_offsets"][0] + highest_byte] ^= 1
        path.write_bytes(content)

    def run_failing_check(self) -> tuple[str, str]:
        """Returns the table and the list of failures."""
        result = subprocess.run([self.program, self.folder], capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertNotIn("PASSED", result.stdout)
        table, failures = result.stdout.split("\nFailures:\n")
        return table, failures

    def test_one_wrong_code_counts_as_one_difference(self) -> None:
        self.damage("outside/mx_blocks", "gaussian.e2m1.rceil.elements")
        table, _ = self.run_failing_check()
        self.assertRegex(table, r"\nTotal +\d+ +\d+ +1\n")

    def test_every_kind_of_comparison_can_fail(self) -> None:
        for file, tensor, _ in DAMAGE:
            self.damage(file, tensor)
        _, failures = self.run_failing_check()
        for _, _, text in DAMAGE:
            self.assertIn(text, failures)

    def test_a_missing_file_and_a_tensor_that_is_not_compared_fail(self) -> None:
        (self.folder / "outside/nvfp4.safetensors").unlink()
        path = self.folder / "collected/encode.safetensors"
        path.write_bytes(path.read_bytes().replace(b"bf16.e4m3.nosat", b"bf16.e4m3.other"))
        _, failures = self.run_failing_check()
        self.assertIn("outside/nvfp4.safetensors", failures)
        self.assertIn("bf16.e4m3.other was not compared", failures)


if __name__ == "__main__":
    CorruptionTest.program = sys.argv.pop(1)
    unittest.main()
