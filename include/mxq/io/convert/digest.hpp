// Tells whether statistics belong to a weight. docs/gptq.md defines the sums and the fingerprints.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "weight_reader.hpp"

namespace mxq::io::detail {

inline bool is_readable(const Weight& weight) {
  return weight.size() != 0 && weight.fault().empty() && has_values(weight);
}

/// Covers the first row of the matrix `first` and the last row of the matrix `last`.
inline std::uint32_t checksum_of(const Weight& weight, std::size_t first, std::size_t last) {
  const StackShape stack = stack_of(weight.shape(), Axis::last);
  const Context context;
  WeightReader reader(weight, context);
  const mxq::detail::ExactEnvironment environment;
  std::uint32_t sum = 0;
  std::uint32_t place = 0;
  for (const Chunk& row : {Chunk{first, 0, 1}, Chunk{last, stack.rows - 1, 1}}) {
    reader.values(row, Axis::last).along(Axis::last, [&](auto values) {
      for (std::size_t col = 0; col < stack.cols; ++col)
        sum += ++place * BFloat16(static_cast<float>(values(0, col))).bits;
    });
  }
  return sum;
}

inline std::uint32_t checksum_of(const Weight& weight) { return checksum_of(weight, 0, weight.matrix_count() - 1); }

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

/// Identifies a row even after it was rounded to another float type. The upper 40 bits hash the signs of its values,
/// which rounding keeps. The lower 24 bits are the leading bits of its mean magnitude, which rounding hardly moves.
struct RowFingerprint {
  static constexpr unsigned magnitude_width = 24;
  static constexpr unsigned dropped_bits = 31 - magnitude_width;

  /// Call this under an ExactEnvironment.
  template <class T>
  static std::uint64_t of(MatrixView<const T> rows, std::size_t row) noexcept {
    std::uint64_t hash = 0;
    double sum = 0;
    for (std::size_t first = 0; first < rows.cols(); first += 32) {
      std::uint64_t signs = 0;
      float part = 0;
      for (std::size_t col = first; col < std::min(first + 32, rows.cols()); ++col) {
        const auto value = static_cast<float>(rows(row, col));
        signs = signs << 1 | mxq::detail::bits_of(value) >> 31;
        part += std::abs(value);
      }
      hash = (hash ^ hash >> 32 ^ signs) * 0x9E3779B97F4A7C15U;
      sum += part;
    }
    const auto mean = static_cast<float>(sum / static_cast<double>(rows.cols()));
    return hash >> magnitude_width << magnitude_width | mxq::detail::magnitude_bits(mean) >> dropped_bits;
  }

  static std::uint64_t signs_in(std::uint64_t fingerprint) noexcept { return fingerprint >> magnitude_width; }
  static bool is_of_zeros(std::uint64_t fingerprint) noexcept { return fingerprint << (64 - magnitude_width) == 0; }

  /// The magnitudes may be one step of bfloat16 apart, whose mantissa is 9 bits shorter.
  static bool are_alike(std::uint64_t a, std::uint64_t b) noexcept {
    return signs_in(a) == signs_in(b) && std::max(a, b) - std::min(a, b) <= 1U << 9;
  }
};

/// The rows of a matrix whose fingerprints the statistics hold: up to 16, evenly spaced, with the first and the last.
inline std::vector<std::size_t> fingerprinted_rows(std::size_t rows) {
  std::vector<std::size_t> chosen(std::min<std::size_t>(rows, 16));
  for (std::size_t index = 1; index < chosen.size(); ++index)
    chosen[index] = static_cast<std::size_t>(std::uint64_t{index} * (rows - 1) / (chosen.size() - 1));
  return chosen;
}

/// Calls visit(matrix, fingerprint) for every row of a weight that has_values.
template <class Visit>
void for_each_fingerprint(const Weight& weight, const Visit& visit) {
  const Context context;
  WeightReader reader(weight, context);
  const mxq::detail::ExactEnvironment environment;
  reader.for_each_chunk(whole_weight(weight, Axis::last), 1, 0, [&](const Chunk& chunk) {
    reader.values(chunk, Axis::last).along(Axis::last, [&](auto rows) {
      for (std::size_t row = 0; row < rows.rows(); ++row) visit(chunk.matrix, RowFingerprint::of(rows, row));
    });
  });
}

/// Returns the fingerprints of the fingerprinted_rows of each matrix in turn. The rows run along `axis`.
inline std::vector<std::uint64_t> sample_fingerprints(const Weight& weight, Axis axis) {
  const Context context;
  WeightReader reader(weight, context);
  const mxq::detail::ExactEnvironment environment;
  const std::vector<std::size_t> chosen = fingerprinted_rows(stack_of(weight.shape(), axis).rows);
  std::vector<std::uint64_t> fingerprints;
  reader.for_each_chunk(whole_weight(weight, axis), 1, 0, [&](const Chunk& chunk) {
    reader.values(chunk, axis).along(axis, [&](auto rows) {
      for (const std::size_t row : chosen) {
        if (row - chunk.first < chunk.count) fingerprints.push_back(RowFingerprint::of(rows, row - chunk.first));
      }
    });
  });
  return fingerprints;
}

}  // namespace mxq::io::detail
