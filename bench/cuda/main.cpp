// Usage: mxq_cuda_bench [RIVALS [SECTION...]]
// Prints each job's time, its ratio to a rival and the target for that ratio. RIVALS is the output of rivals.py.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include "report.hpp"

namespace {

std::map<std::string, double>& outside_times() {
  static std::map<std::string, double> times;
  return times;
}

}  // namespace

double bench::outside_time(const std::string& name) {
  return outside_times().contains(name) ? outside_times().at(name) : std::nan("");
}

void bench::report(const std::string& job, double microseconds, double ratio, const std::string& rival, double target) {
  std::printf("%-42s %8.1f us", job.c_str(), microseconds);
  if (!std::isnan(ratio)) std::printf(" %6.2fx %-22s", ratio, rival.c_str());
  if (!std::isnan(ratio) && target != 0) std::printf(" target %.2f%s", target, ratio < target ? "  MISSED" : "");
  std::puts("");
}

void bench::report_against_outside(const std::string& job, double microseconds, const std::string& rival,
                                   double target) {
  report(job, microseconds, outside_time(rival) / microseconds, rival, target);
}

int main(int argc, char** argv) try {
  if (argc > 1) {
    std::ifstream file(argv[1]);
    if (!file) throw std::runtime_error(std::string("cannot read ") + argv[1]);
    for (std::string name; file >> name;) file >> outside_times()[name];
  }
  cudaDeviceProp card{};
  if (cudaGetDeviceProperties(&card, 0) != cudaSuccess) throw std::runtime_error("there is no GPU");
  std::printf("On %s\n", card.name);

  // The first is also the first in rivals.py, so that both meet a rested card.
  const std::pair<std::string, void (*)()> sections[] = {
      {"fp8_rows", bench::fp8_rows}, {"conversions", bench::conversions}, {"recipes", bench::recipes},
      {"swizzles", bench::swizzles}, {"one_row", bench::one_row},         {"layers", bench::layers},
      {"experts", bench::experts},   {"fp8_blocks", bench::fp8_blocks}};
  const std::vector<std::string> wanted(argv + std::min(argc, 2), argv + argc);
  for (const std::string& name : wanted) {
    if (std::none_of(std::begin(sections), std::end(sections),
                     [&](const auto& section) { return section.first == name; })) {
      throw std::runtime_error("there is no section " + name);
    }
  }
  for (const auto& [name, run] : sections) {
    if (wanted.empty() || std::count(wanted.begin(), wanted.end(), name) != 0) run();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "mxq_cuda_bench: %s\n", error.what());
  return 1;
}
