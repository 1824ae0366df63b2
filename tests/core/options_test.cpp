// One struct holds the options of several ops, and the ops take matrices of any adapted type.
#include <mxq/compare.hpp>
#include <mxq/mxq.hpp>

#include "support/support.hpp"

namespace mxq::test {
namespace {

/// Another library's matrix, which is column-major.
struct ForeignMatrix {
  std::size_t height, width;
  std::vector<float> columns;
};

}  // namespace
}  // namespace mxq::test

template <>
struct mxq::MatrixAdapter<mxq::test::ForeignMatrix> {
  static auto view(auto& matrix) { return mxq::view(matrix.columns, matrix.width, matrix.height).transposed(); }
};

namespace mxq::test {
namespace {

TEST(Adapters, LetEveryOpTakeAnotherLibrarysMatrix) {
  const ForeignMatrix source{3, 64, gaussian(3 * 64)};
  const auto values = view(source.columns, 64, 3).transposed();
  const auto matrix = quantize<MXFP4>(source);
  EXPECT_EQ(matrix, reference::quantize<MXFP4>(values));

  ForeignMatrix y{3, 3, std::vector<float>(9)};
  std::vector<float> expected(9);
  gemm_nt(source, matrix, y);
  gemm_nt(values, matrix, view(expected, 3, 3).transposed());
  EXPECT_EQ(y.columns, expected);
}

TEST(Options, QuantizeBothTakesTheOptionsOfQuantize) {
  const std::vector<float> values = gaussian(32 * 48);
  const auto source = view(values, 32, 48);
  const QuantizeOptions options{.recipe = Nvfp4Recipe::transformer_engine, .matrix_amax = 40.0F};
  const auto pair = quantize_both<NVFP4>(source, options);
  EXPECT_EQ(pair.rowwise, reference::quantize<NVFP4>(source, options));
  EXPECT_EQ(pair.columnwise, reference::quantize<NVFP4>(source.transposed(), options));
  EXPECT_NE(pair.rowwise, reference::quantize<NVFP4>(source, {.recipe = options.recipe}));
}

TEST(Options, OfAnotherOpAreRefused) {
  const std::vector<float> values = gaussian(64);
  std::vector<float> faked(64);
  for (const std::size_t rows : {1U, 2U}) {  // One row has a path of its own.
    const auto source = view(values, rows, 64 / rows);
    const QuantizeOptions options{.layout = PairLayout::transformer_engine};
    EXPECT_REFUSED(quantize<MXFP4>(source, options), "only in quantize_both");
    EXPECT_REFUSED(fake_quantize<MXFP4>(source, view(faked, rows, 64 / rows), options), "only in quantize_both");
  }
}

TEST(Options, EnumeratorsHaveTheirNames) {
  static_assert(name_of(ScaleRule::rceil) == "rceil" && name_of(static_cast<Rounding>(99)).empty());
  const auto expect_complete = []<class Enum>(Enum last) {
    ASSERT_EQ(std::size(enumerators<Enum>), static_cast<std::size_t>(last) + 1);
    for (std::size_t i = 0; i < std::size(enumerators<Enum>); ++i)
      EXPECT_EQ(enumerators<Enum>[i].value, static_cast<Enum>(i));
  };
  expect_complete(ScaleRule::mx_v1_1);
  expect_complete(ScaleSearch::squared_error);
  expect_complete(Nvfp4Recipe::four_over_six_mse);
  expect_complete(Rounding::stochastic);
  expect_complete(Subnormals::flush);
  expect_complete(Overflow::non_finite);
  expect_complete(Swizzle::cdna4);
}

}  // namespace
}  // namespace mxq::test
