#include "quantized.hpp"

#include <map>

namespace outside {
namespace {

template <class F>
mxq::QuantizedView<F> typed_view(Matrix& matrix) {
  constexpr const mxq::FormatInfo& info = mxq::format_info<F>;
  const auto elements = mxq::view(matrix.elements, matrix.rows, info.row_bytes(matrix.cols));
  const auto shaped = [&](auto& scales) {
    return mxq::view(scales, info.scale_rows(matrix.rows), info.scale_cols(matrix.cols));
  };
  if constexpr (info.has_float_scales()) {
    return {elements, shaped(matrix.float_scales), matrix.cols};
  } else if constexpr (info.has_row_scales()) {
    return {elements, shaped(matrix.byte_scales), matrix.cols, mxq::view(matrix.row_scales, matrix.rows, 1)};
  } else if constexpr (info.has_global_scale) {
    return {elements, shaped(matrix.byte_scales), matrix.cols, &matrix.global_scale};
  } else {
    return {elements, shaped(matrix.byte_scales), matrix.cols};
  }
}

template <class F>
void quantize_as(const Backend& backend, const mxq::io::Tensor& input, Matrix& matrix,
                 const mxq::QuantizeOptions& options) {
  const auto quantize = [&](auto values) {
    backend ? mxq::quantize_into(values, typed_view<F>(matrix), options, *backend)
            : mxq::reference::quantize_into(values, typed_view<F>(matrix), options);
  };
  input.dtype() == mxq::io::DType::f32 ? quantize(input.matrix<float>()) : quantize(input.matrix<mxq::BFloat16>());
}

template <class F>
Floats dequantize_as(const Backend& backend, Matrix& matrix) {
  Floats values(matrix.rows * matrix.cols);
  const auto output = mxq::view(values, matrix.rows, matrix.cols);
  backend ? mxq::dequantize(typed_view<F>(matrix), output, {}, *backend)
          : mxq::reference::dequantize(typed_view<F>(matrix), output);
  return values;
}

template <class F>
constexpr FormatOps ops_of{mxq::format_info<F>, quantize_as<F>, dequantize_as<F>};

/// The inverse of unpack_bits. Throws if a code does not fit.
Bytes pack_bits(const Bytes& codes, std::size_t bits) {
  Bytes stream(codes.size() * bits / 8);
  for (std::size_t bit = 0; bit < stream.size() * 8; ++bit) {
    stream[bit / 8] |= static_cast<std::uint8_t>((codes[bit / bits] >> bit % bits & 1) << bit % 8);
  }
  if (unpack_bits(stream, bits) != codes) throw std::runtime_error("a recorded code has too many bits");
  return stream;
}

}  // namespace

const FormatOps& format_ops(const std::string& name) {
  static const std::map<std::string, FormatOps> formats = {{"e4m3", ops_of<mxq::MXFP8_E4M3>},
                                                           {"e5m2", ops_of<mxq::MXFP8_E5M2>},
                                                           {"e2m3", ops_of<mxq::MXFP6_E2M3>},
                                                           {"e3m2", ops_of<mxq::MXFP6_E3M2>},
                                                           {"e2m1", ops_of<mxq::MXFP4>},
                                                           {"int8", ops_of<mxq::MXINT8>},
                                                           {"int4", ops_of<mxq::MXINT4>},
                                                           {"nvfp4", ops_of<mxq::NVFP4>},
                                                           {"nvfp4.row", ops_of<mxq::NVFP4_ROW>},
                                                           {"e2m1.ue5m3", ops_of<mxq::NVFP4_UE5M3>},
                                                           {"e2m1.e4m3", ops_of<mxq::NVFP4_E4M3>},
                                                           {"e4m3.row", ops_of<mxq::PerRow<mxq::E4M3>>},
                                                           {"e5m2.row", ops_of<mxq::PerRow<mxq::E5M2>>},
                                                           {"e4m3.tensor", ops_of<mxq::PerTensor<mxq::E4M3>>},
                                                           {"e5m2.tensor", ops_of<mxq::PerTensor<mxq::E5M2>>},
                                                           {"e4m3.tile", ops_of<mxq::PerTile<mxq::E4M3, 128, 128>>}};
  return formats.at(name);
}

Matrix::Matrix(const FormatOps& ops, const mxq::io::Tensor& input)
    : format(&ops), rows(input.shape().at(0)), cols(input.shape().at(1)) {
  constexpr std::uint8_t pattern = 0xA5;
  const std::size_t scale_count = ops.info.scale_rows(rows) * ops.info.scale_cols(cols);
  elements.assign(rows * ops.info.row_bytes(cols), pattern);
  ops.info.has_float_scales() ? float_scales.resize(scale_count) : byte_scales.assign(scale_count, pattern);
  if (ops.info.has_row_scales()) row_scales.resize(rows);
}

Matrix::Matrix(const FormatOps& ops, const mxq::io::Tensor& input, DataFile& file, const std::string& stem)
    : Matrix(ops, input) {
  const Bytes stored = file.bytes(stem + ".elements");
  elements = stored.size() == elements.size() ? stored : pack_bits(stored, ops.info.storage_bits);
  if (ops.info.has_float_scales()) {
    float_scales = file.floats(stem + ".scale");
  } else {
    byte_scales = file.bytes(stem + ".scales");
  }
}

Results Matrix::results() const {
  const mxq::FormatInfo& info = format->info;
  const Floats scales = info.has_float_scales() ? float_scales : Floats(byte_scales.begin(), byte_scales.end());
  if (scales.size() != info.scale_rows(rows) * info.scale_cols(cols)) {
    throw std::runtime_error("the number of recorded scales does not fit the input");
  }
  const auto block_of = [](std::size_t at, std::size_t size) { return size == mxq::whole_axis ? 0 : at / size; };
  Results all = results_of(unpack_bits(elements, info.storage_bits));
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i].scale =
        scales.at(block_of(i / cols, info.block_rows) * info.scale_cols(cols) + block_of(i % cols, info.block_cols));
    all[i].global_scale = info.has_row_scales() ? row_scales.at(i / cols) : global_scale;
  }
  return all;
}

void compare_quantize(Report& report, const Label& label, const FormatOps& format, const mxq::io::Tensor& input,
                      const mxq::QuantizeOptions& options, const Expected& expected) {
  report.compare(label, expected, [&](const Backend& backend) {
    Matrix ours(format, input);
    format.quantize(backend, input, ours, options);
    return ours.results();
  });
}

void compare_dequantize(Report& report, const Label& label, Matrix theirs, const Expected& expected) {
  report.compare(label, expected,
                 [&](const Backend& backend) { return results_of(theirs.format->dequantize(backend, theirs)); });
}

Results round_trip(const Backend& backend, const FormatOps& format, const mxq::io::Tensor& input) {
  Matrix matrix(format, input);
  format.quantize(backend, input, matrix, {});
  return results_of(format.dequantize(backend, matrix));
}

mxq::QuantizeOptions with_scale_rule(const std::string& name) {
  static const std::map<std::string, mxq::ScaleRule> rules = {{"floor", mxq::ScaleRule::floor},
                                                              {"ceil", mxq::ScaleRule::ceil},
                                                              {"even", mxq::ScaleRule::even},
                                                              {"rceil", mxq::ScaleRule::rceil}};
  return {.scale_rule = rules.at(name)};
}

}  // namespace outside
