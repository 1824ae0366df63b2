// Searches the known settings for those under which quantizing an input reproduces the `found` matrix.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "../core/option_queries.hpp"
#include "../format/names.hpp"
#include "contents.hpp"
#include "difference.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The bytes of the scales in memory order, without any gaps between rows.
inline std::vector<std::uint8_t> scale_bytes_of(const Contents& matrix) {
  const RawMatrix memory = matrix.raw.scales.memory();
  std::vector<std::uint8_t> bytes;
  for (std::size_t row = 0; row < memory.rows; ++row) {
    for (std::size_t col = 0; col < memory.cols; ++col) {
      bytes.insert(bytes.end(), memory.at(row, col), memory.at(row, col) + memory.element_size);
    }
  }
  return bytes;
}

/// Searches the scale settings first and the rounding settings second, since rounding never changes a scale.
class Explainer {
 public:
  /// Quantizes the input into scratch matrix 0, 1 or 2. The result is valid until the next call with that number.
  using Quantize = std::function<Contents(const QuantizeOptions& options, std::size_t matrix)>;

  Explainer(const Contents& found, const QuantizeOptions& options, Quantize quantize)
      : found_(found),
        format_(found.raw.format),
        found_scales_(scale_bytes_of(found)),
        quantize_(std::move(quantize)),
        expected_{options,
                  NibbleOrder::low_first,
                  found.raw.scales.is_swizzled ? ScaleOrder::tile_128x4 : ScaleOrder::rows,
                  {}} {}

  [[nodiscard]] std::vector<Explanation> explanations() const {
    std::vector<Explanation> exact;
    std::vector<Explanation> loose;
    for (const Explanation& scaling : scalings()) {
      const Contents matrix = quantize_(scaling.options, 0);
      for (const Explanation& laid_out : scale_orders(scaling, matrix)) explain_codes(laid_out, exact, loose);
    }
    std::vector<Explanation>& best = exact.empty() ? loose : exact;
    std::size_t fewest = whole_axis;
    for (const Explanation& candidate : best) fewest = smaller(fewest, candidate.changes.size());
    std::erase_if(best, [&](const Explanation& candidate) { return candidate.changes.size() != fewest; });
    return best;
  }

 private:
  template <class T>
  using Choices = std::vector<std::pair<T, std::string>>;

  template <class Enum>
  static Choices<Enum> all_of() {
    Choices<Enum> choices;
    for (const auto& [value, name] : enumerators<Enum>) choices.emplace_back(value, name);
    return choices;
  }

  /// Appends to `tried` a copy of each of its entries for each other choice of the setting that `field` refers to.
  template <class T, class Field>
  static void vary(std::vector<Explanation>& tried, const char* name, const Field& field, const Choices<T>& choices) {
    for (std::size_t i = 0, count = tried.size(); i < count; ++i) {
      for (const auto& [value, text] : choices) {
        Explanation other = tried[i];
        if (std::exchange(field(other), value) == value) continue;
        other.changes.push_back(name + (" = " + text));
        tried.push_back(std::move(other));
      }
    }
  }

  [[nodiscard]] std::vector<Explanation> scalings() const {
    std::vector<Explanation> tried{expected_};
    if (format_.takes_scale_rule) {
      vary<ScaleRule>(
          tried, "scale_rule", [](Explanation & candidate) -> auto& { return candidate.options.scale_rule; },
          all_of<ScaleRule>());
    }
    if (is_nvfp4(format_.name)) {
      vary<Nvfp4Recipe>(
          tried, "recipe", [](Explanation & candidate) -> auto& { return candidate.options.recipe; },
          all_of<Nvfp4Recipe>());
    }
    if (format_.block_rows == 1 && !format_.has_float_scales() && !format_.has_row_scales()) {
      vary<std::size_t>(tried, "shared_rows",
                        [](Explanation & candidate) -> auto& { return candidate.options.shared_rows; },
                        {{1, "1"}, {format_.block_cols, number_text(format_.block_cols)}});
    }
    if (format_.takes_scale_search()) {
      vary<ScaleSearch>(
          tried, "scale_search", [](Explanation & candidate) -> auto& { return candidate.options.scale_search; },
          all_of<ScaleSearch>());
    }
    std::erase_if(tried, [](const Explanation& candidate) { return !is_consistent(candidate.options); });
    return tried;
  }

