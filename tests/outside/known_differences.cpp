// Quantize and dequantize, on the data where an outside implementation and mxq differ by design. Each difference has a
// rule that says where it may occur and what mxq must give there. In the report, a reason follows the implementation's
// name.
#include <cmath>
#include <limits>

#include "comparisons.hpp"
#include "quantized.hpp"

namespace outside {
namespace {

constexpr std::size_t block_size = 32;
constexpr float nan_scale = 255;

// mx_special has one block in each row. These are the rows on which the implementations disagree.
struct Rows {
  std::size_t first, last;

  [[nodiscard]] std::size_t begin_index() const { return first * block_size; }
  [[nodiscard]] std::size_t end_index() const { return (last + 1) * block_size; }
};
constexpr Rows non_finite_rows{3, 7};
constexpr Rows largest_float_rows{15, 16};

/// mxq's rule for a block with NaN or infinity is the NaN scale over zero codes.
constexpr Result non_finite_block{0, nan_scale, 1};

void amend_to_symmetric_int8(Expected& expected) {
  constexpr double minus_128 = 0x80;
  constexpr double minus_127 = 0x81;
  for (std::size_t i = 0; i < expected.results.size(); ++i) {
    Result ours = expected.results[i];
    if (ours.number == minus_128) ours.number = minus_127;
    expected.amend(i, ours, "emits -128 in MXINT8; mxq is symmetric and stops at -127");
  }
}

/// A value that a round trip through mxq and one through the outside implementation change differently.
struct Difference {
  double input, block_amax, ours, theirs;
};

struct KnownCause {
  const char* reason;
  bool (*explains)(const Difference&);
};

/// A float logarithm rounds up to the next integer within a few ulps below a power of two.
constexpr KnownCause float_logarithm{
    "takes the scale from a float log2, which rounds up just below a power of two; mxq is exact",
    [](const Difference& at) {
      int exponent = 0;
      return std::frexp(at.block_amax, &exponent) >= 1 - 0x1p-22;
    }};

constexpr KnownCause tie_toward_zero{
    "rounds ties toward zero; mxq rounds them to the even code", [](const Difference& at) {
      return at.ours + at.theirs == 2 * at.input && std::abs(at.theirs) < std::abs(at.ours);
    }};

/// For implementations of which only the values after a round trip are recorded. `cause` must explain exactly `count`
/// differences. Apart from these, only the sign of a zero may differ.
void compare_round_trip(Report& report, const Label& label, const FormatOps& format, const mxq::io::Tensor& input,
                        Expected expected, const KnownCause& cause, std::size_t count) {
  const auto values = input.values<float>();
  const Results ours = round_trip(reference_backend, format, input);
  std::size_t explained = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const Result theirs = expected.results.at(i);
    if (is_identical(ours[i], theirs)) continue;
    const float block_amax = mxq::amax(mxq::view(&values[i / block_size * block_size], 1, block_size));
    const bool are_zeros = ours[i].number == 0 && theirs.number == 0;
    if (are_zeros && std::signbit(ours[i].number)) {
      expected.amend(i, ours[i], "gives +0 where mxq keeps the sign and gives -0");
    } else if (are_zeros && format.info.has_integer_elements) {
      expected.amend(i, ours[i], "gives -0 in MXINT8, which has no code for -0; mxq gives +0");
    } else if (cause.explains({values[i], block_amax, ours[i].number, theirs.number})) {
      expected.amend(i, ours[i], cause.reason);
      ++explained;
    }
  }
  report.require(explained == count, label.implementation + ", " + label.tensor + ": " + std::to_string(explained) +
                                         " values differ for the known reason, expected " + std::to_string(count));
  report.compare(label, expected, [&](const Backend& backend) { return round_trip(backend, format, input); });
}

void compare_mxint8_with_gfloat(Report& report, DataFile& file, const std::string& implementation) {
  const FormatOps& format = format_ops("int8");
  for (const std::string& set : file.stems(".scales")) {
    const mxq::io::Tensor& input = file[set + ".input"];
    Expected expected{Matrix(format, input, file, set).results()};
    amend_to_symmetric_int8(expected);
    compare_quantize(report, label_of(implementation, "quantize", format, set), format, input, {}, expected);
  }
}

void compare_special_with_torchao(Report& report, DataFile& file, const std::string& stem, const FormatOps& format) {
  const mxq::io::Tensor& input = file["input"];
  const Matrix theirs(format, input, file, stem);
  compare_dequantize(report, label_of(torchao_0_19, "dequantize special values", format, stem), theirs,
                     {results_of(file.floats(stem + ".dequant"))});

  Expected expected{theirs.results()};
  for (std::size_t i = non_finite_rows.begin_index(); i < non_finite_rows.end_index(); ++i) {
    if (expected.results.at(i).scale != nan_scale) continue;  // Only the codes may differ.
    expected.amend(i, non_finite_block, "leaves arbitrary codes under the NaN scale; mxq writes zeros");
  }
  if (stem.ends_with("even")) {
    const Results ceil = Matrix(format, input, file, "torchao." + field(stem, 1) + ".ceil").results();
    for (std::size_t i = largest_float_rows.begin_index(); i < largest_float_rows.end_index(); ++i) {
      expected.amend(i, ceil.at(i), "gives the largest float the NaN scale under the rule even; mxq rounds up");
    }
  }
  compare_quantize(report, label_of(torchao_0_19, "quantize special values", format, stem), format, input,
                   with_scale_rule(field(stem, 2)), expected);
}

void compare_special_with_gfloat(Report& report, DataFile& file, const std::string& stem, const FormatOps& format) {
  const mxq::io::Tensor& input = file["input"];
  Matrix theirs(format, input, file, stem);
  Expected codes{theirs.results()};
  Expected values{results_of(file.floats(stem + ".dequant"))};
  const Bytes has_result = file.bytes(stem + ".ok");
  for (std::size_t i = non_finite_rows.begin_index(); i < non_finite_rows.end_index(); ++i) {
    if (has_result.at(i / block_size) != 0) {
      codes.amend(i, non_finite_block, "encodes blocks with NaN or infinity; mxq writes the NaN scale over zeros");
      continue;
    }
    const char* const reason = "has no result for a NaN if the element has no NaN code; mxq writes the NaN scale";
    codes.supply(i, non_finite_block, reason);
    values.supply(i, {std::numeric_limits<double>::quiet_NaN()}, reason);
    theirs.byte_scales.at(i / block_size) = static_cast<std::uint8_t>(nan_scale);
  }
  if (stem.ends_with("int8")) amend_to_symmetric_int8(codes);
  compare_dequantize(report, label_of(gfloat, "dequantize special values", format, stem), theirs, values);
  compare_quantize(report, label_of(gfloat, "quantize special values", format, stem), format, input, {}, codes);
}

void compare_special_with_microxcaling(Report& report, DataFile& file, const std::string& stem,
                                       const FormatOps& format) {
  const mxq::io::Tensor& input = file["input"];
  Expected expected{results_of(file.floats(stem + ".dequant"))};
  // These rows take mxq's reference as the expectation. The comparisons with torchao and gfloat check that reference.
  const Results ours = round_trip(reference_backend, format, input);
  for (std::size_t i = largest_float_rows.begin_index(); i < largest_float_rows.end_index(); ++i) {
    expected.amend(i, ours.at(i), "differs in blocks with the largest float, which it takes to infinity");
  }
  // The logarithm also rounds the largest subnormal up, and only MXINT8's scale is high enough to show that.
  compare_round_trip(report, label_of(microxcaling, "round trip of special values", format, stem), format, input,
                     expected, float_logarithm, stem.ends_with("int8") ? 14 : 0);
}

}  // namespace

