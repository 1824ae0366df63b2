// Shares work among the context's threads.
#pragma once

#include <cstddef>

#include "../../context.hpp"
#include "../config.hpp"
#include "../exact.hpp"
#include "../integer.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// A task's share of the pieces of a job: [first, last).
struct Share {
  std::size_t task;
  std::size_t first, last;
};

/// Bounds the per-task results that a job keeps on the stack.
inline constexpr std::size_t max_tasks = 256;

/// How many tasks `pieces` pieces of `values` values in all are worth; waking a thread costs microseconds.
MXQ_NOINLINE inline std::size_t task_count(const Context& context, std::size_t pieces, std::size_t values) noexcept {
  constexpr std::size_t min_values_per_task = std::size_t{1} << 15;
  return larger<std::size_t>(
      smaller(smaller(context.threads, max_tasks), smaller(pieces, values / min_values_per_task)), 1);
}

/// Calls work(share) for `tasks` even shares of `pieces`, each in the exact floating-point environment.
template <class Work>
void run_shares(const Context& context, std::size_t tasks, std::size_t pieces, const Work& work) {
  struct State {
    const Work& work;
    std::size_t quotient, remainder;
  };
  const State state{work, pieces / tasks, pieces % tasks};
  const Task task(
      [](const void* erased, std::size_t index) noexcept {
        const State& job = *static_cast<const State*>(erased);
        const std::size_t first = index * job.quotient + smaller(index, job.remainder);
        const ExactEnvironment environment;
        job.work(Share{index, first, first + job.quotient + (index < job.remainder ? 1 : 0)});
      },
      &state);
  if (tasks == 1) {
    task(0);
  } else {
    context.parallel_for(tasks, task);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
