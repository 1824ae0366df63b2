// Scale matrices to and from the tiled layouts that GPUs read.
//
// Scales are [rows, blocks]. For column-wise scales that are stored as [blocks, rows], pass the transposed view; for
// padded input, pass a view of the real scales only, and the padding is never read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <type_traits>

#include "context.hpp"
#include "detail/buffer.hpp"
#include "detail/engine/swizzle_job.hpp"
#include "layout.hpp"
#include "options.hpp"
#include "swizzled_list.hpp"
#include "view.hpp"

namespace mxq {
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

/// Checks every buffer against every other argument, by way of a sort so that long lists stay cheap.
inline void require_buffers_apart(const char* call, std::span<const ScaleMatrix> scales,
                                  std::span<const std::span<std::uint8_t>> buffers) {
  struct Range {
    std::uintptr_t first, last;
    std::size_t index;
  };
  const Buffer storage((buffers.size() + 1) * sizeof(Range));
  auto* const ranges = storage.data<Range>();
  std::size_t count = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const auto first = reinterpret_cast<std::uintptr_t>(buffers[i].data());
    if (!buffers[i].empty()) ranges[count++] = {first, first + buffers[i].size(), i};
  }
  std::qsort(ranges, count, sizeof(Range), [](const void* a, const void* b) {
    const Range& left = *static_cast<const Range*>(a);
    const Range& right = *static_cast<const Range*>(b);
    return left.first < right.first ? -1 : (left.first > right.first ? 1 : 0);
  });
  for (std::size_t i = 1; i < count; ++i) {
    require(ranges[i - 1].last <= ranges[i].first, call, ": buffer ", larger(ranges[i - 1].index, ranges[i].index),
            " overlaps buffer ", smaller(ranges[i - 1].index, ranges[i].index), ", expected separate memory");
  }

  for (std::size_t j = 0; j < scales.size(); ++j) {
    const Grid plain = detail::grid_of(scales[j]);
    if (plain.empty() || plain.data == nullptr) continue;
    const std::uintptr_t first = lowest_address(plain);
    std::size_t i = 0;  // Becomes the first buffer that ends after the matrix starts.
    for (std::size_t end = count; i < end;) {
      const std::size_t middle = (i + end) / 2;
      ranges[middle].last <= first ? i = middle + 1 : end = middle;
    }
    for (; i < count && ranges[i].first < first + span_modulo(plain, 0); ++i) {
      require(!may_overlap(detail::tiled_argument(buffers[ranges[i].index]).grid, plain), call, ": buffer ",
              ranges[i].index, " overlaps scale matrix ", j, ", expected separate memory");
    }
  }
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
  detail::require_buffers_apart("swizzle_many_into", scales, buffers);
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