void compare_mxint8(Report& report, DataFile& file) {
  compare_mxint8_with_gfloat(report, file, file.with_version("gfloat"));
}

void compare_collected_mxint8(Report& report, DataFile& file) {
  compare_mxint8_with_gfloat(report, file, gfloat);
  const FormatOps& format = format_ops("int8");
  for (const std::string& set : file.stems(".scales")) {
    const std::string tensor = set + ".dequant_microxcaling";
    compare_round_trip(report, label_of(microxcaling, "round trip", format, tensor), format, file[set + ".input"],
                       {results_of(file.floats(tensor))}, float_logarithm, set == "edges" ? 127 : 0);
  }
}

void compare_mxint4(Report& report, DataFile& file) {
  const FormatOps& format = format_ops("int4");
  for (const std::string& set : file.stems(".input")) {
    compare_round_trip(report, label_of(microxcaling, "round trip", format, set + ".dequant"), format,
                       file[set + ".input"], {results_of(file.floats(set + ".dequant"))}, float_logarithm, 0);
  }
}

void compare_special_blocks(Report& report, DataFile& file) {
  for (const std::string& stem : file.stems(".dequant")) {  // "<implementation>.<element>[.<scale rule>]"
    const FormatOps& format = format_ops(field(stem, 1));
    if (stem.starts_with("torchao")) {
      compare_special_with_torchao(report, file, stem, format);
    } else if (stem.starts_with("gfloat")) {
      compare_special_with_gfloat(report, file, stem, format);
    } else {
      compare_special_with_microxcaling(report, file, stem, format);
    }
  }
}

void compare_ggml_blocks(Report& report, DataFile& file) {
  const FormatOps& format = format_ops("e2m1");
  const auto compare = [&](const std::string& set, const KnownCause& cause, std::size_t count) {
    const std::string tensor = set + ".mxfp4.dequant";
    compare_round_trip(report, label_of(ggml, "round trip", format, tensor), format, file[set + ".input"],
                       {results_of(file.floats(tensor))}, cause, count);
  };
  compare("gaussian", float_logarithm, 0);
  compare("wide", float_logarithm, 0);
  compare("edges", float_logarithm, 61);
  compare("ties", tie_toward_zero, 22);
  // The tests of the GGUF reader decode ggml's own blocks, so these tensors only need to be marked as read.
  for (const std::string& stem : file.stems(".blocks")) {
    for (const char* const part : {".blocks", ".dequant"}) file[stem + part];
  }
}

}  // namespace outside
