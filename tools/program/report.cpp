// mxq report: what each format would cost a model's weights.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include <mxq/io/convert.hpp>

#include "calibration.hpp"
#include "errors.hpp"
#include "model.hpp"
#include "selection.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

using Json = nlohmann::json;
using Formats = std::vector<FormatInfo>;

double speed_of(const io::Measurement& result) { return static_cast<double>(result.values.count) / result.seconds; }

Json json_of(const std::vector<io::Measurement>& results, const Formats& formats, const Arguments& arguments) {
  Json by_name;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ErrorStats& stats = results[i].values;
    Json& entry = by_name[std::string(formats[i].name)] = program::json_of(stats);
    entry.update({{"bits_per_weight", bits_per_weight(results[i].bytes, stats.count)},
                  {"clipped_share", stats.clipped_share()},
                  {"values_per_second", speed_of(results[i])}});
    const io::Choice method = method_for(formats[i].name, arguments);
    entry.update(
        {{"scale_rule", mxq::name_of(method.scale_rule)}, {"scale_search", mxq::name_of(method.scale_search)}});
    if (arguments.calibration) entry["output_relative_squared_error"] = error_of(results[i].output);
  }
  return by_name;
}

/// With a calibration, the error of the layer's output takes the place of the SNR, which only restates the error of the
/// weights. The tables then still fit 100 columns.
const char* quality_heading(const Arguments& arguments) { return arguments.calibration ? "output error" : "SNR dB"; }

std::string quality_text(const io::Measurement& result, const Arguments& arguments) {
  return arguments.calibration ? number("%.3e", error_of(result.output)) : snr_text(result.values);
}

/// Returns the axis that most weights are quantized along.
io::Axis main_axis(const io::Report& report) {
  const auto transposed = std::ranges::count(report.weights, io::Axis::second_last, &io::MeasuredWeight::axis);
  return 2 * transposed > std::ssize(report.weights) ? io::Axis::second_last : io::Axis::last;
}

void print_as_json(const io::Report& report, const Formats& formats, const Arguments& arguments) {
  Json document = {{"isa", mxq::isa_name(arguments.context.isa)},
                   {"threads", arguments.context.threads},
                   {"axis", static_cast<int>(main_axis(report))},
                   {"scale_rule", arguments.scale_rule ? mxq::name_of(*arguments.scale_rule) : "default"},
                   {"skipped", report.left},
                   {"totals", json_of(report.totals, formats, arguments)}};
  if (arguments.searches) document["scale_search"] = mxq::name_of(ScaleSearch::squared_error);
  if (arguments.calibration) document["uncalibrated"] = report.uncalibrated;
  for (const auto& [weight, results, axis] : report.weights) {
    document["tensors"].push_back({{"name", weight.name()},
                                   {"shape", weight.shape()},
                                   {"dtype", weight.format()},
                                   {"axis", static_cast<int>(axis)},
                                   {"formats", json_of(results, formats, arguments)}});
  }
  print_json(document);
}

/// Returns the error by which tensors are ranked. With a calibration, tensors without statistics come last.
double ranking_error(const io::Measurement& result, const Arguments& arguments) {
  if (result.values.non_finite != 0) return std::nan("");
  if (!arguments.calibration) return error_of(result.values);
  return result.output.count == 0 ? -1 : error_of(result.output);
}

/// Prints the worst tensors in the format that loses most, or with --all every tensor in every format.
void print_tensors(const io::Report& report, const Formats& formats, const Arguments& arguments) {
  const auto coarsest = static_cast<std::size_t>(
      std::ranges::max_element(report.totals, {}, [](const auto& total) { return error_of(total.values); }) -
      report.totals.begin());
  std::vector<std::string> names;
  std::vector<double> errors;
  for (const io::MeasuredWeight& measured : report.weights) {
    names.push_back(measured.weight.name());
    errors.push_back(ranking_error(measured.results[coarsest], arguments));
  }
  const std::vector<std::size_t> shown = tensors_to_show(names, errors, arguments.all);
  if (!arguments.all && (shown.size() < names.size() || formats.size() > 1)) {
    std::cout << "The " << counted(shown.size(), "tensor") << " with the largest error in " << formats[coarsest].name
              << "; --all shows every tensor and format.\n";
  }
  // The name comes last, so that a long name moves no other column.
  std::vector<TableRow> rows = {
      {"format", "rel. sq. error", quality_heading(arguments), "clipped", "flushed", "tensor"}};
  const io::Axis usual = main_axis(report);
  for (const std::size_t index : shown) {
    const auto& [weight, results, axis] = report.weights[index];
    const std::string name = weight.name() + (axis == usual ? "" : ", axis " + std::to_string(static_cast<int>(axis)));
    for (std::size_t i = 0; i < formats.size(); ++i) {
      if (!arguments.all && i != coarsest) continue;
      const ErrorStats& stats = results[i].values;
      rows.push_back({std::string(formats[i].name), number("%.3e", error_of(stats)),
                      quality_text(results[i], arguments), percent(stats.clipped_share()),
                      percent(stats.flushed_share()), name});
    }
  }
  print_table(rows, "lrrrrl");
}

