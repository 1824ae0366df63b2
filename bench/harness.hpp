// Times a job in turns with its rivals, so that all see the same machine, and reports ratios of median times.
#pragma once

#include <benchmark/benchmark.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include <mxq/context.hpp>

namespace mxq::bench {

struct Rival {
  std::string name;
  std::function<void()> run;
  double work = 0;  ///< In the job's unit; 0 if it does as much as the job.
};

/// As the first rival, the same job on one thread. That adds the counter "cores": what the machine gave two threads.
inline constexpr const char* one_thread = "one_thread";

struct Job {
  double work;
  std::string unit;  ///< The counter that shows billions of `work` per second.
  std::function<void()> run;
  std::vector<Rival> rivals;
};

/// Reports the job's rate, and for each rival "x_<name>": the job's rate over the rival's.
void race(benchmark::State& state, const Job& job);

/// Reports a wrong result in place of the timing, and makes the program exit with 1.
void fail(benchmark::State& state, const char* reason);

/// Registers a benchmark that calls race(), in which each contender runs `turns` times.
void add(const std::string& name, int turns, const std::function<void(benchmark::State&)>& body);

/// One thread on the instruction set that --isa names, by default the best.
Context& context();
Context two_threads();

/// The first `count` of a fixed sequence of N(0, 1) values.
std::vector<float> gaussian(std::size_t count);

void add_quantize_benchmarks();
void add_layout_benchmarks();
void add_gemm_benchmarks();

}  // namespace mxq::bench
