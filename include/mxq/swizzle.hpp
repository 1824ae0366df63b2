// Scale matrices to and from the tiled layouts that GPUs read.
//
// Scales are [rows, blocks]. For column-wise scales that are stored as [blocks, rows], pass the transposed view; for
// padded input, pass a view of the real scales only, and the padding is never read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "context.hpp"
#include "detail/buffer.hpp"
#include "detail/engine/swizzle_job.hpp"
#include "layout.hpp"
#include "options.hpp"
#include "view.hpp"

namespace mxq {

using ScaleMatrix = MatrixView<const std::uint8_t>;

/// Swizzled scale matrices, one after another in one allocation.
class SwizzledList {
 public:
  /// Room for `scales` in `layout`.
  MXQ_HOST_MEMBER SwizzledList(detail::Uninitialized /*tag*/, std::span<const ScaleMatrix> scales, Swizzle layout)
      : count_(scales.size()), buffer_(table_size(count_) + total_size(scales, layout)) {
    auto* const starts = buffer_.data<std::size_t>();
    starts[0] = table_size(count_);
    for (std::size_t i = 0; i < count_; ++i) starts[i + 1] = starts[i] + total_size(scales.subspan(i, 1), layout);
  }

  MXQ_HOST_MEMBER SwizzledList(const SwizzledList& other) : count_(other.count_), buffer_(other.buffer_) {}
  MXQ_HOST_MEMBER SwizzledList(SwizzledList&& other) noexcept : count_(other.count_) { buffer_.swap(other.buffer_); }
  MXQ_HOST_MEMBER SwizzledList& operator=(SwizzledList other) noexcept {
    count_ = other.count_;
    buffer_.swap(other.buffer_);
    return *this;
  }
  MXQ_HOST_MEMBER ~SwizzledList() {}  // A defaulted one loses its tag.

  /// The number of matrices; 0 after a move.
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept { return buffer_.size() == 0 ? 0 : count_; }

  /// All of them.
  [[nodiscard]] MXQ_HOST_MEMBER std::span<std::uint8_t> bytes() noexcept { return between(0, size()); }
  [[nodiscard]] MXQ_HOST_MEMBER std::span<const std::uint8_t> bytes() const noexcept { return between(0, size()); }

  /// One of them, unchecked.
  MXQ_HOST_MEMBER std::span<std::uint8_t> operator[](std::size_t i) noexcept { return between(i, i + 1); }
  MXQ_HOST_MEMBER std::span<const std::uint8_t> operator[](std::size_t i) const noexcept { return between(i, i + 1); }

  /// Where matrix `i` starts in bytes(), for i up to size().
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t offset(std::size_t i) const noexcept { return between(0, i).size(); }

 private:
  /// The buffer begins with the start of each matrix and the end of the last.
  MXQ_HOST_MEMBER static std::size_t table_size(std::size_t count) noexcept {
    return detail::round_up((count + 1) * sizeof(std::size_t), detail::cache_line);
  }

  MXQ_HOST_MEMBER static std::size_t total_size(std::span<const ScaleMatrix> scales, Swizzle layout) {
    std::size_t total = 0;
    for (const ScaleMatrix& matrix : scales) {
      detail::checked_area("swizzle_many", matrix.rows(), matrix.cols());
      total += mxq::swizzled_size(matrix.rows(), matrix.cols(), layout);
    }
    return total;
  }

  [[nodiscard]] MXQ_HOST_MEMBER std::span<std::uint8_t> between(std::size_t first, std::size_t last) const noexcept {
    const auto* const starts = buffer_.data<std::size_t>();
    if (starts == nullptr) return {};
    return {buffer_.data() + starts[first], starts[last] - starts[first]};
  }

  std::size_t count_;
  detail::Buffer buffer_;
};

namespace detail::inline MXQ_ABI {

template <class Byte>
Argument tiled_argument(std::span<Byte> tiled) noexcept {
  return {"the swizzled buffer", detail::grid_of(tiled.data(), 1, tiled.size(), tiled.size())};
}

template <class Byte>
SwizzlePair checked_pair(const char* call, ScaleMatrix scales, std::span<Byte> tiled, Swizzle layout) {
  checked_area(call, scales.rows(), scales.cols());
  const std::size_t size = mxq::swizzled_size(scales.rows(), scales.cols(), layout);
  require(tiled.size() == size, call, ": the swizzled buffer has size ", tiled.size(), ", expected ", size,
          " for scales of shape ", Shape{scales.rows(), scales.cols()});
  const Argument plain{"the scale matrix", detail::grid_of(scales)};
  const Argument bytes = detail::tiled_argument(tiled);
  require_readable(call, plain);
  require_readable(call, bytes);
  require_apart(call, bytes, plain);
  return {plain.grid, bytes.grid.data};
}

/// Swizzles scales[i] into buffer_at(i), after checking all of them.
template <class BufferAt>
void swizzle_list(std::span<const ScaleMatrix> scales, const BufferAt& buffer_at, Swizzle layout,
                  const Context& context) {
  const char* const call = "swizzle_many";
  check_context(call, context);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const std::span<std::uint8_t> buffer = buffer_at(i);
    const std::size_t size = mxq::swizzled_size(scales[i].rows(), scales[i].cols(), layout);
    require(buffer.size() == size, call, ": buffer ", i, " has size ", buffer.size(), ", expected ", size);
    detail::checked_pair(call, scales[i], buffer, layout);
  }
  SwizzleJob<Direction::store>(layout, context.isa)
      .run(
          scales.size(),
          [&](std::size_t i) {
            return SwizzlePair{detail::grid_of(scales[i]), buffer_at(i).data()};
          },
          context);
}

}  // namespace detail::inline MXQ_ABI

