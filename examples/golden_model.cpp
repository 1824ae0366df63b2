// Check a kernel of your own against the reference, with a tolerance that follows from the data.
#include <cmath>
#include <cstdio>
#include <vector>

#include <mxq/mxq.hpp>

constexpr std::size_t n = 8;
constexpr std::size_t k = 256;

// Stands for your kernel or hardware model: it sees only codes and scale bytes.
float my_dot(const std::vector<float>& x, mxq::QuantizedView<const mxq::MXFP6_E2M3> w, std::size_t row) {
  float sum = 0;
  for (std::size_t i = 0; i < k; ++i) {
    sum += x[i] * mxq::decode<mxq::E2M3>(w.code(row, i)) * mxq::decode<mxq::E8M0>(w.scales()(row, i / 32));
  }
  return sum;
}

int main() {
  std::vector<float> x(k);
  std::vector<float> weights(n * k);
  for (std::size_t i = 0; i < k; ++i) x[i] = std::cos(static_cast<float>(i));
  for (std::size_t i = 0; i < n * k; ++i) weights[i] = std::sin(static_cast<float>(i * i));
  const auto w = mxq::reference::quantize<mxq::MXFP6_E2M3>(mxq::view(weights, n, k));

  std::vector<double> exact(n);
  std::vector<double> magnitude(n);
  mxq::reference::gemm_nt(mxq::view(x, 1, k), w, mxq::view(exact, 1, n));
  mxq::reference::abs_gemm_nt(mxq::view(x, 1, k), w, mxq::view(magnitude, 1, n));

  for (std::size_t row = 0; row < n; ++row) {
    const double error = std::abs(my_dot(x, w, row) - exact[row]);
    const double bound = k * 0x1p-23 * magnitude[row];  // What K float roundings can add up to.
    std::printf("row %zu: error %.1e, bound %.1e\n", row, error, bound);
    if (!(error <= bound)) return 1;
  }
}
