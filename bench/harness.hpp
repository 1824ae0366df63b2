// The harness of mxq_bench, the full suite. It times a job and its baselines in alternation, so that all of them see
// the same load on the machine, and reports ratios of median times.
#pragma once

#include <benchmark/benchmark.h>

#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include <mxq/mxq.hpp>

#include "baselines/baselines.hpp"
#include "measure.hpp"

namespace mxq::bench {

/// The name for a first baseline that is the same job on one thread. It adds the counter "cores", which shows how many
/// cores the machine really gave two threads.
inline constexpr const char* one_thread = "one_thread";

/// What mxq does in a benchmark. `work` is the number of values or floating-point operations in one run.
struct Job {
  double work;
  std::string unit;  ///< The name of the counter that shows billions of `work` per second.
  std::function<void()> run;
  std::vector<Baseline> baselines;
};

/// Reports the job's rate, and for each baseline the counter "x_<name>": the job's rate divided by the baseline's.
void compare_speed(benchmark::State& state, const Job& job);

/// Reports a wrong result in place of the timing, and makes the program exit with 1.
void fail(benchmark::State& state, const char* reason);

/// Registers a benchmark whose body calls compare_speed(). The job and each baseline then run `rounds` times.
void add(const std::string& name, int rounds, const std::function<void(benchmark::State&)>& body);

/// Returns the time of one run. A short run is repeated for 50 microseconds, and the mean is returned.
double seconds_each(const std::function<void()>& run);

/// Finds the case of a sweep in which mxq is slowest relative to its baseline.
class WorstCase {
 public:
  /// Times both functions in alternation. `baseline` does `baseline_work` times as much work as `ours`. The lowest of
  /// thousands of short timings would be noise, so a ratio counts only after a longer timing has confirmed it.
  void compare(const std::string& name, const std::function<void()>& ours, const std::function<void()>& baseline,
               double baseline_work = 1);

  void report(benchmark::State& state) const;

 private:
  double ratio_ = std::numeric_limits<double>::infinity();
  std::string name_;
};

/// Registers a benchmark that reports the lowest ratio of a sweep as the counter "worst", with the name of that case as
/// its label.
void add_worst_case(const std::string& name, const std::function<void(WorstCase&)>& sweep);

/// The context for one thread, on the instruction set that --isa names or else on the best one.
Context& context();
Context two_threads();

void add_quantize_benchmarks();
void add_instance_benchmarks();
void add_recipe_benchmarks();
void add_layout_benchmarks();
void add_gemm_benchmarks();
void add_grouped_benchmarks();
void add_slowdown_benchmarks();
void add_small_call_benchmarks();
void add_small_gemm_benchmarks();

}  // namespace mxq::bench
