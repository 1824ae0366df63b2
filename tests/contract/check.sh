#!/usr/bin/env bash
# Builds the contract program in one way, runs it, and compares its digests with those of the plain build.
# Usage: check.sh VARIANT [WARNING_FLAG...], in a scratch folder. "plain" comes first, and "hostile" before "mixed"
# and "avx2_only". MXQ_TOOLCHAINS is the folder that .ci/toolchains.sh fills; what it lacks is skipped.
set -euo pipefail
variant=$1
shift
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
common=(-std=c++20 -pthread -I"$here/../../include" "$@")
cxx=${CXX:-c++}
hostile=(-O2 -ffast-math -fno-exceptions -fno-rtti)
[[ $(uname -m) != x86_64 ]] || hostile+=(-masm=intel)
old_cpu=(qemu-x86_64 -cpu qemu64)
toolchains=${MXQ_TOOLCHAINS:-}
emulator=()
ending=

fail() { echo "check.sh: $*" >&2 && exit 1; }

# The flags go to the sweep and to the link, where -ffast-math turns on flushing for the whole process.
build() {
  compiler=$1
  shift
  "$compiler" "${common[@]}" "$@" -c "$here/sweep.cpp" -o "$variant.o"
  "$compiler" "${common[@]}" -c "$here/main.cpp" -o "$variant-main.o"
  "$compiler" "${common[@]}" "$@" "$variant-main.o" "$variant.o" -o "$variant$ending"
}

require_toolchain() {
  [[ -d $toolchains/$1 ]] || { echo "SKIPPED: \`.ci/run toolchains\` installs $1." && exit 77; }
}

zig_cxx() { "$toolchains/zig/bin/python" -m ziglang c++ "$@"; }

# check_toolchain ISA COMPILER FLAG...: the contract program, and the README's first program as a user would build it.
check_toolchain() {
  local isa=$1
  shift
  build "$@"
  expect_digests "$isa" "${emulator[@]}" "./$variant$ending" quick
  awk '/^```/ && inside { exit } inside; /^```cpp/ { inside = 1 }' "$here/../../README.md" >"$variant-readme.cpp"
  "$compiler" "${common[@]}" -O2 "$variant-readme.cpp" -o "$variant-readme$ending"
  "${emulator[@]}" "./$variant-readme$ending"
}

has_no_other_line() { [[ -s $2 ]] && ! tr -d '\r' <"$2" | grep -vxFf "$1"; }

# expect_digests ISA COMMAND...: it passes, gives the plain build's digests, and says that it chose ISA (a pattern).
expect_digests() {
  local isa=$1
  shift
  "$@" 2>&1 >"$variant.digests" | tee "$variant.log"
  # A build with FEWER_FORMATS prints only some of the lines.
  local compare=(diff --strip-trailing-cr)
  [[ ${common[*]} != *FEWER_FORMATS* ]] || compare=(has_no_other_line)
  "${compare[@]}" plain.digests "$variant.digests" || fail "$* differs from the plain build"
  grep -qE "instruction set is ($isa)\b" "$variant.log" || fail "$* did not choose $isa"
}

# The functions in namespace mxq, lambdas included, that an object defines and the linker may merge. Context's
# implicit constructor cannot be kept apart, so it is made harmless instead, which the runs on an old CPU check.
mxq_functions() {
  nm --defined-only "$1" |
    awk '$2 ~ /^[WT]$/ && $3 ~ /^_ZZ*N[KRO]*3mxq/ && $3 !~ /^_ZN3mxq7ContextC[12]Ev$/ { print $3 }' | sort -u
}

expect_nothing_shared() {
  [[ -n $(mxq_functions "$1") && -n $(mxq_functions "$2") ]] || fail "found no function of mxq in $1 or $2"
  local shared
  shared=$(comm -12 <(mxq_functions "$1") <(mxq_functions "$2") | c++filt)
  [[ -z $shared ]] || fail "$1 and $2 have different flags, yet share: $shared"
}

