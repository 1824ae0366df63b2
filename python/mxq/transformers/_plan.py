"""Plans, on the meta device, how the quantized weights of a checkpoint become the weights of a model.

transformers renames weights while loading, and converts some: it stacks Mixtral's experts, for example. The plan runs
the same converters on the quantized weights, first without data to learn what stays packed, and later with data.
"""

from __future__ import annotations

import copy
from collections import defaultdict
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

from ..torch import PackedWeight
from . import _modules
from ._rearranging import unwrapped, wrapped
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


class Plan:
    """The constructor changes `model`, which is on the meta device, to hold packed weights."""

    def __init__(self, model: Any, conversions: list[Any], sources: dict[str, Source], dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.layout = Layout(model.config, model.state_dict())
        self.unpacked: dict[str, str] = {}
        """Maps the weights that do not stay packed to the reason."""
        self.present: set[str] = set()
        """The model's weights that the checkpoint has."""
        self.groups = self._group(model, copy.deepcopy(conversions), sources)
        self.packed = self._choose(model)
        self._tie(model)
        by_module: dict[str, dict[str, PackedWeight]] = defaultdict(dict)
        for name, source in ({name: name for name in self.packed} | self.layout.tied).items():
            path, _, leaf = name.rpartition(".")
            by_module[path][leaf] = self.packed[source].replace()
        for path, weights in by_module.items():
            _modules.pack(model, path, weights)

    def read(self, first_target: str) -> dict[str, torch.Tensor]:
        """The tensors of one group, under their names in the model's state_dict."""
        tensors = {}
        for name, value in self._convert(first_target, is_meta=False).items():
            if name in self.layout.transposed:
                value = value.mT
            if name not in self.packed:
                values = value.dequantize() if isinstance(value, PackedWeight) else value
                tensors[name] = values.to(self.layout.parameters[name].dtype).contiguous()
                continue
            for each in (name, *[alias for alias, source in self.layout.tied.items() if source == name]):
                tensors |= value.state_dict(prefix=f"{each}.")
        self.groups[first_target].sources.clear()  # A weight keeps any copy that reading it needed.
        return tensors

    def _group(self, model: Any, conversions: list[Any], sources: dict[str, Source]) -> dict[str, Group]:
        """Finds the groups that mxq must read, by the name of their first target, as transformers would."""
        expected = self.layout.parameters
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
                        self.layout.split.add(target)
                    break
        self.present = set(groups)
        self.layout._weight_conversions = [each for each in conversions if each.was_used()]
        return {
            target: group
            for target, group in groups.items()
            if target in self.layout.split or not all(source.is_plain for _, source in group.sources)
        }

    def _convert(self, first_target: str, is_meta: bool) -> dict[str, Any]:
        group = self.groups[first_target]
        if group.converter is None:
            return {first_target: group.sources[0][1].read(self.dtype, is_meta)}
        converter = copy.deepcopy(group.converter)
        for pattern, source in group.sources:
            read = lambda source=source: wrapped(source.read(self.dtype, is_meta))  # noqa: E731
            converter.add_tensor(first_target, source.weight.name, pattern, read)
        try:
            results = converter.convert(first_target, model=self.layout, config=self.layout.config)
        except RuntimeError as error:
            raise ValueError(
                f"mxq: the weights that make up {first_target} are incomplete or do not fit: {error}"
            ) from error
        return {name: unwrapped(value[0] if isinstance(value, list) else value) for name, value in results.items()}

    def _orient(self, model: Any, values: dict[str, Any]) -> None:
        """Checks the shapes. Stacks are saved as [E, out, in] or [E, in, out], and at most one of a pair is square."""
        expected = {name: self.layout.parameters[name].shape for name in values}
        paths = {name: name.rpartition(".")[0] for name, value in values.items() if value.ndim == 3}
        turned = {path for name, path in paths.items() if values[name].shape != expected[name]}
        self.layout.transposed = set()
        for name, path in paths.items():
            is_in_out = -2 in _modules.k_axes(model.get_submodule(path)).values()
            if path in turned or (name in self.layout.split and is_in_out):
                self.layout.transposed.add(name)
                values[name] = values[name].mT
        for name, value in values.items():
            if value.shape != expected[name]:
                found = value.mT.shape if name in self.layout.transposed else value.shape
                raise ValueError(
                    f"mxq: the checkpoint gives {name} the shape {tuple(found)}, expected {tuple(expected[name])}"
                )

    def _choose(self, model: Any) -> dict[str, PackedWeight]:
        """Returns the weights that stay packed.

        Only the module tells the K axis of a weight that is quantized while loading. So such a weight is tried along
        each axis in turn, and stays unquantized if neither fits.
        """
        while True:
            values: dict[str, Any] = {}
            origins: dict[str, list[Source]] = {}
            for first_target, group in self.groups.items():
                results = self._convert(first_target, is_meta=True)
                if not all(isinstance(each, PackedWeight) for each in results.values()):
                    # Saving joins the pieces of a weight again, and can keep them packed only if all of them are.
                    results = {name: torch.empty(each.shape, device="meta") for name, each in results.items()}
                values |= results
                origins |= dict.fromkeys(results, [source for _, source in group.sources])
            self._orient(model, values)
            reasons = self._reasons(model, values, origins)
            self.unpacked |= {name: why for name, why in reasons.items() if name not in self.unpacked}
            retried = {id(each): each for name in reasons for each in origins[name] if each.format is not None}
            for source in retried.values():
                source.format, source.axis = (source.format, -2) if source.axis == -1 else (None, -1)
            if not retried:
                packed = {
                    name: each
                    for name, each in values.items()
                    if isinstance(each, PackedWeight) and name not in reasons
                }
                self.unpacked = {name: why for name, why in self.unpacked.items() if name not in packed}
                self.present |= values.keys()
                return packed

    def _reasons(self, model: Any, values: dict[str, Any], origins: dict[str, list[Source]]) -> dict[str, str]:
        """Maps the quantized weights among `values` that the model cannot hold in packed form to the reason."""
        reasons = {}
        by_module: dict[str, dict[str, PackedWeight]] = defaultdict(dict)
        for name, value in values.items():
            path, _, leaf = name.rpartition(".")
            formats = {each.format or each.weight.format for each in origins[name]}
            if isinstance(value, PackedWeight):
                by_module[path][leaf] = value
            elif len(formats) > 1:
                reasons[name] = f"it is made of weights in {' and '.join(sorted(formats))}"
            elif origins[name][0].format or origins[name][0].weight.is_quantized:
                reasons[name] = "transformers rearranges it while loading"
            elif not origins[name][0].is_plain:
                reasons[name] = f"mxq has no kernel for {formats.pop()}"
        for path, weights in by_module.items():
            names = [f"{path}.{leaf}".lstrip(".") for leaf in weights]
            is_ours = any(each.format is not None for name in names for each in origins[name])
            if why := _modules.why_not_packed(model.get_submodule(path), weights, is_ours):
                reasons |= dict.fromkeys(names, why)
        return reasons

    def _tie(self, model: Any) -> None:
        """transformers can tie only Parameters. So mxq ties packed weights itself, and takes them off its lists."""
        families: dict[str, list[str]] = defaultdict(list)
        for target, source in model.all_tied_weights_keys.items():
            families[source] += [source, target]
        for names in map(set, families.values()):
            packed, absent = sorted(names & self.packed.keys()), sorted(names - self.present)
            if not packed:
                continue
            places = [name.rpartition(".") for name in absent]
            weight = self.packed[packed[0]]
            faults = [
                _modules.why_not_packed(model.get_submodule(path), {leaf: weight}, False) for path, _, leaf in places
            ]
            if any(faults):
                self.unpacked |= dict.fromkeys(packed, "it is tied to a weight that cannot be packed")
                self.packed = {name: each for name, each in self.packed.items() if name not in packed}
                continue
            self.layout.tied |= dict.fromkeys(absent, packed[0])
            self._forget_ties(model, names, set(absent))

    def _forget_ties(self, model: Any, names: set[str], still_tied: set[str]) -> None:
        for path, module in model.named_modules():
            if not hasattr(module, "all_tied_weights_keys"):
                continue
            prefix = f"{path}." if path else ""
            ties = module.get_expanded_tied_weights_keys()
            if any(prefix + key in names for key in ties):
                module._tied_weights_keys = {key: each for key, each in ties.items() if prefix + key not in names}
                forgotten = self.layout.forgotten_ties.setdefault(path, {})
                forgotten |= {key: each for key, each in ties.items() if prefix + key in still_tied}
            for key in [key for key in module.all_tied_weights_keys if prefix + key in names]:
                del module.all_tied_weights_keys[key]
