// Blocks that other libraries have got wrong, with the right bytes, on the reference and on every instruction set.
#include <bit>
#include <cfloat>
#include <cmath>
#include <limits>
#include <optional>

#include "support/sweep.hpp"

namespace mxq::test {
namespace {

using testing::Each;
using testing::ElementsAre;

/// An empty context selects the reference.
class KnownValues : public testing::TestWithParam<std::optional<Context>> {
 protected:
  void SetUp() override { MXQ_SKIP_UNLESS_SUPPORTED(GetParam().value_or(Context{}).isa); }

  /// One row of `cols` values that starts with `values` and continues with zeros.
  template <class T = float>
  static DynamicMatrix quantized(std::string_view name, std::vector<T> values, const QuantizeOptions& options = {},
                                 std::size_t cols = 32) {
    const Entry& format = entry_named(name);
    values.resize(cols);
    DynamicMatrix result(format, 1, cols);
    if (GetParam()) {
      format.quantize_into(view(values, 1, cols), result.view(), options, *GetParam());
    } else {
      format.reference_quantize_into(view(values, 1, cols), result.view(), options);
    }
    return result;
  }

  template <class T = float>
  static std::vector<T> decoded(const DynamicMatrix& row) {
    const Entry& format = entry_named(row.format().name);
    std::vector<T> values(row.cols());
    if (GetParam()) {
      format.dequantize(row, view(values, 1, row.cols()), *GetParam());
    } else {
      format.reference_dequantize(row, view(values, 1, row.cols()));
    }
    return values;
  }

  template <class Scale = std::uint8_t>
  static Scale scale_of(const DynamicMatrix& row, std::size_t block = 0) {
    return row.view().scales<Scale>()(0, block);
  }

  static float global_scale_of(const DynamicMatrix& row) { return row.view().global_scale(); }

  static int scale(std::string_view name, float amax, ScaleRule rule) {
    return scale_of(quantized(name, {amax}, {rule}));
  }

