#include "executor.hpp"

#include <algorithm>
#include <string>

namespace mxq::python {
namespace {

/// The pool that all calls share, which the GIL guards. It is never destroyed at exit, because a daemon thread may
/// still be using it then.
std::shared_ptr<ThreadPool>& shared_pool() {
  static auto* const pool = new std::shared_ptr<ThreadPool>();
  return *pool;
}

/// Replaces the shared pool if it has fewer than `threads`. Running calls keep the old pool until they end.
std::shared_ptr<ThreadPool> pool_with(std::size_t threads) {
  std::shared_ptr<ThreadPool>& pool = shared_pool();
  if (pool == nullptr || pool->size() < threads) pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

/// Runs tasks on PyTorch's threads. Those spin for a while after each of its operators, so a pool of mxq's own would
/// have to share their cores. `address` is that of torch_parallel_for, from PyTorch's stable C ABI.
ParallelFor torch_threads(std::uintptr_t address) {
  using RunRange = void (*)(std::int64_t first, std::int64_t end, void* task);
  using Function = std::int32_t (*)(std::int64_t first, std::int64_t end, std::int64_t grain, RunRange run, void* task);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives a function's address as an integer.
  return [function = reinterpret_cast<Function>(address)](std::size_t count, Task task) {
    const RunRange run = [](std::int64_t first, std::int64_t end, void* erased) {
      for (std::int64_t index = first; index < end; ++index)
        (*static_cast<Task*>(erased))(static_cast<std::size_t>(index));
    };
    if (function(0, static_cast<std::int64_t>(count), 1, run, &task) != 0) {
      throw std::runtime_error("mxq: PyTorch failed to run its threads");
    }
  };
}

std::string device_name(int device) { return device < 0 ? "the CPU" : "cuda:" + std::to_string(device); }

}  // namespace

Executor::Executor(nb::handle target) {
  const std::size_t fields = nb::isinstance<nb::tuple>(target) ? nb::len(target) : 0;
  if (fields == 2) {
    context_.threads = nb::cast<std::size_t>(target[0]);
    context_.parallel_for = torch_threads(nb::cast<std::uintptr_t>(target[1]));
    return;
  }
  if (fields == 3 && gpu != nullptr) {
    const auto allocate = [this, make = nb::object(target[2])](std::size_t size) {
      return workspace_.emplace(make(size), "the workspace", only_uint8).data();
    };
    // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives a stream's address as an integer.
    stream_ = Stream{nb::cast<int>(target[0]), reinterpret_cast<void*>(nb::cast<std::uintptr_t>(target[1])), allocate};
    return;
  }
  std::int64_t threads = 0;
  if (!nb::try_cast(target, threads)) throw nb::type_error("mxq: threads must be an int");
  if (threads < 1) throw std::invalid_argument("mxq: threads is " + std::to_string(threads) + ", expected at least 1");
  if (threads == 1) return;
  constexpr std::int64_t most_useful = 256;  // No op splits its work into more tasks.
  const auto count = static_cast<std::size_t>(std::min(threads, most_useful));
  pool_ = pool_with(count);
  context_ = pool_->context();
  context_.threads = count;
}

void stop_threads() { shared_pool().reset(); }

void forget_threads() {
  // Destroying the pool would wait for threads that this process does not have.
  std::construct_at(&shared_pool());
}

void Executor::require_on_device(std::initializer_list<const Array*> arrays) const {
  const int expected = is_gpu() ? stream_->device : -1;
  for (const Array* const array : arrays) {
    if (array == nullptr || array->device() == expected) continue;
    throw std::invalid_argument("mxq: " + std::string(array->name()) + " is on " + device_name(array->device()) +
                                ", expected all arguments on " + device_name(expected));
  }
}

Executor::Scope::Scope(const Executor& executor) {
  if (executor.is_gpu()) {
    previous_device_ = gpu->set_device(executor.stream().device);
  } else {
    released_.emplace();
  }
}

Executor::Scope::~Scope() {
  try {
    if (previous_device_) gpu->set_device(*previous_device_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A destructor must not throw, and a failed device reports its error again at its next use.
  }
}

}  // namespace mxq::python
