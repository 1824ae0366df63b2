// Carries out a ConversionPlan: streams each step's weight, chunk by chunk, into a new checkpoint.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../writing/gguf_model_writer.hpp"
#include "../writing/weight_writer.hpp"
#include "callbacks.hpp"
#include "chunk_quantizer.hpp"
#include "matrix_ranges.hpp"
#include "step.hpp"

namespace mxq::io::detail {

class Converter {
 public:
  Converter(const Checkpoint& model, ConversionPlan& plan, WeightSink& writer, Progress& progress,
            const Context& context)
      : model_(model), plan_(plan), writer_(writer), progress_(progress), context_(context), ranges_(model, plan) {
    if (plan.calibration) calibrator_.emplace(*plan.calibration, context);
  }

  /// Writes one step, and returns whether all the values that it decoded are finite. Fails rather than turn a finite
  /// value into a NaN or an infinity.
  bool write(const ConversionStep& step) {
    const Weight& weight = *step.weight;
    if (step.changes_nothing() && (weight.is_plain() || plan_.is_gguf)) {
      copy(weight);
      return true;
    }
    std::optional<ChunkQuantizer> quantizer;
    if (step.format != nullptr)
      quantizer.emplace(weight, step.from.axis, *step.format, step.scale_method, calibrator_ ? &*calibrator_ : nullptr,
                        context_);
    const std::optional<DType> dtype = find_dtype(step.spec.format);
    const std::size_t output_bits =
        (step.format != nullptr ? step.format->storage_bits + 1 : 0) + (dtype ? io::dtype_bits(*dtype) : 0);
    std::size_t tile = quantizer ? tile_rows(*step.format, step.from.rows) : 1;
    if (quantizer && calibrator_) tile = std::lcm(tile, Calibrator::chunk_rows * context_.threads);
    WeightReader reader(weight, context_);
    bool is_finite = true;
    const auto write_one = [&](const Chunk& chunk) {
      if (quantizer && chunk.first == step.from.first_row) {
        if (quantizer->needs_amax()) quantizer->start_matrix(ranges_.of(step, chunk.matrix, context_));
        if (plan_.solved) solved_ = plan_.solved(step, chunk.matrix);
      }
      is_finite = write_chunk(step, chunk, reader, quantizer) && is_finite;
      progress_.advance(chunk.count * stack_of(weight.shape(), step.from.axis).cols);
    };
    reader.for_each_chunk(step.from, tile, output_bits, write_one, step.spec.axis);
    if (scratch_.elements.size() + decoded_.size() >
        // Large buffers are freed, because the next step may need different ones.
        max_chunk_values * sizeof(float)) {
      scratch_ = {};
      decoded_ = {};
    }
    return is_finite;
  }

 private:
  bool write_chunk(const ConversionStep& step, const Chunk& chunk, WeightReader& reader,
                   const std::optional<ChunkQuantizer>& quantizer) {
    const Axis axis = step.from.axis;
    const Chunk place = {chunk.matrix - step.from.first_matrix + step.to_matrix,
                         chunk.first - step.from.first_row + step.to_row, chunk.count};
    if (step.spec.format == q8_0_name) {
      write_q8_0(step, chunk, reader.values(chunk, axis));
      return true;
    }
    const std::optional<DType> dtype = find_dtype(step.spec.format);
    if (!quantizer && (!step.weight->is_quantized() || axis != step.weight->axis())) {
      const ChunkValues values = reader.values(chunk, axis);
      const ChunkValues written = recast(values, *dtype, axis != step.spec.axis, decoded_);
      if (write_values(step.spec, place, written)) return true;
      refuse_overflow(step, values, written);
      return !is_decodable(stored_of(*step.weight));
    }
    auto [rows, has_nan_block] = quantizer ? quantize(step, chunk, reader.values(chunk, axis), *quantizer)
                                           : QuantizedChunk{reader.quantized(chunk), false};
    if (has_nan_block) refuse_non_finite(model_, *step.weight);
    if (!dtype) {
      writer_.write_rows(step.spec.name, rows, place.matrix, place.first);
      return true;
    }
    if (quantizer && plan_.stores_only_reciprocal && step.format->global_scale == GlobalScale::per_tensor) {
      rows.view = dense_view<const std::uint8_t>(*step.format, chunk.count, rows.view.cols(), scratch_.elements.data(),
                                                 scratch_.scales.data(), reciprocal_of(rows.global_reciprocal));
    }
    const ChunkValues written = dequantize_rows(rows.view, step.spec.axis, *dtype, decoded_, context_);
    if (write_values(step.spec, place, written)) return true;
    ScratchMemory exact;
    refuse_overflow(step, dequantize_rows(rows.view, step.spec.axis, DType::f64, exact, context_), written);
    return false;
  }

