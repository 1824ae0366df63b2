// The argument checks of pack and swizzle, shared by the reference and the CPU kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <type_traits>

#include "../../layout.hpp"
#include "../../view.hpp"
#include "../base/buffer.hpp"
#include "../base/check.hpp"
#include "../base/config.hpp"
#include "grid.hpp"

namespace mxq::detail::inline MXQ_ABI {

template <Element E>
void check_pack(const char* call, MatrixView<const std::uint8_t> codes, MatrixView<std::uint8_t> packed) {
  require_shape(call, "packed", {packed.rows(), packed.cols()}, {codes.rows(), mxq::packed_size<E>(codes.cols())});
  check_copy(call, {"the source", detail::grid_of(codes)}, {"the destination", detail::grid_of(packed)});
}

template <Element E>
void check_unpack(const char* call, MatrixView<const std::uint8_t> packed, MatrixView<std::uint8_t> codes) {
  require_shape(call, "packed", {packed.rows(), packed.cols()}, {codes.rows(), mxq::packed_size<E>(codes.cols())});
  check_copy(call, {"the source", detail::grid_of(packed)}, {"the destination", detail::grid_of(codes)});
}

template <class Byte>
Argument tiled_argument(std::span<Byte> tiled) noexcept {
  return {"the swizzled buffer", detail::grid_of(tiled.data(), 1, tiled.size(), tiled.size())};
}

inline void require_swizzled_size(const char* call, Shape scales, std::size_t found, Swizzle layout) {
  checked_area(call, scales.rows, scales.cols);
  const std::size_t size = mxq::swizzled_size(scales.rows, scales.cols, layout);
  require(found == size, call, ": the swizzled buffer has size ", found, ", expected ", size, " for scales of shape ",
          scales);
}

template <class Byte>
void check_swizzle(const char* call, MatrixView<Byte> scales, std::span<std::uint8_t> tiled, Swizzle layout) {
  static_assert(std::is_same_v<const Byte, const std::uint8_t>, "mxq: only byte scales can be swizzled");
  require_swizzled_size(call, {scales.rows(), scales.cols()}, tiled.size(), layout);
  check_copy(call, {"the scale matrix", detail::grid_of(scales)}, detail::tiled_argument(tiled));
}

template <class Byte>
void check_unswizzle(const char* call, std::span<const std::uint8_t> tiled, MatrixView<Byte> scales, Swizzle layout) {
  static_assert(std::is_same_v<Byte, std::uint8_t>, "mxq: unswizzle writes a view of std::uint8_t that is not const");
  require_swizzled_size(call, {scales.rows(), scales.cols()}, tiled.size(), layout);
  check_copy(call, detail::tiled_argument(tiled), {"the scale matrix", detail::grid_of(scales)});
}

/// Checks every buffer against every other argument, by way of a sort so that long lists stay cheap.
inline void require_buffers_apart(const char* call, std::span<const MatrixView<const std::uint8_t>> scales,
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

}  // namespace mxq::detail::inline MXQ_ABI