// All throw std::invalid_argument, before they write anything, if a buffer does not have its matrix's swizzled_size or
// overlaps another argument.
inline namespace MXQ_ABI {

/// Writes every byte of `tiled`, the zero padding too.
template <class Byte>
void swizzle(MatrixView<Byte> scales, std::span<std::uint8_t> tiled, SwizzleOptions options = {},
             const Context& context = {}) {
  static_assert(std::is_same_v<const Byte, const std::uint8_t>, "mxq: only byte scales can be swizzled");
  const detail::SwizzlePair pair = detail::checked_pair("swizzle", scales, tiled, options.layout);
  detail::check_context("swizzle", context);
  detail::SwizzleJob<detail::Direction::store>(options.layout, context.isa)
      .run(
          1, [&](std::size_t /*index*/) { return pair; }, context);
}

template <class Byte>
void unswizzle(std::span<const std::uint8_t> tiled, MatrixView<Byte> scales, SwizzleOptions options = {},
               const Context& context = {}) {
  static_assert(std::is_same_v<Byte, std::uint8_t>, "mxq: unswizzle writes a view of std::uint8_t that is not const");
  const detail::SwizzlePair pair = detail::checked_pair("unswizzle", scales, tiled, options.layout);
  detail::require_writable("unswizzle", {"the scale matrix", pair.plain});
  detail::check_context("unswizzle", context);
  detail::SwizzleJob<detail::Direction::load>(options.layout, context.isa)
      .run(
          1, [&](std::size_t /*index*/) { return pair; }, context);
}

/// Swizzles scales[i] into buffers[i], with the work of all shared evenly among the threads.
template <class = void>  // A template is compiled only where it is called.
void swizzle_many_into(std::span<const ScaleMatrix> scales, std::span<const std::span<std::uint8_t>> buffers,
                       SwizzleOptions options = {}, const Context& context = {}) {
  detail::require_size("swizzle_many_into", "the list of buffers", buffers.size(), scales.size());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const detail::Grid buffer = detail::tiled_argument(buffers[i]).grid;
    for (std::size_t j = 0; j < buffers.size(); ++j) {
      detail::require(!detail::may_overlap(buffer, detail::grid_of(scales[j])), "swizzle_many_into: buffer ", i,
                      " overlaps scale matrix ", j, ", expected separate memory");
      detail::require(j >= i || !detail::may_overlap(buffer, detail::tiled_argument(buffers[j]).grid),
                      "swizzle_many_into: buffer ", i, " overlaps buffer ", j, ", expected separate memory");
    }
  }
  detail::swizzle_list(
      scales, [&](std::size_t i) { return buffers[i]; }, options.layout, context);
}

/// The same into one new allocation.
template <class = void>
[[nodiscard]] SwizzledList swizzle_many(std::span<const ScaleMatrix> scales, SwizzleOptions options = {},
                                        const Context& context = {}) {
  SwizzledList result(detail::Uninitialized{}, scales, options.layout);
  detail::swizzle_list(
      scales, [&](std::size_t i) { return result[i]; }, options.layout, context);
  return result;
}

/// Swizzles the scales [experts * N, blocks] of a stack [experts, N, K] expert by expert, each with its own padding.
template <class = void>
[[nodiscard]] SwizzledList swizzle_stack(ScaleMatrix scales, std::size_t experts, SwizzleOptions options = {},
                                         const Context& context = {}) {
  detail::require(experts == 0 ? scales.rows() == 0 : scales.rows() % experts == 0, "swizzle_stack: scales has ",
                  scales.rows(), " rows, expected a multiple of experts, which is ", experts);
  const detail::Buffer storage(detail::checked_area("swizzle_stack", experts, sizeof(ScaleMatrix)));
  auto* const list = storage.data<ScaleMatrix>();
  for (std::size_t i = 0; i < experts; ++i) {
    ::new (list + i) ScaleMatrix(scales.slice_rows(i * (scales.rows() / experts), scales.rows() / experts));
  }
  return mxq::swizzle_many({list, experts}, options, context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
