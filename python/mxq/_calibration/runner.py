"""What `mxq quantize --data` does between planning and writing. It is the ModelRunner of tools/program/host.hpp."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from .. import _native
from .._checkpoint import Checkpoint
from .._gguf.original import Original, find_original
from .._streaming.arguments import running_models
from .._streaming.model import Placement, StreamedModel
from .._streaming.progress import Progress
from .._streaming.windows import Windows
from . import budget
from .collector import Batches, CollectorOptions
from .plan import Plan
from .ranks import Ranks
from .results import BlockResult, Results
from .samples import take_sample
from .sensitivity import sensitivities
from .sequential import LoadedBlock

_CPU_MEMORY = 4_000_000_000


@dataclasses.dataclass(frozen=True)
class Settings:
    """The program's flags. Zero or "" stands for the default."""

    model: str
    convention: str | None
    output: str
    format: str
    data: str
    windows: int
    length: int
    chat: bool
    bits: float
    device: str
    dtype: str
    memory: int
    trust_remote_code: bool
    threads: int
    kv_cache: bool
    original: str
    writes_gguf: bool


def _require_plain_cache(model: StreamedModel) -> None:
    config = model.module.config.get_text_config()
    if config._attn_implementation != "sdpa" or getattr(config, "kv_lora_rank", None):
        raise ValueError(
            "--kv-cache fp8: needs a model that caches keys and values, and uses PyTorch's attention (SDPA)"
        )


