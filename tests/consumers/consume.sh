#!/usr/bin/env bash
# Builds and runs a user's program outside the source tree. Usage: consume.sh WAY MXQ_BUILD_FOLDER
set -euo pipefail
way=$1 build=$2
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
samples=$root/tests/data/outside
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/tests/consumers/project" .
unset CXXFLAGS LDFLAGS CMAKE_BUILD_TYPE

expect() { [[ $2 == "$3" ]] || { echo "$1: found '$2', expected '$3'" >&2 && exit 1; }; }
expect_runs() { expect "the program's output" "$("$1")" "5 becomes 4"; }
expect_io_runs() {
  expect "the file reader's output" "$(out/io_consumer "$samples/decode.safetensors")" "16 codes"
  expect "the file reader's error" "$(out/io_consumer missing | cut -d: -f1)" "caught missing"
  # libstdc++ compares types by name, and so catches what other libraries would miss unless the type is exported.
  expect "exported types" "$(nm --dynamic --demangle out/libplugin.so | grep -c 'typeinfo for mxq::io::Error$')" 1
}

install_and_move() {
  cmake --install "$build" --prefix "$work/first" >/dev/null
  mv first "moved here"
  expect "installed files that name a folder of this machine" \
    "$(grep -rlF -e "$root" -e "$build" -e "$work" "moved here/share")" ""
}

# Builds the project, and checks that it got nothing of mxq's but the headers and C++20.
build_project() {
  cmake -S project -B out -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
  cmake --build out --parallel 1
  expect_runs out/consumer
  expect "compiled files" "$(grep '"file"' out/compile_commands.json | grep -v "$work/project/")" ""
  expect "flags" "$(grep '"command".*/main.cpp' out/compile_commands.json | grep -oE ' -[WOfmD][^ ]*')" ""
  expect "tests" "$(ctest --test-dir out --show-only | tail -1)" "Total Tests: 0"
  expect "dependencies" "$(grep -E '^(GTest|benchmark|CLI11|Eigen3|OpenMP|CMAKE_CUDA|CPACK)_' out/CMakeCache.txt)" ""
  expect "installed files" "$(cmake --install out --prefix "$work/app" >/dev/null && find app -type f)" app/bin/consumer
}

compile_by_hand() {
  "${CXX:-c++}" -std=c++20 "$@" project/main.cpp -o consumer
  expect_runs ./consumer
}

expect_program_runs() { "$1/bin/mxq" report "$samples/products.safetensors" --format mxfp4 | grep mxfp4; }

# Configures the project in architectures/ on a machine whose nvidia-smi prints $1. The other arguments go to CMake.
configure_with_gpus() {
  mkdir -p fake
  printf '#!/bin/sh\nprintf "%s"\n' "$1" >fake/nvidia-smi
  chmod +x fake/nvidia-smi
  PATH=$work/fake:$PATH cmake -S "$root/tests/consumers/architectures" -B out -G Ninja \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:2}"
}

# Prints the architectures in the compile command of a target.
architectures_of() {
  { grep -F "/$1.dir/" out/compile_commands.json | grep '"command"' || echo "arch=no-such-target"; } |
    { grep -oP 'arch=(compute_)?\K[\w-]+' || true; } | xargs
}
expect_architectures() { expect "the architectures of $1" "$(architectures_of "$1")" "$2"; }

expect_hopper_gets_sm_90a() {
  for choice in 90 90-real 90-virtual 90+90a-real; do expect_architectures "for_$choice" "90 90a"; done
  expect_architectures for_80+90 "80 90 90a"
  expect_architectures for_80 80
  expect_architectures for_90a 90a
  expect_architectures ptx 90
  expect_architectures host ""
  expect_with_cmake_3_24 for_all "all 90a"
  expect_with_cmake_3_24 for_all-major "all-major 90a"
}
expect_with_cmake_3_24() { [[ $(cmake --version) =~ version\ 3\.2[23]\. ]] || expect_architectures "$@"; }

# $1 is what becomes of CMake's default architecture, and $2 of native.
expect_choices_for_machine() {
  expect_architectures before_mxq "$1"
  expect_architectures indirect "$1"
  expect_architectures unrelated "$(sed -n 's/^CMAKE_CUDA_ARCHITECTURES:.*=//p' out/CMakeCache.txt)"
  expect_with_cmake_3_24 for_native "$2"
}

