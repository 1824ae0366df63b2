// choose_scales_into and quantize_with_scales_into, and the scalar functions that encode a value under a scale.
#include <bit>
#include <cmath>
#include <limits>

#include <mxq/mxq.hpp>

#include "support/sweep.hpp"
#include "support/user_formats.hpp"

namespace mxq::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

using ScalesThenElements = FormatOnIsa;

TEST_P(ScalesThenElements, EachWritesItsPartAndTogetherTheyQuantize) {
  for (std::size_t trial = 0; trial < 90 && !HasFailure(); ++trial) {
    with_value_type(trial, [&]<class T>(T) {
      Case c = random_case(random);
      c.has_default_options = trial < 60;
      SCOPED_TRACE(describe(c, sizeof(T), context));
      std::vector<float> supplied;
      const QuantizeOptions options = random_options(format, c, supplied, random);
      const TestMatrix<T> source(c.rows, c.cols, c.values);
      fill(source.view(), c.data, random);

      const TestQuantized expected(format, c.rows, c.cols, c.elements, c.scales);
      const TestQuantized found(format, c.rows, c.cols, c.elements, c.scales);
      format.reference_choose_scales_into(source.view(), expected.view(), options);
      format.choose_scales_into(source.view(), found.view(), options, context);
      ASSERT_TRUE(found.equals(expected));
      const MatrixView<std::uint8_t> elements = found.view().elements();
      for (std::size_t i = 0; i < elements.size(); ++i) {
        ASSERT_EQ(elements(i / elements.cols(), i % elements.cols()), 0xA5) << "choosing wrote an element";
      }

      format.reference_quantize_into(source.view(), expected.view(), options);
      format.quantize_with_scales_into(source.view(), found.view(), options, context);
      ASSERT_TRUE(found.equals(expected));
    });
  }
}

TEST_P(ScalesThenElements, AnyScalesGiveTheCodesOfTheReference) {
  for (std::size_t trial = 0; trial < 100 && !HasFailure(); ++trial) {
    with_value_type(trial, [&]<class T>(T) {
      const Case large{300, 700, Order::dense, Order::dense, Order::dense, Data::non_finite};
      Case c = trial == 0 ? large : random_case(random);
      const TestMatrix<T> source(c.rows, c.cols, c.values);
      fill(source.view(), c.data, random);
      const TestQuantized expected(format, c.rows, c.cols, c.elements, c.scales);
      const TestQuantized found(format, c.rows, c.cols, c.elements, c.scales);
      Random same = random;
      expected.scramble(same);
      found.scramble(random);
      for (std::size_t row = 0; row < format.global_scale_count(c.rows) && trial % 3 != 0; ++row) {
        expected.view().global_scales()(row, 0) = found.view().global_scales()(row, 0) =
            0.01F * static_cast<float>(1 + row % 3);
      }
      c.has_default_options = trial < 80;
      std::vector<float> supplied;
      QuantizeOptions options = random_options(format, c, supplied, random);
      options.scale = options.global_scale = options.matrix_amax = {};
      options.scales = {};
      format.reference_quantize_with_scales_into(source.view(), expected.view(), options);
      format.quantize_with_scales_into(source.view(), found.view(), options,
                                       threaded(trial % 2 == 0 ? 3 : 1, context.isa));
      ASSERT_TRUE(found.equals(expected)) << describe(c, sizeof(T), context);
    });
  }
}

MXQ_INSTANTIATE_FORMATS_ON_ISAS(ScalesThenElements);

/// The codes of `values` in one block with `scale`, on which every path must agree.
template <class F>
std::vector<int> codes_under(typename F::scale_type scale, const std::vector<float>& values, float global_scale = 1) {
  std::vector<int> codes(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) codes[i] = encode_scaled<F>(values[i], scale, global_scale);
  for (const Context& context : all_contexts()) {
    QuantizedMatrix<F> matrix(1, values.size());
    matrix.scales()(0, 0) = scale;
    if constexpr (format_info<F>.has_global_scale) matrix.set_global_scale(global_scale);
    entry_named(F::name).quantize_with_scales_into(view(values, 1, values.size()), matrix.view(), {}, context);
    for (std::size_t col = 0; col < F::padded_to || col < values.size(); ++col) {
      EXPECT_EQ(matrix.code(0, col), col < values.size() ? codes[col] : 0) << col << " on " << isa_name(context.isa);
    }
  }
  return codes;
}

