// mxq compare: how far each tensor of one checkpoint is from that of another.
#include <iostream>
#include <string>
#include <vector>

#include <mxq/io/convert.hpp>

#include "errors.hpp"
#include "model.hpp"
#include "system.hpp"
#include "table.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

void print_as_json(const io::Comparison& comparison) {
  nlohmann::json document = {{"total", json_of(comparison.total)}, {"skipped", comparison.left}};
  for (const io::ComparedWeight& weight : comparison.weights) {
    nlohmann::json& entry = document["tensors"].emplace_back(json_of(weight.errors));
    entry.update({{"name", weight.name},
                  {"shape", weight.shape},
                  {"format_a", weight.original.format()},
                  {"format_b", weight.other.format()}});
  }
  print_json(document);
}

TableRow row_of(const std::string& name, std::string_view a, std::string_view b, const ErrorStats& stats) {
  return {std::string(a),
          std::string(b),
          number("%.3e", error_of(stats)),
          snr_text(stats),
          number("%.3g", stats.max_error),
          name};
}

void print_as_text(const io::Comparison& comparison, const Arguments& arguments) {
  std::vector<std::string> names;
  std::vector<double> errors;
  std::size_t equal = 0;
  for (const io::ComparedWeight& weight : comparison.weights) {
    names.push_back(weight.name);
    errors.push_back(weight.errors.non_finite != 0 ? std::nan("") : error_of(weight.errors));
    if (errors.back() == 0) ++equal;
  }
  const std::vector<std::size_t> shown = tensors_to_show(names, errors, arguments.all);
  // The name comes last, so that a long name moves no other column.
  std::vector<TableRow> rows = {{"A", "B", "rel. sq. error", "SNR dB", "max error", "tensor"}};
  for (const std::size_t index : shown) {
    const io::ComparedWeight& weight = comparison.weights[index];
    rows.push_back(row_of(weight.name, weight.original.format(), weight.other.format(), weight.errors));
  }
  rows.push_back(row_of("total", "", "", comparison.total));
  print_table(rows, "llrrrl");
  print_omissions("\nNot compared:", comparison.left);
  std::cout << '\n'
            << counted(names.size(), "tensor") << ", of which " << equal << " equal."
            << (shown.size() < names.size() ? " These are the worst; --all shows all.\n" : "\n");
}

}  // namespace

void run_compare(const Arguments& arguments) {
  const io::Checkpoint original = open_model(arguments);
  const io::Checkpoint other(locate(arguments.other_model, arguments), {.convention = arguments.other_convention});
  const io::Comparison comparison = with_progress_bar("Comparing", [&](const io::ProgressCallback& progress) {
    return io::compare_checkpoints(original, other, {progress}, arguments.context);
  });
  if (comparison.total.non_finite != 0) {
    warn(counted(comparison.total.non_finite, "value") + " NaN or infinite in A or B, and left out of the errors");
  }
  if (arguments.json) return print_as_json(comparison);
  print_as_text(comparison, arguments);
}

}  // namespace mxq::program
