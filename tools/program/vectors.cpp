// mxq vectors: writes test inputs with their expected scales and codes.
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <string>
#include <system_error>
#include <vector>

#include <mxq/dynamic.hpp>
#include <mxq/io/writer.hpp>

#include "commands.hpp"
#include "system.hpp"
#include "terminal.hpp"
#include "test_inputs.hpp"

namespace mxq::program {
namespace {

namespace fs = std::filesystem;

/// The names of all the .hex files that an output folder may get.
constexpr const char* tensor_names[] = {"input", "random_bits", "global_scale", "scales",
                                        "codes", "elements",    "values"};

/// Returns the options of the command line. Throws UsageError if the format cannot use them.
QuantizeOptions options_for(const FormatInfo& format, const Arguments& arguments) {
  QuantizeOptions options{.scale_rule = arguments.scale_rule.value_or(ScaleRule::floor),
                          .rounding = arguments.rounding,
                          .subnormals = arguments.flushes ? Subnormals::flush : Subnormals::keep,
                          .shared_rows = arguments.shared_rows,
                          .recipe = arguments.recipe};
  if (options.rounding == Rounding::stochastic) options.seed = arguments.seed;
  if (format.has_global_scale) options.global_scale = fixed_matrix_scale;
  if (format.is_per_tensor()) options.scale = fixed_matrix_scale;
  try {
    static_cast<void>(mxq::quantize(MatrixView<const float>(), format, options));
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
  return options;
}

io::Metadata settings_of(const Arguments& arguments) {
  return {{"format", arguments.formats.front()},
          {"scale_rule", std::string(mxq::name_of(arguments.scale_rule.value_or(ScaleRule::floor)))},
          {"rounding", std::string(mxq::name_of(arguments.rounding))},
          {"subnormals", std::string(mxq::name_of(arguments.flushes ? Subnormals::flush : Subnormals::keep))},
          {"shared_rows", std::to_string(arguments.shared_rows)},
          {"recipe", std::string(mxq::name_of(arguments.recipe))},
          {"seed", std::to_string(arguments.seed)}};
}

/// Writes one row on each line, below a comment with the tensor's shape and the settings.
void write_hex(const fs::path& path, const io::Tensor& tensor, std::size_t digits, const io::Metadata& settings) {
  std::ofstream file(path, std::ios::binary);
  file << "// " << tensor.name() << ' ' << shape_text(tensor.shape()) << ' ' << io::dtype_name(tensor.dtype());
  for (const auto& [key, value] : settings) file << ' ' << key << '=' << value;
  file << std::hex << std::setfill('0');
  const std::size_t size = io::dtype_bits(tensor.dtype()) / 8;
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &tensor.bytes()[i * size], size);
    file << (i % tensor.shape().back() == 0 ? '\n' : ' ') << std::setw(static_cast<int>(digits)) << bits;
  }
  file << '\n';
  file.close();
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot write " + tensor.name() + ".hex");
}

/// Whether the file starts with the comment that write_hex writes.
bool is_hex_of_vectors(const fs::path& path, const std::string& name) {
  std::string comment;
  std::getline(std::ifstream(path), comment);
  return comment.starts_with("// " + name + " [") && comment.find(" format=") != std::string::npos;
}

void write_hex_folder(const fs::path& folder, const std::vector<io::Tensor>& tensors, const FormatInfo& format,
                      const Arguments& arguments) {
  const auto path_of = [&](const std::string& name) { return folder / (name + ".hex"); };
  for (const char* const name : tensor_names) {
    if (!fs::exists(fs::symlink_status(path_of(name)))) continue;
    const std::string shown = arguments.output + "/" + name + ".hex";
    if (!is_hex_of_vectors(path_of(name), name))
      throw std::runtime_error(shown + " exists, and `mxq vectors` did not write it");
    if (!arguments.force) throw std::runtime_error(shown + " exists; --force replaces it");
  }
  fs::create_directories(folder);
  for (const char* const name : tensor_names) fs::remove(path_of(name));  // No file from other settings may stay.
  for (const io::Tensor& tensor : tensors) {
    const std::size_t bits = tensor.name() == "codes" ? format.storage_bits : io::dtype_bits(tensor.dtype());
    write_hex(path_of(tensor.name()), tensor, (bits + 3) / 4, settings_of(arguments));
  }
}

template <class T>
io::Tensor tensor_of(const char* name, MatrixView<const T> dense) {
  return {name, {dense.rows(), dense.cols()}, std::span(dense.data(), dense.size())};
}

}  // namespace

void run_vectors(const Arguments& arguments) {
  const FormatInfo& format = mxq::format_named(arguments.formats.front());
  const QuantizeOptions options = options_for(format, arguments);
  const auto [input, rows, cols] = make_test_inputs(format, options, arguments.seed, arguments.random_blocks);
  const DynamicMatrix quantized = mxq::quantize(mxq::view(input, rows, cols), format, options);
  const ConstDynamicView matrix = quantized.view();

  std::vector<float> values(input.size());
  mxq::dequantize(matrix, mxq::view(values, rows, cols));
  std::vector<std::uint8_t> codes(input.size());
  std::vector<std::uint16_t> random_bits(input.size());
  for (std::size_t i = 0; i < input.size(); ++i) {
    codes[i] = matrix.code(i / cols, i % cols);
    random_bits[i] = mxq::seeded_bits(arguments.seed, i / cols, i % cols);
  }

  const io::Shape shape{rows, cols};
  std::vector<io::Tensor> tensors = {{"input", shape, input},
                                     format.has_float_scales() ? tensor_of("scales", matrix.scales<float>())
                                                               : tensor_of("scales", matrix.scales<std::uint8_t>()),
                                     {"codes", shape, codes},
                                     tensor_of("elements", matrix.elements()),
                                     {"values", shape, values}};
  if (options.rounding == Rounding::stochastic) tensors.emplace_back("random_bits", shape, random_bits);
  if (format.has_row_scales()) {
    tensors.push_back(tensor_of("global_scale", matrix.global_scales()));
  } else if (format.has_global_scale) {
    tensors.emplace_back("global_scale", io::Shape{1}, std::span(matrix.global_scale_data(), 1));
  }

  if (lower_case(arguments.output).ends_with(".safetensors")) {
    const io::Existing existing = arguments.force ? io::Existing::replace : io::Existing::refuse;
    io::write_safetensors(path_from(arguments.output), tensors,
                          {.existing = existing, .metadata = settings_of(arguments)});
  } else {
    write_hex_folder(path_from(arguments.output), tensors, format, arguments);
  }
  std::cout << "Wrote " << counted(rows, "row") << " of " << cols << " values in " << format.name << " to "
            << io::printable(arguments.output) << '\n';
}

}  // namespace mxq::program
