// Every fast path against the reference, bit for bit, over seeded shapes, strides and data.
#include <algorithm>
#include <cmath>

#include <mxq/dynamic.hpp>

#include "support/sweep.hpp"

namespace mxq::test {
namespace {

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

/// The statistics, computed from their definitions. `limits` is the largest value that each position can hold.
ErrorStats plain_stats(MatrixView<const double> exact, MatrixView<const double> quantized,
                       MatrixView<const double> limits, double clipping_slack) {
  ErrorStats stats{.count = exact.size()};
  for (std::size_t row = 0; row < exact.rows(); ++row) {
    for (std::size_t col = 0; col < exact.cols(); ++col) {
      const double x = exact(row, col);
      const double q = quantized(row, col);
      if (!std::isfinite(x) || !std::isfinite(q)) {
        ++stats.non_finite;
      } else {
        stats += {.clipped = std::abs(x) > limits(row, col) * clipping_slack ? 1U : 0U,
                  .flushed = q == 0 && x != 0 ? 1U : 0U,
                  .squares = x * x,
                  .squared_error = (x - q) * (x - q),
                  .max_error = std::abs(x - q)};
      }
    }
  }
  return stats;
}

/// What the reference decodes from the largest code under each scale that it chooses for `source`.
TestMatrix<double> limits_of(const Entry& format, const AnyValues& source, const Case& c) {
  const TestQuantized largest(format, c.rows, c.cols);
  format.reference_quantize_into(source, largest.view(), {});
  for (std::size_t i = 0; i < c.rows * c.cols; ++i) largest.view().set_code(i / c.cols, i % c.cols, format.max_code);
  TestMatrix<double> limits(c.rows, c.cols);
  format.reference_dequantize(largest.view(), limits.view());
  return limits;
}

using Sweep = FormatOnIsa;

TEST_P(Sweep, RoundTripsEqualTheReference) {
  for (std::size_t trial = 0; trial < 160 && !HasFailure(); ++trial) {
    with_value_type(trial, [&]<class T>(T) { check_round_trip<T>(format, random_case(random), {context}, random); });
  }
}

TEST_P(Sweep, RoundingsSharedRowsAndRecipesEqualTheReference) {
  // Only NVFP4 has recipes to combine with the other options.
  for (std::size_t trial = 0; trial < (format.name == NVFP4::name ? 400 : 60) && !HasFailure(); ++trial) {
    Case c = random_case(random);
    c.has_default_options = false;
    with_value_type(trial, [&]<class T>(T) { check_round_trip<T>(format, c, {context}, random); });
  }
  for (const Order order : {Order::dense, Order::padded_rows, Order::column_major}) {
    check_round_trip<float>(format, {70, 1024, order, order, Order::dense, Data::gaussian, false},
                            {threaded(2, context.isa)}, random);
  }
}

/// A short row bypasses the tiling, and long strided rows are used in place.
TEST_P(Sweep, SingleRowsAndStridedLongOnesEqualTheReference) {
  for (const Data data : {Data::gaussian, Data::extreme, Data::non_finite}) {
    for (const std::size_t cols : {64U, 128U, 576U, 1088U, 2048U}) {
      for (const auto& [rows, order] :
           {std::pair{1U, Order::dense}, {1U, Order::padded_rows}, {5U, Order::padded_rows}}) {
        check_round_trip<float>(format, {rows, cols, order, order, order, data}, {context}, random);
      }
    }
  }
}

/// The shapes have several column tiles each way, with rows and columns that fill no vector, word or block.
TEST_P(Sweep, ColumnMajorValuesEqualTheReference) {
  constexpr std::pair<std::size_t, std::size_t> shapes[] = {{64, 128}, {531, 131}, {130, 290}, {1040, 35}, {70, 2}};
  for (std::size_t trial = 0; trial < 10 && !HasFailure(); ++trial) {
    const auto [rows, cols] = shapes[trial % std::size(shapes)];
    const Case c{rows,
                 cols,
                 trial % 3 == 2 ? Order::padded_columns : Order::column_major,
                 random_order(random),
                 random_order(random),
                 static_cast<Data>(trial % 3)};
    with_value_type(trial < 5 ? 0 : trial, [&]<class T>(T) { check_round_trip<T>(format, c, {context}, random); });
  }
}

TEST_P(Sweep, BothDirectionsEqualTheReference) {
  for (const Order order : {Order::dense, Order::column_major}) {
    const Case c{order == Order::dense ? 140U : 600U,
                 order == Order::dense ? 600U : 140U,
                 order,
                 Order::dense,
                 Order::dense,
                 Data::non_finite};
    const TestMatrix<float> source(c.rows, c.cols, order);
    fill(source.view(), format.has_global_scale || format.is_per_tensor() ? Data::gaussian : c.data, random);
    const TestQuantized expected[] = {{format, c.rows, c.cols}, {format, c.cols, c.rows}};
    const TestQuantized found[] = {{format, c.rows, c.cols}, {format, c.cols, c.rows}};
    format.reference_quantize_into(source.view(), expected[0].view(), {});
    format.reference_quantize_into(source.view().transposed(), expected[1].view(), {});
    format.quantize_both_into(source.view(), found[0].view(), found[1].view(), {}, threaded(2, context.isa));
    EXPECT_TRUE(found[0].equals(expected[0])) << "rowwise, " << describe(c, sizeof(float), context);
    EXPECT_TRUE(found[1].equals(expected[1])) << "columnwise, " << describe(c, sizeof(float), context);
  }
}

/// Quantizes every magnitude of T from `lowest` up to `amax` under the scale of `amax`, with both signs.
template <class T>
void check_every_magnitude(const Entry& format, unsigned lowest, unsigned amax, const Context& context) {
  const std::size_t cols = ((amax - lowest) * 2 / 15 + 1) * 16;
  const TestMatrix<T> source(1, cols);
  for (unsigned col = 0, next = 0; col < cols; ++col) {
    const unsigned bits = col % 16 == 3 ? amax : std::min(lowest + next / 2, amax) | next % 2 << 15;
    source.view()(0, col) = T::from_bits(static_cast<std::uint16_t>(bits));
    next += col % 16 == 3 ? 0 : 1;
  }
  const QuantizeOptions options{.scale_rule = static_cast<ScaleRule>(format.takes_scale_rule ? amax / 2 % 4 : 0)};
  const TestQuantized expected(format, 1, cols);
  const TestQuantized found(format, 1, cols);
  format.reference_quantize_into(source.view(), expected.view(), options);
  format.quantize_into(source.view(), found.view(), options, context);
  ASSERT_TRUE(found.equals(expected)) << T::mantissa_bits << " mantissa bits, amax " << amax;
}

/// The kernels for 16-bit values compute on their bits, and hand blocks that are too small to the kernel for floats.
TEST_P(Sweep, Every16BitValueEqualsTheReferenceUnderTheScalesAroundIt) {
  if (format.scale_kind != ScaleKind::e8m0 || format.block_cols > 128) {
    return check_every_magnitude<Float16>(format, 0, 0x7BFF, context);
  }
  for (unsigned exponent = 0; exponent < 255 && !HasFailure(); exponent += exponent < 40 || exponent > 250 ? 1 : 53) {
    const unsigned amax = exponent << 7 | (exponent % 2 == 0 ? 127 : random() % 128);
    check_every_magnitude<BFloat16>(format, amax - std::min(amax, 36U << 7), amax, context);
  }
  for (const unsigned exponent : {0U, 3U, 4U, 5U, 6U, 15U, 30U}) {
    const unsigned amax = exponent << 10 | (exponent % 2 == 0 ? 1023 : random() % 1024);
    check_every_magnitude<Float16>(format, amax - std::min(amax, 7U << 10), amax, context);
  }
}

TEST_P(Sweep, AnyBytesDequantizeAsInTheReference) {
  for (std::size_t trial = 0; trial < 60 && !HasFailure(); ++trial) {
    const Case c = random_case(random);
    const TestQuantized source(format, c.rows, c.cols, c.elements, c.scales);
    source.scramble(random);
    with_value_type(trial, [&]<class T>(T) { check_dequantize<T>(source, c, {context}); });
  }
}

TEST_P(Sweep, ThreadsChangeNothing) {
  for (const Order order : {Order::dense, Order::column_major}) {
    check_round_trip<float>(format, {300, 700, order, order, Order::dense, Data::extreme},
                            {threaded(2, context.isa), threaded(5, context.isa)}, random);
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
      const TestMatrix<double> limits = limits_of(format, source.view(), c);
      const double slack = format.scale_kind == ScaleKind::e8m0 ? 1 : 1 + 0x1p-21;  // As docs/formats.md has it.
      const ErrorStats expected = plain_stats(exact.view(), decoded.view(), limits.view(), slack);

      SCOPED_TRACE(describe(c, sizeof(T), context));
      const ErrorStats found = format.error_stats(source.view(), quantized.view(), context);
      EXPECT_EQ(found.count, expected.count);
      EXPECT_EQ(found.non_finite, expected.non_finite);
      EXPECT_EQ(found.clipped, expected.clipped);
      EXPECT_EQ(found.flushed, expected.flushed);
      EXPECT_EQ(found.max_error, expected.max_error);
      const double tolerance = static_cast<double>(expected.count) * 0x1p-52;  // The error of summing in another order.
      EXPECT_NEAR(found.squares, expected.squares, tolerance * expected.squares);
      EXPECT_NEAR(found.squared_error, expected.squared_error, tolerance * expected.squared_error);
      const ErrorStats parallel = format.error_stats(source.view(), quantized.view(), threaded(3, context.isa));
      EXPECT_EQ(parallel.squared_error, found.squared_error);
      EXPECT_EQ(parallel.clipped, found.clipped);
    });
  }
}

