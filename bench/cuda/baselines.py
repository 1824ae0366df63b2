"""Times the baselines that need PyTorch, and prints "name microseconds" lines for mxq_cuda_bench to read."""

import importlib.util
import sys
from collections.abc import Iterator

from humming_baseline import time_humming
from timing import copies_of, time_graph, time_job

Times = Iterator[tuple[str, float]]


def scaled_mm() -> Times:
    """Per-row scales and full-precision accumulation, as in mxq."""
    import torch

    a, b = (torch.randn(8192, 8192, device="cuda") for _ in range(2))
    scale_a, scale_b = (x.abs().amax(dim=1, keepdim=True) / 448 for x in (a, b))
    a, b = (a / scale_a).to(torch.float8_e4m3fn), (b / scale_b).to(torch.float8_e4m3fn)
    yield (
        "torch_scaled_mm",
        time_job(lambda: torch._scaled_mm(a, b.t(), scale_a, scale_b.t(), out_dtype=torch.bfloat16)),
    )


def scaled_mm_blocks(size: int = 4096) -> Times:
    """DeepSeek's blocks, with the scales already in the layout that cuBLASLt wants."""
    import torch

    def codes(rows: int) -> torch.Tensor:
        return (128 * torch.randn(rows, size, device="cuda")).clamp(-448, 448).to(torch.float8_e4m3fn)

    copies = [codes(size) for _ in range(copies_of(size * size))]
    scale_b = torch.rand(size // 128, size // 128, device="cuda").t()

    def time_rows(m: int) -> float:
        a, scale_a = codes(m), torch.rand(size // 128, m, device="cuda").t()
        return time_graph(
            len(copies), lambda call: torch._scaled_mm(a, copies[call].t(), scale_a, scale_b, out_dtype=torch.bfloat16)
        )

    for m in (128, 4096):
        yield f"torch_blocks_{m}", time_rows(m)


def grouped_mm(name: str, experts: int, top_k: int, hidden: int, intermediate: int, routings: int = 8) -> Times:
    """Times only the two GEMMs: PyTorch gets its tokens already sorted, and does not add up their routes."""
    import torch

    shapes = [(2 * intermediate, hidden), (hidden, intermediate)]
    stacks = [torch.randn(experts, *shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]

    def time_routing(tokens: int, used: int) -> float:
        inputs = [torch.randn(tokens * top_k, k, device="cuda", dtype=torch.bfloat16) for _, k in shapes]
        routes = torch.rand(routings, tokens, used, device="cuda").topk(top_k).indices
        counts = [
            torch.bincount((i * used + each.flatten()) % experts, minlength=experts) for i, each in enumerate(routes)
        ]
        ends = [each.cumsum(0).int() for each in counts]
        return time_graph(
            routings,
            lambda call: [torch._grouped_mm(x, w.mT, offs=ends[call]) for x, w in zip(inputs, stacks, strict=True)],
        )

    even = [(tokens, experts) for tokens in (1, 16, 256, 4096)]
    for tokens, used in even + [(256, factor * top_k) for factor in (1, 2, 4)]:
        yield f"torch_{name}_{tokens}_to_{used}", time_routing(tokens, used)


def experts() -> Times:
    """The models of experts.cu."""
    yield from grouped_mm("gpt_oss", 32, 4, 2880, 2880)
    yield from grouped_mm("fine_grained", 256, 8, 2048, 1024)


def compiled_mxfp4() -> Times:
    import torch
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    x = torch.randn(16384, 16384, device="cuda", dtype=torch.bfloat16)
    quantize = torch.compile(to_mx)
    yield "torchao_compiled_mxfp4", time_job(lambda: quantize(x, torch.float4_e2m1fn_x2, 32))


def main() -> None:
    """The arguments, if any, name the packages to time."""
    baselines = {
        "torch": [scaled_mm, scaled_mm_blocks, experts],
        "torchao": [compiled_mxfp4],
        "humming": [time_humming],
    }
    for package in sys.argv[1:] or baselines:
        if importlib.util.find_spec(package) is None:
            print(f"Leaving out {package}, which is not installed.", file=sys.stderr)
            continue
        for measure in baselines[package]:
            for name, microseconds in measure():
                print(name, microseconds, flush=True)


if __name__ == "__main__":
    main()
