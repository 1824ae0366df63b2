// The grouped GEMM against its reference, and the reference against small examples with known results.
#include <algorithm>
#include <cmath>
#include <limits>

#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "support/allocations.hpp"
#include "support/support.hpp"

namespace mxq::test {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(GroupedGemm, GathersWeighsAndSums) {
  const std::vector<float> stack = {1, 0, 0, 1, /**/ 7, 7, 7, 7, /**/ 2, 3, -1, 4};
  const std::vector experts = {view(stack.data(), 2, 2), view(stack.data() + 4, 2, 2), view(stack.data() + 8, 2, 2)};
  const std::vector<float> tokens = {1, 2, 3, 4};
  const std::vector<std::int64_t> indices = {2, 0, 2, 2};
  const std::vector<float> bias = {10, 20, 7, 7, 30, 40};
  const std::vector<float> weights = {0.5F, 2, 1, -3};
  const auto check = [&](const auto& multiply) {
    std::vector<float> routes(8);
    multiply(view(tokens, 2, 2), view(routes, 4, 2), GroupedOptions{});
    EXPECT_THAT(routes, ElementsAre(8, 7, 1, 2, 18, 13, 18, 13));
    std::vector<float> sums(4, 100);
    multiply(view(tokens, 2, 2), view(sums, 2, 2),
             GroupedOptions{view(bias, 3, 2), view(weights, 2, 2), Output::accumulate});
    EXPECT_THAT(sums, ElementsAre(141, 167.5, 4, -6));
    multiply(view(std::as_const(routes), 4, 2), view(sums, 2, 2), GroupedOptions{});
    EXPECT_THAT(sums, ElementsAre(38, 22, 150, 68));
  };
  check([&](auto a, auto y, const auto& options) { grouped_gemm_nt(a, experts, view(indices, 2, 2), y, options); });
  check([&](auto a, auto y, const auto& options) {
    reference::grouped_gemm_nt(a, experts, view(indices, 2, 2), y, options);
  });
}

/// Calls `check` with the reference, and with the fast path on each instruction set.
template <class Check>
void for_each_grouped_gemm(const Check& check) {
  check([](const auto&... arguments) { reference::grouped_gemm_nt(arguments...); });
  for (const Context& context : all_contexts()) {
    SCOPED_TRACE(isa_name(context.isa));
    check([&](const auto&... arguments) { mxq::grouped_gemm_nt(arguments..., context); });
  }
}

/// The rows of an output with `n` columns, where all of row i is values[i].
template <class T>
std::vector<T> constant_rows(std::initializer_list<float> values, std::size_t n) {
  std::vector<T> rows;
  for (const float value : values) rows.insert(rows.end(), n, static_cast<T>(value));
  return rows;
}

template <class T>
bool same_bits(const std::vector<T>& found, const std::vector<T>& expected) {
  return std::ranges::equal(std::as_bytes(std::span(found)), std::as_bytes(std::span(expected)));
}

template <class T, class Index>
void check_skipped_routes(std::size_t n) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const std::vector<float> stack = constant_rows<float>({2, 3}, n);
  const std::vector experts = {view(stack.data(), n, 1), view(stack.data() + n, n, 1)};
  const std::vector<Index> slots = {1, -1, /**/ -1, -1, /**/ -1, 0, /**/ 1, 0};
  const auto indices = view(slots, 4, 2);
  const std::vector<float> tokens = {1, nan, 2, 3};
  const std::vector<float> routes = {1, nan, nan, nan, nan, 2, 3, 3};
  const std::vector<float> gates = {2, nan, nan, nan, nan, -1, 1, 0.5F};
  const std::vector<float> bias = constant_rows<float>({10, 20}, n);
  const GroupedOptions overwrite{view(bias, 2, n), view(gates, 4, 2)};
  const GroupedOptions accumulate{view(bias, 2, n), view(gates, 4, 2), Output::accumulate};