  /// Whether the varied options form a valid combination with the remaining options.
  static bool is_consistent(const QuantizeOptions& options) noexcept {
    if (searches(options)) {
      return options.scale_rule == ScaleRule::floor && options.shared_rows == 1 && !has_recipe(options) &&
             !options.matrix_amax.has_value();
    }
    if (!options.importance.empty()) return false;
    if (options.origin.row % options.shared_rows != 0) return false;
    if (!has_recipe(options)) return !options.matrix_amax.has_value();
    if (compares_errors(options.recipe) && options.shared_rows != 1 && options.shared_rows != recipe_block)
      return false;
    return !supplies_global_scale(options) || is_finite(supplied_matrix_amax(options));
  }

  /// The scale orders under which the scales of `matrix` match the bytes that were found. Only the common prefix is
  /// compared, because the buffer for one order may be too short for another.
  [[nodiscard]] std::vector<Explanation> scale_orders(const Explanation& scaling, const Contents& matrix) const {
    if (!has_same_global_scale(matrix, found_)) return {};
    std::vector<Explanation> tried{scaling};
    if (format_.scale_bytes == 1) {
      using enum ScaleOrder;
      vary<ScaleOrder>(tried, "scale order", [](Explanation & candidate) -> auto& { return candidate.scales; },
                       {{rows, "rows"}, {tile_128x4, "tile_128x4"}, {cdna4, "cdna4"}});
    }
    std::erase_if(tried, [&](const Explanation& candidate) { return !has_scales(matrix, candidate.scales); });
    return tried;
  }

  [[nodiscard]] bool has_scales(const Contents& matrix, ScaleOrder order) const {
    if (order == expected_.scales) return count_other_scales(matrix, found_) == 0;
    const RawMatrix& scales = matrix.raw.scales.raw;
    const Swizzle layout = order == ScaleOrder::cdna4 ? Swizzle::cdna4 : Swizzle::tile_128x4;
    const bool is_tiled = order != ScaleOrder::rows;
    std::vector<std::uint8_t> bytes(is_tiled ? mxq::swizzled_size(scales.rows, scales.cols, layout)
                                             : scales.rows * scales.cols);
    for (std::size_t row = 0; row < scales.rows; ++row) {
      for (std::size_t col = 0; col < scales.cols; ++col) {
        bytes[is_tiled ? mxq::swizzled_offset(row, col, scales.cols, layout) : row * scales.cols + col] =
            *scales.at(row, col);
      }
    }
    bytes.resize(smaller(bytes.size(), found_scales_.size()));
    return std::equal(bytes.begin(), bytes.end(), found_scales_.begin());
  }

  static QuantizeOptions with_rounding(QuantizeOptions options, Rounding rounding) noexcept {
    options.rounding = rounding;
    if (rounding != Rounding::stochastic) {
      options.seed = {};
      options.random_bits = {};
    }
    return options;
  }

  void explain_codes(const Explanation& scaling, std::vector<Explanation>& exact,
                     std::vector<Explanation>& loose) const {
    std::vector<Explanation> flushings{scaling};
    if (!format_.has_integer_elements) {
      vary<Subnormals>(
          flushings, "subnormals", [](Explanation & candidate) -> auto& { return candidate.options.subnormals; },
          all_of<Subnormals>());
    }
    for (const Explanation& flushing : flushings) {
      Choices<Rounding> deterministic = all_of<Rounding>();
      std::erase_if(deterministic, [](const auto& choice) { return choice.first == Rounding::stochastic; });
      std::vector<Explanation> roundings{flushing};
      vary<Rounding>(
          roundings, "rounding", [](Explanation & candidate) -> auto& { return candidate.options.rounding; },
          deterministic);
      for (Explanation& candidate : roundings) {
        candidate.options = with_rounding(candidate.options, candidate.options.rounding);
        const Contents matrix = quantize_(candidate.options, 0);
        for (const Explanation& packing : nibble_orders(candidate)) {
          const auto is_same = [&](std::size_t row, std::size_t col) {
            return code_at(packing, row, col) == matrix.code(row, col);
          };
          if (holds_everywhere(found_, is_same)) exact.push_back(packing);
        }
      }
      if (exact.empty()) explain_as_random(flushing, loose);
    }
  }

