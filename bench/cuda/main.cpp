// Usage: mxq_cuda_bench [BASELINES [SECTION...]]
// Prints each job's time, its speed relative to a baseline, and the target for that ratio. BASELINES is a file with the
// output of baselines.py.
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

std::map<std::string, double>& baseline_times() {
  static std::map<std::string, double> times;
  return times;
}

}  // namespace

double bench::baseline_time(const std::string& name) {
  return baseline_times().contains(name) ? baseline_times().at(name) : std::nan("");
}

void bench::report(const std::string& job, double microseconds, double ratio, const std::string& baseline,
                   double target) {
  std::printf("%-42s %8.1f us", job.c_str(), microseconds);
  if (!std::isnan(ratio)) std::printf(" %6.2fx %-22s", ratio, baseline.c_str());
  if (!std::isnan(ratio) && target != 0) std::printf(" target %.2f%s", target, ratio < target ? "  MISSED" : "");
  std::puts("");
}

void bench::report_against_baseline(const std::string& job, double microseconds, const std::string& baseline,
                                    double target) {
  report(job, microseconds, baseline_time(baseline) / microseconds, baseline, target);
}

int main(int argc, char** argv) try {
  if (argc > 1) {
    std::ifstream file(argv[1]);
    if (!file) throw std::runtime_error(std::string("cannot read ") + argv[1]);
    for (std::string name; file >> name;) file >> baseline_times()[name];
  }
  cudaDeviceProp device{};
  if (cudaGetDeviceProperties(&device, 0) != cudaSuccess) throw std::runtime_error("there is no GPU");
  std::printf("On %s\n", device.name);

  // The first section is also the first in baselines.py, so that both run on a GPU that has been idle.
  const std::pair<std::string, void (*)()> sections[] = {
      {"fp8_rows", bench::fp8_rows},       {"conversions", bench::conversions}, {"recipes", bench::recipes},
      {"swizzles", bench::swizzles},       {"one_row", bench::one_row},         {"layers", bench::layers},
      {"activations", bench::activations}, {"shapes", bench::shapes},           {"experts", bench::experts},
      {"fp8_blocks", bench::fp8_blocks}};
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