  // Any arithmetic would change -0, and a signaling NaN.
  const auto with_signaling_nan = [&](std::vector<T> rows) {
    rows[rows.size() / 4] = std::numeric_limits<T>::signaling_NaN();
    return rows;
  };
  for_each_grouped_gemm([&](const auto& multiply) {
    for (const MatrixView<const float> a : {view(tokens, 4, 1), view(routes, 8, 1)}) {
      const auto result = [&](std::vector<T> y, const GroupedOptions& options) {
        multiply(a, experts, indices, view(y, y.size() / n, n), options);
        return y;
      };
      const auto rows = [&](std::initializer_list<float> values) { return constant_rows<T>(values, n); };
      EXPECT_TRUE(same_bits(result(rows({7, nan, 7, 7}), overwrite), rows({46, 0, -14, 37})));
      EXPECT_TRUE(same_bits(result(rows({7, 7, 7, 7, 7, 7, 7, 7}), overwrite), rows({46, 0, 0, 0, 0, -14, 29, 8})));
      EXPECT_TRUE(same_bits(result(with_signaling_nan(rows({1, -0.0F, 1, 1})), accumulate),
                            with_signaling_nan(rows({47, -0.0F, -13, 38}))));
      EXPECT_TRUE(same_bits(result(with_signaling_nan(rows({1, -0.0F, 5, 6, 7, 1, 1, 1})), accumulate),
                            with_signaling_nan(rows({47, -0.0F, 5, 6, 7, -13, 30, 9}))));
    }
  });

  std::vector<T> magnitudes = constant_rows<T>({-1, -1, -1, -1}, n);
  reference::abs_grouped_gemm_nt(view(tokens, 4, 1), experts, indices, view(magnitudes, 4, n), accumulate);
  EXPECT_TRUE(same_bits(magnitudes, constant_rows<T>({47, 1, 15, 38}, n)));
}

TEST(GroupedGemm, ASkippedRouteAddsNothing) {
  check_skipped_routes<float, std::int32_t>(3);
  check_skipped_routes<float, std::int32_t>(64);  // Only whole vectors of floats are summed in place.
  check_skipped_routes<BFloat16, std::int64_t>(64);
}

TEST(GroupedGemm, AllRoutesMayBeSkippedEvenWithoutExperts) {
  const std::vector<float> x(64, std::numeric_limits<float>::quiet_NaN());
  const std::vector<std::int64_t> indices(4, -1);
  for (const std::size_t count : {std::size_t{0}, std::size_t{2}}) {
    const std::vector experts(count, QuantizedMatrix<MXFP4>(3, 32));
    for_each_grouped_gemm([&](const auto& multiply) {
      for (const std::size_t rows : {std::size_t{2}, std::size_t{4}}) {
        std::vector<float> y(rows * 3, -0.0F);
        const MatrixView<float> by_column = view(y, 3, rows).transposed();
        multiply(view(x, 2, 32), experts, view(indices, 2, 2), by_column, GroupedOptions{.output = Output::accumulate});
        EXPECT_TRUE(same_bits(y, std::vector(rows * 3, -0.0F)));
        multiply(view(x, 2, 32), experts, view(indices, 2, 2), by_column, GroupedOptions{});
        EXPECT_TRUE(same_bits(y, std::vector(rows * 3, 0.0F)));
      }
    });
  }
}

struct GroupedSizes {
  std::size_t tokens, top_k, experts, n, k;
  std::size_t skipped_percent = 0;
};

/// These cover no tokens, no routes, unused experts, several batches of one expert, and several windows.
constexpr GroupedSizes grouped_sizes[] = {{0, 2, 3, 5, 32},    {3, 0, 2, 5, 32},    {2, 2, 3, 0, 32},
                                          {2, 2, 3, 5, 0},     {1, 4, 9, 200, 700}, {7, 1, 3, 33, 46},
                                          {40, 3, 5, 70, 200}, {900, 2, 2, 37, 33}, {300, 8, 64, 9, 64},
                                          {5, 2, 3, 48, 40},   {40, 3, 4, 592, 33}};

