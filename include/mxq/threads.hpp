// A thread pool that needs only the standard library.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>

#include "base/buffer.hpp"
#include "base/config.hpp"
#include "base/errors.hpp"
#include "base/integer.hpp"
#include "core/context.hpp"

namespace mxq {
namespace detail {

/// One call of ThreadPool::run. Every thread that works on it starts with an index of its own, so that repeated calls
/// give a thread the same data, and then takes the next free index until none is left.
class PoolJob {
 public:
  using Function = void (*)(const void* callable, std::size_t index);

  MXQ_HOST_MEMBER PoolJob(Function function, const void* callable, std::size_t count, std::size_t threads) noexcept
      : function_(function), callable_(callable), count_(count), next_(threads) {}
  PoolJob(const PoolJob&) = delete;
  PoolJob& operator=(const PoolJob&) = delete;
  MXQ_HOST_MEMBER ~PoolJob() {}  // A defaulted destructor would lose its ABI tag.

  MXQ_HOST_MEMBER void work(std::size_t first) noexcept {
#if MXQ_EXCEPTIONS
    try {
      work_until_thrown(first);
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
#else
    work_until_thrown(first);
#endif
  }

  /// Call this after all threads have left work().
  MXQ_HOST_MEMBER void rethrow() const {
    if (error_ != nullptr) std::rethrow_exception(error_);
  }

 private:
  MXQ_HOST_MEMBER void work_until_thrown(std::size_t index) {
    while (index < count_ && !has_failed_.load(std::memory_order_relaxed)) {
      function_(callable_, index);
      // Reading first leaves the cache line shared when there is one index for each thread, as in mxq's own calls.
      index = next_.load(std::memory_order_relaxed) < count_ ? next_.fetch_add(1, std::memory_order_relaxed) : count_;
    }
  }

  Function function_;
  const void* callable_;
  std::size_t count_;
  std::atomic<std::size_t> next_;
  std::atomic<bool> has_failed_{false};
  std::exception_ptr error_;
};

/// A thread of a pool. One caller at a time owns it, from reserve() to finish():
///
///     idle --reserve--> reserved --post--> posted --the thread--> running --the thread--> done --finish--> idle
///
/// If the thread has not started by the time the caller is done, take_back_if_late() runs its share. So a caller never
/// waits for a thread that is asleep or has no core.
class alignas(2 * cache_line) PoolWorker {
 public:
  MXQ_HOST_MEMBER PoolWorker() {}  // Defaulted members would lose their ABI tag.
  PoolWorker(const PoolWorker&) = delete;
  PoolWorker& operator=(const PoolWorker&) = delete;
  MXQ_HOST_MEMBER ~PoolWorker() {
    set(State::stopping);
    if (thread_.joinable()) thread_.join();
  }

  MXQ_HOST_MEMBER void start() {
    thread_ = std::thread([this] { serve(); });
  }

  [[nodiscard]] MXQ_HOST_MEMBER bool reserve() noexcept { return change(State::idle, State::reserved); }

  MXQ_HOST_MEMBER void post(PoolJob& job, std::size_t first) noexcept {
    job_ = &job;
    first_ = first;
    set(State::posted);
  }

  /// Does the thread's share on the calling thread, if the thread has not started it.
  MXQ_HOST_MEMBER void take_back_if_late() noexcept {
    if (!change(State::posted, State::running)) return;
    job_->work(first_);
    state_.store(State::done);
  }

  MXQ_HOST_MEMBER void finish() noexcept {
    wait_for(State::done, finished_);
    state_.store(State::idle);
  }

  PoolWorker* next_reserved = nullptr;  ///< The list of the workers that one caller has reserved.

 private:
  enum class State { idle, reserved, posted, running, done, stopping };

  /// Where one thread sleeps until the state changes.
  struct Sleeper {
    std::condition_variable wakes;
    std::atomic<bool> is_asleep{false};
  };

  MXQ_HOST_MEMBER bool change(State from, State to) noexcept { return state_.compare_exchange_strong(from, to); }

  /// The state and `is_asleep` are sequentially consistent, so either this sees the sleeper, or the sleeper the state.
  MXQ_HOST_MEMBER void set(State state) noexcept {
    Sleeper& sleeper = state == State::done ? finished_ : posted_;
    state_.store(state);
    if (!sleeper.is_asleep.load()) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    sleeper.wakes.notify_one();
  }

