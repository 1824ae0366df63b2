// Measures what quantizing would cost the weights of a checkpoint.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "architecture.hpp"
#include "calibration_match.hpp"
#include "callbacks.hpp"
#include "chunk_quantizer.hpp"
#include "conversion.hpp"
#include "output_error.hpp"

namespace mxq::io::detail {

/// One format that is tried on a weight, and the measurement that it adds to.
struct Trial {
  ChunkQuantizer quantizer;
  Measurement& result;
};

/// Adds the time of `work` to `result`. That includes factoring a Hessian, unless an earlier trial or layer has done
/// it.
template <class Work>
void add_time(Measurement& result, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  result.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Runs all trials in one pass over the weight. `calibrator` may be null.
inline void measure_along(const Weight& weight, Axis axis, std::vector<Trial>& trials, RowScratch& scratch,
                          Calibrator* calibrator, Progress& progress, const Context& context) {
  const StackShape stack = stack_of(weight.shape(), axis);
  std::size_t tile = calibrator != nullptr ? Calibrator::chunk_rows * context.threads : 1;
  bool needs_amax = false;
  for (const Trial& trial : trials) {
    trial.result.bytes = stack.matrices * trial.quantizer.format().size_in_bytes(stack.rows, stack.cols);
    tile = std::lcm(tile, tile_rows(trial.quantizer.format(), stack.rows));
    needs_amax = needs_amax || trial.quantizer.needs_amax();
  }

  WeightReader reader(weight, context);
  reader.for_each_chunk(whole_weight(weight, axis), tile, 8, [&](const Chunk& chunk) {
    if (chunk.first == 0 && needs_amax) {
      const float amax = reader.amax(whole_weight(weight, axis), chunk.matrix);
      for (auto& [quantizer, result] : trials) {
        quantizer.start_matrix(
            range_of(amax, quantizer.format(), quantizer.method(), reader, whole_weight(weight, axis), chunk.matrix));
      }
    }
    const ChunkValues values = reader.values(chunk, axis);
    static_cast<void>(values.amax(context));  // Reads the pages from the file before anything is timed.
    std::optional<OutputErrorMeter> output;
    if (calibrator != nullptr)
      output.emplace(values, axis, groups_in(calibrator->statistics().groups_of(weight, chunk.matrix, axis), chunk),
                     context);
    for (Trial& trial : trials) {
      ConstDynamicView rows;
      add_time(trial.result, [&] {
        if (trial.quantizer.needs_amax())
          static_cast<void>(values.amax(context));  // This stands for the chunk's share of the amax pass.
        rows = trial.quantizer.quantize(chunk, values, scratch).rows.view;
      });
      if (output) trial.result.output += output->errors(rows);
      trial.result.values += values.along(axis, [&](auto exact) { return mxq::error_stats(exact, rows, {}, context); });
    }
    progress.advance(chunk.count * stack.cols);
  });
}

/// One layer's output can be a million times another's. So for a total, each output is scaled to a mean square of 1.
inline Measurement with_unit_output(Measurement result) noexcept {
  ErrorStats& output = result.output;
  const auto rows = static_cast<double>(output.count - output.non_finite);
  output.squared_error = output.squares > 0 ? rows * output.relative_squared_error() : 0;
  output.squares = rows;
  return result;
}

inline bool chooses_axis(const Choice& choice, Axis axis) { return !choice.format.empty() && choice.axis == axis; }

inline Report measure_weights(const Checkpoint& model, const std::vector<Chooser>& choosers,
                              const MeasureCheckpointOptions& options, const Context& context) {
  mxq::detail::check_context("measure_checkpoint", context);
  if (choosers.empty()) misuse({"there is no chooser, expected at least one"});
  constexpr Axis axes[] = {Axis::last, Axis::second_last};
  require_understood(model);
  std::optional<Calibrator> calibrator;
  const Calibration calibration = calibration_for(model, options.calibration);
  if (calibration) calibrator.emplace(*calibration, context);
  const Architecture architecture(model);
  Report report;
  std::vector<std::vector<Choice>> choices;  // By measured weight, then by chooser.
  std::size_t values = 0;
  for (const Weight& weight : model.weights()) {
    std::vector<Choice> answers;
    answers.reserve(choosers.size());
    for (const Chooser& choose : choosers) {
      Choice& answer = answers.emplace_back(ask_chooser(choose, weight, calibrator.has_value()));
      if (!answer.format.empty() && is_convolution(weight.name(), weight.shape()))
        answer = {.reason = convolution_kind};
      if (!answer.axis) answer.axis = architecture.reduction_axis(weight);
    }
    const auto passes = std::ranges::count_if(axes, [&](Axis axis) {
      return std::ranges::any_of(answers, [axis](const Choice& choice) { return chooses_axis(choice, axis); });
    });
    if (passes == 0) {
      report.left[answers.front().reason].push_back(weight.name());
      continue;
    }
    values += static_cast<std::size_t>(passes) * weight.size();
    const Choice& first = *std::ranges::find_if(answers, [](const Choice& choice) { return !choice.format.empty(); });
    report.weights.push_back({weight, std::vector<Measurement>(choosers.size()), *first.axis});
    for (std::size_t matrix = 0; calibrator && matrix < weight.matrix_count(); ++matrix) {
      if (!std::ranges::all_of(calibration->groups_of(weight, matrix, *first.axis), has_input))
        report.uncalibrated.push_back(matrix_name(weight, matrix));
    }
    choices.push_back(std::move(answers));
  }
  if (report.weights.empty()) fail_for_lack_of_weights(model.name(), report.left);

  Progress progress(options.progress, values);
  RowScratch scratch;
  Calibrator* const calibrating = calibrator ? &*calibrator : nullptr;
  report.totals.resize(choosers.size());
  for (std::size_t index = 0; index < report.weights.size(); ++index) {
    MeasuredWeight& measured = report.weights[index];
    for (const Axis axis : axes) {
      std::vector<Trial> trials;
      for (std::size_t chooser = 0; chooser < choosers.size(); ++chooser) {
        const Choice& choice = choices[index][chooser];
        if (!chooses_axis(choice, axis)) continue;
        trials.push_back({{measured.weight,
                           axis,
                           mxq::format_named(choice.format),
                           {choice.scale_rule, choice.scale_search, calibrator.has_value()},
                           calibrating,
                           context},
                          measured.results[chooser]});
      }
      if (trials.empty()) continue;
      naming_weight_if_out_of_memory(measured.weight, model.name(), [&] {
        measure_along(measured.weight, axis, trials, scratch, calibrating, progress, context);
      });
    }
    for (std::size_t chooser = 0; chooser < choosers.size(); ++chooser) {
      report.totals[chooser] += with_unit_output(measured.results[chooser]);
    }
  }
  return report;
}

}  // namespace mxq::io::detail