  QuantizedChunk quantize(const ConversionStep& step, const Chunk& chunk, const ChunkValues& values,
                          const ChunkQuantizer& quantizer) {
    if (!solved_) return quantizer.quantize(chunk, values, scratch_);
    const ConstDynamicView rows = solved_->slice_rows(chunk.first - step.from.first_row, chunk.count);
    return quantizer.quantize(chunk, values, scratch_, &rows);
  }

  /// Fails if converting `values` to the output's type, which gave `written`, made a finite value infinite.
  void refuse_overflow(const ConversionStep& step, const ChunkValues& values, const ChunkValues& written) const {
    if (written.count_non_finite() == values.count_non_finite()) return;
    fail(model_.name(), {"weight ", quote(step.weight->name()), " has values that are too large for ",
                         io::dtype_name(written.dtype), " and would become infinite; choose a wider dtype"});
  }

  void write_q8_0(const ConversionStep& step, const Chunk& chunk, const ChunkValues& values) {
    const auto* const floats = reinterpret_cast<const float*>(recast(values, DType::f32, false, decoded_).data);
    const std::size_t row_bytes = values.cols / q8_0_length * q8_0_bytes;
    std::uint8_t* const blocks = scratch_.elements.reserve(chunk.count * row_bytes);
    const bool is_encoded = [&] {
      const mxq::detail::ExactEnvironment environment;
      return encode_q8_0(floats, chunk.count * values.cols, blocks);
    }();
    if (!is_encoded && values.count_non_finite() != 0) refuse_non_finite(model_, *step.weight);
    if (!is_encoded) {
      fail(model_.name(), {"weight ", quote(step.weight->name()),
                           " has values that are too large for q8_0; leave it out in the chooser"});
    }
    writer_.write_bytes(step.spec.name, {blocks, chunk.count * row_bytes},
                        (chunk.matrix * step.from.rows + chunk.first) * row_bytes);
  }

  void copy(const Weight& weight) {
    constexpr std::size_t piece = std::size_t{6} << 20;
    const double values_per_byte =
        static_cast<double>(weight.size()) / static_cast<double>(std::max<std::size_t>(weight.stored_bytes(), 1));
    std::size_t left = weight.size();
    for (const Tensor& tensor : weight.tensors()) {
      for (std::size_t first = 0; first < tensor.bytes().size(); first += piece) {
        const auto bytes = tensor.bytes().subspan(first, std::min(piece, tensor.bytes().size() - first));
        writer_.write_bytes(tensor.name(), bytes, first);
        tensor.release(first, bytes.size());
        const auto values =
            std::min(left, static_cast<std::size_t>(static_cast<double>(bytes.size()) * values_per_byte));
        progress_.advance(values);
        left -= values;
      }
    }
    if (left != 0) progress_.advance(left);
  }

  /// Writes a chunk, which is either some rows of the output's matrix or some of its columns. Returns whether the
  /// values are finite.
  bool write_values(const WeightSpec& spec, const Chunk& chunk, const ChunkValues& values) {
    const StackShape stack = stack_of(spec.shape, Axis::last);
    const std::size_t element_size = io::dtype_bits(values.dtype) / 8;
    const std::size_t first =
        chunk.matrix * stack.rows * stack.cols + chunk.first * (spec.axis == Axis::last ? stack.cols : 1);
    const std::size_t rows_per_write = values.cols == stack.cols ? values.rows : 1;
    for (std::size_t row = 0; row < values.rows; row += rows_per_write) {
      writer_.write_bytes(spec.name, {values.data + row * values.row_bytes(), rows_per_write * values.row_bytes()},
                          (first + row * stack.cols) * element_size);
    }
    return mxq::detail::is_finite(values.amax(context_));
  }