  /// Returns when the state is `wanted` or State::stopping. Waking a thread takes tens of microseconds, which is as
  /// long as a small GEMM, so it spins first. Yielding lets the other side run if the two share a core.
  MXQ_HOST_MEMBER void wait_for(State wanted, Sleeper& sleeper) noexcept {
    const auto is_over = [&] {
      const State state = state_.load();
      return state == wanted || state == State::stopping;
    };
    constexpr std::chrono::microseconds spin_time{200};
    constexpr int spins_per_yield = 64;
    if (is_over()) return;
    for (const auto start = std::chrono::steady_clock::now(); std::chrono::steady_clock::now() - start < spin_time;) {
      for (int i = 0; i < spins_per_yield; ++i) {
        if (is_over()) return;
        detail::pause_spinning();
      }
      std::this_thread::yield();
    }
    std::unique_lock<std::mutex> lock(mutex_);
    sleeper.is_asleep.store(true);
    sleeper.wakes.wait(lock, is_over);
    sleeper.is_asleep.store(false);
  }

  MXQ_HOST_MEMBER void serve() noexcept {
    while (state_.load() != State::stopping) {
      wait_for(State::posted, posted_);
      if (!change(State::posted, State::running)) continue;
      job_->work(first_);
      set(State::done);
    }
  }

  std::atomic<State> state_{State::idle};
  PoolJob* job_ = nullptr;
  std::size_t first_ = 0;
  Sleeper posted_, finished_;
  std::mutex mutex_;
  std::thread thread_;
};

}  // namespace detail

/// A fixed number of threads, of which the calling thread is one. An idle thread spins for 0.2 ms, and then sleeps.
///
/// Any number of threads may use a pool at once, and so may its own tasks. A call gets the threads that are idle when
/// it starts, and does the rest itself, so tasks must not wait for each other. The pool must outlive its calls and its
/// contexts. After a fork, the child process must neither use nor destroy it.
class ThreadPool {
 public:
  /// Starts `threads` - 1 threads; by default there is one for each hardware thread. Throws std::invalid_argument if
  /// `threads` is below 1, and std::system_error if the system cannot start them.
  template <class Integer = unsigned>
  MXQ_HOST_MEMBER explicit ThreadPool(Integer threads = detail::larger(std::thread::hardware_concurrency(), 1U))
      : size_(static_cast<std::size_t>(threads)) {
    static_assert(std::is_integral_v<Integer>, "mxq: the number of threads must be an integer");
    detail::require(threads >= 1, "ThreadPool: threads is ", threads, ", expected at least 1");
    workers_.reset(new detail::PoolWorker[size_ - 1]);
    for (std::size_t i = 0; i + 1 < size_; ++i) workers_[i].start();
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  MXQ_HOST_MEMBER ~ThreadPool() {}  // A defaulted destructor would lose its ABI tag.

  /// The number of threads, the calling one included.
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept { return size_; }

  /// A Context that runs a call on this pool. Lower its `threads` to use only a part of the pool.
  [[nodiscard]] MXQ_HOST_MEMBER Context context() & noexcept {
    return {.threads = size_, .parallel_for = [this](std::size_t count, Task task) { run(count, task); }};
  }
  void context() && = delete;  // It would dangle.

  /// Calls task(0) to task(count - 1), and returns when all are done. A thread that is done takes the next index, so
  /// the tasks may be of any lengths. If a task throws, no more are started, and this rethrows the first exception.
  template <class Callable>
  MXQ_HOST_MEMBER void run(std::size_t count, const Callable& task) {
    const auto call = [&task](std::size_t index) { task(index); };
    run_erased(
        count, [](const void* erased, std::size_t index) { (*static_cast<decltype(&call)>(erased))(index); }, &call);
  }

 private:
  MXQ_HOST_MEMBER void run_erased(std::size_t count, detail::PoolJob::Function function, const void* callable) {
    detail::PoolWorker* reserved = nullptr;
    std::size_t threads = 1;
    for (std::size_t i = 0; i + 1 < size_ && threads < count; ++i) {
      if (!workers_[i].reserve()) continue;
      workers_[i].next_reserved = reserved;
      reserved = &workers_[i];
      ++threads;
    }
    detail::PoolJob job(function, callable, count, threads);
    for (auto* worker = reserved; worker != nullptr; worker = worker->next_reserved) worker->post(job, --threads);
    job.work(0);
    for (auto* worker = reserved; worker != nullptr; worker = worker->next_reserved) worker->take_back_if_late();
    while (reserved != nullptr) {
      detail::PoolWorker* const worker = reserved;
      reserved = worker->next_reserved;  // Once the worker is idle, another caller may change this.
      worker->finish();
    }
    job.rethrow();
  }

  std::size_t size_;
  std::unique_ptr<detail::PoolWorker[]> workers_;
};

}  // namespace mxq
