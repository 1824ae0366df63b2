// Decides, before any tile is encoded, where the scales of a matrix come from.
//
// Two kinds of scale depend on the whole matrix: a global scale as in NVFP4, and the single scale of a per-tensor
// format. Unless the options supply them, one pass over the matrix finds its amax first. Every other scale belongs to a
// block, and comes from one of three ScaleSources. For a [256, 4096] matrix:
//
//   format and options             pass for the amax    block scales
//   MXFP4                          no                   from_tile: a tile of 4096 values holds its 128 blocks whole
//   NVFP4                          yes                  from_tile, under the global scale
//   NVFP4, global_scale given      no                   from_tile
//   nvfp4_row                      for each band        from_tile, under the global scales of row_scales.hpp
//   MXFP4, shared_rows = 32        no                   first_pass: a block's amax needs 32 rows, in several tiles
//   fp8_row                        no                   first_pass: a row can be longer than a tile
//   fp8_tensor                     yes                  given: the one scale is known after that pass
//   fp8_tile, scale or scales      no                   given
#pragma once

#include <cstddef>
#include <cstdint>

#include "amax.hpp"
#include "pipeline.hpp"
#include "random_bits.hpp"
#include "scale_sources.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The Encoder for a format, with a global scale of 1 and no recipe. The caller sets those two.
template <OptionSet S>
Encoder encoder_of(const FormatInfo& format, const QuantizeKernels& kernels, const QuantizeOptions& options) noexcept {
  Encoder encoder{geometry_of(format), options.scale_rule, {}, kernels, rounding_of(options)};
  if constexpr (S == OptionSet::all) {
    if (options.rounding == Rounding::stochastic) encoder.read_random_bits = &read_random_bits;
    encoder.searches = searches(options);
    if (!options.importance.empty()) encoder.importance = options.importance.data();
    if (options.shared_rows != 1) encoder.geometry.shared_rows = options.shared_rows;
  }
  return encoder;
}

/// Sets the recipe of `encoder` for a matrix or a row with this amax, and returns its global scale. The amax is ignored
/// if the options supply that scale.
template <OptionSet S>
float choose_global_scale(float amax, [[maybe_unused]] const FormatInfo& format,
                          [[maybe_unused]] const QuantizeOptions& options, Encoder& encoder) noexcept {
  if constexpr (S == OptionSet::all) {
    const bool is_supplied = supplies_global_scale(options);
    if (has_recipe(options))
      encoder.recipe = RecipeScaling::of(options.recipe, is_supplied ? supplied_matrix_amax(options) : amax);
    if (is_supplied) return supplied_global_scale(options);
    if (has_recipe(options)) return recipe_global_scale(options.recipe, amax);
    if (searches(options)) return search_global_scale(amax, format.scale_kind, format.element_max);
  }
  return encoder.kernels.global_scale(amax);
}

template <OptionSet S>
class ScalePlan {
 public:
  MXQ_NOINLINE ScalePlan(const Values& source, const FormatInfo& format, const QuantizeKernels& kernels,
                         const QuantizeOptions& options, const Context& context)
      : encoder_(encoder_of<S>(format, kernels, options)),
        given_(has_scales(options) ? RawScales{raw_matrix_of(options.scales), false}
                                   : uniform_scales(uniform_, format.scale_bytes)) {
    const bool is_supplied = options.scale.has_value() || has_scales(options);
    // An empty matrix has no tile to take a scale from, but may still have a scale for a whole axis.
    const bool is_one_block = !is_supplied && (format.is_per_tensor() || source.raw.empty());
    const bool needs_global_scale = format.has_global_scale && !supplies_global_scale(options);
    needs_row_scales_ = needs_global_scale && format.has_row_scales() && !source.raw.empty();
    const float amax = is_one_block || (needs_global_scale && !needs_row_scales_) ? run_amax(source, context) : 0.0F;

    const ExactEnvironment environment;
    if (format.has_global_scale) encoder_.global_scales.fixed = choose_global_scale<S>(amax, format, options, encoder_);
    if (is_one_block) {
      const std::uint32_t maxima[max_lanes] = {bits_of(amax)};
      kernels.choose_scales(maxima, 1, options.scale_rule, {encoder_.global_scales.fixed}, uniform_);
    } else if (options.scale.has_value()) {
      uniform_[0] = *options.scale;
    }
    is_given_ = is_supplied || is_one_block;
  }
  ScalePlan(const ScalePlan&) = delete;
  ScalePlan& operator=(const ScalePlan&) = delete;

  [[nodiscard]] const Encoder& encoder() const noexcept { return encoder_; }

  /// Whether each row still needs a global scale from its own amax. Otherwise encoder() has the one for all rows.
  [[nodiscard]] bool needs_row_scales() const noexcept { return needs_row_scales_; }

  /// Null unless every scale is known already.
  [[nodiscard]] const RawScales* known_scales() const noexcept { return is_given_ ? &given_.scales() : nullptr; }

  [[nodiscard]] const ScaleSource& source() const noexcept {
    if (is_given_) return given_;
    if (!encoder_.geometry.has_short_blocks() || encoder_.geometry.shared_rows != 1) return first_pass_;
    return from_tile_;
  }

 private:
  Encoder encoder_;
  float uniform_[max_lanes] = {};  ///< The scale that all blocks share, of any type, padded to a whole vector.
  bool is_given_ = false, needs_row_scales_ = false;
  GivenScales given_;
  ScalesFromTile<S> from_tile_;
  ScalesFromFirstPass<S> first_pass_;
};

}  // namespace mxq::detail::inline MXQ_ABI