without_json=-DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON
case $way in
  find_package)
    install_and_move
    build_project -DWAY=find_package -DCMAKE_PREFIX_PATH="$work/moved here" -DWITH_IO=ON
    expect_io_runs
    expect_program_runs "moved here"
    expect "the error without nlohmann/json" \
      "$(cmake out "$without_json" 2>&1 | grep -o 'component io needs nlohmann_json')" "component io needs nlohmann_json"
    ;;
  cuda_architectures)
    unset CUDAARCHS
    install_and_move
    for source in "" "$root"; do
      configure_with_gpus '9.0\n' -DSOURCE="$source" -DCMAKE_PREFIX_PATH="$work/moved here"
      expect_hopper_gets_sm_90a
      expect_choices_for_machine 90a "native 90a"
    done
    configure_with_gpus '8.6\n9.0\n'
    expect_choices_for_machine 86 "native 90a"
    configure_with_gpus 'No devices were found\n'
    expect_hopper_gets_sm_90a
    expect_choices_for_machine 80 native
    # A user's choice stays, even if it equals CMake's default.
    default=$(architectures_of unrelated)
    configure_with_gpus '9.0\n' -DCMAKE_CUDA_ARCHITECTURES="$default"
    expect_choices_for_machine "$default" "native 90a"
    ;;
  cuda) # Only built: running it needs a GPU.
    install_and_move
    cmake -S project -B out -G Ninja -DWAY=find_package -DCMAKE_PREFIX_PATH="$work/moved here" -DWITH_CUDA=ON \
      -DCMAKE_CUDA_ARCHITECTURES=80
    cmake --build out --target cuda_consumer
    ;;
  dynamic)
    install_and_move
    cmake -S project -B out -G Ninja -DWAY=find_package -DCMAKE_PREFIX_PATH="$work/moved here" -DWITH_DYNAMIC=ON \
      -DWITH_IO_COMPILED=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-DMXQ_GENERIC_COMPILER
    # Only the portable kernels are built, in a third of the time. They are optimized even though the project is not.
    expect "the library's flags" "$(ninja -C out -t commands mxq_dynamic | grep -o -- ' -O.')" " -O2"
    cmake --build out --target dynamic_consumer io_consumer
    expect "the compiled reader's output" "$(out/io_consumer "$samples/decode.safetensors")" "16 codes"
    expect "JSON in the user's object" "$(nm --demangle out/CMakeFiles/io_consumer.dir/*.o | grep nlohmann)" ""
    expect_runs out/dynamic_consumer
    expect "kernels in the user's object" "$(nm --demangle out/CMakeFiles/dynamic_consumer.dir/*.o | grep portable::)" ""
    "${CXX:-c++}" -std=c++20 -I "moved here/include" project/dynamic.cpp -o header_only
    expect_runs ./header_only
    ;;
  add_subdirectory)
    build_project -DWAY=add_subdirectory -DSOURCE="$root" -DWITH_IO=ON
    expect_io_runs
    ;;
  fetch_content)
    # A repository of the working tree, so that uncommitted changes are tested too.
    git init --quiet --initial-branch=main origin
    tar -C "$root" --exclude='./build*' --exclude='./.*' -cf - . | tar -C origin -xf -
    git -C origin add --all
    git -C origin -c user.name=mxq -c user.email=mxq@localhost -c commit.gpgsign=false commit --quiet --message Snapshot
    build_project -DWAY=fetch_content -DSOURCE="file://$work/origin" "$without_json"
    ;;
  pkg_config)
    install_and_move
    mv "moved here" moved  # The shell would split pkg-config's output at the space.
    read -ra flags < <(PKG_CONFIG_LIBDIR=$work/moved/share/pkgconfig pkg-config --cflags --libs 'mxq >= 1.0')
    compile_by_hand "${flags[@]}"
    ;;
  bare_include)
    cp -r "$root/include" .
    compile_by_hand -I include
    ;;
  cpack)
    cpack --config "$build/CPackConfig.cmake" -B "$work/archives"
    mkdir unpacked
    tar -C unpacked --strip-components=1 -xf archives/mxq-*.tar.gz
    build_project -DWAY=find_package -DCMAKE_PREFIX_PATH="$work/unpacked" "$without_json"
    expect_program_runs unpacked
    ;;
  *) echo "consume.sh: no such way: $way" >&2 && exit 2 ;;
esac
