// Runs the ops of a call: on host threads with the GIL released, or on a CUDA stream.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>

#include <mxq/threads.hpp>

#include "array.hpp"
#include "device.hpp"

namespace mxq::python {

/// Call this before a fork. It ends the pool's threads once no call uses them, and the next call starts new ones.
void stop_threads();

/// Call this in the child of a fork, in case another thread started a pool just before.
void forget_threads();

class Executor {
 public:
  /// `target` is a number of threads from mxq's pool; or the tuple (threads, address of torch_parallel_for) for
  /// PyTorch's threads; or the tuple (CUDA device, stream, allocate), where `allocate(size)` returns a uint8 array on
  /// that device.
  explicit Executor(nb::handle target);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// Raises ValueError unless the arrays are on this executor's device. Null pointers are skipped.
  void require_on_device(std::initializer_list<const Array*> arrays) const;

  [[nodiscard]] bool is_gpu() const noexcept { return stream_.has_value(); }
  [[nodiscard]] const Context& context() const noexcept { return context_; }
  [[nodiscard]] const Stream& stream() const noexcept { return *stream_; }

  /// Calls `work()`. On the host the GIL is released, so `work` must not touch Python objects.
  template <class Work>
  void run(const Work& work) const {
    const Scope scope(*this);
    work();
  }

  /// Calls `work(item)` in the same way for each item of the batch, in order.
  template <class Work>
  void run(BatchShape batch, const Work& work) const {
    const Scope scope(*this);
    for (std::size_t index = 0; index < batch.size; ++index) work(BatchItem{batch.dims, index});
  }

 private:
  /// Releases the GIL, or makes the stream's device the current CUDA device, until it is destroyed.
  class Scope {
   public:
    explicit Scope(const Executor& executor);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::optional<nb::gil_scoped_release> released_;
    std::optional<int> previous_device_;
  };

  std::shared_ptr<ThreadPool> pool_;
  Context context_;
  std::optional<Stream> stream_;
  /// The latest allocation. Freeing the earlier ones while their kernels are still queued is safe, because PyTorch's
  /// allocator reuses memory only in stream order.
  std::optional<Array> workspace_;
};

}  // namespace mxq::python
