"""Times the rivals that need PyTorch as bench.cu times mxq, and prints "name microseconds" lines for it to read."""

import importlib.util
import statistics
import sys
from collections.abc import Callable


def time_job(job: Callable[[], object], calls: int = 8, samples: int = 15) -> float:
    import torch

    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times = []
    for _ in range(samples):
        job()
        start.record()
        for _ in range(calls):
            job()
        stop.record()
        stop.synchronize()
        times.append(1e3 * start.elapsed_time(stop) / calls)
    return statistics.median(times)


def scaled_mm() -> float:
    """Per-row scales and full-precision accumulation, as in mxq."""
    import torch

    a, b = (torch.randn(8192, 8192, device="cuda") for _ in range(2))
    scale_a, scale_b = (x.abs().amax(dim=1, keepdim=True) / 448 for x in (a, b))
    a, b = (a / scale_a).to(torch.float8_e4m3fn), (b / scale_b).to(torch.float8_e4m3fn)
    return time_job(lambda: torch._scaled_mm(a, b.t(), scale_a, scale_b.t(), out_dtype=torch.bfloat16))


def compiled_mxfp4() -> float:
    import torch
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    x = torch.randn(16384, 16384, device="cuda", dtype=torch.bfloat16)
    quantize = torch.compile(to_mx)
    return time_job(lambda: quantize(x, torch.float4_e2m1fn_x2, 32))


def main() -> None:
    rivals = [("torch_scaled_mm", "torch", scaled_mm), ("torchao_compiled_mxfp4", "torchao", compiled_mxfp4)]
    for name, package, measure in rivals:
        if importlib.util.find_spec(package) is None:
            print(f"Leaving out {name}: {package} is not installed.", file=sys.stderr)
        else:
            print(name, measure(), flush=True)


if __name__ == "__main__":
    main()
