// mxq report: what each format would cost a model's weights.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <variant>
#include <vector>

#include "model.hpp"
#include "selection.hpp"
#include "streaming.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

using Json = nlohmann::json;
using Rows = std::vector<std::vector<std::string>>;

/// One format on some weights.
struct Measurement {
  ErrorStats values;
  ErrorStats product;
  std::size_t bytes = 0;
  double seconds = 0;

  Measurement& operator+=(const Measurement& other) {
    values += other.values;
    product += other.product;
    bytes += other.bytes;
    seconds += other.seconds;
    return *this;
  }

  [[nodiscard]] double speed() const { return static_cast<double>(values.count) / seconds; }
};

/// An error over no finite values is unknown, not zero.
double error_of(const ErrorStats& stats) {
  return stats.non_finite == stats.count ? std::nan("") : stats.relative_squared_error();
}

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Multiplies fixed random activations, uniform in [-1, 1), by the transpose of a band.
class Probe {
 public:
  static constexpr std::size_t batch = 8;

  explicit Probe(std::size_t cols) : activations_(cols * batch) {
    std::mt19937 random(1);
    for (float& value : activations_) value = std::ldexp(static_cast<float>(random() >> 8), -23) - 1;
  }

  [[nodiscard]] std::vector<float> multiply(const table::Input& weights) const {
    return std::visit([this](auto view) { return multiply_view(view); }, weights);
  }

  [[nodiscard]] std::vector<float> multiply(const table::AnyView& weights, const Context& context) const {
    std::vector<float> result(weights.rows() * batch);
    weights.format->gemm_nt(mxq::view(activations_, weights.cols, batch).transposed(), weights,
                            mxq::view(result, weights.rows(), batch).transposed(), {}, context);
    return result;
  }

 private:
  /// A few rows at a time, which suits both storage orders.
  template <class T>
  [[nodiscard]] std::vector<float> multiply_view(MatrixView<const T> weights) const {
    constexpr std::size_t group = 8;
    std::vector<float> result(weights.rows() * batch);
    for (std::size_t first = 0; first < weights.rows(); first += group) {
      const std::size_t count = std::min(group, weights.rows() - first);
      float sums[group][batch] = {};
      for (std::size_t col = 0; col < weights.cols(); ++col) {
        for (std::size_t row = 0; row < count; ++row) {
          const auto weight = static_cast<float>(weights(first + row, col));
          for (std::size_t i = 0; i < batch; ++i) sums[row][i] += weight * activations_[col * batch + i];
        }
      }
      for (std::size_t row = 0; row < count; ++row) std::copy_n(sums[row], batch, &result[(first + row) * batch]);
    }
    return result;
  }

  std::vector<float> activations_;
};

ErrorStats compare(const std::vector<float>& exact, const std::vector<float>& found) {
  ErrorStats stats{.count = exact.size()};
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const double error = double{found[i]} - exact[i];
    if (!std::isfinite(error)) {
      ++stats.non_finite;
      continue;
    }
    stats.squares += double{exact[i]} * exact[i];
    stats.squared_error += error * error;
  }
  return stats;
}

/// Elements, scales and global scales.
std::size_t quantized_bytes(const table::Entry& entry, io::detail::Stack stack) {
  const std::size_t scales = io::detail::scales_size(*io::detail::find_format(entry.name), stack.rows, stack.cols);
  const std::size_t global_scale = entry.scale_kind == ScaleKind::e4m3 ? sizeof(float) : 0;
  return stack.matrices * (stack.rows * entry.row_bytes(stack.cols) + scales + global_scale);
}

std::vector<Measurement> measure(const io::Weight& weight, std::vector<BandQuantizer>& quantizers,
                                 const Arguments& arguments, Progress& progress) {
  const Context& context = arguments.context;
  const io::Axis axis = arguments.axis;
  const io::detail::Stack stack = io::detail::stack_of(weight.shape(), axis);
  std::vector<Measurement> results;
  std::size_t tile = 1;
  for (const BandQuantizer& quantizer : quantizers) {
    results.push_back({{}, {}, quantized_bytes(quantizer.format(), stack)});
    tile = std::lcm(tile, quantizer.tile_rows());
  }

  WeightReader reader(weight, context);
  const Probe probe(stack.cols);
  float amax = 0;
  for_each_band(weight, axis, tile, context, [&](const Band& band) {
    if (band.first == 0 && std::ranges::any_of(quantizers, &BandQuantizer::needs_amax)) amax = reader.amax(band.matrix);
    const Block values = reader.values(band, axis);
    const std::vector<float> product = probe.multiply(values.oriented(axis));  // It also brings the pages in.
    for (std::size_t i = 0; i < quantizers.size(); ++i) {
      const table::Entry& format = quantizers[i].format();
      QuantizedRows rows;
      results[i].seconds += seconds_for([&] {
        if (quantizers[i].needs_amax()) amax_of(values, context);  // This band's share of the pass that found amax.
        rows = quantizers[i].quantize(values, axis, amax);
      });
      results[i].values += format.error_stats(values.oriented(axis), any_view(format, rows), context);
      results[i].product += compare(product, probe.multiply(any_view(format, rows), context));
    }
    progress.advance(band.count * stack.cols);
  });
  return results;
}