  const Checkpoint& model_;
  const ConversionPlan& plan_;
  WeightSink& writer_;
  Progress& progress_;
  const Context& context_;
  MatrixRanges ranges_;
  std::optional<ConstDynamicView> solved_;  ///< For the current matrix.
  std::optional<Calibrator> calibrator_;
  RowScratch scratch_;
  ScratchMemory decoded_;
};

/// Returns the steps in their order, except that steps with the same Hessian are made adjacent, so that it is factored
/// once.
inline std::vector<const ConversionStep*> working_order(const ConversionPlan& plan) {
  std::map<const InputHessian*, std::size_t> first_with;
  std::multimap<std::size_t, const ConversionStep*> by_position;
  for (const ConversionStep& step : plan.steps) {
    const InputHessian* const input =
        step.format == nullptr || !plan.calibration
            ? nullptr
            : usable_groups(*plan.calibration, *step.weight, step.from.first_matrix, step.from.axis, *step.format)[0]
                  .input;
    const std::size_t own = by_position.size();
    by_position.emplace(input == nullptr ? own : first_with.try_emplace(input, own).first->second, &step);
  }
  std::vector<const ConversionStep*> order;
  order.reserve(by_position.size());
  for (const auto& [turn, step] : by_position) order.push_back(step);
  return order;
}

/// Returns `options` with `model` as the source.
inline WriteOptions with_source(WriteOptions options, const Checkpoint& model) {
  if (options.source != nullptr && options.source != &model)
    misuse({"write.source is another checkpoint, expected the model or null"});
  options.source = &model;
  return options;
}

/// Starts the output, and lists in the plan's result which of the model's other files it takes over.
inline std::unique_ptr<WeightSink> open_output(const Checkpoint& model, const fs::path& output, ConversionPlan& plan,
                                               const WriteOptions& given) {
  const WriteOptions options = with_source(given, model);
  if (plan.is_gguf) {
    std::vector<WeightSpec> changed;
    std::vector<const Weight*> kept;
    for (const ConversionStep& step : plan.steps)
      step.changes_nothing() ? kept.push_back(step.weight) : changed.push_back(step.spec);
    return std::make_unique<GgufModelWriter>(output, changed, kept, options);
  }
  const CarriedFiles carried = carried_files(output, options);
  plan.result.files_copied.assign(carried.companions.begin(), carried.companions.end());
  if (!is_single_file(output, options)) plan.result.files_left = files_left_behind(model, carried);
  std::vector<WeightSpec> specs = specs_of(plan.steps);
  for (const auto& [name, scale] : plan.activation_scales) specs.push_back({name, {1}, "F32"});
  return std::make_unique<WeightWriter>(output, specs, options, carried);
}

inline Conversion run_conversion(const Checkpoint& model, const fs::path& output, ConversionPlan plan,
                                 const WriteOptions& options, const ProgressCallback& callback,
                                 const Context& context) {
  mxq::detail::check_context("converting a checkpoint", context);
  std::size_t values = 0;
  for (const ConversionStep& step : plan.steps) values += step.values();
  const std::unique_ptr<WeightSink> writer = open_output(model, output, plan, options);
  for (const auto& [name, scale] : plan.activation_scales)
    writer->write_bytes(name, {reinterpret_cast<const std::uint8_t*>(&scale), sizeof(scale)}, 0);
  Progress progress(callback, values);
  Converter converter(model, plan, *writer, progress, context);
  std::vector<std::string>& non_finite = plan.result.non_finite;
  for (const ConversionStep* const step : working_order(plan)) {
    const bool is_finite =
        naming_weight_if_out_of_memory(*step->weight, model.name(), [&] { return converter.write(*step); });
    if (!is_finite && std::ranges::count(non_finite, step->spec.name) == 0) non_finite.push_back(step->spec.name);
  }
  progress.advance(0);  // This is the callback's last chance to cancel.
  writer->commit();
  return std::move(plan.result);
}

}  // namespace mxq::io::detail
