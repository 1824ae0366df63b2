#!/usr/bin/env bash
# Fuzzes the readers, starting from the test files. Usage: run.sh BUILD_FOLDER SECONDS, where clang made the build.
set -euo pipefail
build=$1 seconds=$2
data=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../data" && pwd)

cmake --build "$build" --target fuzz_readers
mkdir -p "$build/corpus"
cp --backup=numbered "$data"/convention_v*.safetensors "$data"/checkpoints/*.gguf "$data"/writers/*/* "$build/corpus"
# The seed is fixed, so that a failure can be repeated. The input that failed is saved in the build folder.
"$build/bin/fuzz_readers" -seed=1 -max_total_time="$seconds" -verbosity=0 -print_final_stats=1 \
  -artifact_prefix="$build/" "$build/corpus"
