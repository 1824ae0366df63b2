#include "harness.hpp"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include <mxq/threads.hpp>

namespace mxq::bench {
namespace {

bool has_failed = false;

/// Runs enough independent multiplications to saturate a core's multipliers.
void keep_core_busy(const void* /*state*/, std::size_t seed) noexcept {
  std::uint64_t chains[12] = {seed};
  for (int step = 0; step < 1000000; ++step) {
#pragma GCC unroll 12
    for (std::uint64_t& chain : chains) {
      chain *= chain;
      asm volatile("" : "+r"(chain));
    }
  }
}

/// Returns about 2 if two threads have a core each at this moment, and about 1 if they share a core, as the CPUs of a
/// virtual machine may.
double cores_of_two_threads() {
  const Task task(keep_core_busy, nullptr);
  const Context both = two_threads();
  return 2 * seconds_of([&] { task(0); }) / seconds_of([&] { both.parallel_for(2, task); });
}

/// Applies --isa=NAME, and removes it from the arguments, because Google Benchmark would refuse it.
void choose_isa(int& argc, char** argv) {
  const auto names_isa = [](std::string_view argument) {
    const std::optional<Isa> isa = parse_isa_flag(argument);
    if (isa) context().isa = *isa;
    return isa.has_value();
  };
  argc = static_cast<int>(std::remove_if(argv, argv + argc, names_isa) - argv);
}

}  // namespace

void compare_speed(benchmark::State& state, const Job& job) {
  job.run();
  std::vector<double> ours;
  std::vector<std::vector<double>> theirs(job.baselines.size());
  const bool is_threaded = !job.baselines.empty() && job.baselines[0].name == one_thread;
  std::vector<double> cores;
  for ([[maybe_unused]] auto round : state) {
    if (is_threaded) cores.push_back(cores_of_two_threads());
    for (std::size_t i = 0; i < theirs.size(); ++i) theirs[i].push_back(seconds_of(job.baselines[i].run));
    ours.push_back(seconds_of(job.run));
    state.SetIterationTime(ours.back());
  }
  if (is_threaded) state.counters["cores"] = median(cores);
  const double rate = job.work / median(ours);
  state.counters[job.unit] = rate / 1e9;
  for (std::size_t i = 0; i < theirs.size(); ++i) {
    const Baseline& baseline = job.baselines[i];
    state.counters["x_" + baseline.name] = rate * median(theirs[i]) / (baseline.work == 0 ? job.work : baseline.work);
  }
}

void fail(benchmark::State& state, const char* reason) {
  has_failed = true;
  state.SkipWithError(reason);
}

void add(const std::string& name, int rounds, const std::function<void(benchmark::State&)>& body) {
  benchmark::RegisterBenchmark(name.c_str(), body)->UseManualTime()->Iterations(rounds)->Unit(benchmark::kMillisecond);
}

double seconds_each(const std::function<void()>& run) {
  const int runs = 1 + static_cast<int>(50e-6 / seconds_of(run));
  if (runs == 1) return seconds_of(run);
  return seconds_of([&] {
           for (int i = 0; i < runs; ++i) run();
         }) /
         runs;
}

void WorstCase::compare(const std::string& name, const std::function<void()>& ours,
                        const std::function<void()>& baseline, double baseline_work) {
  // Most cases are dismissed after 1 or 5 rounds, if they are at least 3% better than the worst case so far. Only the
  // median of 41 rounds can become the new worst case.
  double ratio = 0;
  for (const std::size_t rounds : {1U, 5U, 41U}) {
    std::vector<double> ratios(rounds);
    for (double& one : ratios) one = seconds_each(baseline) / baseline_work / seconds_each(ours);
    ratio = median(ratios);
    if (ratio >= ratio_ * (rounds == 41 ? 1 : 1.03)) return;
  }
  ratio_ = ratio;
  name_ = name;
}

void WorstCase::report(benchmark::State& state) const {
  if (name_.empty()) return state.SkipWithError("no baseline was found");
  state.counters["worst"] = ratio_;
  state.SetLabel(name_);
}

void add_worst_case(const std::string& name, const std::function<void(WorstCase&)>& sweep) {
  add(name, 1, [sweep](benchmark::State& state) {
    WorstCase worst;
    for ([[maybe_unused]] auto round : state) state.SetIterationTime(seconds_of([&] { sweep(worst); }));
    worst.report(state);
  });
}

Context& context() {
  static Context chosen;
  return chosen;
}

Context two_threads() {
  static ThreadPool pool(2);
  Context both = pool.context();
  both.isa = context().isa;
  return both;
}

}  // namespace mxq::bench

int main(int argc, char** argv) {
  mxq::bench::choose_isa(argc, argv);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("isa", mxq::isa_name(mxq::bench::context().isa));
  mxq::bench::add_quantize_benchmarks();
  mxq::bench::add_instance_benchmarks();
  mxq::bench::add_recipe_benchmarks();
  mxq::bench::add_layout_benchmarks();
  mxq::bench::add_gemm_benchmarks();
  mxq::bench::add_grouped_benchmarks();
  mxq::bench::add_slowdown_benchmarks();
  mxq::bench::add_small_call_benchmarks();
  mxq::bench::add_small_gemm_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return mxq::bench::has_failed ? 1 : 0;
}
