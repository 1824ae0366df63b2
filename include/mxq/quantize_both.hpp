// A matrix quantized along its rows and along its columns, as a training step needs it.
#pragma once

#include <optional>
#include <utility>

#include "context.hpp"
#include "detail/arguments/validate.hpp"
#include "options.hpp"
#include "quantize.hpp"
#include "quantized_matrix.hpp"

namespace mxq {

template <Format F>
struct QuantizedPair {
  QuantizedMatrix<F> rowwise;     ///< The [M, K] source.
  QuantizedMatrix<F> columnwise;  ///< Its transpose, [K, M].

  // Spelled out, because implicit and defaulted members have no tag.
  MXQ_HOST_MEMBER QuantizedPair() {}
  MXQ_HOST_MEMBER QuantizedPair(QuantizedMatrix<F> by_row, QuantizedMatrix<F> by_column) noexcept
      : rowwise(std::move(by_row)), columnwise(std::move(by_column)) {}
  MXQ_HOST_MEMBER QuantizedPair(const QuantizedPair& other) : rowwise(other.rowwise), columnwise(other.columnwise) {}
  MXQ_HOST_MEMBER QuantizedPair(QuantizedPair&& other) noexcept
      : rowwise(std::move(other.rowwise)), columnwise(std::move(other.columnwise)) {}
  MXQ_HOST_MEMBER QuantizedPair& operator=(QuantizedPair other) noexcept {
    rowwise = std::move(other.rowwise);
    columnwise = std::move(other.columnwise);
    return *this;
  }
  MXQ_HOST_MEMBER ~QuantizedPair() {}
};

enum class PairLayout {
  dense,
  /// Scales are zero-padded to multiples of [128, 4]. Column-wise 8-bit elements and their scales are stored
  /// transposed, so the elements lie as [M, K]. For formats with byte scales.
  transformer_engine,
};

/// The first three are as in QuantizeOptions.
struct PairOptions {
  ScaleRule scale_rule = ScaleRule::floor;
  std::optional<float> scale = {};
  std::optional<float> global_scale = {};
  PairLayout layout = PairLayout::dense;
};

inline namespace MXQ_ABI {

/// quantize_into(source, rowwise) and quantize_into(source.transposed(), columnwise), with both checked before either
/// is written and a tensor-wide amax found once. `options.scales` cannot serve both and is refused.
template <class T, Quantized Rowwise, Quantized Columnwise>
void quantize_both_into(MatrixView<T> source, Rowwise&& rowwise, Columnwise&& columnwise,
                        const QuantizeOptions& options = {}, const Context& context = {}) {
  using F = format_of<Rowwise>;
  static_assert(std::is_same_v<F, format_of<Columnwise>>, "mxq: both directions must have the same format");
  const char* const call = "quantize_both_into";
  const auto by_row = detail::host_view(rowwise);
  const auto by_column = detail::host_view(columnwise);
  detail::require(!detail::has_scales(options), call, ": scales is set, but the two directions have different blocks; ",
                  "expected scale or none");
  detail::check_quantize("quantize_both_into (rowwise)", source, by_row, options);
  detail::check_quantize("quantize_both_into (columnwise)", source.transposed(), by_column, options);
  detail::check_input(call, "rowwise", by_row, {"columnwise", detail::grid_of(by_column.elements())});
  detail::check_input(call, "rowwise", by_row, {"columnwise", detail::grid_of(by_column.scales())});
  detail::check_context(call, context);

  const detail::Values values = detail::input_values(source, context.isa);
  const float scale = detail::shared_scale<F>(values, options, context);
  detail::quantize_checked(values, by_row, scale, options, context);
  detail::quantize_checked({values.grid.transposed(), values.convert}, by_column, scale, options, context);
}

/// quantize_both_into two new matrices.
template <Format F, class T>
[[nodiscard]] QuantizedPair<F> quantize_both(MatrixView<T> source, const PairOptions& options = {},
                                             const Context& context = {}) {
  const bool is_padded = options.layout == PairLayout::transformer_engine;
  detail::require(!is_padded || F::scale_kind != ScaleKind::float32,
                  "quantize_both: layout is transformer_engine, but ", F::name, " has float scales; expected dense");
  const Storage by_row = is_padded ? Storage::padded_scales : Storage::dense;
  const Storage by_column = is_padded && storage_bits<typename F::element_type> == 8 ? Storage::padded_columns : by_row;
  QuantizedPair<F> result{{detail::Uninitialized{}, source.rows(), source.cols(), by_row},
                          {detail::Uninitialized{}, source.cols(), source.rows(), by_column}};
  mxq::quantize_both_into(
      source, result.rowwise, result.columnwise,
      {.scale_rule = options.scale_rule, .scale = options.scale, .global_scale = options.global_scale}, context);
  return result;
}

}  // namespace MXQ_ABI
}  // namespace mxq
