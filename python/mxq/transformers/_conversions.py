"""Follows what transformers does to a checkpoint's weights while it loads them.

transformers renames weights, and converts some: it stacks Mixtral's experts, for example.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from . import _modules
from ._sources import Source

EXPERT_LAYERS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


def _expert_stackers() -> list[WeightConverter]:
    """Quantizers split the stacks of Llama 4 and others into Linear layers, for which transformers has no converter."""
    return [
        WeightConverter(
            [f"experts.*.{layer}.weight" for layer in layers],
            f"experts.{stack}",
            [MergeModulelist(0), Concatenate(1)][: len(layers)],
        )
        for stack, layers in EXPERT_LAYERS.items()
    ]


@dataclass
class Layout:
    """How the model's weights relate to those of the checkpoint. Converters take this for the unquantized model."""

    config: Any
    parameters: dict[str, torch.Tensor]
    """The tensors of the unquantized model, on the meta device."""
    _weight_conversions: list[Any] = field(default_factory=list)
    transposed: set[str] = field(default_factory=set)
    """The stacks that the checkpoint has the other way round."""
    split: set[str] = field(default_factory=set)
    """The stacks that the checkpoint has as Linear layers, although transformers has no converter for that."""
    tied: dict[str, str] = field(default_factory=dict)
    """Maps the name of a weight that the checkpoint lacks to that of the packed weight which it is tied to."""
    forgotten_ties: dict[str, dict[str, str]] = field(default_factory=dict)
    """What was taken from the _tied_weights_keys of each module."""

    def get_parameter(self, name: str) -> torch.Tensor:
        return self.parameters[name]


@dataclass
class Group:
    """The weights of the checkpoint that one converter turns into weights of the model."""

    converter: WeightConverter | None
    sources: list[tuple[str, Source]] = field(default_factory=list)
    """Each with the converter's pattern that it matches."""


def group_sources(model: Any, layout: Layout, conversions: list[Any], sources: dict[str, Source]) -> dict[str, Group]:
    """Groups the weights that the model needs by the name of their first target, as transformers would."""
    expected = layout.parameters
    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, WeightConverter)]
    stackers = _expert_stackers()
    groups: dict[str, Group] = {}
    for name in sorted(sources, key=dot_natural_key):
        for renames, converts in (renamings, converters), ([], []), (renamings, stackers):
            target, pattern = rename_source_key(name, renames, converts, model.base_model_prefix, expected)
            if target in expected:
                converter = next((each for each in converts if pattern in each.source_patterns), None)
                groups.setdefault(target, Group(converter)).sources.append((pattern, sources[name]))
                if converts is stackers:
                    layout.split.add(target)
                break
    layout._weight_conversions = [each for each in conversions if each.was_used()]
    return groups


def convert(first_target: str, group: Group, layout: Layout, read: Callable[[Source], Any]) -> dict[str, Any]:
    """Returns the model's weights that a group gives, if each of its sources has the value `read(source)`."""
    if group.converter is None:
        return {first_target: read(group.sources[0][1])}
    converter = copy.deepcopy(group.converter)
    for pattern, source in group.sources:
        converter.add_tensor(first_target, source.weight.name, pattern, lambda source=source: read(source))
    try:
        results = converter.convert(first_target, model=layout, config=layout.config)
    except RuntimeError as error:
        raise ValueError(
            f"mxq: the weights that make up {first_target} are incomplete or do not fit: {error}"
        ) from error
    return {name: value[0] if isinstance(value, list) else value for name, value in results.items()}


def orient(model: Any, layout: Layout, values: dict[str, Any]) -> None:
    """Transposes those of `values` that need it, records them in `layout`, and checks all shapes.

    Stacks are saved as [E, out, in] or [E, in, out], and at most one of a pair is square.
    """
    expected = {name: layout.parameters[name].shape for name in values}
    paths = {name: name.rpartition(".")[0] for name, value in values.items() if value.ndim == 3}
    turned = {path for name, path in paths.items() if values[name].shape != expected[name]}
    layout.transposed = set()
    for name, path in paths.items():
        is_in_out = -2 in _modules.k_axes(model.get_submodule(path)).values()
        if path in turned or (name in layout.split and is_in_out):
            layout.transposed.add(name)
            values[name] = values[name].mT
    for name, value in values.items():
        if value.shape != expected[name]:
            found = value.mT.shape if name in layout.transposed else value.shape
            raise ValueError(
                f"mxq: the checkpoint gives {name} the shape {tuple(found)}, expected {tuple(expected[name])}"
            )
