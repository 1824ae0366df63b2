// mxq inspect: what a checkpoint holds.
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "model.hpp"
#include "system.hpp"
#include "table.hpp"
#include "terminal.hpp"

namespace mxq::program {
namespace {

using Json = nlohmann::json;

struct Total {
  std::size_t tensors = 0;
  std::size_t values = 0;
  std::size_t bytes = 0;

  void add(const io::Weight& weight) {
    ++tensors;
    values += weight.size();
    bytes += weight.stored_bytes();
  }

  [[nodiscard]] Json json() const {
    return {{"tensors", tensors},
            {"values", values},
            {"bytes", bytes},
            {"bits_per_weight", bits_per_weight(bytes, values)}};
  }

  [[nodiscard]] TableRow row(std::string_view label) const {
    return {std::string(label), std::to_string(tensors), std::to_string(values), byte_count(bytes),
            number("%.3f", bits_per_weight(bytes, values))};
  }
};

Json describe(const io::Weight& weight) {
  Json entry = {
      {"name", weight.name()},          {"shape", weight.shape()},
      {"format", weight.format()},      {"quantized", !weight.is_plain()},
      {"bytes", weight.stored_bytes()}, {"bits_per_weight", bits_per_weight(weight.stored_bytes(), weight.size())}};
  if (!weight.fault().empty()) entry["fault"] = weight.fault();
  if (weight.is_plain()) return entry;
  entry["convention"] = io::convention_name(weight.convention());
  entry["axis"] = static_cast<int>(weight.axis());
  for (const io::Tensor& tensor : weight.tensors()) entry["stored_as"].push_back(tensor.name());
  return entry;
}

TableRow row_of(const io::Weight& weight) {
  return {weight.name(),
          shape_text(weight.shape()),
          std::string(weight.format()) + (weight.axis() == io::Axis::last ? "" : ", axis -2"),
          std::string(weight.is_plain() ? "" : io::convention_name(weight.convention())),
          byte_count(weight.stored_bytes()),
          number("%.3f", bits_per_weight(weight.stored_bytes(), weight.size()))};
}

void print_listing(const io::Checkpoint& model, const Arguments& arguments) {
  Total total;
  std::map<std::string_view, Total> by_format;
  for (const io::Weight& weight : model.weights()) {
    total.add(weight);
    by_format[weight.format()].add(weight);
  }

  if (arguments.json) {
    Json document = {
        {"tensors", Json::array()}, {"formats", Json::object()}, {"total", total.json()}, {"faults", model.faults()}};
    for (const io::Weight& weight : model.weights()) document["tensors"].push_back(describe(weight));
    for (const auto& [format, sum] : by_format) document["formats"][std::string(format)] = sum.json();
    return print_json(document);
  }
  std::vector<TableRow> rows = {{"tensor", "shape", "format", "convention", "size", "bits/weight"}};
  for (const io::Weight& weight : model.weights()) rows.push_back(row_of(weight));
  print_table(rows, "llllrr");
  rows = {{}, {"format", "tensors", "weights", "size", "bits/weight"}};
  for (const auto& [format, sum] : by_format) rows.push_back(sum.row(format));
  rows.push_back(total.row("total"));
  print_table(rows, "lrrrr");
  const std::vector<std::string> faults = model.faults();
  if (!faults.empty()) std::cout << "\nNot understood, so that this model cannot be converted:\n";
  for (const std::string& fault : faults) std::cout << "  " << io::printable(fault) << '\n';
}

}  // namespace

void run_inspect(const Arguments& arguments) {
  const io::Checkpoint model(locate(arguments.model, arguments), {arguments.convention, io::Damage::list});
  print_listing(model, arguments);
  if (!model.faults().empty()) open_model(arguments);  // After the listing, this throws if the model is damaged.
}

}  // namespace mxq::program
