// The roundings, their random bits, shared rows and NVFP4's recipes.
#include <algorithm>
#include <cmath>

#include <mxq/compare.hpp>
#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "support/sweep.hpp"

namespace mxq::test {
namespace {

using enum Rounding;
using enum Nvfp4Recipe;
using testing::Each;
using testing::ElementsAre;

constexpr Rounding all_roundings[] = {nearest_even, nearest_away, toward_zero, upward, downward, stochastic};

/// What `value` rounds to, found among the element's magnitudes as docs/formats.md says.
template <class E>
double rounded_by_search(float value, Rounding rounding, std::uint16_t bits, Subnormals subnormals) {
  const double magnitude = std::min(std::abs(value), E::max);
  std::uint8_t below = 0;
  while (below < E::max_code && decode<E>(static_cast<std::uint8_t>(below + 1)) <= magnitude) ++below;
  const double low = decode<E>(below);
  const double high = below == E::max_code ? low : decode<E>(static_cast<std::uint8_t>(below + 1));
  const double way = high == low ? 0 : (magnitude - low) / (high - low);
  const bool rises[] = {
      way > 0.5 || (way == 0.5 && below % 2 == 1), way >= 0.5, false, way > 0 && value > 0, way > 0 && value < 0,
      std::floor(way * 65536) + bits >= 65536};
  double result = rises[static_cast<int>(rounding)] ? high : low;
  if constexpr (!E::is_integer) {
    if (subnormals == Subnormals::flush && result < E::min_normal) result = 0;
  }
  return result == 0 && (E::is_integer || E::specials == Specials::fnuz) ? 0 : std::copysign(result, value);
}

/// Every element value, every midpoint, and every point at which `bits` start to round up, each with its adjacent
/// floats and in both signs.
template <class E>
void add_edges(std::vector<float>& values, std::vector<std::uint16_t>& bits, Random& random) {
  const auto add = [&](float magnitude, std::uint16_t drawn) {
    for (const float near : {std::nextafter(magnitude, 0.0F), magnitude, std::nextafter(magnitude, infinity)}) {
      values.insert(values.end(), {near, -near});
      bits.insert(bits.end(), 2, drawn);
    }
  };
  for (std::uint8_t code = 0; code < E::max_code; ++code) {
    const float low = decode<E>(code);
    const float step = decode<E>(static_cast<std::uint8_t>(code + 1)) - low;
    const auto drawn = static_cast<std::uint16_t>(random());
    add(low, 0xFFFF);
    add(low + step / 2, 0x8000);
    add(low + step * (1 - static_cast<float>(drawn) / 65536), drawn);
  }
  for (const float magnitude : {1e-30F, E::max, 1.01F * E::max, 3e38F, infinity}) add(magnitude, 0xFFFF);
}

template <class E>
void expect_rounds_as_defined() {
  Random random(1);
  std::vector<float> values;
  std::vector<std::uint16_t> bits;
  add_edges<E>(values, bits, random);
  for (int variant = 0; variant < (E::is_integer ? 6 : 12); ++variant) {
    CastOptions options{.rounding = all_roundings[variant % 6], .subnormals = static_cast<Subnormals>(variant / 6)};
    if (options.rounding == stochastic) options.random_bits = view(bits, 1, bits.size());
    std::vector<std::uint8_t> expected(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      expected[i] = encode_rounded<E>(values[i], options.rounding, bits[i], options.subnormals);
      const double wanted = rounded_by_search<E>(values[i], options.rounding, bits[i], options.subnormals);
      ASSERT_EQ(expected[i], encode<E>(wanted)) << values[i] << " under variant " << variant;
    }
    for (const Context& context : all_contexts()) {
      std::vector<std::uint8_t> codes(values.size());
      encode_into<E>(values, codes, options, context);
      ASSERT_TRUE(same_bytes(codes, expected)) << "variant " << variant << " on " << isa_name(context.isa);
    }
  }
}

TEST(Rounding, OfEveryEdgeIsAsDefined) {
  expect_rounds_as_defined<E4M3>();
  expect_rounds_as_defined<E5M2FNUZ>();
  expect_rounds_as_defined<E2M1>();
  expect_rounds_as_defined<Fixed8>();
  static_assert(encode_rounded<E2M1>(2.5F, nearest_away) == 5 && encode_rounded<Int8>(-0.1, downward) == 0xFF);
}

TEST(Rounding, TowardZeroNeverOverflowsAFiniteValue) {
  const std::vector<float> values = {57345, -57345, 3e38F, -3e38F, infinity, -infinity, std::nanf("")};
  const std::pair<Rounding, std::vector<std::uint8_t>> cases[] = {
      {nearest_away, {0x7B, 0xFB, 0x7C, 0xFC, 0x7C, 0xFC, 0x7F}},
      {toward_zero, {0x7B, 0xFB, 0x7B, 0xFB, 0x7C, 0xFC, 0x7F}},
      {upward, {0x7C, 0xFB, 0x7C, 0xFB, 0x7C, 0xFC, 0x7F}},
      {downward, {0x7B, 0xFC, 0x7B, 0xFC, 0x7C, 0xFC, 0x7F}}};
  for (const auto& [rounding, expected] : cases) {
    std::vector<std::uint8_t> codes(values.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      codes[i] = encode_rounded<E5M2, Overflow::non_finite>(values[i], rounding);
    EXPECT_EQ(codes, expected);
    for (const Context& context : all_contexts()) {
      encode_into<E5M2>(values, codes, {.overflow = Overflow::non_finite, .rounding = rounding}, context);
      EXPECT_EQ(codes, expected) << isa_name(context.isa);
    }
  }
}

TEST(Rounding, UpwardBoundsAValueThatUnderflowsUnderItsScale) {
  const std::vector<float> values = {1e38F, 1e-38F, -1e-38F, 0};
  for (const FormatInfo& format : named_formats()) {
    for (const Context& context : all_contexts()) {
      std::vector<float> result(4);
      fake_quantize(view(values, 1, 4), view(result, 1, 4), format, {.rounding = upward}, context);
      EXPECT_THAT(result, ElementsAre(testing::_, testing::Gt(0), 0, 0)) << format.name;
    }
  }
}

TEST(SeededBits, AreThoseOfPhilox) {  // Random123's known answers.
  EXPECT_THAT(detail::philox(0, 0, 0).words, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(detail::philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88).words,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
  static_assert(seeded_bits(0, 0, 0) == 0xe8d5 && seeded_bits(0, 0, 1) == 0x6627 && seeded_bits(0, 0, 7) == 0x9b00);
}

/// The mean must be within five standard deviations, along each axis and over seeds. Rounding to nearest is hundreds of
/// standard deviations away.
TEST(StochasticRounding, IsUnbiasedAlongRowsColumnsAndSeeds) {
  constexpr std::size_t side = 512;
  const Entry& format = entry_named("mxfp4");
  for (const float value : {0.05F, -0.3F, 1.125F, 2.9F, -4.4F}) {
    const double step = std::abs(value) < 2 ? 0.5 : std::abs(value) < 4 ? 1 : 2;
    const double way = std::fmod(std::abs(value), step) / step;
    const double deviation = step * std::sqrt(way * (1 - way));
    std::vector<float> values(side * side, value);
    for (std::size_t i = 0; i < values.size(); i += 32) values[i] = 6;  // For a scale of 1.
    std::vector<float> result(values.size());
    std::vector<double> rows(side), cols(side), seeds(side);
    format.fake_quantize(view(values, side, side), view(result, side, side), {.rounding = stochastic, .seed = 7}, {});
    double total = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      rows[i / side] += result[i] - values[i];
      cols[i % side] += result[i] - values[i];
      total += result[i] - values[i];
    }
    for (std::uint64_t seed = 0; seed < side; ++seed) {
      format.fake_quantize(view(values.data(), 1, side), view(result.data(), 1, side),
                           {.rounding = stochastic, .seed = seed}, {});
      for (std::size_t i = 0; i < side; ++i) seeds[i] += result[i] - values[i];
    }
    EXPECT_NEAR(total, 0, 5 * deviation * side) << value;
    for (const auto* sums : {&rows, &cols, &seeds}) {
      EXPECT_THAT(*sums, Each(testing::DoubleNear(0, 5 * deviation * std::sqrt(side)))) << value;
    }
  }
}

TEST(StochasticRounding, OfASliceWithItsOriginGivesTheBytesOfTheWhole) {
  const std::vector<float> values = gaussian(64 * 160);
  const MatrixView<const float> source = view(values, 64, 160);
  QuantizeOptions options{.rounding = stochastic, .seed = 3, .shared_rows = 16, .recipe = four_over_six_mse};
  const DynamicMatrix whole = quantize(source, format_info<NVFP4>, options);
  DynamicMatrix pieces(format_info<NVFP4>, 64, 160);
  options.matrix_amax = amax(source);
  for (const auto& [row, rows] : {std::pair{0U, 16U}, {16U, 48U}}) {
    for (const auto& [col, cols] : {std::pair{0U, 48U}, {48U, 112U}}) {
      options.origin = {row, col};
      quantize_into(source.slice_rows(row, rows).slice_cols(col, cols),
                    pieces.view().slice_rows(row, rows).slice_cols(col, cols), options);
    }
  }
  EXPECT_EQ(pieces, whole);

  std::vector<std::uint8_t> codes(values.size());
  std::vector<std::uint8_t> corner(5 * 101);
  encode_into<E2M1>(source, view(codes, 64, 160), {.rounding = stochastic, .seed = 3});
  encode_into<E2M1>(source.slice_rows(7, 5).slice_cols(3, 101), view(corner, 5, 101),
                    {.rounding = stochastic, .seed = 3, .origin = {7, 3}});
  EXPECT_EQ(view(corner, 5, 101), view(codes, 64, 160).slice_rows(7, 5).slice_cols(3, 101));
}

TEST(StochasticRounding, InBothDirectionsTransposesTheBitsAndTheOrigin) {
  const std::vector<float> values = gaussian(40 * 70);
  const MatrixView<const float> source = view(values, 40, 70);
  std::vector<std::uint16_t> bits(values.size());
  std::generate(bits.begin(), bits.end(), Random(2));
  const QuantizeOptions pairs[][2] = {
      {{.rounding = stochastic, .seed = 5, .origin = {1, 2}}, {.rounding = stochastic, .seed = 5, .origin = {2, 1}}},
      {{.rounding = stochastic, .random_bits = view(bits, 40, 70)},
       {.rounding = stochastic, .random_bits = view(bits, 40, 70).transposed()}}};
  for (const auto& [options, transposed] : pairs) {
    QuantizedMatrix<MXFP4> rowwise(40, 70), columnwise(70, 40);
    quantize_both_into(source, rowwise, columnwise, options);
    EXPECT_EQ(rowwise, quantize(source, format_info<MXFP4>, options));
    EXPECT_EQ(columnwise, quantize(source.transposed(), format_info<MXFP4>, transposed));
  }
  EXPECT_EQ(quantize_both<MXFP4>(source, {.rounding = stochastic, .seed = 5, .shared_rows = 32}).columnwise,
            quantize(source.transposed(), format_info<MXFP4>, {.rounding = stochastic, .seed = 5, .shared_rows = 32}));
}

TEST(SharedRows, MakeTheQuantizedTransposeHoldTheSameValues) {
  Random random(4);
  const TestMatrix<float> source(75, 101);
  fill(source.view(), Data::extreme, random);
  for (const FormatInfo& format : named_formats()) {
    if (format.has_float_scales() || format.has_row_scales()) continue;
    QuantizeOptions options{.shared_rows = format.block_cols};
    if (format.has_global_scale) options.recipe = transformer_engine;
    const TestMatrix<float> by_row(75, 101), by_column(75, 101), alone(75, 101);
    dequantize(quantize(source.view(), format, options), by_row.view());
    dequantize(quantize(source.view().transposed(), format, options), by_column.view().transposed());
    dequantize(quantize(source.view(), format), alone.view());
    EXPECT_EQ(by_row.view(), by_column.view()) << format.name;
    EXPECT_NE(by_row.view(), alone.view()) << format.name;
  }
}

TEST(Recipes, KeepZerosFiniteAndDoNotHideANan) {
  for (const Nvfp4Recipe recipe : {transformer_engine, four_over_six_mae, four_over_six_mse}) {
    for (const float largest : {0.0F, 1e-44F, 1e-37F, 1.0F, 3e38F, infinity, std::nanf("")}) {
      std::vector<float> values(32);
      values[0] = largest;
      const DynamicMatrix q = quantize(view(values, 2, 16), format_info<NVFP4>, {.recipe = recipe});
      dequantize(q, view(values, 2, 16));
      EXPECT_EQ(std::isfinite(values[0]), std::isfinite(largest)) << largest;
      if (!std::isfinite(largest)) continue;
      EXPECT_GT(q.view().global_scale(), 0);
      EXPECT_THAT(std::vector(values.begin() + 1, values.end()), Each(0)) << largest;
    }
  }
}

TEST(Recipes, RecoverTheAmaxOfAny16BitMatrixFromItsGlobalScale) {
  for (std::uint16_t bits = 1; bits < Float16::infinity_bits; ++bits) {
    for (const Nvfp4Recipe recipe : {transformer_engine, four_over_six_mae}) {
      const float largest = Float16::from_bits(bits);
      ASSERT_EQ(detail::amax_from_global_scale(recipe, detail::recipe_global_scale(recipe, largest)), largest);
    }
  }
}

TEST(Options, ThatCannotBeHonouredAreRefused) {
  std::vector<float> values(64, 1);
  const std::vector<std::uint16_t> bits(64);
  const auto refuses = [&](const char* format, const QuantizeOptions& options, const char* text) {
    // A single row takes a separate code path.
    EXPECT_REFUSED(quantize(view(values, 1, 64), format_named(format), options), text);
    EXPECT_REFUSED(fake_quantize(view(values, 1, 64), view(values, 1, 64), format_named(format), options), text);
  };
  refuses("mxfp4", {.rounding = static_cast<Rounding>(6)}, "rounding is 6");
  refuses("mxfp4", {.seed = 1}, "seed is set, expected it only with Rounding::stochastic");
  refuses("mxfp4", {.random_bits = view(bits, 1, 64)}, "random_bits is set");
  refuses("mxfp4", {.rounding = stochastic, .random_bits = view(bits, 1, 64), .seed = 1}, "both set");
  refuses("mxfp4", {.rounding = stochastic, .random_bits = view(bits, 2, 32)}, "random_bits has shape [2, 32]");
  refuses("mxfp4", {.rounding = stochastic, .seed = 1, .origin = {0, whole_axis - 9}}, "origin is");
  refuses("mxint8", {.subnormals = Subnormals::flush}, "integer elements have none");
  refuses("mxfp4", {.shared_rows = 0}, "shared_rows is 0");
  refuses("fp8_row", {.shared_rows = 2}, "shared_rows is set, but fp8_row cannot use it");
  refuses("mxfp4", {.origin = {8, 0}, .shared_rows = 32}, "origin.row is 8");
  refuses("mxfp4", {.recipe = transformer_engine}, "recipe is set, but mxfp4");
  refuses("nvfp4", {.shared_rows = 32, .recipe = four_over_six_mae}, "expected 1 or 16");
  refuses("nvfp4_row", {.shared_rows = 16}, "each row of nvfp4_row has a global scale of its own");
  refuses("nvfp4", {.matrix_amax = 1.0F}, "expected global_scale under the standard recipe");
  refuses("nvfp4", {.recipe = transformer_engine, .matrix_amax = -1.0F}, "matrix_amax is -1");
  refuses("nvfp4", {.global_scale = 1e37F, .recipe = transformer_engine}, "corresponds to a finite amax");

  std::vector<std::uint16_t> shared(64);
  const MatrixView<std::uint8_t> codes = view(reinterpret_cast<std::uint8_t*>(shared.data()), 1, 64);
  EXPECT_REFUSED(encode_into<E2M1>(values, codes, {.seed = 1}), "encode_into: seed is set");
  EXPECT_REFUSED(encode_into<E2M1>(values, codes, {.rounding = stochastic, .random_bits = view(shared, 1, 64)}),
                 "overlaps random_bits");
}

TEST(Rounding, StochasticNeedsASeedOrBits) {
  const std::vector<float> values(32, 1.3F);
  std::vector<std::uint8_t> codes(32);
  const auto source = view(values, 1, 32);
  EXPECT_REFUSED(quantize<MXFP4>(source, {.rounding = Rounding::stochastic}), "expected a seed or random_bits");
  EXPECT_REFUSED(reference::quantize<MXFP4>(source, {.rounding = Rounding::stochastic}), "expected a seed");
  EXPECT_REFUSED(quantize_both<MXFP4>(source, {.rounding = Rounding::stochastic}), "expected a seed");
  EXPECT_REFUSED(encode_into<E2M1>(values, codes, {.rounding = Rounding::stochastic}), "expected a seed");
  encode_into<E2M1>(values, codes, {.rounding = Rounding::stochastic, .seed = 0});
  for (std::size_t col = 0; col < codes.size(); ++col)
    EXPECT_EQ(codes[col], encode_rounded<E2M1>(1.3F, Rounding::stochastic, seeded_bits(0, 0, col)));
}

TEST(Rounding, FourOverSixCountsOnlyTheRowsOfAShortTile) {
  const QuantizeOptions options{.shared_rows = 16, .recipe = Nvfp4Recipe::four_over_six_mse};
  Random random(5);
  for (std::size_t trial = 0; trial < 400; ++trial) {
    const std::size_t rows = 1 + trial % 19;
    const std::size_t cols = 16 * (1 + trial % 15);
    std::vector<float> values(rows * cols);
    // A kernel that reads past a row gets the scales of other blocks. That shows only if the blocks' scales differ
    // widely.
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(2 + random() % 3) * (i / 16 % 2 == 0 ? 1.0F : 250.0F);
    const auto expected = reference::quantize<NVFP4>(view(values, rows, cols), options);
    for (const Context& context : all_contexts()) {
      const auto found = quantize<NVFP4>(view(values, rows, cols), options, context);
      for (std::size_t block = 0; block < cols / 16; ++block)
        ASSERT_EQ(found.scales()(rows - 1, block), expected.scales()(rows - 1, block)) << rows << " x " << cols;
    }
  }
}

}  // namespace
}  // namespace mxq::test
