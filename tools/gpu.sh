#!/usr/bin/env bash
# Builds and runs the CUDA tests and benchmarks. It needs nvcc, CMake and GoogleTest, and no network.
set -euo pipefail

usage() {
  cat <<'END'
Usage: ./run gpu [STEP...]      Builds into build-gpu/ for this machine's GPU. The default is: test bench

  test      the tests and the examples, and the tests again as sm_80 code under --use_fast_math
  sanitize  the tests under compute-sanitizer's memcheck and racecheck
  bench     the benchmarks, with PyTorch, torchao and Humming as baselines where python3 has them

The tests need GoogleTest. If it is not installed, set MXQ_GOOGLETEST_SOURCE to a copy of its sources.
END
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build-gpu
bin=$build/bin

(($#)) || set -- test bench
targets=()
for step; do
  case $step in
    test) targets+=(mxq_cuda_tests mxq_cuda_fast_math_tests example_gpu_gemm example_gpt_oss_experts) ;;
    sanitize) targets+=(mxq_cuda_tests) ;;
    bench) targets+=(mxq_cuda_bench) ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
  esac
done

fail() { echo "run gpu: $1" >&2 && exit 1; }
PATH=$PATH:/usr/local/cuda/bin
command -v nvcc >/dev/null || fail "nvcc is missing; install the CUDA toolkit, version 12 or later"
command -v cmake >/dev/null || fail "cmake is missing"
capability=$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) || fail "found no NVIDIA GPU"
((${capability/./} >= 80)) || fail "the GPU's compute capability is $capability, expected 8.0 or later"

# Ninja builds the targets side by side; Make would take one after the other.
if command -v ninja >/dev/null; then export CMAKE_GENERATOR=Ninja; fi
# Given no architecture, the GPU suite is built for this machine's GPU.
env -u CUDAARCHS cmake -S "$root" -B "$build" --log-level=NOTICE -DMXQ_BUILD_GPU_SUITE=ON -DMXQ_BUILD_TOOLS=OFF \
  -UCMAKE_CUDA_ARCHITECTURES >&2
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${targets[@]}" >&2

# One test makes an allocation fail on purpose, and the tests check every status themselves.
sanitize() { compute-sanitizer --report-api-errors no --print-limit 0 --tool "$@" "$bin/mxq_cuda_tests" --gtest_filter='-CudaLarge.*'; }

# racecheck reports hazards inside cuBLASLt's own Hopper kernels (nvjet_*), and crashes if told to skip those kernels.
# So it looks at all of them, and any other report fails the run.
racecheck() {
  sanitize racecheck | tee "$build/racecheck.txt" || return 1
  ! grep -E 'access at|Sanitizer Error' "$build/racecheck.txt" | grep -v 'access at nvjet_'
}

status=0
for step; do
  case $step in
    test)
      for program in mxq_cuda_tests mxq_cuda_fast_math_tests example_gpu_gemm example_gpt_oss_experts; do
        echo "==== $program" && "$bin/$program" || status=1
      done
      ;;
    sanitize)
      echo "==== memcheck" && sanitize memcheck --error-exitcode 1 || status=1
      echo "==== racecheck" && racecheck || status=1
      ;;
    bench)
      python3 "$root/bench/cuda/baselines.py" >"$build/baselines.txt" || echo "Going on without some baselines." >&2
      "$bin/mxq_cuda_bench" "$build/baselines.txt" || status=1
      ;;
  esac
done
exit "$status"