TEST(GivenScales, OfMxFormatsScaleRoundAndSaturate) {
  EXPECT_THAT(codes_under<MXFP4>(128, {1, -3, 5, 100, infinity}), ElementsAre(1, 8 + 3, 4, 7, 7));
  EXPECT_THAT(codes_under<MXFP4>(0, {0x1p-127F, 0x1p-128F, -1, 0}), ElementsAre(2, 1, 8 + 7, 0));
  EXPECT_THAT(codes_under<MXFP4>(254, {0x1.8p127F, 0x1p126F, 1}), ElementsAre(3, 1, 0));
  EXPECT_THAT(codes_under<MXFP8_E4M3>(127, {not_a_number, 1}), ElementsAre(0x7F, 0x38));
}

TEST(GivenScales, ThatAreNanGiveZeroCodes) {
  const std::vector<float> values = {1, -1, infinity, not_a_number};
  EXPECT_THAT(codes_under<MXFP8_E5M2>(255, values), Each(0));
  EXPECT_THAT(codes_under<NVFP4>(0x7F, values), Each(0));
  EXPECT_THAT(codes_under<NVFP4>(0xFF, values), Each(0));
  EXPECT_THAT(codes_under<NVFP4>(0x38, values, not_a_number), Each(0));
  EXPECT_THAT(codes_under<PerRow<E4M3>>(not_a_number, values), Each(0));
}

TEST(GivenScales, ThatAreZeroKeepZerosAndNegativeOnesFlipTheSign) {
  EXPECT_THAT(codes_under<NVFP4>(0, {0, 1, -1}), ElementsAre(0, 7, 8 + 7));
  EXPECT_THAT(codes_under<PerRow<E4M3>>(0, {0, 1, -1}), ElementsAre(0, 0x7E, 0xFE));
  EXPECT_THAT(codes_under<NVFP4>(encode<E4M3>(-2.0F), {1, -3}, 0.5F), ElementsAre(8 + 2, 5));
  EXPECT_THAT(codes_under<PerRow<E4M3>>(-2, {2, -2}), ElementsAre(0xB8, 0x38));
}

TEST(GivenScales, LetASliceBeWrittenUnderAScaleThatItShares) {
  const std::vector<float> values = gaussian(6 * 64);
  const MatrixView<const float> source = view(values, 6, 64);
  for (const std::string_view name : {"nvfp4", "fp8_tensor", "fp8_tile"}) {
    const Entry& format = entry_named(name);
    const TestQuantized expected(format, 6, 64);
    const TestQuantized found(format, 6, 64);
    format.reference_quantize_into(source, expected.view(), {});
    format.choose_scales_into(source, found.view(), {}, {});
    for (std::size_t row = 0; row < 6; ++row) {
      format.quantize_with_scales_into(source.slice_rows(row, 1), found.view().slice_rows(row, 1), {}, {});
    }
    EXPECT_TRUE(found.equals(expected)) << name;
    EXPECT_REFUSED(format.choose_scales_into(source.slice_rows(1, 1), found.view().slice_rows(1, 1), {}, {}),
                   "shares a scale");
  }
}

template <class F>
void check_swizzled_halves() {
  const std::vector<float> values = gaussian(130 * 70);
  const QuantizedMatrix<F> expected = reference::quantize<F>(view(values, 130, 70));
  SwizzledMatrix<F> found(130, 70);
  choose_scales_into(view(values, 130, 70), found);
  quantize_with_scales_into(view(values, 130, 70), found);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t row = i / 70;
    const std::size_t col = i % 70;
    ASSERT_EQ(found.code(row, col), expected.code(row, col)) << F::name;
    ASSERT_EQ(found.scales()(row / F::block_rows, col / F::block_cols),
              expected.scales()(row / F::block_rows, col / F::block_cols));
  }
}

TEST(GivenScales, MayBeSwizzledAlsoWhereBlocksHaveSeveralRows) {
  check_swizzled_halves<NVFP4>();
  check_swizzled_halves<MxTiles>();
}

