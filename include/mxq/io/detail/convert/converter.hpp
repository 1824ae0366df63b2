// Streams the weights of a plan to a new checkpoint.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../writing/weight_writer.hpp"
#include "band_quantizer.hpp"
#include "callbacks.hpp"
#include "step.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

class Converter {
 public:
  /// Values that stand for a checkpoint under `convention` are those that reading it would give.
  Converter(const ConversionPlan& plan, Convention convention, WeightWriter& writer, Progress& progress,
            const Context& context)
      : steps_(plan.steps), convention_(convention), writer_(writer), progress_(progress), context_(context) {
    if (plan.calibration) calibrator_.emplace(*plan.calibration, context);
  }

  /// Returns whether all that it computed is finite.
  bool write(const Step& step) {
    const Weight& weight = *step.weight;
    const bool is_as_stored =
        step.spec.format == weight.format() && step.spec.name == weight.name() && step.spec.axis == step.from.axis;
    if (weight.is_plain() && step.format == nullptr && is_as_stored) {
      copy(weight.tensor());
      return true;
    }
    std::optional<BandQuantizer> quantizer;
    if (step.format != nullptr) quantizer.emplace(*step.format, step.scaling, context_);
    const std::optional<DType> dtype = find_dtype(step.spec.format);
    const std::size_t made_bits =
        (step.format != nullptr ? step.format->storage_bits + 1 : 0) + (dtype ? io::dtype_bits(*dtype) : 0);
    std::size_t tile = quantizer ? tile_rows(*step.format, step.from.rows) : 1;
    if (quantizer && calibrator_) tile = std::lcm(tile, Calibrator::band_rows * context_.threads);
    const std::optional<float> shared = shared_amax(step);
    WeightReader reader(weight, context_);
    bool is_finite = true;
    const auto write_one = [&](const Band& band) {
      if (quantizer && band.first == step.from.first_row) {
        if (quantizer->needs_amax()) quantizer->start_matrix(shared ? *shared : reader.amax(step.from, band.matrix));
        if (calibrator_) quantizer->calibrate(*calibrator_, weight, band.matrix, step.from.axis);
      }
      is_finite = write_band(step, band, reader, quantizer) && is_finite;
      progress_.advance(band.count * stack_of(weight.shape(), step.from.axis).cols);
    };
    reader.for_each_band(step.from, tile, made_bits, write_one, step.spec.axis);
    if (scratch_.elements.size() + decoded_.size() >
        most_band_values * sizeof(float)) {  // The next step may need others.
      scratch_ = {};
      decoded_ = {};
    }
    return is_finite;
  }

 private:
  bool write_band(const Step& step, const Band& band, WeightReader& reader,
                  const std::optional<BandQuantizer>& quantizer) {
    const Axis axis = step.from.axis;
    const Band place = {band.matrix - step.from.first_matrix + step.to_matrix,
                        band.first - step.from.first_row + step.to_row, band.count};
    const std::optional<DType> dtype = find_dtype(step.spec.format);
    if (!quantizer && (!step.weight->is_quantized() || axis != step.weight->axis())) {
      const bool is_finite =
          write_values(step.spec, place, recast(reader.values(band, axis), *dtype, axis != step.spec.axis, decoded_));
      return is_finite || !is_decodable(stored_of(*step.weight));
    }
    StoredRows rows =
        quantizer ? quantizer->quantize(reader.values(band, axis), axis, scratch_) : reader.quantized(band);
    if (!dtype) {
      writer_.write_rows(step.spec.name, rows, place.matrix, place.first);
      return !(quantizer && quantizer->has_nan_block(rows.view));
    }
    if (quantizer && convention_ == Convention::compressed_tensors && step.format->has_global_scale) {
      rows.view = dense_view<const std::uint8_t>(*step.format, band.count, rows.view.cols(), scratch_.elements.data(),
                                                 scratch_.scales.data(), reciprocal_of(rows.global_reciprocal));
    }
    return write_values(step.spec, place, dequantize_rows(rows.view, step.spec.axis, *dtype, decoded_, context_));
  }

