// Tells whether statistics belong to a weight. docs/gptq.md defines both sums.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weight_reader.hpp"

namespace mxq::io::detail {

/// Covers the first and the last row.
inline std::uint32_t checksum_of(const Weight& weight) {
  const StackShape stack = stack_of(weight.shape(), Axis::last);
  const Context context;
  WeightReader reader(weight, context);
  const mxq::detail::ExactEnvironment environment;
  std::uint32_t sum = 0;
  std::uint32_t place = 0;
  for (const Chunk& row : {Chunk{0, 0, 1}, Chunk{stack.matrices - 1, stack.rows - 1, 1}}) {
    reader.values(row, Axis::last).along(Axis::last, [&](auto values) {
      for (std::size_t col = 0; col < stack.cols; ++col)
        sum += ++place * BFloat16(static_cast<float>(values(0, col))).bits;
    });
  }
  return sum;
}

/// Covers every value of a weight that has_values. Values below the normal range of F16 count as zero, so that a copy
/// in that type has the same digest.
inline std::uint64_t digest_of(const Weight& weight) {
  constexpr std::uint16_t least_magnitude = 0x3880;  // 2^-14.
  const Context context;
  WeightReader reader(weight, context);
  const mxq::detail::ExactEnvironment environment;
  std::uint64_t sum = 0;
  std::uint64_t place = 0;
  reader.for_each_chunk(whole_weight(weight, Axis::last), 1, 0, [&](const Chunk& chunk) {
    reader.values(chunk, Axis::last).along(Axis::last, [&](auto values) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        const std::uint16_t bits = BFloat16(static_cast<float>(values.data()[i])).bits;
        sum += ++place * ((bits & 0x7FFFU) < least_magnitude ? 0U : bits);
      }
    });
  });
  return sum;
}

}  // namespace mxq::io::detail