Json json_of(const std::vector<Measurement>& results, const std::vector<BandQuantizer>& quantizers) {
  Json formats;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ErrorStats& stats = results[i].values;
    formats[std::string(quantizers[i].format().name)] = {
        {"values", stats.count},
        {"non_finite", stats.non_finite},
        {"bits_per_weight", bits_per_weight(results[i].bytes, stats.count)},
        {"relative_squared_error", error_of(stats)},
        {"snr_db", stats.snr_db()},
        {"max_error", stats.max_error},
        {"clipped_share", stats.clipped_share()},
        {"flushed_share", stats.flushed_share()},
        {"gemm_relative_squared_error", error_of(results[i].product)},
        {"values_per_second", results[i].speed()}};
  }
  return formats;
}

void add_rows(Rows& rows, const std::string& title, const std::vector<Measurement>& results,
              const std::vector<BandQuantizer>& quantizers) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ErrorStats& stats = results[i].values;
    rows.push_back({i == 0 ? title : "", std::string(quantizers[i].format().name),
                    number("%.3f", bits_per_weight(results[i].bytes, stats.count)), number("%.3e", error_of(stats)),
                    number("%.2f", -10 * std::log10(error_of(stats))), number("%.3g", stats.max_error),
                    number("%.2f%%", 100 * stats.clipped_share()), number("%.2f%%", 100 * stats.flushed_share()),
                    number("%.3e", error_of(results[i].product)), number("%.2f", results[i].speed() / 1e9)});
  }
}

struct Report {
  std::vector<BandQuantizer> quantizers;
  std::vector<const io::Weight*> weights;
  std::vector<std::vector<Measurement>> results;  ///< By weight, then by format.
  std::vector<Measurement> totals;
  Omissions omissions;
};

const char* rule_name(const Arguments& arguments) {
  return scale_rule_names[static_cast<int>(arguments.scale_rule.value_or(ScaleRule::floor))];
}

void print_as_json(const Report& report, const Arguments& arguments) {
  Json document = {{"isa", mxq::isa_name(arguments.context.isa)},
                   {"threads", arguments.context.threads},
                   {"axis", static_cast<int>(arguments.axis)},
                   {"scale_rule", rule_name(arguments)},
                   {"skipped", report.omissions},
                   {"totals", json_of(report.totals, report.quantizers)}};
  for (std::size_t i = 0; i < report.weights.size(); ++i) {
    const io::Weight& weight = *report.weights[i];
    document["tensors"].push_back({{"name", weight.name()},
                                   {"shape", weight.shape()},
                                   {"dtype", weight.format()},
                                   {"formats", json_of(report.results[i], report.quantizers)}});
  }
  print_json(document);
}

void print_as_text(const Report& report, const Arguments& arguments) {
  const std::vector<std::string> heading = {"tensor",    "format",  "bits/weight", "rel. sq. error", "SNR dB",
                                            "max error", "clipped", "flushed",     "GEMM error",     "Gweights/s"};
  Rows rows = {heading};
  for (std::size_t i = 0; i < report.weights.size(); ++i) {
    const io::Weight& weight = *report.weights[i];
    add_rows(rows, io::detail::join({weight.name(), " ", weight.shape()}), report.results[i], report.quantizers);
  }
  print_table(rows, 2);
  print_omissions("\nNot measured:", report.omissions);

  std::cout << '\n'
            << counted(report.weights.size(), "tensor") << ", " << report.totals[0].values.count
            << " weights; blocks along axis " << static_cast<int>(arguments.axis) << ", MX scale rule "
            << rule_name(arguments) << "; " << mxq::isa_name(arguments.context.isa) << ", "
            << counted(arguments.context.threads, "thread") << '\n';
  rows = {heading};
  rows[0][0] = "";
  add_rows(rows, "total", report.totals, report.quantizers);
  print_table(rows, 2);
}

}  // namespace

void run_report(const Arguments& arguments) {
  const Selection selection(arguments, Sensitive::take);
  const io::Checkpoint model = open_model(arguments);
  io::detail::RowScratch scratch;
  Report report;
  for (const table::Entry& format : table::formats()) {
    if (arguments.formats.empty() || std::ranges::count(arguments.formats, format.name) != 0) {
      report.quantizers.emplace_back(format, arguments.scale_rule.value_or(ScaleRule::floor), scratch,
                                     arguments.context);
    }
  }
  std::size_t values = 0;
  for (const io::Weight& weight : model.weights()) {
    const std::string reason = weight.is_quantized() ? "already quantized" : selection.reason_to_leave(weight);
    if (reason.empty()) {
      report.weights.push_back(&weight);
      values += weight.size();
    } else {
      report.omissions[reason].push_back(weight.name());
    }
  }
  if (report.weights.empty()) fail_for_lack_of_weights(arguments, report.omissions);

  report.totals.resize(report.quantizers.size());
  {
    Progress progress("Measuring", values);
    for (const io::Weight* weight : report.weights) {
      report.results.push_back(measure(*weight, report.quantizers, arguments, progress));
      for (std::size_t i = 0; i < report.totals.size(); ++i) report.totals[i] += report.results.back()[i];
    }
  }
  if (std::ranges::any_of(report.totals, [](const Measurement& total) { return total.values.non_finite != 0; })) {
    std::cerr << "mxq: warning: blocks with NaN or infinite values are left out of the errors\n";
  }
  (arguments.json ? print_as_json : print_as_text)(report, arguments);
}

}  // namespace mxq::program
