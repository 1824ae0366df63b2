// The scale search: its kernels against the reference, and the reference against the definition.
#include <cmath>

#include <mxq/check.hpp>
#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "support/sweep.hpp"

namespace mxq::test {
namespace {

constexpr QuantizeOptions searching{.scale_search = ScaleSearch::squared_error};

/// Weights that span six decades, with some zeros.
std::vector<float> random_importance(std::size_t cols, Random& random) {
  std::vector<float> importance(cols);
  for (float& one : importance)
    one = std::ldexp(static_cast<float>(random() % 16), static_cast<int>(random() % 20) - 10);
  return importance;
}

using Search = FormatOnIsa;

TEST_P(Search, GivesTheBytesOfTheReferenceOrIsRefused) {
  for (std::size_t round = 0; round < 12; ++round) {
    Case c = random_case(random);
    if (round < 2) c = {3 + round, 1088 + round, Order::padded_rows, Order::dense, Order::dense, Data::gaussian};
    const std::vector<float> importance = random_importance(c.cols, random);
    QuantizeOptions options = searching;
    if (round % 3 != 2) options.importance = importance;
    with_value_type(round / 2, [&]<class T>(T /*type*/) {
      const TestMatrix<T> source(c.rows, c.cols, c.values);
      fill(source.view(), c.data, random);
      const TestQuantized expected(format, c.rows, c.cols, c.elements, c.scales);
      const TestQuantized found(format, c.rows, c.cols, c.elements, c.scales);
      if (!format.takes_scale_search()) {
        return EXPECT_REFUSED(format.quantize_into(source.view(), found.view(), options, context),
                              "scale_search is set");
      }
      format.reference_quantize_into(source.view(), expected.view(), options);
      format.quantize_into(source.view(), found.view(), options, round % 2 == 0 ? context : threaded(3, context.isa));
      EXPECT_TRUE(found.equals(expected)) << describe(c, sizeof(T), context);
    });
  }
}

MXQ_INSTANTIATE_FORMATS_ON_ISAS(Search);

/// The weighted squared error, computed in double through the public scalar functions.
template <class F>
double error_under(const float* values, const float* importance, std::uint8_t scale, float global_scale) {
  double sum = 0;
  for (std::size_t i = 0; i < F::block_cols; ++i) {
    const double error =
        values[i] - decode_scaled<F>(encode_scaled<F>(values[i], scale, global_scale), scale, global_scale);
    sum += importance[i] * error * error;
  }
  return sum;
}

template <class F>
void expect_best_candidates(int below, int above) {
  constexpr std::size_t cols = 4096;
  Random random(5);
  const std::vector<float> values = gaussian(cols);
  const std::vector<float> importance = random_importance(cols, random);
  const DynamicMatrix found = quantize(view(values, 1, cols), format_info<F>,
                                       {.scale_search = ScaleSearch::squared_error, .importance = importance});
  const float global_scale = found.view().global_scale();
  QuantizeOptions unsearched;
  if (format_info<F>.has_global_scale) {
    EXPECT_EQ(global_scale, amax(view(values, 1, cols)) / 1536);
    EXPECT_EQ(global_scale, nvfp4_global_scale(amax(view(values, 1, cols)), ScaleSearch::squared_error));
    unsearched.global_scale = global_scale;
  }
  const DynamicMatrix plain = quantize(view(values, 1, cols), format_info<F>, unsearched);
  std::size_t moved = 0;
  for (std::size_t block = 0; block < cols / F::block_cols; ++block) {
    const auto error = [&](int scale) {
      return error_under<F>(&values[block * F::block_cols], &importance[block * F::block_cols],
                            static_cast<std::uint8_t>(scale), global_scale);
    };
    const int start = plain.view().scales<std::uint8_t>()(0, block);
    const int chosen = found.view().scales<std::uint8_t>()(0, block);
    moved += chosen != start ? 1 : 0;
    ASSERT_TRUE(chosen >= start - below && chosen <= start + above) << F::name;
    for (int other = start - below;
         other <= start + above && (F::scale_kind != ScaleKind::e4m3 || other != E4M3::nan_code); ++other) {
      ASSERT_LE(error(chosen), error(other) * 1.0001) << F::name << ", block " << block;
    }
  }
  EXPECT_GT(moved, 0U) << F::name;
}

TEST(SearchedScale, HasTheLeastWeightedErrorOfItsCandidates) {
  expect_best_candidates<MXFP4>(1, 1);
  expect_best_candidates<MXFP6_E3M2>(1, 1);
  expect_best_candidates<MXINT4>(1, 1);
  expect_best_candidates<NVFP4>(2, 7);
  expect_best_candidates<NVFP4_UE5M3>(2, 7);
  expect_best_candidates<NVFP4_E4M3>(2, 7);
}

int searched_mxfp4_scale(std::vector<float> block) {
  block.resize(32);
  const DynamicMatrix searched = quantize(view(block, 1, 32), format_info<MXFP4>, searching);
  return searched.view().scales<std::uint8_t>()(0, 0);
}

TEST(SearchedScale, IsTheDefaultScaleOnATieAndTheSameAtAnyMagnitude) {
  EXPECT_EQ(searched_mxfp4_scale({4, 2, 1}), 127);
  EXPECT_EQ(searched_mxfp4_scale({}), 0);
  EXPECT_EQ(searched_mxfp4_scale({7.9F}), 128);
  EXPECT_EQ(searched_mxfp4_scale({0x1p100F * 7.9F}), 228);
  EXPECT_EQ(searched_mxfp4_scale({0x1p-100F * 7.9F}), 28);
  EXPECT_EQ(searched_mxfp4_scale({3.4e38F}), 252) << "twice that would decode to infinity";
  EXPECT_EQ(searched_mxfp4_scale({1, infinity}), E8M0::nan_code);
}

TEST(SearchedScale, ExplainsADifference) {
  const std::vector<float> values = gaussian(1024);
  const MatrixView<const float> input = view(values, 8, 128);
  const Difference difference =
      explain_difference(input, quantize(input, format_info<NVFP4>), quantize(input, format_info<NVFP4>, searching));
  ASSERT_EQ(difference.explanations.size(), 1U);
  EXPECT_THAT(difference.explanations[0].changes, testing::ElementsAre("scale_search = squared_error"));
}

TEST(SearchedScale, RefusesWhatItCannotHonour) {
  std::vector<float> values(64, 1.0F);
  std::vector<float> importance(32, 1.0F);
  const MatrixView<float> x = view(values, 2, 32);
  const auto with = [&](const FormatInfo& format, QuantizeOptions options) {
    options.scale_search = ScaleSearch::squared_error;
    return quantize(x, format, options);
  };
  EXPECT_REFUSED(with(format_info<MXFP4>, {.scale_rule = ScaleRule::even}), "scale_search and scale_rule");
  EXPECT_REFUSED(with(format_info<MXFP4>, {.shared_rows = 2}), "scale_search and shared_rows");
  EXPECT_REFUSED(with(format_info<NVFP4>, {.recipe = Nvfp4Recipe::transformer_engine}), "scale_search and recipe");
  EXPECT_REFUSED(with(format_info<MXFP4>, {.importance = values}), "importance has");
  EXPECT_REFUSED(quantize(x.slice_rows(0, 1), format_info<MXFP4>, {.importance = importance}),
                 "only with a scale_search");
  EXPECT_REFUSED(fake_quantize(x, x, format_info<MXFP4>,
                               {.scale_search = ScaleSearch::squared_error, .importance = {values.data(), 32}}),
                 "overlaps importance");
  for (const float wrong : {-1.0F, infinity, std::nanf("")}) {
    importance[5] = wrong;
    EXPECT_REFUSED(with(format_info<MXFP4>, {.importance = importance}), "importance[5] is");
  }
}

}  // namespace
}  // namespace mxq::test
