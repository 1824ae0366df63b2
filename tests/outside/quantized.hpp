// Quantized matrices of any format as plain data, and the comparisons of quantize and dequantize on them.
#pragma once

#include <cstddef>
#include <string>

#include "data_file.hpp"
#include "report.hpp"

namespace outside {

struct Matrix;

/// A format's traits and its typed calls, for choosing the format at run time. This compiles only the formats and ops
/// that are compared, and includes formats that <mxq/dynamic.hpp> does not have.
struct FormatOps {
  mxq::FormatInfo info;
  /// `input` holds float or bfloat16 values.
  void (*quantize)(const Backend&, const mxq::io::Tensor& input, Matrix&, const mxq::QuantizeOptions&);
  Floats (*dequantize)(const Backend&, Matrix&);
};

/// Finds a format as the data files name it: "nvfp4", an MX format's element such as "e2m1", or FP8 such as "e4m3.row".
const FormatOps& format_ops(const std::string& name);

/// A dense quantized matrix whose rows need no padding.
struct Matrix {
  /// Has the shape of `input`. The bytes start as a pattern, to show any byte that quantize does not write.
  Matrix(const FormatOps& ops, const mxq::io::Tensor& input);

  /// Reads "<stem>.elements", which may be packed, and either "<stem>.scales" or the floats of "<stem>.scale".
  Matrix(const FormatOps& ops, const mxq::io::Tensor& input, DataFile& file, const std::string& stem);

  /// The codes in row-major order, each with its scales.
  [[nodiscard]] Results results() const;

  const FormatOps* format;
  std::size_t rows, cols;
  Bytes elements;
  Bytes byte_scales;    ///< Empty if the format has float scales.
  Floats float_scales;  ///< Empty if it has byte scales.
  float global_scale = 1;
  Floats row_scales;  ///< In place of the global scale, if each row has its own.
};

/// Compares mxq's quantization of `input` with `expected`.
void compare_quantize(Report& report, const Label& label, const FormatOps& format, const mxq::io::Tensor& input,
                      const mxq::QuantizeOptions& options, const Expected& expected);

/// Compares mxq's dequantization of the outside implementation's matrix with `expected`.
void compare_dequantize(Report& report, const Label& label, Matrix theirs, const Expected& expected);

/// Quantizes with the default options, and dequantizes.
Results round_trip(const Backend& backend, const FormatOps& format, const mxq::io::Tensor& input);

mxq::QuantizeOptions with_scale_rule(const std::string& name);

inline Label label_of(const std::string& implementation, const std::string& op, const FormatOps& format,
                      const std::string& tensor) {
  return {implementation, op, std::string(format.info.name), tensor};
}

}  // namespace outside