# Links BASE's objects with one built for a newer CPU, in both orders, and runs them on a CPU that has only SSE3.
mix() {
  local base=$1
  shift
  "$cxx" "${common[@]}" "$@" -march=haswell -DSWEEP=tuned_sweep -c "$here/sweep.cpp" -o "$variant.o"
  expect_nothing_shared "$base.o" "$variant.o"
  "$cxx" -pthread "$variant.o" "$base-main.o" "$base.o" -o "$variant-first"
  "$cxx" -pthread "$base-main.o" "$base.o" "$variant.o" -o "$variant-last"
  expect_digests portable "${old_cpu[@]}" "./$variant-first" quick
  expect_digests portable "${old_cpu[@]}" "./$variant-last" quick
  if grep -qw avx2 /proc/cpuinfo; then expect_digests 'avx2|avx_vnni|avx512' "./$variant-last" tuned quick; fi
}

native=$([[ $variant == plain ]] || sed -n 's/.*instruction set is //p' plain.log)
case $variant in
  generic | mixed* | clang14_tsan | libcxx | x86_32 | windows) common+=(-DFEWER_FORMATS) ;;
esac
case $variant in
  plain)
    build "$cxx" -O0 -DMXQ_DEBUG
    ./plain quick 2>&1 >plain.digests | tee plain.log
    ;;
  hostile)
    build "$cxx" "${hostile[@]}" -std=c++23
    expect_digests "$native" ./hostile
    expect_nothing_shared plain.o hostile.o
    ulimit -c 0
    if ./hostile misuse 2>misuse.log; then fail "without exceptions, a wrong call did not abort"; fi
    grep -q "^mxq: dequantize: context.threads is 0" misuse.log || fail "without exceptions, a wrong call said nothing"
    ;;
  generic)
    common+=(-DMXQ_GENERIC_COMPILER)
    build "$cxx" -O2 -ffast-math
    expect_digests "${native/avx512/avx2|avx_vnni}" ./generic
    if [[ $(uname -m) == x86_64 ]]; then expect_digests portable "${old_cpu[@]}" ./generic quick; fi
    ;;
  avx2_only) expect_digests avx2 qemu-x86_64 -cpu Haswell ./hostile quick ;;
  mixed_unoptimized) mix plain -O0 -DMXQ_DEBUG ;;
  mixed) mix hostile "${hostile[@]}" -std=c++23 ;;
  clang14_tsan)
    common+=(-fsanitize=thread)
    build clang++-14 -O1 -ffast-math
    # ThreadSanitizer 14 cannot start where the kernel randomizes addresses widely.
    if setarch -R true 2>/dev/null; then launcher=(setarch -R); else launcher=(); fi
    expect_digests "$native" "${launcher[@]}" ./clang14_tsan
    ;;
  gcc_oldest) check_toolchain "$native" g++-11 -O0 ;;
  gcc_newest)
    require_toolchain gcc_newest
    check_toolchain "$native" "$toolchains"/gcc_newest/bin/*-conda-linux-gnu-g++ -O2
    ;;
  clang_oldest)
    require_toolchain clang_oldest
    common+=(--target="$("$cxx" -dumpmachine)" --gcc-toolchain=/usr --sysroot=/) # It brings no C++ library.
    check_toolchain "$native" "$toolchains/clang_oldest/bin/clang++" -O0
    ;;
  clang_newest)
    require_toolchain clang_newest
    check_toolchain "$native" "$toolchains/clang_newest/bin/clang++" "${hostile[@]}" -std=c++23
    expect_digests "$native" ./clang_newest
    ;;
  libcxx)
    common+=(-stdlib=libc++)
    check_toolchain "$native" clang++-22 -O0
    ;;
  x86_32)
    common+=(-static)
    check_toolchain portable i686-linux-gnu-g++ -O2
    ;;
  wasm)
    require_toolchain zig
    common=(-target wasm32-wasi -O1 -g0 -DFEWER_FORMATS -std=c++20 -fno-exceptions -I"$here/../../include" "$@")
    emulator=("$toolchains/zig/bin/python" "$here/run_wasi.py")
    check_toolchain portable zig_cxx
    ;;
  windows)
    common+=(-static "-Wa,-mbig-obj")
    emulator=(wine) ending=.exe
    check_toolchain "$native" x86_64-w64-mingw32-g++-posix -O0
    ;;
  aarch64)
    build aarch64-linux-gnu-g++ -O2 -ffast-math -static
    expect_digests neon qemu-aarch64 -cpu cortex-a53 ./aarch64 quick
    expect_digests neon_dotprod qemu-aarch64 -cpu neoverse-n1 ./aarch64 quick
    expect_digests neon_i8mm qemu-aarch64 -cpu max ./aarch64
    ;;
  *) fail "no such variant: $variant" ;;
esac