MXQ_INSTANTIATE_FORMATS_ON_ISAS(Sweep);

// Outputs of 16 MiB and more are written with non-temporal stores.
TEST(LargeOutput, OfCodesEqualsTheReference) {
  Random random(2);
  std::vector<float> values(8192);
  fill(view(values, 1, values.size()), Data::non_finite, random);
  const MatrixView<const float> windows = view(values.data(), 4096, 4096, 1);
  for (const char* const name : {"mxfp8_e4m3", "fp8_tile"}) {
    const Entry& format = entry_named(name);
    const TestQuantized expected(format, 4096, 4096);
    format.reference_quantize_into(windows, expected.view(), {});
    for (const Context& context : all_contexts()) {
      const TestQuantized found(format, 4096, 4096);
      format.quantize_into(windows, found.view(), {}, threaded(2, context.isa));
      EXPECT_TRUE(found.equals(expected)) << name << ", " << isa_name(context.isa);
    }
  }
}

/// The large matrices repeat a small one, so that the reference has little to do.
TEST(LargeOutput, OfColumnMajorValuesAndOfHalvesEqualsTheReference) {
  constexpr std::size_t side = 4096;
  constexpr std::size_t period = 67;
  Random random(3);
  const TestMatrix<BFloat16> small(period, side);
  fill(small.view(), Data::non_finite, random);
  std::vector<BFloat16> by_row(side * side);
  std::vector<float> by_column(side * side + 4);
  const MatrixView<float> columns = view(&by_column[4], side, side).transposed();  // It starts within a cache line.
  for (std::size_t row = 0; row < side; ++row) std::copy_n(&small.view()(row % period, 0), side, &by_row[row * side]);
  for (std::size_t col = 0; col < side; ++col) {
    for (std::size_t row = 0; row < period; ++row) columns(row, col) = small.view()(row, col);
    for (std::size_t row = period; row < side; row += period)
      std::copy_n(&columns(0, col), std::min(period, side - row), &columns(row, col));
  }
  for (const char* const name : {"mxfp4", "mxfp8_e4m3"}) {
    const DynamicMatrix expected = reference::quantize(small.view(), format_named(name));
    const auto expect_repeats = [&](const DynamicMatrix& found, const Context& context) {
      for (std::size_t row = 0; row < side; ++row) {
        const auto same_row = [&](auto all, auto first) {
          return std::memcmp(&all(row, 0), &first(row % period, 0), all.cols()) == 0;
        };
        ASSERT_TRUE(same_row(found.elements(), expected.elements()) && same_row(found.scales(), expected.scales()))
            << name << ", " << isa_name(context.isa) << ", row " << row;
      }
    };
    for (const Context& context : all_contexts()) {
      if (context.isa == Isa::portable) continue;  // It has no non-temporal stores.
      expect_repeats(quantize(view(by_row, side, side), format_named(name), {}, context), context);
      expect_repeats(quantize(columns, format_named(name), {}, context), context);
    }
  }
  for (const Order order : {Order::column_major, Order::padded_columns}) {
    const Case c{order == Order::column_major ? 1040U : 1030U, 4099, order, Order::dense, Order::dense, Data::extreme};
    const TestQuantized source(entry_named("mxfp6_e2m3"), c.rows, c.cols);
    source.scramble(random);
    check_dequantize<float>(source, c, all_contexts());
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
  check_dequantize<Float16>(source,
                            {halves.rows, halves.cols, Order::column_major, Order::dense, Order::dense, Data::extreme},
                            {threaded(2)});
}

}  // namespace
}  // namespace mxq::test
