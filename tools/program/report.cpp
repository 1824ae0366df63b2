// mxq report: what each format would cost a model's weights.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include <mxq/io/convert.hpp>

#include "model.hpp"
#include "selection.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

using Json = nlohmann::json;
using Rows = std::vector<std::vector<std::string>>;

using Formats = std::vector<FormatInfo>;

double speed_of(const io::Measurement& result) { return static_cast<double>(result.values.count) / result.seconds; }

/// An error over no finite values is unknown, not zero.
double error_of(const ErrorStats& stats) {
  return stats.non_finite == stats.count ? std::nan("") : stats.relative_squared_error();
}

Json json_of(const std::vector<io::Measurement>& results, const Formats& formats) {
  Json by_name;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ErrorStats& stats = results[i].values;
    by_name[std::string(formats[i].name)] = {{"values", stats.count},
                                             {"non_finite", stats.non_finite},
                                             {"bits_per_weight", bits_per_weight(results[i].bytes, stats.count)},
                                             {"relative_squared_error", error_of(stats)},
                                             {"snr_db", stats.snr_db()},
                                             {"max_error", stats.max_error},
                                             {"clipped_share", stats.clipped_share()},
                                             {"flushed_share", stats.flushed_share()},
                                             {"gemm_relative_squared_error", error_of(results[i].product)},
                                             {"values_per_second", speed_of(results[i])}};
  }
  return by_name;
}

void add_rows(Rows& rows, const std::string& title, const std::vector<io::Measurement>& results,
              const Formats& formats) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ErrorStats& stats = results[i].values;
    rows.push_back({i == 0 ? title : "", std::string(formats[i].name),
                    number("%.3f", bits_per_weight(results[i].bytes, stats.count)), number("%.3e", error_of(stats)),
                    number("%.2f", -10 * std::log10(error_of(stats))), number("%.3g", stats.max_error),
                    number("%.2f%%", 100 * stats.clipped_share()), number("%.2f%%", 100 * stats.flushed_share()),
                    number("%.3e", error_of(results[i].product)), number("%.2f", speed_of(results[i]) / 1e9)});
  }
}

/// The one that most weights have.
io::Axis main_axis(const io::Report& report) {
  const auto turned = std::ranges::count(report.weights, io::Axis::second_last, &io::MeasuredWeight::axis);
  return 2 * turned > std::ssize(report.weights) ? io::Axis::second_last : io::Axis::last;
}

const char* rule_name(const Arguments& arguments) { return scale_rule_names[static_cast<int>(arguments.scale_rule)]; }

void print_as_json(const io::Report& report, const Formats& formats, const Arguments& arguments) {
  Json document = {{"isa", mxq::isa_name(arguments.context.isa)},
                   {"threads", arguments.context.threads},
                   {"axis", static_cast<int>(main_axis(report))},
                   {"scale_rule", rule_name(arguments)},
                   {"skipped", report.left},
                   {"totals", json_of(report.totals, formats)}};
  for (const auto& [weight, results, axis] : report.weights) {
    document["tensors"].push_back({{"name", weight.name()},
                                   {"shape", weight.shape()},
                                   {"dtype", weight.format()},
                                   {"axis", static_cast<int>(axis)},
                                   {"formats", json_of(results, formats)}});
  }
  print_json(document);
}

void print_as_text(const io::Report& report, const Formats& formats, const Arguments& arguments) {
  const std::vector<std::string> heading = {"tensor",    "format",  "bits/weight", "rel. sq. error", "SNR dB",
                                            "max error", "clipped", "flushed",     "GEMM error",     "Gweights/s"};
  const io::Axis usual = main_axis(report);
  Rows rows = {heading};
  for (const auto& [weight, results, axis] : report.weights) {
    const std::string note = axis == usual ? "" : ", axis " + std::to_string(static_cast<int>(axis));
    add_rows(rows, weight.name() + " " + shape_text(weight.shape()) + note, results, formats);
  }
  print_table(rows, 2);
  print_omissions("\nNot measured:", report.left);

  std::cout << '\n'
            << counted(report.weights.size(), "tensor") << ", " << report.totals[0].values.count
            << " weights; blocks along axis " << static_cast<int>(usual) << ", MX scale rule " << rule_name(arguments)
            << "; " << mxq::isa_name(arguments.context.isa) << ", " << counted(arguments.context.threads, "thread")
            << '\n';
  rows = {heading};
  rows[0][0] = "";
  add_rows(rows, "total", report.totals, formats);
  print_table(rows, 2);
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
      return !weight.is_plain() ? io::Choice{.reason = "already quantized"} : selection.choose(weight, format);
    });
  }
  const io::Report report = with_progress_bar("Measuring", [&](const io::ProgressCallback& progress) {
    return io::measure_checkpoint(model, choosers, {progress}, arguments.context);
  });
  if (std::ranges::any_of(report.totals, [](const io::Measurement& total) { return total.values.non_finite != 0; })) {
    warn("blocks with NaN or infinite values are left out of the errors");
  }
  (arguments.json ? print_as_json : print_as_text)(report, formats, arguments);
}

}  // namespace mxq::program
