// The working memory of products.
#pragma once

#include <cstddef>
#include <cstdint>

#include "context.hpp"
#include "detail/base/buffer.hpp"
#include "detail/base/config.hpp"
#include "detail/base/integer.hpp"

namespace mxq {
namespace detail {

/// What a GemmScratch holds for each task. Every method of multiplying asserts that it needs no more.
inline constexpr std::size_t max_task_bytes = std::size_t{10} << 20;

}  // namespace detail

/// Working memory for products, to pass in GemmOptions. It reserves 10 MiB of address space per thread, enough for any
/// shapes, so calls after the first allocate nothing. It serves one call at a time.
class GemmScratch {
 public:
  /// Reserves for `threads` threads now; a call with more reserves again.
  MXQ_HOST_MEMBER explicit GemmScratch(std::size_t threads = 0) { reserve(threads); }
  GemmScratch(const GemmScratch&) = delete;
  GemmScratch& operator=(const GemmScratch&) = delete;
  MXQ_HOST_MEMBER GemmScratch(GemmScratch&& other) noexcept { buffer_.swap(other.buffer_); }
  MXQ_HOST_MEMBER GemmScratch& operator=(GemmScratch&& other) noexcept {
    buffer_.swap(other.buffer_);
    return *this;
  }
  MXQ_HOST_MEMBER ~GemmScratch() {}  // A defaulted one loses its tag.

  /// Returns memory for `threads` threads.
  MXQ_HOST_MEMBER std::uint8_t* reserve(std::size_t threads) {
    const std::size_t bytes = detail::smaller(threads, detail::max_tasks) * detail::max_task_bytes;
    if (bytes > buffer_.size()) buffer_ = detail::Buffer(bytes);
    return buffer_.data();
  }

  /// The bytes reserved.
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept { return buffer_.size(); }

 private:
  detail::Buffer buffer_;
};

}  // namespace mxq
