// Splits work among the context's threads.
#pragma once

#include <cstddef>

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "../base/exact.hpp"
#include "../base/integer.hpp"
#include "../core/context.hpp"

#if !MXQ_GNU
#include <atomic>
#endif

namespace mxq::detail::inline MXQ_ABI {

/// The work items [first, last) that task number `task` does.
struct ThreadRange {
  std::size_t task;
  std::size_t first, last;
};

/// Small inputs get few tasks, since handing work to a thread costs microseconds.
inline constexpr std::size_t min_values_per_task = std::size_t{1} << 15;

/// How many tasks to use for `pieces` work items with `values` values in all.
MXQ_NOINLINE inline std::size_t task_count(const Context& context, std::size_t pieces, std::size_t values) noexcept {
  return larger<std::size_t>(
      smaller(smaller(context.threads, max_tasks), smaller(pieces, values / min_values_per_task)), 1);
}

/// A counter that several threads increment. With GCC and clang it avoids <atomic>, which is slow to compile.
struct SharedCounter {
#if MXQ_GNU
  std::size_t value;
  std::size_t next() noexcept { return __atomic_fetch_add(&value, 1, __ATOMIC_RELAXED); }
#else
  std::atomic<std::size_t> value;
  std::size_t next() noexcept { return value.fetch_add(1, std::memory_order_relaxed); }
#endif
};

/// A type-erased loop body, and how its work items divide among the tasks. Each task owns `chunks` equal ranges.
struct ParallelLoop {
  void (*run)(const void* work, const ThreadRange& range);
  const void* work;
  std::size_t tasks, pieces, chunks;
  SharedCounter* started = nullptr;  ///< For each task, how many of its chunks some thread has started.

  static void run_task(const void* erased, std::size_t index) noexcept {
    const ParallelLoop& loop = *static_cast<const ParallelLoop*>(erased);
    const ExactEnvironment environment;
    if (loop.chunks == 1) loop.run_chunk(index, index);
    for (std::size_t i = 0; loop.chunks != 1 && i < loop.tasks; ++i) {
      const std::size_t owner = (index + i) % loop.tasks;
      for (std::size_t chunk = 0; (chunk = loop.started[owner].next()) < loop.chunks;) {
        loop.run_chunk(index, owner * loop.chunks + chunk);
      }
    }
    fence_non_temporal_stores();
  }

  void run_chunk(std::size_t task, std::size_t chunk) const noexcept {
    const std::size_t quotient = pieces / (tasks * chunks);
    const std::size_t remainder = pieces % (tasks * chunks);
    const std::size_t first = chunk * quotient + smaller(chunk, remainder);
    run(work, {task, first, first + quotient + (chunk < remainder ? 1 : 0)});
  }
};

MXQ_NOINLINE inline void run_tasks(const Context& context, ParallelLoop loop) {
  constexpr std::size_t max_chunks = 8;
  const Task task(&ParallelLoop::run_task, &loop);
  MXQ_ASSERT(loop.tasks >= 1 && loop.tasks <= max_tasks);
  loop.chunks =
      loop.tasks == 1 ? 1 : larger<std::size_t>(smaller(smaller(loop.chunks, max_chunks), loop.pieces / loop.tasks), 1);
  if (loop.tasks == 1) return task(0);
  SharedCounter started[max_tasks] = {};
  loop.started = started;
  context.parallel_for(loop.tasks, task);
}

/// Splits `pieces` work items evenly into `tasks` ranges, and calls work(range) for each in an ExactEnvironment.
///
/// If `parts` is at least twice `tasks`, it makes up to that many ranges instead, and a task that has finished its own
/// ranges takes those that slower tasks have not started. Several ranges then have the same `task`, one after another.
template <class Work>
void parallel_ranges(const Context& context, std::size_t tasks, std::size_t pieces, const Work& work,
                     std::size_t parts = 0) {
  run_tasks(context, {[](const void* erased, const ThreadRange& range) { (*static_cast<const Work*>(erased))(range); },
                      &work, tasks, pieces, parts / tasks});
}

}  // namespace mxq::detail::inline MXQ_ABI