/// These cover a few skipped routes, most of them, several windows, and enough empty rows to clear them on threads.
constexpr GroupedSizes skipping_sizes[] = {
    {7, 1, 3, 33, 46, 50}, {40, 3, 5, 64, 200, 20}, {900, 2, 2, 37, 33, 30}, {64, 8, 4, 592, 33, 90}};

/// A quantized matrix, and its exact values.
struct GaussianOperand {
  TestQuantized quantized;
  TestMatrix<double> exact;

  GaussianOperand(const Entry& format, std::size_t rows, std::size_t cols, Random& random)
      : quantized(format, rows, cols, random_order(random), random_order(random)), exact(rows, cols) {
    fill(exact.view(), Data::gaussian, random);
    format.quantize_into(exact.view(), quantized.view(), {}, {});
    format.reference_dequantize(quantized.view(), exact.view());
  }
};

TestMatrix<float> optional_values(std::size_t rows, std::size_t cols, Random& random) {
  const std::size_t is_given = random() % 2;
  TestMatrix<float> values(rows * is_given, cols * is_given, random_order(random));
  fill(values.view(), Data::gaussian, random);
  return values;
}

/// `left` and `right` name the formats. If `left` is empty, the activations are floats.
template <class T>
void check_grouped(std::string_view left, std::string_view right, GroupedSizes sizes, Random& random) {
  SCOPED_TRACE(testing::Message() << left << " x " << right << ", " << sizes.tokens << " tokens, k " << sizes.k);
  const auto some_rows = [&] { return sizes.tokens * (random() % 2 == 0 ? 1 : sizes.top_k); };
  const GaussianOperand a(entry_named(left.empty() ? "fp8_row" : left), some_rows(), sizes.k, random);
  const TestMatrix<float> floats(a.exact.view().rows(), sizes.k, random_order(random));
  dequantize(a.quantized.view(), floats.view());
  std::vector<GaussianOperand> stack;
  std::vector<ConstDynamicView> experts;
  std::vector<MatrixView<double>> exact_experts;
  for (std::size_t e = 0; e < sizes.experts; ++e) {
    const GaussianOperand& expert = stack.emplace_back(entry_named(right), sizes.n, sizes.k, random);
    experts.emplace_back(expert.quantized.view());
    exact_experts.push_back(expert.exact.view());
  }
  const TestMatrix<std::int32_t> indices(sizes.tokens, sizes.top_k, random_order(random));
  for (std::size_t i = 0; i < indices.view().size(); ++i) {
    const std::size_t expert = std::min(random() % sizes.experts, random() % sizes.experts);
    const bool is_skipped = sizes.skipped_percent != 0 && random() % 100 < sizes.skipped_percent;
    indices.view()(i / sizes.top_k, i % sizes.top_k) = is_skipped ? -1 : static_cast<std::int32_t>(expert);
  }
  const TestMatrix<float> bias = optional_values(sizes.experts, sizes.n, random);
  const TestMatrix<float> weights = optional_values(sizes.tokens, sizes.top_k, random);
  GemmScratch scratch;
  const GroupedOptions options{bias.view(), weights.view(), random() % 3 == 0 ? Output::accumulate : Output::overwrite,
                               random() % 2 == 0 ? &scratch : nullptr};

  const std::size_t rows = some_rows();
  const Order order = random_order(random);
  const TestMatrix<T> before(rows, sizes.n, order);
  fill(before.view(), Data::gaussian, random);
  std::vector<double> expected(rows * sizes.n);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = before.view()(i / sizes.n, i % sizes.n);
  std::vector<double> magnitudes = expected;
  reference::grouped_gemm_nt(a.exact.view(), exact_experts, indices.view(), view(expected, rows, sizes.n), options);
  reference::abs_grouped_gemm_nt(a.exact.view(), exact_experts, indices.view(), view(magnitudes, rows, sizes.n),
                                 options);

  const auto run = [&](const Context& context) {
    TestMatrix<T> y(rows, sizes.n, order);
    std::copy(before.bytes().begin(), before.bytes().end(), y.bytes().begin());
    if (left.empty()) {
      grouped_gemm_nt(floats.view(), experts, indices.view(), y.view(), options, context);
    } else {
      grouped_gemm_nt(a.quantized.view(), experts, indices.view(), y.view(), options, context);
    }
    return y;
  };
  for (const Context& context : all_contexts()) {
    const TestMatrix<T> y = run(context);
    ASSERT_TRUE(same_bytes(run(threaded(2 + random() % 4, context.isa)).bytes(), y.bytes()));
    for (std::size_t i = 0; i < expected.size(); ++i) {
      T& found = y.view()(i / sizes.n, i % sizes.n);
      const double ulp = std::abs(expected[i]) * (std::is_same_v<T, BFloat16> ? 0x1p-7 : 0x1p-23);
      const double bound = static_cast<double>(sizes.k + sizes.top_k + 8) * 0x1p-23 * magnitudes[i] + ulp;
      ASSERT_NEAR(found, expected[i], (std::is_same_v<T, double> ? 0 : bound)) << i << ", " << isa_name(context.isa);
      found = before.view()(i / sizes.n, i % sizes.n);
    }
    ASSERT_TRUE(same_bytes(y.bytes(), before.bytes())) << "something outside the output changed";
  }
}

