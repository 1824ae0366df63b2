"""Meets a size budget by giving the most sensitive layers a wider format."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from .._formats import formats, stored_shapes
from .plan import Plan, Planned

# The wider formats, which transformers and vLLM load, and the share of a 4-bit format's KL divergence that each leaves.
# docs/calibration.md has the measurements.
_WIDER = {"mxfp6_e2m3": 0.1, "fp8_row": 0.045}
_WIDER_IN_GGUF = {"q8_0": 0.005}


def _bits(planned: Planned, format: str) -> int:
    if format == "q8_0":
        return planned.rows * planned.cols // 32 * 34 * 8
    elements, scales = stored_shapes(format, (planned.rows, planned.cols))
    return 8 * math.prod(elements) + (32 if formats[format].scale_dtype == "float32" else 8) * math.prod(scales)


class Options:
    """The formats that each group of layers can have. Only groups in the `base` format can change."""

    def __init__(self, plan: Plan, base: str, bits: float, is_gguf: bool) -> None:
        self._plan, self._base = plan, base
        self._shares = _WIDER_IN_GGUF if is_gguf else _WIDER
        self._changeable = {base, "nvfp4_e4m3"} if is_gguf and base == "nvfp4" else {base}
        self._groups: dict[str, list[Planned]] = defaultdict(list)
        for planned in plan.matrices:
            self._groups[planned.group].append(planned)
        self._values = sum(each.rows * each.cols for each in plan.matrices)
        self._spare = bits * self._values - self._total({})
        if self._spare < 0:
            least = self._total({}) / self._values
            raise ValueError(f"--bits is {bits:g}, but the weights take {least:.3f} bits before any is widened")
        if not any(map(self._wider, self._groups)):
            raise ValueError(
                f"--bits: no layer in {base} can get a wider format; mxq tries {' and '.join(self._shares)}"
            )

    def choose(self, sensitivities: dict[str, float]) -> dict[str, str]:
        """Returns the wider formats by group. It keeps taking the step that fits and gains most for its size."""
        chosen: dict[str, str] = {}
        spare = self._spare
        for _, group, format in sorted(self._steps(sensitivities), reverse=True):
            cost = self._size(group, format) - self._size(group, chosen.get(group, self._base))
            if 0 < cost <= spare:
                chosen[group], spare = format, spare - cost
        return chosen

    def describe(self, chosen: dict[str, str]) -> Iterator[str]:
        bits = self._total(chosen) / self._values
        yield f"{len(chosen)} of {len(self._groups)} groups of layers are wider, for {bits:.3f} bits per weight:"
        lines: dict[tuple[str, str], list[int]] = defaultdict(list)
        for group, format in chosen.items():
            parts = group.split(".")
            at = next((index for index, part in enumerate(parts) if part.isdecimal()), None)
            pattern = group if at is None else ".".join([*parts[:at], "{}", *parts[at + 1 :]])
            lines[format, pattern] += [] if at is None else [int(parts[at])]
        for (format, pattern), numbers in sorted(lines.items()):
            yield f"  {format}  " + pattern.replace("{}", "{" + ",".join(map(str, sorted(numbers))) + "}")

    def _steps(self, sensitivities: dict[str, float]) -> Iterator[tuple[float, str, str]]:
        for group in self._groups:
            narrower = self._base
            for format in self._wider(group):
                gain = sensitivities.get(group, 0) * (self._shares.get(narrower, 1) - self._shares[format])
                gain /= self._shares.get(self._base, 1)
                yield gain / (self._size(group, format) - self._size(group, narrower)), group, format
                narrower = format

    def _wider(self, group: str) -> list[str]:
        members = self._groups[group]
        if any(each.format not in self._changeable or each.is_repacked for each in members):
            return []
        # compressed-tensors stores only whole blocks, and vLLM has no weight-only kernel for FP8 experts.
        is_possible = {
            "mxfp6_e2m3": all(each.cols % 32 == 0 for each in members),
            "fp8_row": not group.endswith("experts"),
        }
        return [
            name
            for name in self._shares
            if (name == "q8_0" or (is_possible[name] and formats[name].storage_bits > formats[self._base].storage_bits))
            and self._size(group, name) > self._size(group, self._base)
        ]

    def _size(self, group: str, format: str) -> int:
        return sum(_bits(each, format) for each in self._groups[group])

    def _total(self, chosen: dict[str, str]) -> int:
        return sum(_bits(each, chosen.get(each.group, each.format)) for each in self._plan.matrices)