TEST(GivenScales, RefuseOptionsThatTheyCannotHonour) {
  const std::vector<float> values = gaussian(32);
  QuantizedMatrix<NVFP4> matrix(1, 32);
  choose_scales_into(view(values, 1, 32), matrix, {.global_scale = 0.5F});
  EXPECT_REFUSED(quantize_with_scales_into(view(values, 1, 32), matrix, {.global_scale = 2.0F}),
                 "the supplied scale is 2, expected 0.5, which the destination holds");
  EXPECT_REFUSED(quantize_with_scales_into(view(values, 1, 32), matrix, {.scale = 2.0F}), "nvfp4 cannot use it");
  EXPECT_REFUSED(choose_scales_into(view(values, 2, 16), matrix),
                 "choose_scales_into: the destination has shape [1, 32], expected [2, 16]");
}

template <class F>
void check_single_values(Random& random) {
  const Entry& format = entry_named(F::name);
  const TestMatrix<float> source(40, 64);
  const TestMatrix<float> decoded(40, 64);
  fill(source.view(), Data::non_finite, random);
  const TestQuantized stored(format, 40, 64);
  stored.scramble(random);
  format.quantize_with_scales_into(source.view(), stored.view(), {}, {});
  format.dequantize(stored.view(), decoded.view(), {});
  const QuantizedView<F> matrix = stored.view().as<F>();
  for (std::size_t row = 0; row < 40; ++row) {
    for (std::size_t col = 0; col < 64; ++col) {
      const auto scale = matrix.scales()(row / F::block_rows, col / F::block_cols);
      const std::uint8_t code = matrix.code(row, col);
      ASSERT_EQ(encode_scaled<F>(source.view()(row, col), scale, matrix.global_scale(row)), code) << F::name;
      ASSERT_EQ(std::bit_cast<std::uint32_t>(decode_scaled<F>(code, scale, matrix.global_scale(row))),
                std::bit_cast<std::uint32_t>(decoded.view()(row, col)))
          << F::name;
    }
  }
}

TEST(SingleValues, EqualThoseOfAMatrix) {
  Random random(1);
  for_each_format([&]<class F>(F) { check_single_values<F>(random); });
  EXPECT_EQ(encode_scaled<MXFP4>(BFloat16(12.0F), 128), 7);
  EXPECT_EQ(decode_scaled<MXFP4>(7, 128), 12);
}

TEST(SetCode, ChangesOneCodeAndNoOther) {
  Random random(2);
  for (const std::string_view name : {"mxfp4", "mxfp6_e3m2", "mxint8"}) {
    const TestQuantized stored(entry_named(name), 2, 32, Order::column_major);
    stored.scramble(random);
    const DynamicView matrix = stored.view();
    const auto all_codes = [&] {
      std::vector<std::uint8_t> codes(64);
      for (std::size_t i = 0; i < 64; ++i) codes[i] = matrix.code(i / 32, i % 32);
      return codes;
    };
    for (std::size_t i = 0; i < 64; ++i) {
      std::vector<std::uint8_t> expected = all_codes();
      const auto code = static_cast<std::uint8_t>(~expected[i]);  // With bits above the code, which are ignored.
      expected[i] = static_cast<std::uint8_t>(code % (1U << matrix.format().storage_bits));
      matrix.set_code(i / 32, i % 32, code);
      ASSERT_EQ(all_codes(), expected) << name;
    }
  }
}

TEST(GivenScales, ANewMatrixGetsItsGlobalScaleFromTheFirstWrite) {
  const std::vector<float> values(16, 3.0F);
  const auto check = [&](const auto& encode) {
    for (const QuantizeOptions& options : {QuantizeOptions{}, QuantizeOptions{.global_scale = 0.5F}}) {
      QuantizedMatrix<NVFP4> matrix(1, 16);
      matrix.scales()(0, 0) = mxq::encode<E4M3>(2.0F);
      encode(matrix, options);
      EXPECT_EQ(matrix.global_scale(), options.global_scale.value_or(1));
      std::vector<float> decoded(16);
      dequantize(matrix, view(decoded, 1, 16));
      EXPECT_EQ(decoded, values);
    }
  };
  check([&](auto& matrix, const auto& options) { quantize_with_scales_into(view(values, 1, 16), matrix, options); });
  check([&](auto& matrix, const auto& options) {
    reference::quantize_with_scales_into(view(values, 1, 16), matrix, options);
  });
}

}  // namespace
}  // namespace mxq::test
