// Quantize and dequantize, on the data where mxq must give exactly the outside results.
#include <utility>

#include "comparisons.hpp"
#include "quantized.hpp"

namespace outside {
namespace {

/// Compares quantize with `theirs`, and dequantize with "<stem>.dequant" if the file has that tensor.
void compare_matrix(Report& report, DataFile& file, const std::string& implementation, const std::string& stem,
                    const mxq::io::Tensor& input, const mxq::QuantizeOptions& options, const Matrix& theirs) {
  const FormatOps& format = *theirs.format;
  compare_quantize(report, label_of(implementation, "quantize", format, stem), format, input, options,
                   {theirs.results()});
  if (!file.has(stem + ".dequant")) return;
  compare_dequantize(report, label_of(implementation, "dequantize", format, stem), theirs,
                     {results_of(file.floats(stem + ".dequant"))});
}

/// `stem` is "<set>.<element>.<scale rule>".
void compare_mx_matrix(Report& report, DataFile& file, const std::string& implementation, const std::string& stem) {
  const mxq::io::Tensor& input = file[field(stem, 0) + ".input"];
  compare_matrix(report, file, implementation, stem, input, with_scale_rule(field(stem, 2)),
                 Matrix(format_ops(field(stem, 1)), input, file, stem));
}

void compare_nvfp4_recipe(Report& report, DataFile& file, const char* op, const std::string& stem,
                          const mxq::io::Tensor& input, const mxq::QuantizeOptions& options) {
  const FormatOps& format = format_ops(stem.ends_with("per_row") ? "nvfp4.row" : "nvfp4");
  Matrix theirs(format, input, file, stem);
  // The file has no global scales, so they come from TransformerEngine's formula: amax over the largest element, 6,
  // times the largest block scale, which is 448, or 256 under four over six.
  const float largest_scale = options.recipe == mxq::Nvfp4Recipe::transformer_engine ? 448.0F : 256.0F;
  theirs.global_scale = mxq::amax(input.matrix<mxq::BFloat16>()) / (6 * largest_scale);
  for (std::size_t row = 0; row < theirs.row_scales.size(); ++row) {
    const float amax = mxq::amax(input.matrix<mxq::BFloat16>().slice_rows(row, 1));
    theirs.row_scales[row] = amax == 0 ? 1 : amax / (6 * largest_scale);
  }
  compare_quantize(report, label_of(transformer_engine_python, op, format, stem), format, input, options,
                   {theirs.results()});
}

/// TransformerEngine rotates the transposed matrix in groups of 16 values, with a fixed pattern of signs.
void compare_hadamard(Report& report, DataFile& file, const std::string& set) {
  constexpr mxq::HadamardOptions options{16, 0xD7E8};
  const auto input = file[set + ".input"].matrix<mxq::BFloat16>().transposed();
  const std::string tensor = set + ".te.hadamard.rotated";
  report.compare({transformer_engine_python, "Hadamard transform", "bfloat16", tensor},
                 {results_of(file.floats(tensor))}, [&](const Backend& backend) {
                   std::vector<mxq::BFloat16> rotated(input.size());
                   const auto output = mxq::view(rotated, input.rows(), input.cols());
                   backend ? mxq::hadamard(input, output, options, *backend)
                           : mxq::reference::hadamard(input, output, options);
                   return results_of(Floats(rotated.begin(), rotated.end()));
                 });
}

/// torchao stores the scale of a 32 x 32 block once, and mxq repeats it in each of the block's rows.
void compare_mxfp8_square_blocks(Report& report, DataFile& file, const std::string& set) {
  constexpr std::size_t side = 32;
  const FormatOps& format = format_ops("e4m3");
  const mxq::io::Tensor& input = file[set + ".input"];
  Matrix theirs(format, input, file, set + ".tile32");
  const std::size_t scale_cols = theirs.cols / side;
  const Bytes one_per_block = std::exchange(theirs.byte_scales, Bytes(theirs.rows * scale_cols));
  for (std::size_t i = 0; i < theirs.byte_scales.size(); ++i) {
    theirs.byte_scales[i] = one_per_block.at(i / scale_cols / side * scale_cols + i % scale_cols);
  }
  compare_quantize(report, label_of(torchao_0_18, "quantize in 32 x 32 blocks", format, set + ".tile32"), format, input,
                   {.shared_rows = side}, {theirs.results()});
}

}  // namespace

void compare_mx_blocks(Report& report, DataFile& file) {
  for (const std::string& stem : file.stems(".scales")) {
    compare_mx_matrix(report, file, file.with_version(stem.starts_with("tiny") ? "gfloat" : "torchao"), stem);
  }
}

void compare_collected_mx_blocks(Report& report, DataFile& file) {
  for (const std::string& stem : file.stems(".scales")) compare_mx_matrix(report, file, torchao_unversioned, stem);
  for (const std::string& stem : file.stems(".packed6")) compare_fp6_packing(report, file, stem);
}

void compare_nvfp4(Report& report, DataFile& file) {
  const std::string torchao = file.with_version("torchao");
  const FormatOps& format = format_ops("nvfp4");
  for (const std::string& stem : file.stems(".dequant")) {  // "<set>.<one_level or two_level>"
    const mxq::io::Tensor& input = file[field(stem, 0) + ".input"];
    Matrix theirs(format, input, file, stem);
    if (stem.ends_with("two_level")) {
      theirs.global_scale = file.floats(stem + ".global_scale").at(0);
      compare_quantize(report, label_of(torchao, "quantize, finding the global scale", format, stem), format, input, {},
                       {theirs.results()});
    }
    compare_matrix(report, file, torchao, stem, input, {.global_scale = theirs.global_scale}, theirs);
  }
}

void compare_one_level_scales(Report& report, DataFile& file) {
  const std::string torch = file.with_version("torch");
  report.compare({torch, "encode", "ue5m3", "cast.codes"}, {results_of(file.bytes("cast.codes"))},
                 [&](const Backend& backend) {
                   const Floats values = file.floats("cast.input");
                   Bytes codes(values.size());
                   mxq::encode_into<mxq::UE5M3>(values, codes, {}, backend.value_or(mxq::Context{}));
                   return results_of(codes);
                 });
  for (const std::string& scale : file.stems(".scales")) {
    compare_matrix(report, file, torch, scale, file["input"], {},
                   Matrix(format_ops("e2m1." + scale), file["input"], file, scale));
  }
}

void compare_scaled_fp8(Report& report, DataFile& file) {
  const auto compare = [&](const std::string& stem, const std::string& format, const mxq::io::Tensor& input) {
    compare_matrix(report, file, file.with_version("torchao"), stem, input, {},
                   Matrix(format_ops(format), input, file, stem));
  };
  for (const std::string& stem : file.stems(".dequant")) {  // "div.<element>.<row or tensor>"
    compare(stem, field(stem, 1) + "." + field(stem, 2), file["input"]);
  }
  compare("block", "e4m3.tile", file["block.input"]);
}

void compare_training_recipes(Report& report, DataFile& file) {
  using mxq::Nvfp4Recipe;
  for (const std::string& set : file.stems(".te.plain.scales")) {
    const auto compare = [&](const char* op, const char* recipe, const char* input,
                             const mxq::QuantizeOptions& options) {
      compare_nvfp4_recipe(report, file, op, set + ".te." + recipe, file[set + input], options);
    };
    compare("quantize", "plain", ".input", {.recipe = Nvfp4Recipe::transformer_engine});
    compare("quantize", "hadamard", ".te.hadamard.rotated", {.recipe = Nvfp4Recipe::transformer_engine});
    compare("quantize in 16 x 16 blocks", "tile16", ".input",
            {.shared_rows = 16, .recipe = Nvfp4Recipe::transformer_engine});
    compare("quantize with a global scale for each row", "per_row", ".input",
            {.recipe = Nvfp4Recipe::transformer_engine});
    const char* const four_over_six = "quantize with four over six";
    compare(four_over_six, "four_six_mae", ".input", {.recipe = Nvfp4Recipe::four_over_six_mae});
    compare(four_over_six, "four_six_mse", ".input", {.recipe = Nvfp4Recipe::four_over_six_mse});
    compare(four_over_six, "four_six_mae_tile16", ".input",
            {.shared_rows = 16, .recipe = Nvfp4Recipe::four_over_six_mae});
    compare_hadamard(report, file, set);
    compare_mxfp8_square_blocks(report, file, set);
  }
}

}  // namespace outside