class Runner(contextlib.ExitStack):
    """Use it as a context manager."""

    def __init__(self, settings: Settings, is_quiet: bool) -> None:
        super().__init__()
        self.input_amax: dict[int, float] = {}
        self.cache_amax: dict[str, tuple[float, float]] = {}
        self._settings, self._is_quiet = settings, is_quiet
        self._tokens: dict[int, int] = {}
        self._plan = Plan([])
        self._results: Results | None = None
        self._windows: torch.Tensor | None = None
        self._checkpoint = Checkpoint(settings.model, settings.convention)

    def __enter__(self) -> Runner:
        settings = self._settings
        with contextlib.ExitStack() as stack:
            self._ranks = stack.enter_context(Ranks.joined(settings.device))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(settings.threads or torch.get_num_threads())
            self.enter_context(stack.pop_all())
        self.writes = self._ranks.own == 0
        self._is_quiet |= not self.writes
        return self

    @functools.cached_property
    def _original(self) -> Original:
        flags = self._settings
        advice = "name the transformers model that it was converted from with --original"
        found = find_original(self._checkpoint, flags.original, flags.trust_remote_code, advice)
        if self._checkpoint.is_gguf and not flags.original:
            is_saved = bool(found.checkpoint.files)
            self._say(f"Running {found.tokenizer}" + ("." if is_saved else ", whole in memory; --original takes less."))
        return found

    @functools.cached_property
    def _placement(self) -> Placement:
        flags = self._settings
        return Placement.named(flags.device, flags.dtype, self._original.config, flags.trust_remote_code)

    def widen(self, described: Sequence[Any]) -> dict[str, str]:
        plan = Plan(described, self._original.matches)
        options = budget.Options(plan, self._settings.format, self._settings.bits, self._settings.writes_gguf)
        windows = self._start(plan)
        chosen = self._saved("formats")
        if chosen is None:
            with running_models(), self._model(plan) as model:
                spool = self._results.folder if self._results else None
                chosen = options.choose(sensitivities(model, plan, windows, self._ranks, spool, self._is_quiet))
            if self._results:
                self._results.save("formats", chosen)
        self._say(*options.describe(chosen))
        return {each.weight: chosen[each.group] for each in plan.matrices if each.group in chosen}

    def solve(self, described: Sequence[Any], scale_of: Callable[[int], float]) -> None:
        self._plan = Plan(described, self._original.matches)
        windows = self._start(self._plan)
        with running_models(), self._model(self._plan) as model:
            if self._settings.kv_cache:
                _require_plain_cache(model)
            self._quantize_blocks(model, Batches(model, windows, self._ranks, is_sequential=True), scale_of)
        if self._results:
            self._results.wait()
        if not self._tokens:
            raise ValueError("the model multiplied the text by none of the chosen weights, along their axis")
        if self._settings.kv_cache and not self.cache_amax:
            raise ValueError("--kv-cache fp8: the model has no attention whose keys and values mxq can measure")
        self._say(f"Calibrated on {len(windows)} x {windows.shape[1]} tokens.")
        if experts := self.expert_tokens():
            self._say(
                "Tokens for each expert:", *(f"  {name}: {' '.join(map(str, each))}" for name, each in experts.items())
            )

    def matrix(self, index: int) -> Any:
        assert self._results is not None
        q = self._results.matrix(index, self._plan.matrices[index].rows)
        return None if q is None else self._plan.in_output_order(index, q)._to_native()

    def expert_tokens(self) -> dict[str, list[int]]:
        counts: dict[str, dict[int, int]] = defaultdict(dict)
        for index, planned in enumerate(self._plan.matrices):
            if numbered := re.fullmatch(r"(.*experts)\.(\d+)\..*", planned.weight):
                module, expert = numbered[1], int(numbered[2])
            elif len(self._checkpoint[planned.weight].shape) == 3 and (
                "_exps." in planned.weight or not self._checkpoint.is_gguf
            ):
                module, expert = planned.weight.removesuffix(".weight").rpartition(".")[0], planned.matrix
            else:
                continue
            counts[module][expert] = max(counts[module].get(expert, 0), self._tokens.get(index, 0))
        names = sorted(counts, key=transformers.core_model_loading.dot_natural_key)
        return {name: [count for _, count in sorted(counts[name].items())] for name in names}

    def discard_progress(self) -> None:
        if self._results:
            self._results.close(discards=True)

    def _saved(self, name: str) -> Any:
        return self._ranks.of_first(self._results.load(name) if self._results else None)

    def _say(self, *lines: str) -> None:
        if not self._is_quiet:
            print(*(line.encode("unicode_escape").decode() for line in lines), sep="\n", flush=True)

    def _model(self, plan: Plan) -> StreamedModel:
        model = StreamedModel(self._original.config, self._original.checkpoint, self._placement, plan.weights)
        model.require_weights(of_heads=False)
        return model

    def _start(self, plan: Plan) -> torch.Tensor:
        """Reads the text and opens the results, the first time. Returns the windows."""
        if self._windows is None:
            flags = self._settings
            config, _, tokenizer, _ = self._original
            text = Windows(Path(flags.data), tokenizer, config, flags.length, flags.chat, flags.trust_remote_code)
            self._windows = take_sample(text, flags.windows, max(each.cols for each in plan.matrices), self._is_quiet)
            if self.writes:
                self._results = Results(Path(flags.output), self._job(plan, self._windows))
                self.callback(self._results.close)
                if self._results.is_resumed and not self._is_quiet:
                    print(f"Resuming from {self._results.folder}", file=sys.stderr)
        return self._windows

    def _job(self, plan: Plan, windows: torch.Tensor) -> str:
        """A hash of everything that the results depend on."""
        config, checkpoint, folder, _ = self._original
        ours = sorted({*self._checkpoint.files, *checkpoint.files, *filter(Path.exists, folder.glob("*.py"))})
        files = [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in ours]
        flags = dataclasses.replace(self._settings, model="", output="", data="", original="", threads=0)
        versions = _native.version, torch.__version__, transformers.__version__
        facts = files, config.to_json_string(), flags, self._placement, self._ranks.count, versions, plan.matrices
        return hashlib.sha256(repr(facts).encode() + windows.numpy().tobytes()).hexdigest()[:16]

    def _quantize_blocks(self, model: StreamedModel, batches: Batches, scale_of: Callable[[int], float]) -> None:
        device = self._placement.device
        memory = torch.cuda.get_device_properties(device).total_memory // 4 if device.type == "cuda" else _CPU_MEMORY
        options = CollectorOptions(self._ranks, min(self._ranks.gather(self._settings.memory or memory)))
        watched = [block for block in model.blocks.values() if model.is_watched(block)]
        visited = set()
        with contextlib.closing(Progress("Calibrating", len(watched), not self._is_quiet)) as progress:
            while (block := batches.next_block()) is not None:
                if block is model.head and block not in watched:
                    break
                loaded = LoadedBlock(model, block, batches, self._plan, options)
                is_new = block in watched and self._quantize_block(block.name, loaded, scale_of)
                if block is model.head:
                    break
                self.cache_amax |= loaded.advance(self._settings.kv_cache)
                del loaded
                if block in watched and block not in visited:
                    progress.advance(is_typical=is_new)
                visited.add(block)

    def _quantize_block(self, name: str, loaded: LoadedBlock, scale_of: Callable[[int], float]) -> bool:
        """Returns False if the block has a result: from a stopped run, or because the model reuses the block."""
        saved = self._saved(name)
        result = BlockResult.from_plain(saved) if saved else loaded.quantize(scale_of)
        if saved:
            loaded.apply(result.pieces)
        elif self._results:
            self._results.save(name, result.to_plain())
        if self._results:
            self._results.note(name, result)
        self._tokens |= result.tokens
        self.input_amax |= result.input_amax
        return not saved
