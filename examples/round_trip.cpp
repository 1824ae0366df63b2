// Quantize a matrix in every format, and see what each costs in bits and in error.
#include <cstdio>
#include <random>
#include <vector>

#include <mxq/mxq.hpp>

int main() {
  const std::size_t rows = 64;
  const std::size_t cols = 1024;
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * cols);
  for (float& value : values) value = normal(random);
  const auto source = mxq::view(values, rows, cols);

  mxq::for_each_format([&]<class F>(F /*format*/) {
    const mxq::ErrorStats error = mxq::error_stats(source, mxq::quantize<F>(source));
    std::printf("%-14s %.2f bits  %4.1f dB  %.2f%% clipped\n", F::name.data(), F::bits_per_value, error.snr_db(),
                100 * error.clipped_share());
  });
}
