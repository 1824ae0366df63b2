// Defines a new format in five lines, and compares its error with that of MXFP4, which has the same size.
#include <cstdio>
#include <random>
#include <vector>

#include <mxq/mxq.hpp>

using Int4Blocks = mxq::BlockScaled<  //
    mxq::FixedPoint<0, 4>,            // The element: an integer from -7 to 7.
    32,                               // The values in a block.
    mxq::UE5M3,                       // The scale of a block: a float of one byte, without a sign.
    mxq::GlobalScale::none>;          // No second scale for the matrix, or for each row.

template <class F>
double print_snr(mxq::MatrixView<const float> weights) {
  const double snr = mxq::error_stats(weights, mxq::quantize<F>(weights)).snr_db();
  std::printf("%-16s %.2f bits per value, SNR %.1f dB\n", F::name.data(), F::bits_per_value, snr);
  return snr;
}

int main() {
  std::mt19937 engine(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> weights(256 * 1024);
  for (float& weight : weights) weight = normal(engine);

  const double ours = print_snr<Int4Blocks>(mxq::view(weights, 256, 1024));
  const double theirs = print_snr<mxq::MXFP4>(mxq::view(weights, 256, 1024));
  return ours > theirs ? 0 : 1;  // Without outliers, even steps and a finer scale win.
}
