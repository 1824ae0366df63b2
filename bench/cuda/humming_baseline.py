"""Humming (the package humming-kernels) on the layers of layers.cu and activations.cu, with its heuristics and PDL."""

import copy
import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from timing import calls_for, copies_of, time_graph

LLAMA_BLOCK = [(4096, 4096), (1024, 4096), (1024, 4096), (4096, 4096), (14336, 4096), (14336, 4096), (4096, 14336)]
FIVE_LAYERS = [(4096, 4096), (19456, 2560), (2560, 9728), (28672, 8192), (7168, 2048)]
FORMATS: dict[str, dict[str, object]] = {
    "mxfp4": {"dtype": "float4e2m1", "scale_dtype": "float8e8m0", "group_size": 32},
    "nvfp4": {"dtype": "float4e2m1", "scale_dtype": "float8e4m3", "group_size": 16, "scale_2_type": "tensor"},
}
BATCHES = {False: [1, 16, 32, 64, 128, 256, 512, 2048], True: [16, 64, 128, 256, 512, 1024, 2048, 4096]}


class Case(NamedTuple):
    format: str
    n: int
    k: int
    is_fp8: bool = False
    """Whether the activations are FP8 with a scale for each row, rather than bfloat16."""


def make_layer(case: Case) -> Any:
    import torch
    from humming.layer import HummingLayer

    inputs = {"dtype": "float8e4m3"} if case.is_fp8 else None
    layer = HummingLayer(case.n, case.k, dict(FORMATS[case.format]), inputs, torch_dtype=torch.bfloat16).cuda()
    layer.load_from_unquantized(torch.randn(case.n, case.k, device="cuda", dtype=torch.bfloat16))
    layer.transform()
    return layer


def make_copies(case: Case) -> list[Any]:
    layer = make_layer(case)
    return [copy.deepcopy(layer) for _ in range(copies_of(layer.weight.nbytes + layer.weight_scale.nbytes))]


def make_job(case: Case, layers: Iterator[Any], m: int) -> Callable[[], object]:
    """Each call takes the next of the layers. FP8 activations are already quantized, as they are for mxq."""
    import torch
    from humming.tune import get_heuristics_config

    x = torch.randn(m, case.k, device="cuda", dtype=torch.bfloat16)
    y, scales = x.new_empty(m, case.n), None
    if case.is_fp8:
        scales = x.abs().amax(dim=1, keepdim=True).float() / 448
        x = (x / scales).to(torch.float8_e4m3fn)
    settings = get_heuristics_config(next(layers).humming_config, shape_m=m) | {"use_pdl": True}

    def job() -> object:
        return next(layers)(x, outputs=y, input_scale=scales, tuning_config=settings)

    job()
    return job


def compile_case(case: Case) -> None:
    layer = make_layer(case)
    for m in BATCHES[case.is_fp8]:
        make_job(case, itertools.repeat(layer), m)


def time_in_turn(jobs: list[Callable[[], object]], rounds: int) -> float:
    return time_graph(rounds * len(jobs), lambda call: jobs[call % len(jobs)]()) * len(jobs)


def time_humming() -> Iterator[tuple[str, float]]:
    five = [Case("mxfp4", n, k, True) for n, k in FIVE_LAYERS]
    cases = five + [Case(name, n, k) for name in FORMATS for n, k in dict.fromkeys(LLAMA_BLOCK)]
    # Each kernel takes seconds to compile, and is then cached on disk.
    with ProcessPoolExecutor(min(multiprocessing.cpu_count(), 16), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_case, cases))
    copies = {case: make_copies(case) for case in cases}
    layers = {case: itertools.cycle(copies[case]) for case in cases}
    for name, m in itertools.product(FORMATS, BATCHES[False]):
        jobs = [make_job(Case(name, n, k), layers[Case(name, n, k)], m) for n, k in LLAMA_BLOCK]
        yield f"humming_llama_{name}_{m}", time_in_turn(jobs, 32 if m <= 128 else 4)
    for m, case in itertools.product(BATCHES[True], five):
        calls = 4 if m >= 1024 else calls_for(len(copies[case]))
        yield f"humming_w4a8_{case.n}x{case.k}_{m}", time_in_turn([make_job(case, layers[case], m)], calls)