TEST(GroupedGemm, StaysWithinTheBoundOnAnyThreads) {
  Random random(1);
  for (const GroupedSizes sizes : grouped_sizes) {
    for (const FormatInfo& format : named_formats()) check_grouped<float>("", format.name, sizes, random);
    for (const std::string_view left : {PerTile<Int8, 1, 32>::name, MXINT8::name, NVFP4::name, {"fp8_tile"}}) {
      check_grouped<float>(left, "mxfp4", sizes, random);
      check_grouped<BFloat16>(left, "nvfp4", sizes, random);
    }
    check_grouped<double>("", "nvfp4", sizes, random);
  }
}

TEST(GroupedGemm, SkipsRoutesOnAnyThreads) {
  Random random(2);
  for (const GroupedSizes sizes : skipping_sizes) {
    for (const std::string_view left : {{}, MXINT8::name, NVFP4::name, std::string_view("fp8_tile")}) {
      check_grouped<float>(left, "mxfp4", sizes, random);
      check_grouped<BFloat16>(left, "nvfp4", sizes, random);
    }
    check_grouped<double>("", "nvfp4", sizes, random);
  }
}

TEST(GroupedGemm, GathersTheGlobalScaleOfEachRow) {
  Random random(3);
  for (const GroupedSizes sizes : grouped_sizes) check_grouped<float>("nvfp4_row", "mxfp4", sizes, random);
  for (const GroupedSizes sizes : skipping_sizes) check_grouped<float>("nvfp4_row", "nvfp4_row", sizes, random);
}

TEST(GroupedGemm, TakesTypedMatricesAndReusesItsScratch) {
  const std::vector<float> values = gaussian(std::size_t{40} * 64);
  const auto x = quantize_swizzled<MXINT8>(view(values, 40, 64));
  const QuantizedMatrix<MXFP4> experts[] = {quantize<MXFP4>(view(values, 40, 64)), QuantizedMatrix<MXFP4>(40, 64)};
  const std::vector<std::int32_t> indices(40);
  std::vector<float> expected(1600);
  std::vector<float> found(1600);
  gemm_nt(quantize(view(values, 40, 64), format_info<MXINT8>), experts[0], view(expected, 40, 40));
  GemmScratch scratch;
  grouped_gemm_nt(x, experts, view(indices, 40, 1), view(found, 40, 40), {.scratch = &scratch});
  const std::size_t before = allocated_bytes();
  grouped_gemm_nt(x, experts, view(indices, 40, 1), view(found, 40, 40), {.scratch = &scratch});
  EXPECT_EQ(allocated_bytes(), before);
  EXPECT_EQ(found, expected);
}

