// Measures what quantizing would cost the weights of a checkpoint.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "../../conversion.hpp"
#include "architecture.hpp"
#include "band_quantizer.hpp"
#include "callbacks.hpp"
#include "probe.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// A format that is tried on a weight, and the sums for it.
struct Trial {
  BandQuantizer quantizer;
  Measurement& result;
};

/// Runs all trials in one pass over the weight.
inline void measure_along(const Weight& weight, Axis axis, std::vector<Trial>& trials, RowScratch& scratch,
                          Progress& progress, const Context& context) {
  const Stack stack = stack_of(weight.shape(), axis);
  std::size_t tile = 1;
  bool needs_amax = false;
  for (const Trial& trial : trials) {
    trial.result.bytes = stack.matrices * trial.quantizer.format().size_in_bytes(stack.rows, stack.cols);
    tile = std::lcm(tile, tile_rows(trial.quantizer.format(), stack.rows));
    needs_amax = needs_amax || trial.quantizer.needs_amax();
  }

  WeightReader reader(weight, context);
  const Probe probe(stack.cols);
  reader.for_each_band(whole(weight, axis), tile, 8, [&](const Band& band) {
    if (band.first == 0 && needs_amax) {
      const float amax = reader.amax(whole(weight, axis), band.matrix);
      for (Trial& trial : trials) trial.quantizer.start_matrix(amax);
    }
    const BandValues values = reader.values(band, axis);
    // This also brings the pages in, before anything is timed.
    const std::vector<float> product = values.along(axis, [&](auto exact) { return probe.multiply(exact); });
    for (const Trial& trial : trials) {
      const auto start = std::chrono::steady_clock::now();
      if (trial.quantizer.needs_amax())
        static_cast<void>(values.amax(context));  // This band's share of the first pass.
      const ConstDynamicView rows = trial.quantizer.quantize(values, axis, scratch).view;
      trial.result.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      trial.result.values += values.along(axis, [&](auto exact) { return mxq::error_stats(exact, rows, {}, context); });
      trial.result.product += compare_products(product, probe.multiply(rows, context));
    }
    progress.advance(band.count * stack.cols);
  });
}

inline bool chooses_axis(const Choice& choice, Axis axis) { return !choice.format.empty() && choice.axis == axis; }

inline Report measure_weights(const Checkpoint& model, const std::vector<Chooser>& choosers,
                              const ProgressCallback& callback, const Context& context) {
  mxq::detail::check_context("measure_checkpoint", context);
  if (choosers.empty()) misuse({"there is no chooser, expected at least one"});
  constexpr Axis axes[] = {Axis::last, Axis::second_last};
  require_understood(model);
  const Architecture architecture(model);
  Report report;
  std::vector<std::vector<Choice>> choices;  // By measured weight, then by chooser.
  std::size_t values = 0;
  for (const Weight& weight : model.weights()) {
    std::vector<Choice> answers;
    answers.reserve(choosers.size());
    for (const Chooser& choose : choosers) {
      Choice& answer = answers.emplace_back(ask(choose, weight));
      if (!answer.format.empty() && is_convolution(weight.name(), weight.shape()))
        answer = {.reason = convolution_kind};
      if (!answer.axis) answer.axis = architecture.summed_axis(weight);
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
    choices.push_back(std::move(answers));
  }
  if (report.weights.empty()) fail_for_lack_of_weights(model.name(), report.left);

  Progress progress(callback, values);
  RowScratch scratch;
  report.totals.resize(choosers.size());
  for (std::size_t index = 0; index < report.weights.size(); ++index) {
    MeasuredWeight& measured = report.weights[index];
    for (const Axis axis : axes) {
      std::vector<Trial> trials;
      for (std::size_t chooser = 0; chooser < choosers.size(); ++chooser) {
        const Choice& choice = choices[index][chooser];
        if (!chooses_axis(choice, axis)) continue;
        trials.push_back({{mxq::format_named(choice.format), choice.scale_rule, context}, measured.results[chooser]});
      }
      if (trials.empty()) continue;
      working_on(measured.weight, model.name(),
                 [&] { measure_along(measured.weight, axis, trials, scratch, progress, context); });
    }
    for (std::size_t chooser = 0; chooser < choosers.size(); ++chooser)
      report.totals[chooser] += measured.results[chooser];
  }
  return report;
}

}  // namespace mxq::io::detail::inline MXQ_ABI