void print_totals(const io::Report& report, const Formats& formats, const Arguments& arguments) {
  std::vector<TableRow> rows = {{"total", "bits/weight", "rel. sq. error", quality_heading(arguments), "max error",
                                 "clipped", "flushed", "Gweights/s"}};
  for (std::size_t i = 0; i < formats.size(); ++i) {
    const io::Measurement& total = report.totals[i];
    const ErrorStats& stats = total.values;
    rows.push_back({std::string(formats[i].name), number("%.3f", bits_per_weight(total.bytes, stats.count)),
                    number("%.3e", error_of(stats)), quality_text(total, arguments), number("%.3g", stats.max_error),
                    percent(stats.clipped_share()), percent(stats.flushed_share()),
                    number("%.2f", speed_of(total) / 1e9)});
  }
  print_table(rows, "lrrrrrrr");
}

std::string method_text(const Arguments& arguments) {
  if (arguments.calibration) return "calibrated";
  if (arguments.searches) return "scale search";
  return arguments.scale_rule ? "MX scale rule " + std::string(mxq::name_of(*arguments.scale_rule)) : "default scales";
}

void print_as_text(const io::Report& report, const Formats& formats, const Arguments& arguments) {
  print_tensors(report, formats, arguments);
  if (arguments.all) {
    print_omissions("\nNot measured:", report.left);
    print_uncalibrated(report.uncalibrated);
  } else {
    std::size_t left = 0;
    for (const auto& [reason, names] : report.left) left += names.size();
    if (left != 0) std::cout << "Not measured: " << counted(left, "tensor") << ".\n";
    if (!report.uncalibrated.empty()) std::cout << "Without statistics: " << report.uncalibrated.size() << ".\n";
  }
  std::cout << '\n'
            << counted(report.weights.size(), "tensor") << ", " << report.totals[0].values.count
            << " weights; blocks along axis " << static_cast<int>(main_axis(report)) << ", " << method_text(arguments)
            << "; " << mxq::isa_name(arguments.context.isa) << ", " << counted(arguments.context.threads, "thread")
            << '\n';
  print_totals(report, formats, arguments);
  std::cout << "These errors do not say which layers matter to the model. `mxq quantize --bits` measures that.\n";
}

}  // namespace

void run_report(const Arguments& arguments) {
  const Selection selection(arguments, io::Sensitive::take);
  const io::Checkpoint model = open_model(arguments);
  selection.warn_of_idle_patterns(model);
  Formats formats;
  std::vector<io::Chooser> choosers;
  for (const FormatInfo& format : mxq::named_formats()) {
    if (!arguments.formats.empty() && std::ranges::count(arguments.formats, format.name) == 0) continue;
    formats.push_back(format);
    choosers.emplace_back([&](const io::Weight& weight) {
      return !weight.is_plain() ? io::Choice{.reason = "already quantized"} : selection.choose(weight, format.name);
    });
  }
  const io::Report report = with_progress_bar("Measuring", [&](const io::ProgressCallback& progress) {
    return io::measure_checkpoint(model, choosers, {progress, open_calibration(arguments)}, arguments.context);
  });
  if (std::ranges::any_of(report.totals, [](const io::Measurement& total) { return total.values.non_finite != 0; })) {
    warn("blocks with NaN or infinite values are left out of the errors");
  }
  if (arguments.json) return print_as_json(report, formats, arguments);
  print_as_text(report, formats, arguments);
}

}  // namespace mxq::program