TEST(GroupedGemm, ANanReachesOnlyTheTokensOfItsExpert) {
  std::vector<DynamicMatrix> experts(2, DynamicMatrix(format_info<MXFP4>, 1, 32));
  experts[1].view().scales<std::uint8_t>()(0, 0) = 255;
  const std::vector<float> x(64, 1);
  const std::vector<std::int32_t> indices = {0, 0, 0, 1};
  std::vector<float> y(2);
  grouped_gemm_nt(view(x, 2, 32), experts, view(indices, 2, 2), view(y, 2, 1));
  EXPECT_THAT(y, ElementsAre(0, testing::IsNan()));
}

TEST(GroupedGemm, RefusesBadArgumentsBeforeItWrites) {
  std::vector<float> memory(400, 5);
  const MatrixView<float> x = view(memory.data(), 2, 32);
  const MatrixView<float> y = view(memory.data() + 200, 2, 3);
  std::vector<DynamicMatrix> experts(4, DynamicMatrix(format_info<MXFP4>, 3, 32));
  std::vector<std::int64_t> routes = {0, 1, 2, 4};
  const MatrixView<std::int64_t> indices = view(routes, 2, 2);
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y), "indices(1, 1) is 4, expected at least 0 and less than 4");
  routes[3] = -2;
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y),
                 "indices(1, 1) is -2, expected at least 0 and less than 4, the number of experts, or -1 to skip");
  EXPECT_REFUSED(reference::grouped_gemm_nt(x, experts, indices, y), "indices(1, 1) is -2");
  routes[3] = 0xFFFFFFFF;
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y), "indices(1, 1) is 4294967295");
  routes[3] = std::int64_t{1} << 32;
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y), "indices(1, 1) is 4294967296");
  routes[3] = 3;
  EXPECT_REFUSED(grouped_gemm_nt(x.slice_rows(0, 1), experts, indices, y), "the left operand has shape [1, 32]");
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y.transposed()), "the output has shape [3, 2]");
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, x.slice_cols(0, 3)), "the output overlaps the left operand");
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y, {.bias = x}), "bias has shape [2, 32], expected [4, 3]");
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y, {.route_weights = x}), "route_weights has shape [2, 32]");
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y, {.route_weights = y.slice_cols(0, 2)}),
                 "the output overlaps route_weights");
  experts[2] = DynamicMatrix(format_info<MXINT8>, 3, 32);
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y), "expert 2 is mxint8, expected mxfp4");
  experts[1] = DynamicMatrix(format_info<MXFP4>, 3, 64);
  EXPECT_REFUSED(grouped_gemm_nt(x, experts, indices, y), "expert 1 has shape [3, 64], expected [3, 32]");
  EXPECT_THAT(memory, Each(5));
}

TEST(GroupedGemm, ASmallRouteWeightBringsAnOverflowedOutputBackInRange) {
  const std::vector<int> indices = {0, -1, 0};
  const std::vector<float> gates = {0x1p-8F, 1, 0}, x(32, 0x1p63F);
  for (const std::size_t n : {std::size_t{3}, std::size_t{64}}) {  // Only whole vectors are summed in place.
    std::vector<float> weights(n * 32, 0x1p62F);
    std::fill_n(weights.begin(), 32, 1.0F);
    const std::vector experts = {quantize<MXFP4>(view(weights, n, 32))};
    std::vector<float> expected(n, 0x1p122F);
    expected[0] = 0x1p60F;
    for (const Context& context : all_contexts()) {
      for (const std::size_t rows : {std::size_t{1}, std::size_t{3}}) {
        std::vector<float> y(rows * n, -1);
        grouped_gemm_nt(view(x, 1, 32), experts, view(indices, 1, 3), view(y, rows, n),
                        {.route_weights = view(gates, 1, 3)}, context);
        EXPECT_THAT(std::span(y).first(n), testing::ElementsAreArray(expected));
        EXPECT_THAT(std::span(y).subspan(n), Each(0.0F));
      }
    }
  }
}

}  // namespace
}  // namespace mxq::test
