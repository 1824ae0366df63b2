// Checks that a format can honour each option of a call.
#pragma once

#include <cstddef>
#include <string_view>

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "../format/format_info.hpp"
#include "option_queries.hpp"
#include "validate_memory.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline bool is_valid_scale(float scale) noexcept { return bits_of(scale) != 0 && bits_of(scale) < infinity_bits; }

template <class Enum>
void require_enumerator(const char* call, const char* option, Enum value, Enum last, const char* names) {
  require(static_cast<unsigned>(value) <= static_cast<unsigned>(last), call, ": ", option, " is ",
          static_cast<int>(value), ", expected ", names);
}

template <class Memory>
void check_supplied_scales(const char* call, const FormatInfo& format, const BasicQuantizeOptions<Memory>& options,
                           Shape2D shape) {
  const RawMatrix scales = raw_matrix_of(options.scales);
  require(!options.scale.has_value(), call, ": scale and scales are both set, expected at most one");
  require_shape(call, "scales", scales.shape(), {format.scale_rows(shape.rows), format.scale_cols(shape.cols)});
  require_readable(call, {"scales", scales});
  if constexpr (std::is_same_v<Memory, Host>) {
    for (std::size_t row = 0; row < scales.rows; ++row) {
      for (std::size_t col = 0; col < scales.cols; ++col) {
        const float scale = supplied_scale(options, row, col);
        require(is_valid_scale(scale), call, ": scales(", row, ", ", col, ") is ", scale,
                ", expected a finite positive value");
      }
    }
  }
}

/// Whether any rounding option differs from its default, in which case check_rounding must run.
inline bool needs_check(const RoundingSettings& rounding) noexcept {
  return !rounding.is_default() || rounding.seed != 0 || is_set(rounding.random_bits);
}

/// Checks the rounding options for a source of `shape`.
MXQ_COLD inline void check_rounding(const char* call, const RoundingSettings& rounding, bool has_subnormals,
                                    Shape2D shape) {
  require_enumerator(call, "rounding", rounding.mode, Rounding::stochastic, "a Rounding");
  require_enumerator(call, "subnormals", rounding.subnormals, Subnormals::flush, "keep or flush");
  require(has_subnormals || rounding.subnormals == Subnormals::keep, call,
          ": subnormals is flush, but integer elements have none; expected keep");
  const bool has_bits = is_set(rounding.random_bits);
  require(rounding.mode == Rounding::stochastic || (!has_bits && rounding.seed == 0), call, ": ",
          has_bits ? "random_bits" : "seed", " is set, expected it only with Rounding::stochastic");
  require(rounding.mode != Rounding::stochastic || has_bits || rounding.has_seed, call,
          ": rounding is stochastic, expected a seed or random_bits; give each tensor and each step its own");
  const Origin& origin = rounding.origin;
  require(shape.rows <= ~origin.row && shape.cols <= ~origin.col, call, ": origin is [", origin.row, ", ", origin.col,
          "], expected origin + shape below 2^64");
  if (!has_bits) return;
  require(rounding.seed == 0, call, ": seed and random_bits are both set, expected at most one");
  require_same_shape(call, "random_bits", rounding.random_bits.shape(), "the source", shape);
  require_readable(call, {"random_bits", rounding.random_bits});
}

template <class Memory>
MXQ_COLD void check_shared_rows(const char* call, const FormatInfo& format,
                                const BasicQuantizeOptions<Memory>& options) {
  const std::size_t rows = options.shared_rows;
  require(rows != 0, call, ": shared_rows is 0, expected at least 1");
  require(format.block_rows == 1 && !format.has_float_scales(), call, ": shared_rows is set, but ", format.name,
          " cannot use it; expected it only with byte scales, as in MX formats and nvfp4. PerTile has blocks of "
          "several rows");
  require(!format.has_row_scales(), call, ": shared_rows is set, but each row of ", format.name,
          " has a global scale of its own; expected 1");
  require(options.origin.row % rows == 0, call, ": origin.row is ", options.origin.row,
          ", expected a multiple of shared_rows, which is ", rows);
  require(!compares_errors(options.recipe) || rows == recipe_block, call, ": shared_rows is ", rows,
          ", expected 1 or 16 with four over six");
}

