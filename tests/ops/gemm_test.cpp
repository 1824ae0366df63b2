// gemm_nt and gemm_nn against the reference, within the documented error bound.
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include <mxq/cpu/gemm/gemm.hpp>
#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "support/allocations.hpp"
#include "support/support.hpp"

namespace mxq::test {
namespace {

using Int8Rows = PerTile<Int8, 1, 32>;

struct Sizes {
  std::size_t m, n, k;
};

Sizes random_sizes(Random& random) {
  constexpr std::size_t ms[] = {0, 1, 1, 2, 3, 4, 9, 16, 17, 33, 130};
  constexpr std::size_t ns[] = {0, 1, 2, 5, 12, 13, 32, 47, 64, 140, 300};
  constexpr std::size_t ks[] = {0, 1, 16, 31, 32, 33, 46, 64, 128, 200, 256, 512, 700, 1100, 2600};
  Sizes sizes{ms[random() % std::size(ms)], ns[random() % std::size(ns)], ks[random() % std::size(ks)]};
  while (sizes.m * sizes.n * sizes.k > 600000) (sizes.m > sizes.n ? sizes.m : sizes.n) /= 2;
  return sizes;
}

/// Shapes that exceed the largest block of each GEMM method.
constexpr Sizes long_sizes[] = {{2, 3, 17000}, {5, 14, 17000}, {520, 3, 300},  {1, 4200, 70}, {5, 4200, 33},
                                {4100, 2, 40}, {128, 300, 40}, {3, 40, 17000}, {1, 35, 2900}};

/// A random quantized operand, and its exact values.
struct TestOperand {
  TestQuantized quantized;
  TestMatrix<double> exact;

