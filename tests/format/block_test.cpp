// Blocks as values, and the instances of BlockScaled.
#include <array>
#include <bit>
#include <sstream>

#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "support/sweep.hpp"

namespace mxq::test {
namespace {

static_assert(sizeof(Block<MXFP4>) == 17 && sizeof(Block<MXFP6_E2M3>) == 25 && sizeof(Block<NVFP4>) == 9);
static_assert(sizeof(Block<FP8_1x128>) == 132 && std::is_trivially_copyable_v<Block<MXFP4>>);
static_assert(std::is_same_v<MXFP4, BlockScaled<E2M1, 32, E8M0>> &&
              BlockScaled<E4M3, 128, float>::name == FP8_1x128::name);
static_assert(BlockScaled<E2M1, 32, UE5M3, GlobalScale::per_row>::name == "fp4_b32_ue5m3_row");

constexpr auto constant_block = quantize_block<MXFP4>(std::array<float, 32>{12, -1.1F, 5});
static_assert(constant_block.scale == 128 && constant_block.code(1) == 9 && constant_block[2] == 4);
static_assert(dot(constant_block, constant_block) == 161 && constant_block != Block<MXFP4>{});

template <class F>
void expect_blocks_of_a_matrix(Random& random) {
  SCOPED_TRACE(F::name);
  constexpr std::size_t rows = 40, length = F::block_cols;
  const Entry& format = entry_named(F::name);
  const TestMatrix<float> source(rows, 3 * length), decoded(rows, 3 * length);
  fill(source.view(), F::global_scale == GlobalScale::none ? Data::non_finite : Data::extreme, random);
  const TestQuantized stored(format, rows, 3 * length, Order::column_major),
      copied(format, rows, 3 * length, Order::column_major);
  const ScaleRule rule = format.takes_scale_rule ? ScaleRule::mx_v1_1 : ScaleRule::floor;
  format.quantize_into(source.view(), stored.view(), {rule}, {});
  format.dequantize(stored.view(), decoded.view(), {});
  const QuantizedView<F> matrix = stored.view().as<F>();
  for (std::size_t at = 0; at < rows * 3; ++at) {
    const std::size_t row = at / 3, index = at % 3;
    const float global_scale = matrix.global_scale(row);
    const Block<F> block = quantize_block<F>(&source.view()(row, index * length), {rule, global_scale});
    ASSERT_EQ(block, matrix.block(row, index));
    for (std::size_t i = 0; i < length; ++i) {
      ASSERT_EQ(std::bit_cast<std::uint32_t>(block.value(i, global_scale)),
                std::bit_cast<std::uint32_t>(decoded.view()(row, index * length + i)));
    }
    copied.view().as<F>().set_block(row, index, block);
    if (row < matrix.global_scales().rows()) copied.view().global_scales()(row, 0) = global_scale;
  }
  EXPECT_TRUE(copied.equals(stored));
}

TEST(Block, EqualsThatOfAMatrix) {
  Random random(1);
  expect_blocks_of_a_matrix<MXFP6_E3M2>(random);
  expect_blocks_of_a_matrix<MXINT4>(random);
  expect_blocks_of_a_matrix<NVFP4_ROW>(random);
  expect_blocks_of_a_matrix<NVFP4_UE5M3>(random);
  expect_blocks_of_a_matrix<FP8_1x128>(random);
}

TEST(Block, KeepsThePaddingOfARowAndRefusesMisuse) {
  QuantizedMatrix<MXFP4> matrix(1, 34);
  matrix.set_block(0, 1, constant_block);
  const Block<MXFP4> cut = matrix.block(0, 1);
  EXPECT_TRUE(cut[0] == 12 && cut[1] == -1 && cut[2] == 0 && matrix.elements()(0, 17) == 0);
  EXPECT_REFUSED(matrix.block(0, 2), "block: the block is");
  EXPECT_REFUSED(matrix.slice_cols(0, 5).set_block(0, 0, cut), "ends inside this block");
  EXPECT_REFUSED(quantize_block<MXFP4>(std::vector<float>(31)), "31");
  EXPECT_REFUSED(quantize_block<NVFP4>(std::vector<float>(16), {.scale_rule = ScaleRule::even}), "scale_rule is set");
  EXPECT_REFUSED(quantize_block<NVFP4>(std::vector<float>(16), {.global_scale = 0}), "global_scale is 0");
}

TEST(Block, PrintsItsScaleCodesAndValues) {
  std::ostringstream text;
  text << quantize_block<MX<E2M1, 4>>(std::array{12.0, -1.1, 5.0, 0.0}) << ' ' << 10;
  EXPECT_EQ(text.str(), "mxfp4_b4 scale 80 (2), codes 7 9 4 0\n  values 12 -1 4 0 10");
}

TEST(RowScales, MakeEachRowAMatrixOfItsOwn) {
  Random random(2);
  const TestMatrix<float> source(70, 100);
  fill(source.view(), Data::non_finite, random);
  for (const QuantizeOptions& options :
       {QuantizeOptions{}, QuantizeOptions{.recipe = Nvfp4Recipe::four_over_six_mse}}) {
    const DynamicMatrix rows = quantize(source.view(), format_info<NVFP4_ROW>, options);
    for (std::size_t row = 0; row < rows.rows(); ++row) {
      const DynamicMatrix alone = quantize(source.view().slice_rows(row, 1), format_info<NVFP4>, options);
      const ConstDynamicView slice = rows.slice_rows(row, 1);
      ASSERT_TRUE(alone == ConstDynamicView(format_info<NVFP4>, slice.elements(), slice.scales<std::uint8_t>(), 100,
                                            slice.global_scale_data()))
          << row;
    }
    EXPECT_REFUSED(rows.global_scale(), "expected global_scale(row)");
  }
}

}  // namespace
}  // namespace mxq::test
