// Every fast path against the reference, bit for bit, over seeded shapes, strides and data.
#include <cmath>
#include <cstdio>

#include "support/support.hpp"

namespace mxq::test {
namespace {

struct Case {
  std::size_t rows, cols;
  Order values, elements, scales;
  Data data;
};

Case random_case(Random& random) {
  constexpr std::size_t widths[] = {0, 1, 15, 16, 31, 32, 33, 46, 64, 96, 128, 129, 256, 500, 768, 2048, 2100, 5130};
  constexpr std::size_t heights[] = {0, 1, 1, 2, 3, 7, 16, 17, 35, 64, 131, 270};
  const std::size_t cols = widths[random() % std::size(widths)];
  std::size_t rows = heights[random() % std::size(heights)];
  if (rows * cols > 40000) rows = 1 + rows % 19;
  return {
      rows, cols, random_order(random), random_order(random), random_order(random), static_cast<Data>(random() % 3)};
}

std::string describe(const Case& c, std::size_t value_size, const Context& context) {
  char text[200];
  std::snprintf(text, sizeof(text), "%zu x %zu, %zu-byte values, orders %d %d %d, data %d, %s, %zu threads", c.rows,
                c.cols, value_size, static_cast<int>(c.values), static_cast<int>(c.elements),
                static_cast<int>(c.scales), static_cast<int>(c.data), isa_name(context.isa), context.threads);
  return text;
}

/// Any options that the format can use. `scales` keeps supplied scales alive.
QuantizeOptions random_options(const Entry& format, const Case& c, std::vector<float>& scales, Random& random) {
  const auto random_scale = [&] {
    return std::ldexp(std::uniform_real_distribution<float>(1, 2)(random), static_cast<int>(random() % 200) - 110);
  };
  if (format.scale_kind == ScaleKind::e8m0) return {.scale_rule = static_cast<ScaleRule>(random() % 4)};
  if (random() % 2 == 0) return {};
  if (format.scale_kind == ScaleKind::e4m3) return {.global_scale = random() % 2 == 0 ? 0.003F : random_scale()};
  if (random() % 2 == 0) return {.scale = random() % 2 == 0 ? 1.0F : random_scale()};
  scales.resize(format.scale_rows(c.rows) * format.scale_cols(c.cols));
  for (float& scale : scales) scale = random_scale();
  return {.scales = view(scales, format.scale_cols(c.cols), format.scale_rows(c.rows)).transposed()};
}

template <class T>
void check_dequantize(const TestQuantized& source, const Case& c, const std::vector<Context>& contexts) {
  const Entry& format = source.format();
  const TestMatrix<T> expected(c.rows, c.cols, c.values);
  format.reference_dequantize(source.view(), expected.view());
  for (const Context& context : contexts) {
    const TestMatrix<T> found(c.rows, c.cols, c.values);
    format.dequantize(source.view(), found.view(), context);
    ASSERT_TRUE(same_bytes(found.bytes(), expected.bytes())) << "dequantize, " << describe(c, sizeof(T), context);
  }
}

template <class T>
void check_round_trip(const Entry& format, const Case& c, const std::vector<Context>& contexts, Random& random) {
  std::vector<float> supplied;
  const QuantizeOptions options = random_options(format, c, supplied, random);
  const TestMatrix<T> source(c.rows, c.cols, c.values);
  fill(source.view(), c.data, random);
  const TestQuantized expected(format, c.rows, c.cols, c.elements, c.scales);
  format.reference_quantize_into(source.view(), expected.view(), options);
  check_dequantize<T>(expected, c, contexts);

  const bool in_place = random() % 2 == 0;
  const Order fake_order = in_place ? c.values : c.elements;
  const TestMatrix<T> expected_fake(c.rows, c.cols, fake_order);
  format.reference_dequantize(expected.view(), expected_fake.view());

  for (const Context& context : contexts) {
    const TestQuantized found(format, c.rows, c.cols, c.elements, c.scales);
    format.quantize_into(source.view(), found.view(), options, context);
    ASSERT_TRUE(found.equals(expected)) << "quantize, " << describe(c, sizeof(T), context);

    const TestMatrix<T> fake(c.rows, c.cols, fake_order);
    if (in_place) std::copy(source.bytes().begin(), source.bytes().end(), fake.bytes().begin());
    format.fake_quantize(in_place ? fake.view() : source.view(), fake.view(), options, context);
    ASSERT_TRUE(same_bytes(fake.bytes(), expected_fake.bytes())) << "fake, " << describe(c, sizeof(T), context);
  }
}

/// The statistics by their definitions.
ErrorStats plain_stats(MatrixView<const double> exact, MatrixView<const double> quantized) {
  ErrorStats stats{.count = exact.size()};
  for (std::size_t row = 0; row < exact.rows(); ++row) {
    for (std::size_t col = 0; col < exact.cols(); ++col) {
      const double x = exact(row, col);
      const double q = quantized(row, col);
      if (!std::isfinite(x) || !std::isfinite(q)) {
        ++stats.non_finite;
      } else {
        stats += {.flushed = q == 0 && x != 0 ? 1U : 0U,
                  .squares = x * x,
                  .squared_error = (x - q) * (x - q),
                  .max_error = std::abs(x - q)};
      }
    }
  }
  return stats;
}

class Sweep : public testing::TestWithParam<std::size_t> {
 protected:
  const Entry& format = all_formats()[GetParam()];
  Random random{GetParam()};
};

TEST_P(Sweep, RoundTripsEqualTheReference) {
  for (std::size_t trial = 0; trial < 160 && !HasFailure(); ++trial) {
    with_value_type(trial,
                    [&]<class T>(T) { check_round_trip<T>(format, random_case(random), all_contexts(), random); });
  }
}

TEST_P(Sweep, AnyBytesDequantizeAsInTheReference) {
  for (std::size_t trial = 0; trial < 60 && !HasFailure(); ++trial) {
    const Case c = random_case(random);
    const TestQuantized source(format, c.rows, c.cols, c.elements, c.scales);
    source.scramble(random);
    with_value_type(trial, [&]<class T>(T) { check_dequantize<T>(source, c, all_contexts()); });
  }
}

TEST_P(Sweep, ThreadsChangeNothing) {
  for (const Order order : {Order::dense, Order::column_major}) {
    check_round_trip<float>(format, {300, 700, order, order, Order::dense, Data::extreme}, {threaded(2), threaded(5)},
                            random);
  }
}

TEST_P(Sweep, StatisticsMatchTheirDefinitions) {
  for (std::size_t trial = 0; trial < 13; ++trial) {
    const Case c =
        trial == 0 ? Case{300, 700, Order::dense, Order::dense, Order::dense, Data::gaussian} : random_case(random);
    with_value_type(trial, [&]<class T>(T) {
      const TestMatrix<T> source(c.rows, c.cols, c.values);
      fill(source.view(), c.data, random);
      const TestQuantized quantized(format, c.rows, c.cols, c.elements, c.scales);
      format.quantize_into(source.view(), quantized.view(), {}, {});
      const TestMatrix<double> exact(c.rows, c.cols);
      const TestMatrix<double> decoded(c.rows, c.cols);
      for (std::size_t i = 0; i < c.rows * c.cols; ++i) exact.view().data()[i] = source.view()(i / c.cols, i % c.cols);
      format.reference_dequantize(quantized.view(), decoded.view());
      const ErrorStats expected = plain_stats(exact.view(), decoded.view());

      for (const Context& context : all_contexts()) {
        SCOPED_TRACE(describe(c, sizeof(T), context));
        const ErrorStats found = format.error_stats(source.view(), quantized.view(), context);
        EXPECT_EQ(found.count, expected.count);
        EXPECT_EQ(found.non_finite, expected.non_finite);
        EXPECT_EQ(found.flushed, expected.flushed);
        EXPECT_EQ(found.max_error, expected.max_error);
        const double tolerance = static_cast<double>(expected.count) * 0x1p-52;  // That of summing in another order.
        EXPECT_NEAR(found.squares, expected.squares, tolerance * expected.squares);
        EXPECT_NEAR(found.squared_error, expected.squared_error, tolerance * expected.squared_error);
        const ErrorStats parallel = format.error_stats(source.view(), quantized.view(), threaded(3, context.isa));
        EXPECT_EQ(parallel.squared_error, found.squared_error);
        EXPECT_EQ(parallel.clipped, found.clipped);
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, Sweep, testing::Range(std::size_t{0}, all_formats().size()),
                         [](const auto& test) { return std::string(all_formats()[test.param].name); });

// Outputs of 16 MiB and more are written past the caches.
TEST(LargeOutput, OfCodesEqualsTheReference) {
  Random random(2);
  std::vector<float> values(8192);
  fill(view(values, 1, values.size()), Data::non_finite, random);
  const MatrixView<const float> windows = view(values.data(), 4096, 4096, 1);
  const Entry& format = entry_named("mxfp8_e4m3");
  const TestQuantized expected(format, 4096, 4096);
  format.reference_quantize_into(windows, expected.view(), {});
  for (const Context& context : all_contexts()) {
    const TestQuantized found(format, 4096, 4096);
    format.quantize_into(windows, found.view(), {}, threaded(2, context.isa));
    EXPECT_TRUE(found.equals(expected)) << isa_name(context.isa);
  }
}

TEST(LargeOutput, OfValuesEqualsTheReference) {
  Random random(1);
  check_round_trip<float>(entry_named("mxfp4"),
                          {1030, 4099, Order::padded_rows, Order::dense, Order::dense, Data::extreme}, all_contexts(),
                          random);
  const Case halves{2050, 4101, Order::dense, Order::dense, Order::dense, Data::extreme};
  const TestQuantized source(entry_named("fp8_row"), halves.rows, halves.cols);
  source.scramble(random);
  check_dequantize<BFloat16>(source, halves, {threaded(2)});
}

}  // namespace
}  // namespace mxq::test
