#include <mxq/mxq.hpp>

#include <cstdio>
#include <vector>

// NOLINTNEXTLINE(bugprone-exception-escape)
int main() {
  const std::vector<float> weights(32, 5.0F);  // A tie in MXFP4, between 4 and 6.
  std::vector<float> restored(32);
  mxq::dequantize(mxq::quantize<mxq::MXFP4>(mxq::view(weights, 1, 32)), mxq::view(restored, 1, 32));
  std::printf("5 becomes %g\n", restored.back());
}