  TestOperand(const Entry& format, std::size_t rows, std::size_t cols, Data data, Random& random)
      : quantized(format, rows, cols, random_order(random), random_order(random)), exact(rows, cols) {
    fill(exact.view(), data, random);
    format.quantize_into(exact.view(), quantized.view(), {}, {});
    // Padding must not matter, so it gets NaN codes where the format has them.
    const MatrixView<std::uint8_t> bytes = quantized.view().elements();
    for (std::size_t col = (cols * format.storage_bits + 7) / 8; col < bytes.cols(); ++col) {
      for (std::size_t row = 0; row < rows; ++row) bytes(row, col) = 0xFF;
    }
    format.reference_dequantize(quantized.view(), exact.view());
  }
};

template <class T>
double ulp_of(double value) {
  const int digits = std::is_same_v<T, float> ? 23 : (std::is_same_v<T, Float16> ? 10 : 7);
  return std::ldexp(1.0, std::max(std::ilogb(value), std::is_same_v<T, Float16> ? -14 : -126) - digits);
}

template <class T>
using Multiply = std::function<void(MatrixView<T>, const GemmOptions&, const Context&)>;

/// Runs `multiply`, which computes a * transpose(b), with random options on every instruction set.
template <class T, class A>
void check_gemm(MatrixView<A> a, MatrixView<const double> b, const Multiply<T>& multiply, Random& random) {
  const std::size_t m = a.rows();
  const std::size_t n = b.rows();
  const auto k = static_cast<double>(a.cols());
  std::vector<float> bias(random() % 2 == 0 ? n : 0);
  fill(view(bias, 1, bias.size()), Data::gaussian, random);
  GemmScratch scratch;
  const GemmOptions options{bias, random() % 3 == 0 ? Output::accumulate : Output::overwrite,
                            random() % 2 == 0 ? &scratch : nullptr};
  const Order order = random_order(random);
  const TestMatrix<T> before(m, n, order);
  fill(before.view(), Data::gaussian, random);

  std::vector<double> expected(m * n);
  for (std::size_t i = 0; i < m * n; ++i) expected[i] = before.view()(i / n, i % n);
  std::vector<double> magnitudes = expected;
  reference::gemm_nt(a, b, view(expected, m, n), options);
  reference::abs_gemm_nt(a, b, view(magnitudes, m, n), options);

  const auto run = [&](const Context& context) {
    TestMatrix<T> y(m, n, order);
    std::copy(before.bytes().begin(), before.bytes().end(), y.bytes().begin());
    multiply(y.view(), options, context);
    return y;
  };
  for (const Context& context : all_contexts()) {
    SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k << ", " << isa_name(context.isa));
    const TestMatrix<T> y = run(context);
    if (m * n * a.cols() > 400000) {
      ASSERT_TRUE(same_bytes(run(threaded(3, context.isa)).bytes(), y.bytes()));
    }
    for (std::size_t i = 0; i < m * n; ++i) {
      T& found = y.view()(i / n, i % n);
      const double bound = (k + 8) * 0x1p-23 * magnitudes[i] + k * 0x1p-126 + ulp_of<T>(expected[i]);
      if (std::isnan(magnitudes[i])) {
        ASSERT_EQ(std::bit_cast<std::uint32_t>(float{found}), 0x7FC00000U) << "output " << i;
      } else if (magnitudes[i] < 0x1p127 && !(std::isinf(found) && std::isinf(T(std::abs(expected[i]) + bound)))) {
        ASSERT_NEAR(found, expected[i], bound) << "output " << i;
      }
      found = before.view()(i / n, i % n);
    }
    ASSERT_TRUE(same_bytes(y.bytes(), before.bytes())) << "something outside the output changed";
  }
}

void check_weight_only(const Entry& format, Sizes sizes, Data data, bool transposes, Random& random) {
  const TestMatrix<float> a(sizes.m, sizes.k, random_order(random));
  fill(a.view(), data == Data::gaussian || random() % 2 == 0 ? Data::gaussian : Data::extreme, random);
  const TestOperand b(format, transposes ? sizes.n : sizes.k, transposes ? sizes.k : sizes.n, data, random);
  check_gemm<float>(
      a.view(), transposes ? b.exact.view() : b.exact.view().transposed(),
      [&](MatrixView<float> y, const GemmOptions& options, const Context& context) {
        (transposes ? format.gemm_nt : format.gemm_nn)(a.view(), b.quantized.view(), y, options, context);
      },
      random);
}

class WeightOnlyGemm : public testing::TestWithParam<std::size_t> {};

TEST_P(WeightOnlyGemm, StaysWithinTheBound) {
  Random random(GetParam());
  for (int trial = 0; trial < 72 && !HasFailure(); ++trial) {
    check_weight_only(all_formats()[GetParam()], random_sizes(random), static_cast<Data>(trial / 3 % 3), trial % 3 != 0,
                      random);
  }
  for (const Sizes sizes : long_sizes)
    check_weight_only(all_formats()[GetParam()], sizes, Data::gaussian, random() % 3 != 0, random);
}

INSTANTIATE_TEST_SUITE_P(Formats, WeightOnlyGemm, testing::Range(std::size_t{0}, all_formats().size()),
                         [](const auto& test) { return std::string(all_formats()[test.param].name); });

using QuantizedGemm = void (*)(const DynamicView&, const DynamicView&, MatrixView<float>, const GemmOptions&,
                               const Context&);

void check_both_quantized(std::string_view left, std::string_view right, QuantizedGemm gemm, std::size_t trials) {
  SCOPED_TRACE(std::string(left) + " x " + std::string(right));
  Random random(left.size() + 100 * right.size());
  for (std::size_t trial = 0; trial < trials && !testing::Test::HasFailure(); ++trial) {
    const Sizes sizes = trial < 24 ? random_sizes(random) : long_sizes[trial % std::size(long_sizes)];
    const auto data = static_cast<Data>(trial < 24 ? trial % 3 : 0);
    const TestOperand a(entry_named(left), sizes.m, sizes.k, data, random);
    const TestOperand b(entry_named(right), sizes.n, sizes.k, data, random);
    check_gemm<float>(
        a.exact.view(), b.exact.view(),
        [&](MatrixView<float> y, const GemmOptions& options, const Context& context) {
          gemm(a.quantized.view(), b.quantized.view(), y, options, context);
        },
        random);
  }
}

template <class A, class B>
void check_both_quantized(std::size_t trials) {
  check_both_quantized(
      A::name, B::name,
      [](const DynamicView& a, const DynamicView& b, MatrixView<float> y, const GemmOptions& options,
         const Context& context) { gemm_nt(a.as<A>(), b.as<B>(), y, options, context); },
      trials);
}

TEST(GemmOfTwoQuantized, EveryFormatCanBeTheLeftOperand) {
  for_each_format([]<class F>(F) { check_both_quantized<F, PerRow<E4M3>>(24); });
  check_both_quantized<PerTile<E2M3, 5, 20>, MXFP4>(24);
}

TEST(GemmOfTwoQuantized, TheInt8GemmStaysWithinTheBound) {
  check_both_quantized<Int8Rows, MXFP4>(33);
  check_both_quantized<Int8Rows, NVFP4>(33);
  check_both_quantized<Int8Rows, NVFP4_ROW>(24);
  check_both_quantized<Int8Rows, MXINT8>(24);
  check_both_quantized<MXINT8, MXFP6_E2M3>(33);
  check_both_quantized<MXINT8, MXINT8>(33);
  check_both_quantized<MXINT8, Int8Rows>(33);
  check_both_quantized<MXINT8, NVFP4>(24);
}

TEST(PreparedMatrix, StaysWithinTheBoundInEveryGemm) {
  Random random(4);
  for (std::size_t trial = 0; trial < 72 && !HasFailure(); ++trial) {
    const Sizes sizes = trial < 54 ? random_sizes(random) : long_sizes[trial / 2 % std::size(long_sizes)];
    const auto data = static_cast<Data>(trial < 54 ? trial % 3 : 0);
    const char* const names[] = {"mxfp4", "nvfp4", "mxint4", "nvfp4_row", "nvfp4_ue5m3", "fp8_tile", "mxfp4"};
    const bool transposes = trial % 4 != 3;
    const TestOperand a(entry_named(trial % 2 == 0 ? "int8_tile_1x32" : "mxfp8_e4m3"), sizes.m, sizes.k, data, random);
    const TestOperand b(entry_named(names[trial % 7]), transposes ? sizes.n : sizes.k, transposes ? sizes.k : sizes.n,
                        data, random);
    const PreparedMatrix prepared(b.quantized.view());
    check_gemm<float>(
        a.exact.view(), transposes ? b.exact.view() : b.exact.view().transposed(),
        [&](MatrixView<float> y, const GemmOptions& options, const Context& context) {
          if (transposes) return gemm_nt(a.quantized.view(), prepared, y, options, context);
          gemm_nn(a.quantized.view(), prepared, y, options, context);
        },
        random);
  }
}

TEST(PreparedMatrix, OwnsItsWeightsAndServesAsAnExpertAndInTheReference) {
  const std::vector<float> values = gaussian(2 * 37 * 100);
  const auto x = quantize<Int8Rows>(view(values.data(), 3, 100));
  std::vector<QuantizedMatrix<NVFP4>> plain;
  std::vector<PreparedMatrix<NVFP4>> prepared;
  for (std::size_t expert = 0; expert < 2; ++expert) {
    plain.push_back(quantize<NVFP4>(view(&values[expert * 37 * 100], 37, 100)));
    prepared.emplace_back(quantize_swizzled<NVFP4>(view(&values[expert * 37 * 100], 37, 100)));
  }
  EXPECT_EQ(prepared[0].rows(), 37U);
  EXPECT_EQ(prepared[0].cols(), 100U);
  EXPECT_EQ(prepared[0].format().name, "nvfp4");

  const int indices[] = {1, 0, 1};
  std::vector<double> expected(3 * 37);
  std::vector<double> exact(3 * 37);
  std::vector<float> found(3 * 37);
  reference::grouped_gemm_nt(x, plain, view(+indices, 3, 1), view(expected, 3, 37));
  reference::grouped_gemm_nt(x, prepared, view(+indices, 3, 1), view(exact, 3, 37));
  grouped_gemm_nt(x, prepared, view(+indices, 3, 1), view(found, 3, 37));
  EXPECT_EQ(exact, expected);
  EXPECT_THAT(found, testing::Pointwise(testing::DoubleNear(1e-4), expected));

  const PreparedMatrix<NVFP4> moved = std::move(prepared[0]);
  EXPECT_EQ(moved.rows(), 37U);
  EXPECT_EQ(prepared[0].rows(), 0U);
  EXPECT_REFUSED(gemm_nt(x, moved, view(found.data(), 3, 36)), "the output has shape [3, 36], expected [3, 37]");
}

template <class B>
void check_largest_integers(std::uint8_t weight_byte, float weight) {
  QuantizedMatrix<MXINT8> a(1, 64);
  QuantizedMatrix<B> b(1, 64);
  std::memset(a.elements().data(), 0x80, 64);
  std::memset(b.elements().data(), weight_byte, b.elements().size());
  for (std::size_t block = 0; block < 2; ++block) a.scales()(0, block) = b.scales()(0, block) = 127;
  for (const Context& context : all_contexts()) {
    float y = 0;
    gemm_nt(a, b, view(&y, 1, 1), {}, context);
    EXPECT_EQ(y, 64 * -2 * weight) << B::name << ", " << isa_name(context.isa);
  }
}

TEST(GemmOfTwoQuantized, TheLargestIntegersDoNotSaturate) {
  check_largest_integers<MXINT8>(0x7F, Fixed8::max);
  check_largest_integers<MXINT8>(0x80, -2);
  check_largest_integers<MXFP4>(0x77, 6);
  check_largest_integers<MXFP6_E2M3>(0xFF, -7.5F);
}

template <class In, class Out, class F>
void check_value_types(Random& random) {
  for (int trial = 0; trial < 12; ++trial) {
    const Sizes sizes = random_sizes(random);
    const TestMatrix<In> a(sizes.m, sizes.k, random_order(random));
    fill(a.view(), Data::gaussian, random);
    const TestOperand b(entry_named(F::name), sizes.n, sizes.k, static_cast<Data>(trial % 3), random);
    check_gemm<Out>(
        a.view(), b.exact.view(),
        [&](MatrixView<Out> y, const GemmOptions& options, const Context& context) {
          gemm_nt(a.view(), b.quantized.view().as<F>(), y, options, context);
        },
        random);
  }
}

TEST(Gemm, TakesAndGivesHalfTypes) {
  Random random(1);
  check_value_types<Float16, Float16, PerRow<E4M3>>(random);
  check_value_types<Float16, BFloat16, PerRow<E5M2>>(random);
  check_value_types<BFloat16, float, MXFP4>(random);
}

template <class W>
void check_plain_weights(Random& random) {
  for (std::size_t trial = 0; trial < 48 && !testing::Test::HasFailure(); ++trial) {
    const Sizes sizes = trial < 36 ? random_sizes(random) : long_sizes[trial / 2 % std::size(long_sizes)];
    const auto data = static_cast<Data>(trial < 36 ? trial % 3 : 0);
    const bool transposes = trial % 2 == 0;
    const TestOperand a(entry_named(trial % 4 < 2 ? "fp8_row" : "mxint8"), sizes.m, sizes.k, data, random);
    const TestMatrix<W> b(transposes ? sizes.n : sizes.k, transposes ? sizes.k : sizes.n, random_order(random));
    fill(b.view(), data, random);
    const MatrixView<W> rows = transposes ? b.view() : b.view().transposed();
    const TestMatrix<double> exact(sizes.n, sizes.k);
    for (std::size_t i = 0; i < rows.size(); ++i) exact.view().data()[i] = rows(i / sizes.k, i % sizes.k);
    check_gemm<float>(
        a.exact.view(), exact.view(),
        [&](MatrixView<float> y, const GemmOptions& options, const Context& context) {
          if (transposes) return gemm_nt(a.quantized.view(), b.view(), y, options, context);
          gemm_nn(a.quantized.view(), b.view(), y, options, context);
        },
        random);
  }
}

TEST(Gemm, TakesUnquantizedWeights) {
  Random random(3);
  check_plain_weights<BFloat16>(random);
  check_plain_weights<Float16>(random);
  check_plain_weights<float>(random);

  const std::vector<float> x = {1, 2, 0x1p-140F};
  const std::vector<BFloat16> w = {BFloat16(3), BFloat16(-0.5F), BFloat16(0x1p127F)};
  float y = 0;
  gemm_nt(view(x, 1, 3), view(w, 1, 3), view(&y, 1, 1));
  EXPECT_EQ(y, 2 + 0x1p-13F);
}

TEST(Gemm, SwizzledScalesAndDoublesGiveTheSameResults) {
  Random random(2);
  const TestMatrix<float> values(150, 200);
  fill(values.view(), Data::gaussian, random);
  const auto plain = quantize<MXFP4>(values.view());
  const auto swizzled = quantize_swizzled<MXFP4>(values.view());
  const auto expect_same = [&](const auto& a) {
    const TestMatrix<float> expected(a.rows(), 150);
    const TestMatrix<float> found(a.rows(), 150);
    gemm_nt(a, plain, expected.view());
    gemm_nt(a, swizzled, found.view());
    EXPECT_TRUE(same_bytes(found.bytes(), expected.bytes()));
  };
  expect_same(values.view().slice_rows(0, 1));
  expect_same(values.view());
  expect_same(quantize<MXINT8>(values.view()));

  const TestMatrix<double> decoded(150, 200);
  const TestMatrix<double> expected(150, 150);
  const TestMatrix<double> found(150, 150);
  dequantize(plain, decoded.view());
  reference::gemm_nt(decoded.view(), decoded.view(), expected.view());
  gemm_nt(plain, swizzled, found.view());
  EXPECT_TRUE(same_bytes(found.bytes(), expected.bytes()));
}

/// Expects `expected` from the GEMM of the activations `x` and one row of weights. The row `x` is taken once and 20
/// times, to reach the small-M and the packed GEMM, on every instruction set.
template <class In, class F>
void expect_everywhere(const std::vector<In>& x, const QuantizedMatrix<F>& w, float expected) {
  for (const std::size_t rows : {1U, 20U}) {
    const MatrixView<const In> a = view(x.data(), rows, x.size(), 0);
    std::vector<float> y(rows);
    reference::gemm_nt(a, w, view(y, rows, 1));
    EXPECT_THAT(y, testing::Each(testing::NanSensitiveFloatEq(expected)));
    for (const Context& context : all_contexts()) {
      gemm_nt(a, w, view(y, rows, 1), {}, context);
      EXPECT_THAT(y, testing::Each(testing::NanSensitiveFloatEq(expected))) << isa_name(context.isa);
    }
  }
}

TEST(Gemm, ExtremeScalesAndActivationsDoNotOverflowOrUnderflow) {
  std::vector<float> x(64);
  QuantizedMatrix<MXFP4> w(1, 64);
  w.elements()(0, 0) = encode<E2M1>(6.0F);
  x[0] = 3e38F;
  expect_everywhere(x, w, 6 * 0x1p-127F * 3e38F);
  w.scales()(0, 0) = 254;
  x[0] = 0x1p-100F;
  expect_everywhere(x, w, 6 * 0x1p27F);
  w.scales()(0, 1) = 255;
  expect_everywhere(x, w, std::numeric_limits<float>::quiet_NaN());
}

TEST(Gemm, LargeTermsSurvivePrescaling) {
  QuantizedMatrix<MXFP4> w(1, 32);
  w.elements()(0, 0) = encode<E2M1>(1.0F);
  w.scales()(0, 0) = 127;
  std::vector<float> x(32);
  x[0] = 0x1p120F;
  expect_everywhere(x, w, 0x1p120F);

  x[0] = 1;
  const float bias[] = {0x1p120F};
  float y = 0x1p121F;
  gemm_nt(view(x, 1, 32), w, view(&y, 1, 1), {.output = Output::accumulate});
  EXPECT_EQ(y, 0x1p121F);
  gemm_nt(view(x, 1, 32), w, view(&y, 1, 1), {.bias = bias});
  EXPECT_EQ(y, 0x1p120F);
}

#if MXQ_X86
/// Returns whether any instruction of the GEMM has a subnormal operand. Only Intel's CPUs are slow at that, but every
/// x86 CPU sets a flag. gemm_nt and gemm_nn would restore the flags, so this runs their plan directly.
template <detail::GemmLayout P, class A, class B>
bool meets_subnormals(const A& a, const B& b, Isa isa) {
  using TypesA = detail::PossibleIn<A>;
  using TypesB = detail::PossibleIn<B>;
  const detail::RawOperand weights = detail::raw_operand_of("test", b);
  const detail::GemmOperands operands{P, detail::operand_of<TypesA>(detail::raw_operand_of("test", a), isa),
                                      detail::operand_of<TypesB>(weights, isa), isa};
  const std::size_t n = operands.output_cols();
  std::vector<float> y(a.rows() * n);
  const auto output = detail::gemm_output<detail::PossibleIn<MatrixView<float>>>(
      detail::raw_values_of(view(y, a.rows(), n)), Output::overwrite, {}, isa);
  GemmScratch scratch;
  const detail::ExactEnvironment clear_flags;
  for (const auto& part : detail::planner_for<P, TypesA, TypesB>(weights)(operands)) {
    detail::GemmJob{part.method, operands, output}.run_in_task({part.first_row, 0, part.rows, n}, scratch.reserve(1));
  }
  constexpr std::uint32_t denormal_flag = 2;
  std::uint32_t status = 0;
  __asm__ volatile("stmxcsr %0" : "=m"(status) : : "memory");
  return (status & denormal_flag) != 0;
}

TEST(Gemm, ZeroBlocksAndTinyActivationsGiveNoSubnormalOperands) {
  using detail::GemmLayout;
  constexpr std::size_t side = 192;
  std::vector<float> values = gaussian(side * side);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= i / 32 % 5 == 0 || i / side % 7 == 0 ? 0.0F : 1.0F;
  const MatrixView<float> x = view(values, side, side);
  const auto fp4 = quantize<MXFP4>(x);
  const auto int8 = quantize<MXINT8>(x);
  values[side + 1] = 0x1p-130F;
  for (const Context& context : all_contexts()) {
    for (const std::size_t rows : {2U, 7U, 64U}) {
      SCOPED_TRACE(testing::Message() << rows << " rows, " << isa_name(context.isa));
      EXPECT_FALSE(meets_subnormals<GemmLayout::nt>(x.slice_rows(0, rows), fp4.view(), context.isa));
      EXPECT_FALSE(meets_subnormals<GemmLayout::nn>(x.slice_rows(0, rows), fp4.view(), context.isa));
      EXPECT_FALSE(meets_subnormals<GemmLayout::nt>(int8.slice_rows(0, rows), fp4.view(), context.isa));
      EXPECT_FALSE(meets_subnormals<GemmLayout::nt>(int8.slice_rows(0, rows), int8.view(), context.isa));
      EXPECT_TRUE(meets_subnormals<GemmLayout::nt>(x.slice_rows(0, rows), x, context.isa))
          << "plain weights are not prescaled";
    }
  }
}
#endif

TEST(Gemm, AccumulatorsAreWiderThanFloat16) {
  const std::vector<float> values(32, 6 * 448 * 0x1p-10F);
  const auto w = quantize<NVFP4>(view(values, 1, 32), {.global_scale = 0x1p-10F});
  ASSERT_EQ(w.scales()(0, 0), encode<E4M3>(448.0F));
  expect_everywhere(std::vector<Float16>(32, Float16(1)), w, 84);
}

TEST(Gemm, ScratchIsBoundedAndReusable) {
  const float one = 1;
  GemmScratch scratch(1);
  EXPECT_LE(scratch.size(), std::size_t{16} << 20);
  const QuantizedMatrix<MXFP4> w(4200, 300);
  const QuantizedMatrix<Int8Rows> x(600, 300);
  std::vector<float> y(4200 * 600);
  const auto gemms = [&](const GemmOptions& options) {
    return std::vector<std::function<void()>>{
        [&, options] { gemm_nt(view(&one, 600, 300, 0, 0), w, view(y, 600, 4200), options); },
        [&, options] { gemm_nt(view(&one, 1, 300, 0, 0), w, view(y.data(), 1, 4200), options); },
        [&, options] { gemm_nt(x, w, view(y, 600, 4200), options); },
        [&, options] {
          gemm_nn(view(&one, 4200, 300, 0, 0), w.slice_rows(0, 300), view(y.data(), 4200, 300), options);
        }};
  };
  for (GemmScratch* const reused : {&scratch, static_cast<GemmScratch*>(nullptr)}) {
    for (const auto& gemm : gemms({.scratch = reused})) {
      const std::size_t before = allocated_bytes();
      gemm();
      EXPECT_LE(allocated_bytes() - before, reused != nullptr ? 0 : scratch.size());
    }
  }
}

TEST(Gemm, RefusesMismatchesAndOverlap) {
  std::vector<float> memory(400, 5);
  const MatrixView<float> x = view(memory.data(), 2, 64);
  const MatrixView<float> y = view(memory.data() + 200, 2, 3);
  const QuantizedMatrix<MXFP4> w(3, 64);
  EXPECT_REFUSED(gemm_nt(x.slice_cols(0, 60), w, y),
                 "the right operand has shape [3, 64], expected [3, 60] for a left operand of shape [2, 60]");
  EXPECT_REFUSED(gemm_nn(x, w, y), "the right operand has shape [3, 64], expected [64, 64]");
  EXPECT_REFUSED(gemm_nt(x, w, y.transposed()),
                 "the output has shape [3, 2], expected [2, 3] for operands of shapes [2, 64] and [3, 64]");
  EXPECT_REFUSED(gemm_nt(x, w, x.slice_cols(0, 3)), "the output overlaps the left operand");
  EXPECT_REFUSED(gemm_nt(x, w, y, {.bias = std::span(memory).first(2)}), "bias has size 2, expected 3");
  EXPECT_REFUSED(gemm_nt(x, w, y, {.bias = std::span(memory).subspan(200, 3)}), "the output overlaps bias");
  EXPECT_THAT(memory, testing::Each(5));
}

}  // namespace
}  // namespace mxq::test
