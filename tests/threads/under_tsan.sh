#!/usr/bin/env bash
# Builds threads_test.cpp with ThreadSanitizer, mxq's kernels included, and runs it.
# Usage: under_tsan.sh [WARNING_FLAG...], in a scratch folder.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
clang++-14 -std=c++20 -O1 -g1 -fsanitize=thread -pthread -I"$here/../../include" "$@" "$here/threads_test.cpp" \
  -lgtest_main -lgtest -o threads_tsan
# ThreadSanitizer 14 cannot start where the kernel randomizes addresses widely.
if setarch -R true 2>/dev/null; then launcher=(setarch -R); else launcher=(); fi
"${launcher[@]}" ./threads_tsan --gtest_brief=1