  /// The largest amax of the steps that share its scale. A NaN or an infinity spoils only its own layer.
  std::optional<float> shared_amax(const Step& step) {
    if (step.shares_scale_with.empty()) return std::nullopt;
    float largest = 0;
    for (const std::size_t index : step.shares_scale_with) {
      const Step& member = steps_[index];
      if (!amax_.contains(index))
        amax_[index] = WeightReader(*member.weight, context_).amax(member.from, member.from.first_matrix);
      const float amax = amax_[index];
      if (!mxq::detail::is_finite(amax) && &member == &step) return amax;
      if (mxq::detail::is_finite(amax) && mxq::detail::magnitude_bits(amax) > mxq::detail::magnitude_bits(largest))
        largest = amax;
    }
    return largest;
  }

  void copy(const Tensor& tensor) {
    constexpr std::size_t piece = std::size_t{6} << 20;  // Whole items of every type.
    for (std::size_t first = 0; first < tensor.bytes().size(); first += piece) {
      const auto bytes = tensor.bytes().subspan(first, std::min(piece, tensor.bytes().size() - first));
      writer_.write_bytes(tensor.name(), bytes, first);
      tensor.release(first, bytes.size());
      progress_.advance(bytes.size() * 8 / io::dtype_bits(tensor.dtype()));
    }
  }

  /// A band is rows of the file's matrix, or else some columns of all its rows. Returns whether they are finite.
  bool write_values(const WeightSpec& spec, const Band& band, const BandValues& values) {
    const Stack stack = stack_of(spec.shape, Axis::last);
    const std::size_t item = io::dtype_bits(values.dtype) / 8;
    const std::size_t first =
        band.matrix * stack.rows * stack.cols + band.first * (spec.axis == Axis::last ? stack.cols : 1);
    const std::size_t run = values.cols == stack.cols ? values.rows : 1;
    for (std::size_t row = 0; row < values.rows; row += run) {
      writer_.write_bytes(spec.name, {values.data + row * values.row_bytes(), run * values.row_bytes()},
                          (first + row * stack.cols) * item);
    }
    return mxq::detail::is_finite(values.amax(context_));
  }

  const std::vector<Step>& steps_;
  Convention convention_;
  WeightWriter& writer_;
  Progress& progress_;
  const Context& context_;
  std::optional<Calibrator> calibrator_;
  RowScratch scratch_;
  ScratchMemory decoded_;
  std::map<std::size_t, float> amax_;  ///< By step.
};

/// The steps in their order, except that those with one input follow one another.
inline std::vector<const Step*> working_order(const ConversionPlan& plan) {
  std::map<const InputMoments*, std::size_t> first_with;
  std::multimap<std::size_t, const Step*> by_turn;
  for (const Step& step : plan.steps) {
    const InputMoments* const input =
        step.format == nullptr
            ? nullptr
            : usable_input(plan.calibration.get(), *step.weight, step.from.first_matrix, step.from.axis, *step.format);
    const std::size_t own = by_turn.size();
    by_turn.emplace(input == nullptr ? own : first_with.try_emplace(input, own).first->second, &step);
  }
  std::vector<const Step*> order;
  order.reserve(by_turn.size());
  for (const auto& [turn, step] : by_turn) order.push_back(step);
  return order;
}

inline Conversion run_conversion(const Checkpoint& model, const fs::path& output, ConversionPlan plan,
                                 WriteOptions options, const ProgressCallback& callback, const Context& context) {
  mxq::detail::check_context("converting a checkpoint", context);
  if (options.source != nullptr && options.source != &model)
    misuse({"write.source is another checkpoint, expected the model or null"});
  options.source = &model;
  std::size_t values = 0;
  for (const Step& step : plan.steps) values += step.values();
  if (!names_single_file(output)) plan.result.files_left = files_left_behind(model);

  WeightWriter writer(output, specs_of(plan.steps), options);
  Progress progress(callback, values);
  Converter converter(plan, options.convention, writer, progress, context);
  std::vector<std::string>& non_finite = plan.result.non_finite;
  for (const Step* const step : working_order(plan)) {
    const bool is_finite = working_on(*step->weight, model.name(), [&] { return converter.write(*step); });
    if (!is_finite && std::ranges::count(non_finite, step->spec.name) == 0) non_finite.push_back(step->spec.name);
  }
  progress.advance(0);  // The caller's last chance to stop.
  writer.commit();
  return std::move(plan.result);
}

}  // namespace mxq::io::detail::inline MXQ_ABI