  static std::vector<std::uint8_t> elements(const DynamicMatrix& row) {
    const MatrixView<const std::uint8_t> bytes = row.view().elements();
    return {bytes.data(), bytes.data() + bytes.size()};
  }
};

TEST_P(KnownValues, TheRuleOfMxVersion11GoesUpWhereAmaxWouldRoundPastTheLargestElement) {
  const auto goes_up = [](std::string_view name, float amax) {
    return scale(name, amax, ScaleRule::mx_v1_1) - scale(name, amax, ScaleRule::floor);
  };
  // A tie goes to the even code. In E4M3 that is 1.75, since 1.875 is NaN in the top binade.
  const std::pair<std::string_view, float> thresholds[] = {{"mxfp8_e4m3", std::nextafter(1.8125F, 2.0F)},
                                                           {"mxfp8_e5m2", 1.875F},
                                                           {"mxfp6_e2m3", 1.9375F},
                                                           {"mxfp6_e3m2", 1.875F},
                                                           {"mxfp4", 1.75F},
                                                           {"mxint8", 1.9921875F},
                                                           {"mxint4", 1.875F}};
  for (const auto& [name, threshold] : thresholds) {
    for (const float power : {0x1p-100F, 1.0F, 0x1p100F}) {
      EXPECT_EQ(goes_up(name, threshold * power), 1) << name;
      EXPECT_EQ(goes_up(name, std::nextafter(threshold, 0.0F) * power), 0) << name;
    }
  }
}

TEST_P(KnownValues, AScaleWithoutAGlobalScaleIsTheNearestAndMayBeZero) {
  const auto scale_for = [](float amax) { return decode<UE5M3>(scale_of(quantized("nvfp4_ue5m3", {amax}))); };
  EXPECT_EQ(scale_for(6 * 1.0625F), 1);
  EXPECT_EQ(scale_for(6 * 1.07F), 1.125F);
  EXPECT_EQ(scale_for(6 * 0x1p-17F), 0x1p-17F);
  EXPECT_EQ(scale_for(FLT_MAX), 114688);
  EXPECT_TRUE(std::isnan(scale_for(infinity)));
  EXPECT_THAT(elements(quantized("nvfp4_ue5m3", {-1e-6F})), Each(0));
  EXPECT_THAT(decoded(quantized("mxint4", {-1.99F, 0.375F, 0.125F}, {}, 3)), ElementsAre(-1.75F, 0.5F, 0));
}

TEST_P(KnownValues, ExtremeScaleBytesDecode) {
  DynamicMatrix block = quantized("mxfp4", {1, 6});
  std::uint8_t& scale = block.view().scales<std::uint8_t>()(0, 0);
  scale = 0;
  EXPECT_EQ(decoded(block)[0], 0x1p-127F);
  scale = 254;
  EXPECT_EQ(decoded(block)[0], 0x1p127F);
  EXPECT_EQ(decoded(block)[1], infinity);
  EXPECT_EQ(decoded<double>(block)[1], 6 * 0x1p127);
  scale = 255;
  for (const float value : decoded(block)) EXPECT_EQ(std::bit_cast<std::uint32_t>(value), 0x7FC00000U);
}

TEST_P(KnownValues, NanOrInfinityAnywhereMakesTheBlockNan) {
  for (const char* name : {"mxfp8_e5m2", "mxfp6_e2m3", "mxfp4", "mxint8"}) {
    for (std::size_t position = 0; position < 32; ++position) {
      std::vector<float> values(32, 1);
      values[position] = position % 3 == 0 ? -infinity : nan;
      const DynamicMatrix block = quantized(name, values);
      EXPECT_EQ(scale_of(block), 255);
      EXPECT_THAT(elements(block), Each(0));
    }
  }
}

TEST_P(KnownValues, ScaleRulesRoundUpAtTheirThresholds) {
  EXPECT_EQ(scale("mxfp4", 0x1.fffffep2F, ScaleRule::floor), 127);
  EXPECT_EQ(scale("mxfp4", 4, ScaleRule::ceil), 127);
  EXPECT_EQ(scale("mxfp4", 0x1.000002p2F, ScaleRule::ceil), 128);
  EXPECT_EQ(scale("mxfp4", 0x1.bffffep2F, ScaleRule::even), 127);
  EXPECT_EQ(scale("mxfp4", 7, ScaleRule::even), 128);
  EXPECT_EQ(scale("mxfp4", 6, ScaleRule::rceil), 127);
  EXPECT_EQ(scale("mxfp4", 0x1.800002p2F, ScaleRule::rceil), 128);
  EXPECT_EQ(scale("mxfp4", 0x1.800002p-125F, ScaleRule::rceil), 0);
  EXPECT_EQ(scale("mxfp4", 0x1.800004p-125F, ScaleRule::rceil), 1);
  EXPECT_EQ(scale("mxint8", FLT_MAX, ScaleRule::ceil), 254);
  EXPECT_EQ(scale("mxint8", 0x1.8p-127F, ScaleRule::ceil), 0);
}

TEST_P(KnownValues, TinyBlocksRoundTripExactly) {
  for (const auto& [name, value] :
       {std::pair{"mxfp4", 0x1p-126F}, {"mxfp8_e4m3", 0x1p-120F}, {"mxfp8_e5m2", 0x1p-140F}}) {
    const DynamicMatrix block = quantized(name, {value, -0.0F});
    EXPECT_EQ(scale_of(block), 0);
    EXPECT_EQ(decoded(block)[0], value);
    EXPECT_TRUE(std::signbit(decoded(block)[1]));
  }
}

TEST_P(KnownValues, ValuesRoundOnce) {
  const std::vector<float> ties = decoded(quantized("mxfp4", {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5, 0.25000006F}));
  EXPECT_THAT(std::vector(ties.begin(), ties.begin() + 8), ElementsAre(0, 1, 1, 2, 2, 4, 4, 0.5F));
  EXPECT_EQ(elements(quantized<double>("mxfp8_e4m3", {431.99999999999994}))[0], 0x7D);
  EXPECT_THAT(elements(quantized("mxfp8_e4m3", {464, 465, 0x1p-10F, 0x1p-10F + 0x1p-20F})),
              testing::ResultOf([](const auto& codes) { return std::vector(codes.begin(), codes.begin() + 4); },
                                ElementsAre(0x7E, 0x7E, 0, 1)));
}

TEST_P(KnownValues, CodesAreDenseAndTheFirstIsLowest) {
  const std::vector<std::uint8_t> nibbles = elements(quantized("mxfp4", {0.5F, 1, 6}));
  EXPECT_EQ(nibbles.size(), 16U);
  EXPECT_EQ(nibbles[0], 0x21);
  const std::vector<std::uint8_t> sixes = elements(quantized("mxfp6_e2m3", {0.125F, 0.25F, 0.375F, -7.5F}));
  EXPECT_EQ(sixes.size(), 24U);
  EXPECT_EQ(sixes[0] | sixes[1] << 8 | sixes[2] << 16, 1 | 2 << 6 | 3 << 12 | 0x3F << 18);
}

TEST_P(KnownValues, ZeroAndTinyAmaxGiveNoNan) {
  for (const char* name : {"nvfp4", "nvfp4_row", "fp8_row", "fp8_tensor", "fp8_tile", "int8_tile_1x32"}) {
    EXPECT_THAT(decoded(quantized(name, {})), Each(0)) << name;
    for (const float tiny : {1e-37F, 6.3e-38F, 0x1p-149F}) {
      const std::vector<float> values = decoded(quantized(name, {tiny}));
      EXPECT_NEAR(values[0], tiny, tiny < 1e-40F ? tiny : tiny / 8) << name;
      EXPECT_THAT(std::vector(values.begin() + 1, values.end()), Each(0)) << name;
    }
  }
  EXPECT_EQ(scale("mxfp4", 0, ScaleRule::mx_v1_1), 0);
  EXPECT_EQ(scale_of<float>(quantized("fp8_row", {})), 1);
  EXPECT_EQ(global_scale_of(quantized("nvfp4", {})), 1);
  EXPECT_EQ(global_scale_of(quantized("nvfp4", {1e-37F})), 0x1p-120F);
}

TEST_P(KnownValues, Nvfp4ScalesFollowTheirFormulas) {
  const DynamicMatrix row = quantized("nvfp4", {0.75F});
  EXPECT_EQ(global_scale_of(row), 1.0F / 3584);
  EXPECT_EQ(scale_of(row), 0x7E);
  EXPECT_EQ(scale_of(row, 1), 0x08);

  std::vector<float> values(32, 3);
  values[20] = infinity;
  const DynamicMatrix supplied = quantized("nvfp4", values, {.global_scale = 1.0F});
  EXPECT_EQ(decoded(supplied)[0], 3);
  EXPECT_EQ(scale_of(supplied, 1), 0x7F);
  const DynamicMatrix computed = quantized("nvfp4", values);
  EXPECT_TRUE(std::isnan(global_scale_of(computed)));
  EXPECT_EQ(scale_of(computed), 0x7F);
  EXPECT_THAT(elements(computed), Each(0));
}

TEST_P(KnownValues, FloatScalesFollowTheirFormulas) {
  const DynamicMatrix bytes = quantized("int8_tile_1x32", {-254, 1, 3}, {}, 3);
  EXPECT_EQ(scale_of<float>(bytes), 2);
  EXPECT_THAT(elements(bytes), ElementsAre(0x81, 0, 2));
  EXPECT_THAT(elements(quantized("fp8_row", {1, nan, -infinity}, {.scale = 1.0F}, 3)), ElementsAre(0x38, 0x7F, 0xFE));
  const DynamicMatrix poisoned = quantized("fp8_row", {1, infinity});
  EXPECT_TRUE(std::isnan(scale_of<float>(poisoned)));
  EXPECT_THAT(elements(poisoned), Each(0));
}

TEST_P(KnownValues, StatisticsCountClippedAndFlushedValues) {
  const std::vector<float> values = {7, -6.5F, 6, 0.1F, 0, 1};
  const Context context = GetParam().value_or(Context{});
  const auto stats_of = [&](std::string_view name) {
    const DynamicMatrix row = quantized(name, values, {}, 6);
    return entry_named(name).error_stats(view(values, 1, 6), row, context);
  };
  const ErrorStats stats = stats_of("mxfp4");
  EXPECT_EQ(stats.clipped_share(), 2.0 / 6);
  EXPECT_EQ(stats.flushed_share(), 1.0 / 6);
  EXPECT_EQ(stats.max_error, 1);
  EXPECT_NEAR(stats.relative_squared_error(), 1.26 / 128.26, 1e-9);
  EXPECT_NEAR(stats.snr_db(), 20.0772, 1e-4);
  EXPECT_EQ(stats_of("fp8_row").clipped, 0U);
}

std::vector<std::optional<Context>> all_paths() {
  std::vector<std::optional<Context>> paths = {std::nullopt};
  for (const Isa isa : all_isas) paths.emplace_back(Context{.isa = isa});
  return paths;
}

INSTANTIATE_TEST_SUITE_P(Paths, KnownValues, testing::ValuesIn(all_paths()), [](const auto& test) {
  return test.param ? std::string("run_on_") + isa_name(test.param->isa) : "reference";
});

}  // namespace
}  // namespace mxq::test
