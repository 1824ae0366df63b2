// The owner of several swizzled scale matrices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "../base/buffer.hpp"
#include "../base/errors.hpp"
#include "../format/layout.hpp"
#include "view.hpp"

namespace mxq {

using ScaleMatrix = MatrixView<const std::uint8_t>;

/// Swizzled scale matrices, one after another in one allocation.
class SwizzledList {
 public:
  /// Allocates the memory for `scales` in `layout`, and leaves the bytes uninitialized.
  template <class List>
  MXQ_HOST_MEMBER SwizzledList(detail::Uninitialized /*tag*/, List scales, Swizzle layout)
      : count_(scales.size()), buffer_(table_size(count_) + total_size(scales, layout)) {
    auto* const starts = buffer_.data<std::size_t>();
    starts[0] = table_size(count_);
    for (std::size_t i = 0; i < count_; ++i) starts[i + 1] = starts[i] + size_of(scales[i], layout);
  }

  MXQ_HOST_MEMBER SwizzledList(const SwizzledList& other) : count_(other.count_), buffer_(other.buffer_) {}
  MXQ_HOST_MEMBER SwizzledList(SwizzledList&& other) noexcept : count_(other.count_) { buffer_.swap(other.buffer_); }
  MXQ_HOST_MEMBER SwizzledList& operator=(SwizzledList other) noexcept {
    count_ = other.count_;
    buffer_.swap(other.buffer_);
    return *this;
  }
  MXQ_HOST_MEMBER ~SwizzledList() {}  // A defaulted destructor would lose its ABI tag.

  /// The number of matrices; 0 after a move.
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept { return buffer_.size() == 0 ? 0 : count_; }

  /// The bytes of all the matrices.
  [[nodiscard]] MXQ_HOST_MEMBER std::span<std::uint8_t> bytes() & noexcept { return between(0, size()); }
  [[nodiscard]] MXQ_HOST_MEMBER std::span<const std::uint8_t> bytes() const& noexcept { return between(0, size()); }

  /// The bytes of matrix `i`, unchecked.
  MXQ_HOST_MEMBER std::span<std::uint8_t> operator[](std::size_t i) & noexcept { return between(i, i + 1); }
  MXQ_HOST_MEMBER std::span<const std::uint8_t> operator[](std::size_t i) const& noexcept { return between(i, i + 1); }

  // A span of a temporary would dangle: give the list a name.
  void bytes() const&& = delete;
  void operator[](std::size_t i) const&& = delete;

  /// Where matrix `i` starts in bytes(), for i up to size().
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t offset(std::size_t i) const noexcept { return between(0, i).size(); }

 private:
  /// The buffer begins with a table of offsets: the start of each matrix, and the end of the last.
  MXQ_HOST_MEMBER static std::size_t table_size(std::size_t count) noexcept {
    return detail::round_up((count + 1) * sizeof(std::size_t), detail::cache_line);
  }

  MXQ_HOST_MEMBER static std::size_t size_of(const ScaleMatrix& matrix, Swizzle layout) {
    detail::checked_area("swizzle_many", matrix.rows(), matrix.cols());
    return mxq::swizzled_size(matrix.rows(), matrix.cols(), layout);
  }

  template <class List>
  MXQ_HOST_MEMBER static std::size_t total_size(List scales, Swizzle layout) {
    std::size_t total = 0;
    for (const ScaleMatrix& matrix : scales) total += size_of(matrix, layout);
    return total;
  }

  [[nodiscard]] MXQ_HOST_MEMBER std::span<std::uint8_t> between(std::size_t first, std::size_t last) const noexcept {
    const auto* const starts = buffer_.data<std::size_t>();
    if (starts == nullptr) return {};
    return {buffer_.data() + starts[first], starts[last] - starts[first]};
  }

  std::size_t count_;
  detail::HostBuffer buffer_;
};

}  // namespace mxq
