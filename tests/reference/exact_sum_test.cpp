// dot, and the reference GEMM with the exact accumulator.
#include <array>
#include <cmath>

#include <mxq/mxq.hpp>

#include "support/support.hpp"

namespace mxq::test {
namespace {

__extension__ using Numerator = __int128;

TEST(Dot, KeepsWhatCancellationLeaves) {
  const std::array<float, 32> a{57344, 0x1p-16F, -57344}, b{57344, 0x1p-16F, 57344};
  EXPECT_EQ(dot(quantize_block<MXFP8_E5M2>(a), quantize_block<MXFP8_E5M2>(b)), 0x1p-32);
  const auto left = reference::quantize<MXFP8_E5M2>(view(a, 1, 32));
  const auto right = reference::quantize<MXFP8_E5M2>(view(b, 1, 32));
  EXPECT_EQ(dot(left, right), 0x1p-32);
  float found = 0;
  reference::gemm_nt(left, right, view(&found, 1, 1), {}, exact_accumulator);
  EXPECT_EQ(found, 0x1p-32F);
}

// Every product is a multiple of 2^-32 below 2^72, so the sum is a fraction whose numerator fits 128 bits. The compiler
// rounds that to nearest when it converts it.
TEST(Dot, IsTheExactFractionRoundedOnce) {
  Random random(1);
  QuantizedMatrix<MXFP8_E5M2> rows(2, 96);
  for (int trial = 0; trial < 300; ++trial) {
    Numerator total = 0;
    for (std::size_t index = 0; index < 3; ++index) {
      Block<MXFP8_E5M2> blocks[2];
      for (std::size_t row = 0; row < 2; ++row) {
        blocks[row].scale = static_cast<std::uint8_t>(127 + random() % 21);
        for (std::size_t i = 0; i < 32; ++i)
          blocks[row].set_code(i, static_cast<std::uint8_t>(random() % 0x7C | (random() & 0x80)));
        rows.set_block(row, index, blocks[row]);
      }
      Numerator sum = 0;
      for (std::size_t i = 0; i < 32; ++i) sum += static_cast<Numerator>(double{blocks[0][i]} * blocks[1][i] * 0x1p32);
      ASSERT_EQ(dot(blocks[0], blocks[1]), static_cast<double>(sum) * 0x1p-32);
      total += sum;
    }
    ASSERT_EQ(dot(rows.slice_rows(0, 1), rows.slice_rows(1, 1)), static_cast<double>(total) * 0x1p-32);
    float narrow = 0;
    reference::gemm_nt(rows.slice_rows(0, 1), rows.slice_rows(1, 1), view(&narrow, 1, 1), {}, exact_accumulator);
    ASSERT_EQ(narrow, static_cast<float>(total) * 0x1p-32F);
  }
}

TEST(Dot, SpansEveryScaleAndPassesOnSpecialValues) {
  Block<MXFP8_E5M2> a{254, {0x7B}};
  Block<MXFP4> b{254, {0x07}};
  EXPECT_EQ(dot(a, b), 57344 * 6 * 0x1p254);
  a = {0, {0x01}}, b = {0, {0x09}};
  EXPECT_EQ(dot(a, b), -0x1p-271);
  a.set_code(0, 0x7C);
  EXPECT_EQ(dot(a, b), -infinity);
  a.set_code(1, 0x7C);  // Infinity times zero.
  EXPECT_TRUE(std::isnan(dot(a, b)));
  EXPECT_TRUE(std::isnan(dot(Block<MXFP4>{255, {}}, b)));
  const QuantizedMatrix<MXFP4> two(2, 32), wide(1, 64);
  EXPECT_REFUSED(dot(two, two), "dot: a has shape");
  EXPECT_REFUSED(dot(two.slice_rows(0, 1), wide), "dot: b has shape");
}

TEST(ExactAccumulator, AddsTheBiasAndTheOutputBeforeItRounds) {
  const std::vector<double> a{0x1p200, 1, -0x1p200, 0x1p-300}, b{1, 1, 1, 1};
  const std::vector<float> bias{0x1p-8F};
  BFloat16 sum(0);
  reference::gemm_nn(view(a, 1, 4), view(b, 4, 1), view(&sum, 1, 1), {.bias = bias}, exact_accumulator);
  EXPECT_EQ(sum, 1 + 0x1p-7F);  // Just above a tie.
  double rest = -1;
  reference::gemm_nt(view(a, 1, 4), view(b, 1, 4), view(&rest, 1, 1), {.output = Output::accumulate},
                     exact_accumulator);
  EXPECT_EQ(rest, 0x1p-300);
}

}  // namespace
}  // namespace mxq::test
