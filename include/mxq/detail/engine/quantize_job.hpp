// The quantizing verbs with their types erased: each checks its arguments, and picks a source of scales and a sink.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../arguments/validate.hpp"
#include "amax_job.hpp"
#include "encode_job.hpp"
#include "scale_sources.hpp"
#include "short_row.hpp"
#include "tile_sinks.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Settles the scales that belong to a whole matrix, with a pass over it if need be, and where the others come from.
class ScalePlan {
 public:
  MXQ_NOINLINE ScalePlan(const Values& source, const FormatInfo& format, const QuantizeKernels& kernels,
                         const QuantizeSettings& settings, const Context& context)
      : encoder_{geometry_of(format), {settings.scale_rule, value_or(settings.global_scale, 1.0F)}, kernels},
        given_(settings.has_scales() ? ScaleGrid{settings.scales, false}
                                     : uniform_scales(uniform_, format.scale_bytes)) {
    const bool needs_global_scale = format.has_global_scale && !settings.global_scale.has_value();
    const bool is_supplied = settings.scale.has_value() || settings.has_scales();
    const bool is_one_block = format.is_per_tensor() || source.grid.empty();
    const float amax = needs_global_scale || (is_one_block && !is_supplied) ? run_amax(source, context) : 0.0F;

    const ExactEnvironment environment;
    if (needs_global_scale) encoder_.settings.global_scale = kernels.global_scale(amax);
    if (settings.scale.has_value()) {
      uniform_[0] = *settings.scale;
    } else if (is_one_block) {
      const std::uint32_t maxima[max_lanes] = {bits_of(amax)};
      kernels.choose_scales(maxima, 1, encoder_.settings, uniform_);
    }
    is_given_ = is_supplied || is_one_block;
  }
  ScalePlan(const ScalePlan&) = delete;
  ScalePlan& operator=(const ScalePlan&) = delete;

  [[nodiscard]] const Encoder& encoder() const noexcept { return encoder_; }

  /// Null unless every scale is known already.
  [[nodiscard]] const ScaleGrid* known_scales() const noexcept { return is_given_ ? &given_.scales() : nullptr; }

  [[nodiscard]] const ScaleSource& source() const noexcept {
    if (is_given_) return given_;
    if (encoder_.geometry.kernel_block != 0 && encoder_.geometry.block_rows == 1) return from_tile_;
    return from_first_pass_;
  }

 private:
  Encoder encoder_;
  float uniform_[max_lanes] = {};  ///< The scale that all blocks share, of any type, and the rest of its vector.
  bool is_given_ = false;
  GivenScales given_;
  ScalesFromTile from_tile_;
  ScalesFromFirstPass from_first_pass_;
};

/// Writes the scales of `plan`, and unless `writes` is Writes::scales the elements too.
MXQ_NOINLINE inline void run_plan(const Values& source, const QuantizedGrid& destination, const ScalePlan& plan,
                                  Writes writes, const Context& context) {
  const Stored stored = stored_of(destination, context.isa);
  const auto run = [&](const TileSink& sink) { run_encode(source, plan.encoder(), plan.source(), sink, context); };
  if (stored.scales.is_swizzled) clear_edge_tiles(stored.scales.grid);
  if (destination.global_scale_at != nullptr) {
    keep_scales(uniform_scales(&plan.encoder().settings.global_scale, sizeof(float)),
                {detail::grid_of(destination.global_scale_at, 1, 1, 1), false});
  }
  if (plan.known_scales() != nullptr) {
    keep_scales(*plan.known_scales(), stored.scales);
    if (writes == Writes::both) run(ElementWriter(stored, destination.cols));
  } else if (writes == Writes::both) {
    run(MatrixWriter(stored, destination.cols));
  } else {
    run(ScaleWriter(stored.scales));
  }
}

constexpr const char* quantize_call(Writes writes) noexcept {
  if (writes == Writes::both) return "quantize_into";
  return writes == Writes::scales ? "choose_scales_into" : "quantize_with_scales_into";
}

/// quantize_into, or one of its halves.
MXQ_NOINLINE inline void quantize_grid(Writes writes, const Values& source, const QuantizedGrid& destination,
                                       const QuantizeKernels& kernels, const QuantizeOptions& options,
                                       const Context& context) {
  const char* const call = quantize_call(writes);
  const QuantizeSettings settings = settings_of(options);
  if (writes == Writes::both && !settings.scale.has_value() && !settings.has_scales() &&
      is_short_row(source.grid, destination)) {
    if (settings.scale_rule != ScaleRule::floor || settings.supplies_scale() ||
        destination.sharing != Sharing::nothing) {
      check_quantize(call, source.grid, destination, settings, writes);
    }
    check_context(call, context);
    if (quantize_short_row(source.grid, destination, kernels, settings.scale_rule, settings.global_scale)) return;
  }
  check_quantize(call, source.grid, destination, settings, writes);
  check_context(call, context);
  if (writes != Writes::elements) {
    return run_plan(source, destination, ScalePlan(source, destination.format, kernels, settings, context), writes,
                    context);
  }
  const Encoder encoder{geometry_of(destination.format), {settings.scale_rule, destination.global_scale()}, kernels};
  run_encode(source, encoder, GivenScales(destination.scales),
             ElementWriter(stored_of(destination, context.isa), destination.cols), context);
}

inline void quantize_both_grids(const Values& source, const QuantizedGrid& rowwise, const QuantizedGrid& columnwise,
                                const QuantizeKernels& kernels, const QuantizeSettings& settings,
                                const Context& context) {
  const char* const call = "quantize_both_into";
  const Values transposed{source.grid.transposed(), source.convert};
  require(!settings.has_scales(), call, ": scales is set, but the two directions have different blocks; ",
          "expected scale or none");
  check_quantize("quantize_both_into (rowwise)", source.grid, rowwise, settings, Writes::both);
  check_quantize("quantize_both_into (columnwise)", transposed.grid, columnwise, settings, Writes::both);
  check_input(call, "rowwise", footprint_of(rowwise), {"columnwise", columnwise.elements});
  check_input(call, "rowwise", footprint_of(rowwise), {"columnwise", columnwise.scales.memory()});
  check_context(call, context);

  const ScalePlan plan(source, rowwise.format, kernels, settings, context);
  run_plan(source, rowwise, plan, Writes::both, context);
  run_plan(transposed, columnwise, plan, Writes::both, context);
}

inline void fake_quantize_grid(const Values& source, const Values& destination, const FormatInfo& format,
                               const QuantizeKernels& quantize, const DecodeKernels& decode,
                               const QuantizeOptions& options, const Context& context) {
  const QuantizeSettings settings = settings_of(options);
  check_fake_quantize("fake_quantize", format, source.grid, destination.grid, settings, Residence::host);
  check_context("fake_quantize", context);
  const ScalePlan plan(source, format, quantize, settings, context);
  const Encoder& encoder = plan.encoder();
  const bool is_cached_already = source.grid.data == destination.grid.data;
  const ValueSink values(destination, {encoder.geometry, encoder.settings.global_scale, &decode},
                         is_cached_already || source.grid.is_column_major() ? ValueSink::Caching::keep
                                                                            : ValueSink::Caching::bypass_if_large);
  run_encode(source, encoder, plan.source(), ValueWriter(values), context);
}

}  // namespace mxq::detail::inline MXQ_ABI