template <class Memory>
MXQ_COLD void check_recipe(const char* call, const FormatInfo& format, const BasicQuantizeOptions<Memory>& options) {
  require_enumerator(call, "recipe", options.recipe, Nvfp4Recipe::four_over_six_mse, "an Nvfp4Recipe");
  require(is_nvfp4(format.name), call, ": ", has_recipe(options) ? "recipe" : "matrix_amax", " is set, but ",
          format.name, " cannot use it; expected it only with nvfp4 and nvfp4_row");
  if (options.matrix_amax.has_value()) {
    require(has_recipe(options), call, ": matrix_amax is set, expected global_scale under the standard recipe");
    require(!options.global_scale.has_value(), call,
            ": global_scale and matrix_amax are both set, expected at most one");
    require(bits_of(*options.matrix_amax) < infinity_bits, call, ": matrix_amax is ", *options.matrix_amax,
            ", expected a finite magnitude");
  } else if (options.global_scale.has_value()) {
    require(is_finite(supplied_matrix_amax(options)), call, ": global_scale is ", *options.global_scale,
            ", expected a scale that corresponds to a finite amax under this recipe");
  }
}

template <class Memory>
MXQ_COLD void check_search(const char* call, const FormatInfo& format, const BasicQuantizeOptions<Memory>& options,
                           std::size_t cols) {
  require_enumerator(call, "scale_search", options.scale_search, ScaleSearch::squared_error, "none or squared_error");
  require(searches(options), call, ": importance is set, expected it only with a scale_search");
  require(std::is_same_v<Memory, Host>, call, ": scale_search is set, expected it only on the host");
  require(format.takes_scale_search(), call, ": scale_search is set, but ", format.name,
          " cannot use it; expected byte scales, as in nvfp4 and the MX formats, with blocks of 16, 32, 64 or 128");
  const auto require_alone = [call](bool is_default, const char* option) {
    require(is_default, call, ": scale_search and ", option, " are both set, expected at most one");
  };
  require_alone(options.scale_rule == ScaleRule::floor, "scale_rule");
  require_alone(options.shared_rows == 1, "shared_rows");
  require_alone(!has_recipe(options), "recipe");
  if (!options.importance.empty()) require_size(call, "importance", options.importance.size(), cols);
  for (std::size_t col = 0; col < options.importance.size(); ++col) {
    const float weight = options.importance[col];
    require(is_valid_scale(weight) || magnitude_bits(weight) == 0, call, ": importance[", col, "] is ", weight,
            ", expected a finite value that is not negative");
  }
}

/// Checks that `format` can use `options` on a matrix of `shape`.
template <class Memory>
MXQ_NOINLINE void check_options(const char* call, const FormatInfo& format, const BasicQuantizeOptions<Memory>& options,
                                Shape2D shape) {
  require_enumerator(call, "scale_rule", options.scale_rule, ScaleRule::mx_v1_1, "floor, ceil, even, rceil or mx_v1_1");
  require(options.layout == PairLayout::dense, call, ": layout is set, expected it only in quantize_both");
  const auto require_usable = [&](bool is_given, const char* option, bool is_usable, const char* users) {
    require(!is_given || is_usable, call, ": ", option, " is set, but ", format.name,
            " cannot use it; expected it only with ", users);
  };
  const char* const float_scaled = "float-scaled formats; quantize_with_scales_into takes the scales of any format";
  require_usable(options.scale_rule != ScaleRule::floor, "scale_rule", format.takes_scale_rule, "MX formats");
  require_usable(options.global_scale.has_value(), "global_scale", format.has_global_scale,
                 "nvfp4 and other formats that have one");
  require_usable(options.scale.has_value(), "scale", format.has_float_scales(), float_scaled);
  require_usable(has_scales(options), "scales", format.has_float_scales(), float_scaled);

  if (options.global_scale.has_value()) {
    const float scale = *options.global_scale;
    require(is_valid_scale(scale) && bits_of(scale) >= bits_of(min_global_scale_of(format.scale_kind)), call,
            ": global_scale is ", scale, ", expected a finite value of at least 2^-",
            format.scale_kind == ScaleKind::ue5m3 ? 112 : 120);
  }
  if (has_scales(options)) {
    check_supplied_scales(call, format, options, shape);
  } else if (options.scale.has_value()) {
    require(is_valid_scale(*options.scale), call, ": scale is ", *options.scale, ", expected a finite positive value");
  }
  if (needs_check(rounding_of(options)))
    check_rounding(call, rounding_of(options), !format.has_integer_elements, shape);
  if (has_recipe(options) || options.matrix_amax.has_value()) check_recipe(call, format, options);
  if (options.shared_rows != 1) check_shared_rows(call, format, options);
  if (searches(options) || !options.importance.empty()) check_search(call, format, options, shape.cols);
}

}  // namespace mxq::detail::inline MXQ_ABI
