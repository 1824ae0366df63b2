// The fast path for quantizing one short row, as each step of LLM decoding does. Cutting the row into tiles would take
// three times as long as the quantizing itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "../../core/validate.hpp"
#include "../tiles/operands.hpp"
#include "../tiles/tile_io.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline constexpr std::size_t max_short_row = 2048;

/// Whether two contiguous rows are both non-null, and have no byte in common.
MXQ_INLINE bool are_apart(const RawMatrix& a, const RawMatrix& b) noexcept {
  const auto first = reinterpret_cast<std::uintptr_t>(a.data);
  const auto second = reinterpret_cast<std::uintptr_t>(b.data);
  return first != 0 && second != 0 && second - first >= a.cols * a.element_size &&
         first - second >= b.cols * b.element_size;
}

/// Whether the source and the destination are each one contiguous row, of whole blocks and a multiple of kernel_step
/// values, in memory that would pass check_quantize.
MXQ_INLINE bool is_short_row(const RawMatrix& source, const RawQuantized& destination) noexcept {
  const RawMatrix& elements = destination.elements;
  const RawMatrix& scales = destination.scales.raw;
  const std::size_t block = short_block_for(destination.format.block_cols);
  const std::size_t cols = source.cols;
  return source.rows == 1 && elements.rows == 1 && destination.cols == cols && cols - 1 < max_short_row &&
         (cols & (larger(block, kernel_step) - 1)) == 0 && (block != 0 || scales.cols == 1) &&
         elements.cols * 8 == cols * destination.format.storage_bits && has_contiguous_float_rows(source) &&
         elements.is_row_contiguous() && scales.is_row_contiguous() && !destination.scales.is_swizzled &&
         are_apart(source, elements) && are_apart(source, scales) && are_apart(elements, scales);
}

/// Whether quantize_short_row honours these options. It takes only a scale rule and a global scale.
inline bool suits_short_row(const QuantizeOptions& options) noexcept {
  return suits_default_kernels(options) && !options.scale.has_value() && !has_scales(options);
}

/// Whether options that pass suits_short_row also leave nothing for check_quantize to check.
inline bool has_only_defaults(const QuantizeOptions& options) noexcept {
  return options.scale_rule == ScaleRule::floor && !supplies_scale(options) && !needs_check(rounding_of(options));
}

/// Does what quantize_into does and returns true. If a value is not finite, it writes nothing and returns false.
MXQ_NOINLINE inline bool quantize_short_row(const RawMatrix& source, const RawQuantized& destination,
                                            const QuantizeKernels& kernels, ScaleRule rule,
                                            const std::optional<float>& global_scale) noexcept {
  const ExactEnvironment environment;
  const auto* const values = reinterpret_cast<const float*>(source.data);
  const RawMatrix& stored = destination.scales.raw;
  TilePrefetcher prefetcher{no_prefetch, no_prefetch};
  float global = value_or(global_scale, 1.0F);
  if (destination.format.has_global_scale && !global_scale.has_value()) {
    global = kernels.global_scale(float_of(kernels.floats.amax(values, source.cols, prefetcher.values)));
  }

  constexpr std::size_t most_blocks = max_short_row / min_short_block;
  alignas(cache_line) std::uint32_t maxima[most_blocks];
  alignas(cache_line) std::uint8_t scales[most_blocks * sizeof(float)];
  alignas(cache_line) float factors[most_blocks];
  if (kernels.floats.block_maxima != nullptr) {
    kernels.floats.block_maxima(values, stored.cols, maxima, prefetcher.values);
  } else {
    std::memset(maxima, 0, max_lanes * sizeof(maxima[0]));
    maxima[0] = kernels.floats.amax(values, source.cols, prefetcher.values);
  }
  for (std::size_t at = 0; at < round_up(stored.cols, kernel_step) * stored.element_size; at += cache_line) {
    std::memset(scales + at, 0, cache_line);
  }
  kernels.choose_scales(maxima, stored.cols, rule, {global}, scales);
  if (kernels.encode_factors(scales, stored.cols, {global}, factors)) return false;
  kernels.floats.encode(values, source.cols, factors, destination.elements.data, false, prefetcher, {});

  std::memcpy(stored.data, scales, stored.cols * stored.element_size);
  // Slices that share the global scale may be written concurrently, so an unchanged value is not stored again.
  float* const shared = destination.global_scales.stored;
  if (shared != nullptr && bits_of(*shared) != bits_of(global)) *shared = global;
  return true;
}

}  // namespace mxq::detail::inline MXQ_ABI
