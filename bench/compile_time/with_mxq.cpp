#include <mxq/mxq.hpp>

void quantize_and_multiply(mxq::MatrixView<const float> x, mxq::MatrixView<float> weights, mxq::MatrixView<float> y) {
  const auto quantized = mxq::quantize<mxq::MXFP4>(weights);
  mxq::dequantize(quantized, weights);
  mxq::gemm_nt(x, quantized, y);
}
