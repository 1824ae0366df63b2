// Streams the weights of a plan to a new checkpoint.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../writing/weight_writer.hpp"
#include "band_quantizer.hpp"
#include "callbacks.hpp"
#include "plan.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

class Converter {
 public:
  Converter(WeightWriter& writer, Progress& progress, const Context& context)
      : writer_(writer), progress_(progress), context_(context) {}

  /// Returns whether all that it computed is finite.
  bool write(const Step& step) {
    if (step.weight->is_plain() && step.format == nullptr) {
      copy(step.weight->tensor());
      return true;
    }
    const Axis axis = step.spec.axis;
    const std::optional<DType> dtype = find_dtype(step.spec.format);
    WeightReader reader(*step.weight, context_);
    std::optional<BandQuantizer> quantizer;
    if (step.format != nullptr) quantizer.emplace(*step.format, step.scale_rule, context_);
    const std::size_t tile = quantizer ? tile_rows(*step.format, stack_of(step.spec.shape, axis).rows) : 1;
    bool is_finite = true;
    reader.for_each_band(axis, tile, [&](const Band& band) {
      if (quantizer && band.first == 0 && quantizer->needs_amax()) quantizer->start_matrix(reader.amax(band.matrix));
      const StoredRows rows =
          quantizer ? quantizer->quantize(reader.values(band, axis), axis, scratch_) : reader.quantized(band);
      if (dtype) {
        const BandValues values = dequantize_rows(rows.view, axis, *dtype, decoded_, context_);
        is_finite = is_finite && mxq::detail::is_finite(values.amax(context_));
        write_values(step.spec, band, values);
      } else {
        is_finite = is_finite && !(quantizer && quantizer->has_nan_block(rows.view));
        writer_.write_rows(step.spec.name, rows, band.matrix, band.first);
      }
      progress_.advance(rows.view.rows() * rows.view.cols());
    });
    return is_finite;
  }

 private:
  void copy(const Tensor& tensor) {
    constexpr std::size_t piece = std::size_t{6} << 20;  // Whole items of every type.
    for (std::size_t first = 0; first < tensor.bytes().size(); first += piece) {
      const auto bytes = tensor.bytes().subspan(first, std::min(piece, tensor.bytes().size() - first));
      writer_.write_bytes(tensor.name(), bytes, first);
      tensor.release(first, bytes.size());
      progress_.advance(bytes.size() * 8 / io::dtype_bits(tensor.dtype()));
    }
  }

  /// A band is rows of the file's matrix, or else some columns of all its rows.
  void write_values(const WeightSpec& spec, const Band& band, const BandValues& values) {
    const Stack stack = stack_of(spec.shape, Axis::last);
    const std::size_t item = io::dtype_bits(values.dtype) / 8;
    const std::size_t first =
        band.matrix * stack.rows * stack.cols + band.first * (spec.axis == Axis::last ? stack.cols : 1);
    const std::size_t run = values.cols == stack.cols ? values.rows : 1;
    for (std::size_t row = 0; row < values.rows; row += run) {
      writer_.write_bytes(spec.name, {values.data + row * values.row_bytes(), run * values.row_bytes()},
                          (first + row * stack.cols) * item);
    }
  }

  WeightWriter& writer_;
  Progress& progress_;
  const Context& context_;
  RowScratch scratch_;
  mxq::detail::Buffer decoded_;
};

/// Fails unless every weight means the same in a new checkpoint.
inline void check_convertible(const Checkpoint& model) {
  for (const Weight& weight : model.weights()) {
    if (weight.is_plain() || weight.is_quantized()) continue;
    fail(model.name(), {"weight ", quote(weight.name()), " is in ggml's format ", weight.format(),
                        "; mxq decodes only its mxfp4 and nvfp4"});
  }
  if (model.is_raw() &&
      (model.metadata().contains(own_version_key) || !quantization_settings(model.config()).is_null())) {
    fail(model.name(), {"says that it is quantized, so its raw tensors would lose their meaning in a new checkpoint"});
  }
}

inline Conversion run_conversion(const Checkpoint& model, const fs::path& output, ConversionPlan plan,
                                 WriteOptions options, const ProgressCallback& callback, const Context& context) {
  mxq::detail::check_context("converting a checkpoint", context);
  if (options.source != nullptr && options.source != &model)
    misuse({"write.source is another checkpoint, expected the model or null"});
  check_convertible(model);
  options.source = &model;
  std::vector<WeightSpec> specs;
  std::size_t values = 0;
  for (const Step& step : plan.steps) {
    specs.push_back(step.spec);
    values += step.weight->size();
  }

  WeightWriter writer(output, specs, options);
  Progress progress(callback, values);
  Converter converter(writer, progress, context);
  for (const Step& step : plan.steps) {
    if (!converter.write(step)) plan.result.non_finite.push_back(step.spec.name);
  }
  progress.advance(0);  // The caller's last chance to stop.
  writer.commit();
  return std::move(plan.result);
}

}  // namespace mxq::io::detail::inline MXQ_ABI
