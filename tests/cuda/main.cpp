// Usage: mxq_cuda_tests [--no-gpu | --small] [NAME...]
// --no-gpu runs only the tests that need none, and --small leaves out the large ones. Exits with 77 without a GPU.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "harness.hpp"

namespace {

struct Test {
  const char* name;
  test::Needs needs;
  void (*body)();
};

std::vector<Test>& all_tests() {
  static std::vector<Test> tests;
  return tests;
}

bool has_gpu() {
  cudaDeviceProp card{};
  const cudaError_t status = cudaGetDeviceProperties(&card, 0);
  if (status != cudaSuccess || card.major < 8) {
    std::cout << "SKIPPED: no GPU of compute capability 8.0 or later (" << cudaGetErrorString(status) << ")\n";
    return false;
  }
  std::cout << "On " << card.name << '\n';
  return true;
}

bool passes(const Test& test) {
  test::current_case().clear();
  try {
    test.body();
    std::cout << "passed  " << test.name << std::endl;
  } catch (const test::Skip& skip) {
    std::cout << "skipped " << test.name << ": " << skip.reason << std::endl;
  } catch (const std::exception& error) {
    std::cout << "FAILED  " << test.name << " [" << test::current_case() << "]\n  " << error.what() << std::endl;
    return false;
  }
  return true;
}

}  // namespace

bool test::add(const char* name, Needs needs, void (*body)()) noexcept {
  all_tests().push_back({name, needs, body});
  return true;
}

std::string& test::current_case() {
  static std::string description;
  return description;
}

int main(int argc, char** argv) {
  std::vector<std::string_view> names(argv + 1, argv + argc);
  test::Needs available = test::Needs::large_gpu;
  if (std::erase(names, "--small") != 0) available = test::Needs::gpu;
  if (std::erase(names, "--no-gpu") != 0) available = test::Needs::nothing;
  if (available != test::Needs::nothing && !has_gpu()) return 77;

  int ran = 0;
  int failed = 0;
  for (const Test& test : all_tests()) {
    if (test.needs > available || (!names.empty() && std::ranges::count(names, test.name) == 0)) continue;
    ++ran;
    failed += passes(test) ? 0 : 1;
  }
  std::cout << ran << " tests ran, " << failed << " failed\n";
  return ran == 0 || failed != 0 ? 1 : 0;
}
