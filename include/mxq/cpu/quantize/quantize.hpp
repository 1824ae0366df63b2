// The quantizing ops with their types erased. Each checks its arguments, and picks a source of scales and a sink.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/validate.hpp"
#include "column_quantize.hpp"
#include "row_scales.hpp"
#include "scale_plan.hpp"
#include "short_row.hpp"
#include "tile_sinks.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The kernels of one quantizing call.
struct QuantizeTables {
  const QuantizeKernels& kernels;
  const ColumnEncodeKernels* columns;
};

/// Writes the elements of one matrix, and its block scales unless `has_scales`, in the tiles that suit its source.
class MatrixEncoder {
 public:
  MXQ_NOINLINE MatrixEncoder(const Values& source, const Encoder& encoder, const ScaleSource& scales, bool has_scales,
                             const RawQuantized& destination, const ColumnEncodeKernels* columns, Isa isa) noexcept
      : columns_{source, encoder, columns, packed_memory_of(destination, isa), has_scales},
        writer_(columns_.stored, destination.cols, !has_scales),
        rows_{source, encoder, scales, writer_} {}
  MatrixEncoder(const MatrixEncoder&) = delete;
  MatrixEncoder& operator=(const MatrixEncoder&) = delete;

  void run(const Context& context) const { run(all_rows(), context); }

  void run(const Region& rows, const Context& context) const {
    if (columns_.is_supported()) return columns_.run(rows, context);
    rows_.run(rows, context);
  }

  /// Runs this and `other`, whose source is the transpose, in one pass over the values. Returns false if it cannot.
  bool run_with(const MatrixEncoder& other, const Context& context) const {
    if (!columns_.is_supported() || !columns_.can_serve_transpose()) return false;
    ColumnEncodeJob both = columns_;
    both.transposed = &other.rows_;
    both.run(all_rows(), context);
    return true;
  }

 private:
  [[nodiscard]] Region all_rows() const noexcept { return {0, 0, rows_.source.raw.rows, rows_.source.raw.cols}; }

  ColumnEncodeJob columns_;
  MatrixWriter writer_;
  EncodeJob rows_;
};

/// Stores the scales that `plan` knows before any tile is read, and returns whether that includes the block scales.
template <OptionSet S>
MXQ_NOINLINE bool store_known_scales(const ScalePlan<S>& plan, const RawQuantized& destination) noexcept {
  if (destination.scales.is_swizzled) clear_edge_tiles(destination.scales.raw);
  if (!plan.needs_row_scales()) {
    keep_scales(uniform_scales(&plan.encoder().global_scales.fixed, sizeof(float)),
                {destination.stored_global_scales(), false});
  }
  if (plan.known_scales() != nullptr) keep_scales(*plan.known_scales(), destination.scales);
  return plan.known_scales() != nullptr;
}

/// Reconstructs the RecipeScaling under which the stored `global_scale` and its block scales were chosen. `amax` is
/// that of the values, and is ignored if the options supply it.
MXQ_COLD inline RecipeScaling recover_recipe(float amax, float global_scale, const QuantizeOptions& options) noexcept {
  if (supplies_global_scale(options)) amax = supplied_matrix_amax(options);
  const ScalarEnvironment environment{};
  return environment.pin(RecipeScaling::of(
      options.recipe, amax_from_global_scale(options.recipe, environment.pin(global_scale), environment.pin(amax))));
}

/// Writes one matrix, or only its scales, after store_known_scales has returned `has_scales`. `base` is the plan's
/// encoder, or a copy with other random bits.
template <OptionSet S>
void write_matrix(Writes writes, const ScalePlan<S>& plan, const Encoder& base, bool has_scales, const Values& source,
                  const RawQuantized& destination, const QuantizeTables& tables, const QuantizeOptions& options,
                  const Context& context) {
  run_plan(plan, base, source, destination.format, options, destination.global_scales, context,
           [&](const Encoder& encoder, const Region& rows, const Context& threads) {
             if (writes == Writes::both) {
               MatrixEncoder(source, encoder, plan.source(), has_scales, destination, tables.columns, threads.isa)
                   .run(rows, threads);
             } else if (!has_scales) {
               EncodeJob{source, encoder, plan.source(), ScaleWriter(destination.scales)}.run(rows, threads);
             }
           });
}

constexpr const char* quantize_call(Writes writes) noexcept {
  if (writes == Writes::both) return "quantize_into";
  return writes == Writes::scales ? "choose_scales_into" : "quantize_with_scales_into";
}

/// quantize_into, or choose_scales_into. With `IsTileLocal`, the call has no options and the format is_tile_local, so
/// none of ScalePlan has to be compiled.
template <OptionSet S, bool IsTileLocal>
MXQ_NOINLINE void run_quantize(Writes writes, const Values& source, const RawQuantized& destination,
                               const QuantizeTables& tables, const QuantizeOptions& options, const Context& context) {
  const QuantizeKernels& kernels = tables.kernels;
  const char* const call = quantize_call(writes);
  const bool is_short = writes == Writes::both && suits_short_row(options) && is_short_row(source.raw, destination);
  // For a short row, check_quantize would take as long as the quantizing. It is skipped if is_short_row has checked the
  // shapes and the memory, and nothing else can be wrong.
  if (!is_short || !has_only_defaults(options) || destination.sharing != Sharing::nothing) {
    check_quantize<S>(call, source.raw, destination, options, writes);
  }
  check_context(call, context);
  if (is_short && quantize_short_row(source.raw, destination, kernels, options.scale_rule, options.global_scale))
    return;
  if constexpr (IsTileLocal) {
    if (destination.scales.is_swizzled) clear_edge_tiles(destination.scales.raw);
    MatrixEncoder(source, encoder_of<S>(destination.format, kernels, options), ScalesFromTile<S>(), false, destination,
                  tables.columns, context.isa)
        .run(context);
  } else {
    const ScalePlan<S> plan(source, destination.format, kernels, options, context);
    write_matrix(writes, plan, plan.encoder(), store_known_scales(plan, destination), source, destination, tables,
                 options, context);
  }
}

