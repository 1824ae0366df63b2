// Makes small models for the program, and reads back what it wrote.
#pragma once

#include <random>
#include <string>
#include <vector>

#include <mxq/dynamic.hpp>
#include <mxq/io/safetensors.hpp>
#include <nlohmann/json.hpp>

#include "program/shell.hpp"

namespace mxq::test {

using Json = nlohmann::json;
using io::detail::join;

inline std::vector<float> random_values(std::size_t count, unsigned seed = 2) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  // The magnitude grows, so that a chunk's amax is not its matrix's.
  for (std::size_t i = 0; i < count; ++i)
    values[i] = (static_cast<float>(random() % 2001) - 1000) * (1 + static_cast<float>(i) / 1e5F);
  return values;
}

/// Returns a tensor of random values times `factor`. The name is the seed.
inline RawTensor random_tensor(const std::string& name, const io::Shape& shape, float factor = 1) {
  std::vector<float> values =
      random_values(io::detail::extent_product(shape), static_cast<unsigned>(std::hash<std::string>()(name)));
  for (float& value : values) value *= factor;
  return {name, "F32", shape, f32(values)};
}

inline std::vector<float> floats_in(std::string_view bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

/// Returns the values after the library has quantized and dequantized each matrix of a stack as a whole.
inline std::vector<float> rounded(std::vector<float> values, const io::Shape& shape, const FormatInfo& format, int axis,
                                  const QuantizeOptions& options) {
  const std::size_t rows = shape[shape.size() - 2];
  for (std::size_t first = 0; first < values.size(); first += rows * shape.back()) {
    const auto stored = view(&values[first], rows, shape.back());
    const auto matrix = axis == -1 ? stored : stored.transposed();
    fake_quantize(matrix, matrix, format, options);
  }
  return values;
}

/// The same, with the scales that the program chooses by default.
inline std::vector<float> rounded(std::vector<float> values, const io::Shape& shape, const FormatInfo& format,
                                  int axis) {
  QuantizeOptions options;
  if (format.name == "mxfp4") options.scale_rule = ScaleRule::even;
  if (format.name == "nvfp4" || format.name == "nvfp4_e4m3") options.scale_search = ScaleSearch::squared_error;
  return rounded(std::move(values), shape, format, axis, options);
}

inline std::vector<float> rounded(const RawTensor& tensor, std::string_view format, int axis = -1) {
  return rounded(floats_in(tensor.pattern), tensor.shape, format_named(format), axis);
}

inline std::string tensor_bytes(const fs::path& file, const std::string& name) {
  const io::SafetensorsFile opened(file);
  return std::string(io::detail::as_text(opened.at(name).bytes()));
}

class Models : public Program {
 protected:
  /// Writes a model into the folder "in".
  void put_model(const std::vector<RawTensor>& tensors, const std::string& config = "{}",
                 const std::string& metadata = "{}") const {
    folder.put("in/model.safetensors", safetensors_bytes(tensors, metadata));
    folder.put("in/config.json", config);
  }

  /// Returns the file of a model that has a single model.safetensors.
  [[nodiscard]] fs::path file_of(const std::string& model) const { return folder / model / "model.safetensors"; }

  [[nodiscard]] std::vector<float> values_in(const std::string& model, const std::string& name) const {
    return floats_in(tensor_bytes(file_of(model), name));
  }

  [[nodiscard]] std::vector<std::string> tensors_in(const std::string& model) const {
    std::vector<std::string> names;
    for (const io::Tensor& tensor : io::SafetensorsFile(file_of(model)).tensors()) names.push_back(tensor.name());
    return names;
  }

  [[nodiscard]] Json config_in(const std::string& model) const {
    return Json::parse(read_file(folder / model / "config.json"));
  }

  [[nodiscard]] Json formats_in(const std::string& model) const {
    const Json listing = Json::parse(succeed("inspect --json " + model));
    Json formats;
    for (const Json& tensor : listing["tensors"]) formats[tensor["name"].get<std::string>()] = tensor["format"];
    return formats;
  }

  /// Quantizes "in" to "out", and returns what the program warns of.
  std::string quantize_model(const std::string& flags) const {  // NOLINT(modernize-use-nodiscard)
    const Outcome outcome = mxq("quantize in -o out --force " + flags);
    EXPECT_EQ(outcome.code, 0) << flags << ": " << outcome.err;
    return outcome.err;
  }
};

}  // namespace mxq::test
