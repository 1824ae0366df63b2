#!/usr/bin/env bash
# Runs each fuzzer, starting from the test files. Usage: run.sh BUILD_FOLDER SECONDS [FUZZER...]
# clang must have made the build.
set -euo pipefail
build=$1 seconds=$2
shift 2
(($#)) || set -- fuzz_readers fuzz_gguf
data=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../data" && pwd)

cmake --build "$build" --target "$@"
for fuzzer; do
  corpus=$build/corpus/$fuzzer
  mkdir -p "$corpus"
  cp "$data"/checkpoints/*.gguf "$corpus"
  [[ $fuzzer == fuzz_gguf ]] || cp --backup=numbered "$data"/convention_v*.safetensors "$data"/writers/*/* "$corpus"
  # The seed is fixed, so that a failure can be repeated. The input that failed is saved in the build folder.
  "$build/bin/$fuzzer" -seed=1 -max_total_time="$seconds" -verbosity=0 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="$build/" "$corpus"
done