inline void run_quantize_with_scales(const Values& source, const RawQuantized& destination,
                                     const QuantizeKernels& kernels, const QuantizeOptions& options,
                                     const Context& context) {
  const char* const call = quantize_call(Writes::elements);
  check_quantize(call, source.raw, destination, options, Writes::elements);
  check_context(call, context);
  set_unchosen_global_scale(destination, options);
  Encoder encoder = encoder_of<OptionSet::all>(destination.format, kernels, options);
  const GlobalScales& stored = encoder.global_scales = destination.global_scales;
  const auto run = [&](const Encoder& for_rows, const Region& rows, const Context& threads) {
    MatrixEncoder(source, for_rows, GivenScales(destination.scales), true, destination, nullptr, threads.isa)
        .run(rows, threads);
  };
  if (source.raw.empty()) return;
  if (has_recipe(options) && destination.format.has_row_scales()) {
    const auto recover = [&](std::size_t row, float amax, Encoder& for_row) {
      for_row.recipe = recover_recipe(amax, stored.at(row), options);
      return stored.at(row);
    };
    return for_each_band(source, encoder, true, context, recover, run);
  }
  if (has_recipe(options)) {
    encoder.recipe =
        recover_recipe(supplies_global_scale(options) ? 0.0F : run_amax(source, context), stored.at(0), options);
  }
  run(encoder, {0, 0, source.raw.rows, source.raw.cols}, context);
}

template <OptionSet S>
void run_quantize_both(const Values& source, const RawQuantized& rowwise, const RawQuantized& columnwise,
                       const QuantizeTables& tables, const QuantizeOptions& options, const Context& context) {
  const char* const call = "quantize_both_into";
  const Values transposed{source.raw.transposed(), source.convert, source.halves};
  require(!has_scales(options), call, ": scales is set, but the two directions have different blocks; ",
          "expected scale or none");
  require(options.importance.empty(), call, ": importance is set, but the two directions have different columns");
  require(&rowwise.format == &columnwise.format, call, ": columnwise is ", columnwise.format.name, ", expected ",
          rowwise.format.name, ", as rowwise is");
  check_quantize("quantize_both_into (rowwise)", source.raw, rowwise, options, Writes::both);
  const QuantizeOptions transposed_options = for_transpose(options);
  check_quantize("quantize_both_into (columnwise)", transposed.raw, columnwise, transposed_options, Writes::both);
  check_input(call, "rowwise", footprint_of(rowwise), {"columnwise", columnwise.elements});
  check_input(call, "rowwise", footprint_of(rowwise), {"columnwise", columnwise.scales.memory()});
  if (rowwise.format.has_row_scales())
    check_input(call, "rowwise", footprint_of(rowwise), {"columnwise", columnwise.stored_global_scales()});
  check_context(call, context);

  const ScalePlan<S> plan(source, rowwise.format, tables.kernels, options, context);
  const bool has_scales = store_known_scales(plan, rowwise);
  store_known_scales(plan, columnwise);
  Encoder transposed_encoder = plan.encoder();
  transposed_encoder.rounding = rounding_of(transposed_options);
  const MatrixEncoder first(source, plan.encoder(), plan.source(), has_scales, rowwise, tables.columns, context.isa);
  const MatrixEncoder second(transposed, transposed_encoder, plan.source(), has_scales, columnwise, tables.columns,
                             context.isa);
  if (!plan.needs_row_scales() && (second.run_with(first, context) || first.run_with(second, context))) return;
  write_matrix(Writes::both, plan, plan.encoder(), has_scales, source, rowwise, tables, options, context);
  write_matrix(Writes::both, plan, transposed_encoder, has_scales, transposed, columnwise, tables, options, context);
}

template <OptionSet S>
void run_fake_quantize(const Values& source, const Values& destination, const FormatInfo& format,
                       const QuantizeKernels& quantize, const DecodeKernels& decode, const QuantizeOptions& options,
                       const Context& context) {
  check_fake_quantize<S>("fake_quantize", format, source.raw, destination.raw, options);
  check_context("fake_quantize", context);
  const ScalePlan<S> plan(source, format, quantize, options, context);
  const bool is_cached_already = source.raw.data == destination.raw.data;
  const auto caching = is_cached_already || source.raw.is_column_major() ? ValueSink::Caching::keep
                                                                         : ValueSink::Caching::bypass_if_large;
  run_plan(plan, plan.encoder(), source, format, options, {}, context,
           [&](const Encoder& encoder, const Region& rows, const Context& threads) {
             const ValueSink values(destination, {encoder.geometry, encoder.global_scales, &decode}, caching);
             EncodeJob{source, encoder, plan.source(), ValueWriter(values)}.run(rows, threads);
           });
}

}  // namespace mxq::detail::inline MXQ_ABI