  /// Accepts stochastic rounding as an explanation if each code is one of the two neighbours of its value. A few wrong
  /// codes would pass that test too, so at least a tenth of the inexact values must also have been rounded to the
  /// farther neighbour. Stochastic rounding does that for about a quarter of them.
  void explain_as_random(Explanation random, std::vector<Explanation>& kept) const {
    random.options.rounding = Rounding::stochastic;
    random.changes.emplace_back("rounding = stochastic, with unknown bits");
    const Contents nearest = quantize_(with_rounding(random.options, Rounding::nearest_even), 0);
    const Contents below = quantize_(with_rounding(random.options, Rounding::downward), 1);
    const Contents above = quantize_(with_rounding(random.options, Rounding::upward), 2);
    for (const Explanation& packing : nibble_orders(random)) {
      std::size_t inexact = 0;
      std::size_t farther = 0;
      const auto is_neighbour = [&](std::size_t row, std::size_t col) {
        const std::uint8_t code = code_at(packing, row, col);
        if (below.code(row, col) != above.code(row, col)) ++inexact;
        if (code != nearest.code(row, col)) ++farther;
        return code == below.code(row, col) || code == above.code(row, col);
      };
      if (holds_everywhere(found_, is_neighbour) && 10 * farther >= inexact) kept.push_back(packing);
    }
  }

  [[nodiscard]] std::vector<Explanation> nibble_orders(const Explanation& rounding) const {
    std::vector<Explanation> tried{rounding};
    if (format_.storage_bits != 4) return tried;
    Choices<NibbleOrder> orders{{NibbleOrder::high_first, "high_first"}};
    if (format_.padded_to == format_.block_cols) orders.emplace_back(NibbleOrder::halves, "halves");
    vary(
        tried, "nibble order", [](Explanation & candidate) -> auto& { return candidate.nibbles; }, orders);
    return tried;
  }

  /// The found code for (row, col), under the nibble order of `packing`. That code may be stored in the row's padding.
  [[nodiscard]] std::uint8_t code_at(const Explanation& packing, std::size_t row, std::size_t col) const noexcept {
    if (packing.nibbles == NibbleOrder::low_first) return found_.code(row, col);
    if (packing.nibbles == NibbleOrder::high_first) return found_.code(row, col ^ 1);
    const std::size_t half = format_.block_cols / 2;
    const std::size_t place = col % format_.block_cols;
    return found_.code(row, col - place + place % half * 2 + place / half);
  }

  const Contents& found_;
  const FormatInfo& format_;
  std::vector<std::uint8_t> found_scales_;
  Quantize quantize_;
  Explanation expected_;
};

/// Fills in every field of a Difference except its explanations.
inline Difference count_differences(const Contents& expected, const Contents& found,
                                    const std::function<double(std::size_t, std::size_t)>& input) {
  const FormatInfo& format = found.raw.format;
  Difference difference{format,
                        format.scale_rows(found.rows()) * format.scale_cols(found.cols()),
                        found.rows() * found.cols(),
                        count_other_scales(expected, found),
                        0,
                        expected.global_scale(row_of_other_global_scale(expected, found)),
                        found.global_scale(row_of_other_global_scale(expected, found)),
                        {},
                        {}};
  const auto note = [&](std::size_t row, std::size_t col) {
    const auto side_of = [&](const Contents& matrix) {
      return Mismatch::Side{matrix.code(row, col), matrix.factor(row, col), matrix.value(row, col)};
    };
    if (difference.first.size() == Difference::most_mismatches) return;
    difference.first.push_back({row, col, input(row, col), side_of(expected), side_of(found)});
  };
  for (std::size_t row = 0; row < found.rows(); ++row) {
    for (std::size_t block = 0; block < ceil_div(found.cols(), format.block_cols); ++block) {
      const std::size_t left = block * format.block_cols;
      const std::size_t before = difference.other_codes;
      for (std::size_t col = left; col < left + smaller(format.block_cols, found.cols() - left); ++col) {
        if (expected.code(row, col) == found.code(row, col)) continue;
        ++difference.other_codes;
        note(row, col);
      }
      const std::size_t scale_row = row / format.block_rows;
      if (difference.other_codes == before && row % format.block_rows == 0 &&
          expected.scale_bits(scale_row, block) != found.scale_bits(scale_row, block)) {
        note(row, left);
      }
    }
  }
  return difference;
}

}  // namespace mxq::detail::inline MXQ_ABI
