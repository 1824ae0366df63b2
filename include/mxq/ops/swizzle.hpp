// Converts scale matrices to and from the swizzled (tiled) layouts that GPUs read.
//
// Scales are [rows, blocks]. For column-wise scales that are stored as [blocks, rows], pass the transposed view; for
// padded input, pass a view of the real scales only, and the padding is never read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "../base/buffer.hpp"
#include "../core/swizzled_list.hpp"
#include "../core/validate_layout.hpp"
#include "backend.hpp"

namespace mxq {
namespace detail {

/// std::span<T> as a dependent type. Each span's constructors take long to compile, and a function that takes this type
/// compiles them only where it is called.
template <class T, class Lazy>
using LazySpan = std::span<std::conditional_t<std::is_void_v<Lazy>, T, Lazy>>;

}  // namespace detail

// All throw std::invalid_argument, before they write anything, if a buffer does not have its matrix's swizzled_size or
// overlaps another argument.
inline namespace MXQ_ABI {

/// Writes every byte of `tiled`, the zero padding too.
template <class Byte>
void swizzle(MatrixView<Byte> scales, std::span<std::uint8_t> tiled, SwizzleOptions options = {},
             const Context& context = {}) {
  detail::check_swizzle("swizzle", scales, tiled, options.layout);
  detail::Backend<detail::NoArgument>::swizzle(detail::raw_matrix_of(scales), tiled.data(), options.layout, context);
}

template <class Byte>
void unswizzle(std::span<const std::uint8_t> tiled, MatrixView<Byte> scales, SwizzleOptions options = {},
               const Context& context = {}) {
  detail::check_unswizzle("unswizzle", tiled, scales, options.layout);
  detail::Backend<detail::NoArgument>::unswizzle(tiled.data(), detail::raw_matrix_of(scales), options.layout, context);
}

/// Swizzles scales[i] into buffers[i]. The total work is split evenly among the threads.
template <class Lazy = void>
void swizzle_many_into(detail::LazySpan<const ScaleMatrix, Lazy> scales,
                       detail::LazySpan<const std::span<std::uint8_t>, Lazy> buffers, SwizzleOptions options = {},
                       const Context& context = {}) {
  detail::require_size("swizzle_many_into", "the list of buffers", buffers.size(), scales.size());
  detail::require_buffers_apart("swizzle_many_into", scales, [&](std::size_t i) { return buffers[i]; },
                                {"scale matrix", "buffer"});
  detail::Backend<detail::NoArgument>::swizzle_many(scales, buffers, options.layout, context);
}

/// As swizzle_many_into, into one new allocation.
template <class Lazy = void>
[[nodiscard]] SwizzledList swizzle_many(detail::LazySpan<const ScaleMatrix, Lazy> scales, SwizzleOptions options = {},
                                        const Context& context = {}) {
  SwizzledList result(detail::Uninitialized{}, scales, options.layout);
  using Bytes = detail::LazySpan<std::uint8_t, Lazy>;
  const detail::HostBuffer buffers(scales.size() * sizeof(Bytes));
  for (std::size_t i = 0; i < scales.size(); ++i) ::new (buffers.data<Bytes>() + i) Bytes(result[i]);
  detail::Backend<detail::NoArgument>::swizzle_many(scales, {buffers.data<Bytes>(), scales.size()}, options.layout,
                                                    context);
  return result;
}

/// Swizzles the scales [experts * N, blocks] of a stack [experts, N, K] expert by expert, each with its own padding.
template <class Lazy = void>
[[nodiscard]] SwizzledList swizzle_stack(ScaleMatrix scales, std::size_t experts, SwizzleOptions options = {},
                                         const Context& context = {}) {
  detail::require(experts == 0 ? scales.rows() == 0 : scales.rows() % experts == 0, "swizzle_stack: scales has ",
                  scales.rows(), " rows, expected a multiple of experts, which is ", experts);
  const detail::HostBuffer storage(detail::checked_area("swizzle_stack", experts, sizeof(ScaleMatrix)));
  auto* const list = storage.data<ScaleMatrix>();
  for (std::size_t i = 0; i < experts; ++i) {
    ::new (list + i) ScaleMatrix(scales.slice_rows(i * (scales.rows() / experts), scales.rows() / experts));
  }
  return mxq::swizzle_many<Lazy>({list, experts}, options, context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
