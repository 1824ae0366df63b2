// Other libraries' versions of our jobs. Each adds nothing where CMake did not find its library.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "harness.hpp"

namespace mxq::bench {

/// ggml's MXFP4, from and to as many floats as `values` has.
void add_ggml_quantize(std::vector<Rival>& rivals, const std::vector<float>& values);
void add_ggml_dequantize(std::vector<Rival>& rivals, const std::vector<float>& values);

/// y[m, n] = x[m, k] * transpose(w[n, k]), all dense and row-major.
struct FloatProduct {
  const float* x;
  const float* w;
  float* y;
  std::size_t m, n, k;
};

/// Built with -O3 -march=native.
void eigen_gemv(const FloatProduct& product);

/// Names the kernel that OpenBLAS chose, which an old release gets wrong on a new CPU.
const char* openblas_version();

/// These are empty where the library is missing. Both run on one thread.
std::function<void()> openblas_sgemm(const FloatProduct& product);
/// Quantizes the weights to MXFP4 and repacks them now; each run quantizes the activations to Q8_0 and multiplies.
std::function<void()> ggml_mxfp4_product(const FloatProduct& product);

}  // namespace mxq::bench
