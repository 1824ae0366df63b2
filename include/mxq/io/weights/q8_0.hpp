// ggml's Q8_0, in which a block is a Float16 scale and 32 signed bytes. Call these functions under an ExactEnvironment,
// with whole blocks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "../../base/exact.hpp"
#include "../../format/half.hpp"
#include "../os/mapped_file.hpp"

namespace mxq::io::detail {

inline constexpr std::string_view q8_0_name = "q8_0";
inline constexpr std::size_t q8_0_length = 32;
inline constexpr std::size_t q8_0_bytes = sizeof(Float16) + q8_0_length;

inline void decode_q8_0(const std::uint8_t* block, std::size_t count, float* values) {
  for (std::size_t first = 0; first < count; first += q8_0_length, block += q8_0_bytes) {
    const float scale = load_unaligned<Float16>(block);
    for (std::size_t i = 0; i < q8_0_length; ++i) {
      values[first + i] = scale * static_cast<float>(static_cast<std::int8_t>(block[sizeof(Float16) + i]));
    }
  }
}

/// Gives the bytes of ggml's reference: the scale is amax / 127, and ties round away from zero. Returns false if a
/// scale is not finite as a Float16.
[[nodiscard]] inline bool encode_q8_0(const float* values, std::size_t count, std::uint8_t* block) {
  for (const float* const end = values + count; values != end; values += q8_0_length, block += q8_0_bytes) {
    std::uint32_t amax = 0;
    for (std::size_t i = 0; i < q8_0_length; ++i) amax = std::max(amax, mxq::detail::magnitude_bits(values[i]));
    const float scale = mxq::detail::exact_divide(mxq::detail::float_of(amax), 127.0F);
    const Float16 stored(scale);
    if (!mxq::detail::is_finite(stored)) return false;
    std::memcpy(block, &stored, sizeof(stored));
    const float factor = mxq::detail::finite_quotient(1.0F, scale);
    for (std::size_t i = 0; i < q8_0_length; ++i) {
      // Twice the product, truncated, tells on which side of a half the product is.
      const int halves = static_cast<int>(2 * mxq::detail::exact_multiply(values[i], factor));
      block[sizeof(Float16) + i] = static_cast<std::uint8_t>(halves - halves / 2);
    }
  }
  return true;
}

}  // namespace mxq::io::detail
