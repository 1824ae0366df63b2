"""Plans, on the meta device, how the quantized weights of a checkpoint become the weights of a model.

The plan runs transformers' converters on the quantized weights, first without data to learn what stays packed, and
later with data.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

import torch

from ..torch import PackedWeight
from . import _modules
from ._conversions import Group, Layout, convert, group_sources, orient
from ._rearranging import unwrapped, wrapped
from ._sources import Source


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
        """Finds the groups that mxq must read, by the name of their first target."""
        groups = group_sources(model, self.layout, conversions, sources)
        self.present = set(groups)
        return {
            target: group
            for target, group in groups.items()
            if target in self.layout.split or not all(source.is_plain for _, source in group.sources)
        }

    def _convert(self, first_target: str, is_meta: bool) -> dict[str, Any]:
        def read(source: Source) -> Any:
            return wrapped(source.read(self.dtype, is_meta))

        return unwrapped(convert(first_target, self.groups[first_target], self.layout, read))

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
            orient(model, self.layout, values)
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
