// A linear layer on Eigen matrices whose weights are stored in MXFP4.
#include <mxq/eigen.hpp>

#include <cstdio>

int main() {
  const Eigen::MatrixXf weights = Eigen::MatrixXf::Random(256, 512);  // [outputs, inputs]
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(8, 512);

  const auto quantized = mxq::quantize<mxq::MXFP4>(weights);
  const Eigen::MatrixXf y = mxq::gemm_nt(x, quantized);  // x * weights.transpose(), straight from the packed codes

  const Eigen::MatrixXf exact = x.lazyProduct(weights.transpose());
  const float error = (y - exact).norm() / exact.norm();
  std::printf("%.2f bits per weight, relative error %.3f\n", mxq::MXFP4::bits_per_value, error);
  return error < 0.2F ? 0 : 1;
}
