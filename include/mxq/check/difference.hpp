// The results of explain_difference, check_gemm_nt and check_gemm_nn. Each prints as a report.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "../core/options.hpp"
#include "text.hpp"

namespace mxq {

/// A value whose code or scale differs.
struct Mismatch {
  struct Side {
    std::uint8_t code;
    float scale;  ///< What the element is multiplied by, any global scale included.
    double value;
  };

  std::size_t row, col;
  double input;
  Side expected, found;
};

/// Which two 4-bit codes share a byte, and in which order.
enum class NibbleOrder {
  low_first,   ///< mxq's order: adjacent codes, the first in the low bits.
  high_first,  ///< Adjacent codes, the first in the high bits.
  /// ggml's order: code i of a block's first half in the low bits, code i of its second half in the high bits.
  halves,
};

/// The order of the scale bytes in their buffer.
enum class ScaleOrder { rows, tile_128x4, cdna4 };

/// Settings under which quantizing the input reproduces every scale and code of the `found` matrix.
struct Explanation {
  /// If the rounding was changed to Rounding::stochastic, that only says that the codes are plausible for some unknown
  /// random bits.
  QuantizeOptions options;
  NibbleOrder nibbles;
  ScaleOrder scales;
  /// The settings that differ from the expected ones, such as "scale_rule = ceil". Empty if the expected settings
  /// reproduce `found`, which means that the `expected` matrix is the wrong one.
  std::vector<std::string> changes;
};

struct Difference {
  static constexpr std::size_t most_mismatches = 8;

  FormatInfo format;
  std::size_t scales, codes;  ///< The total counts, without padding.
  std::size_t other_scales, other_codes;
  /// If each row has a global scale, these are from the first row in which they differ.
  float expected_global_scale, found_global_scale;
  /// The first mismatches, in row-major order. A block whose scale differs but whose codes agree adds one.
  std::vector<Mismatch> first;
  std::vector<Explanation> explanations;  ///< Every explanation that needs the fewest changes.

  /// Whether the matrices are equal.
  [[nodiscard]] MXQ_HOST_MEMBER bool empty() const noexcept {
    return other_scales == 0 && other_codes == 0 &&
           detail::bits_of(expected_global_scale) == detail::bits_of(found_global_scale);
  }
};

struct ProductCheck {
  /// One output of the GEMM, and how far it may be from the exact result.
  struct Output {
    std::size_t row, col;
    double exact, found, tolerance;
  };

  std::size_t outputs = 0, failures = 0;
  /// The error of `worst` divided by its tolerance. It is above 1 for a failure, and infinite if only one of the exact
  /// and the found value is finite.
  double worst_ratio = 0;
  Output worst = {};

  [[nodiscard]] MXQ_HOST_MEMBER bool passed() const noexcept { return failures == 0; }
};

inline namespace MXQ_ABI {

inline std::ostream& operator<<(std::ostream& stream, const Difference& difference) {
  using detail::number_text, detail::value_text;
  if (difference.empty()) return stream << "no difference";
  std::string text = number_text(difference.other_scales) + " of " + number_text(difference.scales) + " scales and " +
                     number_text(difference.other_codes) + " of " + number_text(difference.codes) + " codes differ";
  if (detail::bits_of(difference.expected_global_scale) != detail::bits_of(difference.found_global_scale)) {
    text += "; the global scale is " + value_text(difference.found_global_scale) + ", expected " +
            value_text(difference.expected_global_scale);
  }
  const auto side_text = [&](const Mismatch::Side& side) {
    return value_text(side.value) + " (code " + detail::code_text(difference.format, side.code) + ", scale " +
           value_text(side.scale) + ")";
  };
  for (const Mismatch& at : difference.first) {
    text += "\n  " + detail::pair_text(at.row, at.col) + " input " + value_text(at.input) + ": found " +
            side_text(at.found) + ", expected " + side_text(at.expected);
  }
  if (difference.explanations.empty()) text += "\nNo known settings explain all of it.";
  for (const Explanation& explanation : difference.explanations) {
    text += &explanation == difference.explanations.data() ? "\nAll of it is explained by " : "\n  or by ";
    if (explanation.changes.empty()) text += "the options as they are: the expected matrix is not what they give";
    for (const std::string& change : explanation.changes) {
      text += (&change == explanation.changes.data() ? "" : ", ") + change;
    }
  }
  return stream << text;
}

inline std::ostream& operator<<(std::ostream& stream, const ProductCheck& check) {
  using detail::number_text, detail::value_text;
  std::string text =
      number_text(check.failures) + " of " + number_text(check.outputs) + " outputs are out of tolerance";
  if (check.worst_ratio > 0) {
    text += "; the worst is " + detail::pair_text(check.worst.row, check.worst.col) + ": found " +
            value_text(check.worst.found) + ", exact " + value_text(check.worst.exact) + ", off by " +
            detail::rounded_text(check.worst_ratio) + " times its tolerance of " +
            detail::rounded_text(check.worst.tolerance);
  }
  return stream << text;
}

}  // namespace MXQ_ABI
}  // namespace mxq
