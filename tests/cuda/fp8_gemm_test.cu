// Quantized activations on the FP8 tensor cores, within the bounds of docs/cuda.md.
#include <algorithm>
#include <limits>

#include "gemm_support.cuh"

namespace test::fp8_gemm_test {

using mxq::cuda::Accumulation;
using mxq::cuda::GemmMethod;
namespace gpu = mxq::detail::gpu;
using Rows = mxq::PerRow<mxq::E4M3>;

/// Without a workspace, no other method takes aligned FP8 activations.
template <class Out, class A, class B>
void check_in_place(const Case& test, A&& a, B&& b, Bound bound) {
  const Calls<Out> calls{[](auto... /*arguments*/) { return std::size_t{0}; },
                         [&](auto output, const auto& options, cudaStream_t stream) {
                           EXPECT_EQ(mxq::cuda::gemm_method(a.device(), b.device(), output, options),
                                     GemmMethod::wgmma_fp8);
                           mxq::cuda::gemm_nt(a.device(), b.device(), output, options, stream);
                         }};
  check_against(test, doubles_of(a), doubles_of(b), bound, calls);
}

/// The method `fp8` for MX weights. The operands must outlive the result.
template <class Out, class A, class F>
Calls<Out> folding_in_memory(QuantizedMirror<A>& a, QuantizedMirror<F>& b) {
  return calls_of_method<Out>([&](gpu::GemmLauncher& launcher, const gpu::Epilogue& epilogue) {
    const auto left = a.device();
    gpu::FoldedWeightsGemm<F, std::remove_const_t<decltype(left)>>(
        "test", left, gpu::quantized_of<gpu::fold_codes>(b.device()), epilogue)
        .run(launcher, blas());
  });
}

/// The floor of Accumulation::fast for an MX operand: 2^-17 of the largest value that its scales allow.
template <class F, mxq::ScaleLayout Layout>
double folding_floor(QuantizedMirror<F, Layout>& matrix) {
  int highest = 0;
  for (std::size_t i = 0; i < matrix.blocks.rows * matrix.blocks.cols; ++i) {
    highest = std::max<int>(highest, matrix.host().scales()(i / matrix.blocks.cols, i % matrix.blocks.cols));
  }
  return std::ldexp(F::element_type::max, highest - 127 - 17);
}

TEST_F(Cuda, Fp8ActivationsStayWithinTheBound) {
  for (const Case& test : cases) {
    auto a = quantized<Rows>({test.m, test.k}, test.order);
    for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP6_E3M2, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2, mxq::NVFP4>(
        [&]<class F>(F) {
          SCOPED_TRACE(F::name);
          check_gemm<BFloat16>(test, a, quantized<F>({test.n, test.k}, test.order), Bound{0x1p-7});
        });
    check_gemm<float>(test, quantized<mxq::PerTensor<mxq::E4M3>>({test.m, test.k}, test.order),
                      quantized<mxq::MXFP4, mxq::ScaleLayout::swizzled>({test.n, test.k}, test.order), {0x1p-7});
  }
}

/// In row r, every fifth block's scale lies first_span + r binades below the others, which is too far to fold from
/// about 10 on. A span of 40 gets a NaN scale. Each token is one-hot, so every output is one weight, and must be exact.
template <class F>
void check_every_span(std::size_t m, int first_span, std::size_t rows, bool in_memory = false) {
  using E = typename F::element_type;
  SCOPED_TRACE(text(F::name, " from span ", first_span));
  const Case test{m, rows, 1184, Order::rows};
  QuantizedMirror<F> b({test.n, test.k}, test.order);
  for (std::size_t i = 0; i < test.n * test.k; ++i) {
    b.host().set_code(i / test.k, i % test.k,
                      static_cast<std::uint8_t>(below(E::max_code + 1) | below(2) * E::sign_mask));
  }
  b.scales.fill([&](std::size_t row, std::size_t block) {
    const auto span = static_cast<std::size_t>(std::max(first_span + int(row), 0));
    return block % 5 != span % 5 || block / 16 == 1 ? 150 : (span == 40 ? 255 : 150 - span);
  });
  b.upload();
  QuantizedMirror<Rows> a({test.m, test.k}, test.order);
  a.elements.fill(
      [&](std::size_t row, std::size_t col) { return col == row * 37 % test.k ? mxq::encode<mxq::E4M3>(1.0F) : 0; });
  a.scales.fill([](std::size_t row, std::size_t) { return 1 << row % 3; });
  const Bound exact{-double(test.k + 8) * 0x1p-22};  // This cancels the bound's term for K.
  if (!in_memory) return check_in_place<float>(test, a, b, exact);
  if constexpr (E::bits < 8) check_against(test, doubles_of(a), doubles_of(b), exact, folding_in_memory<float>(a, b));
}

TEST_F(CudaWgmma, ScalesOfAnySpanAreExactOnTheFp8TensorCores) {
  for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP6_E3M2, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2>([]<class F>(F) {
    // One row at a time, since a wide span in any row takes its neighbours off the fast path.
    for (int span = 7; span < 16; ++span) check_every_span<F>(256, span, 1);
    for (const std::size_t m : {7, 60, 500}) check_every_span<F>(m, 0, 130);
  });
}

TEST_F(CudaWgmma, ScalesOfAnySpanAreExactIfTheWeightsAreFoldedInMemory) {
  if (!gpu::blas_has_scale_modes("test")) GTEST_SKIP() << "it needs cuBLASLt 12.9";
  for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP6_E3M2>([]<class F>(F) {
    for (int widest = 8; widest < 17; ++widest) check_every_span<F>(256, widest - 15, 16, true);
    check_every_span<F>(300, 0, 144, true);
  });
}

TEST_F(CudaWgmma, NanCodesReachOnlyTheirOutputsOnTheFp8TensorCores) {
  for (const Accumulation accumulation : {Accumulation::accurate, Accumulation::fast}) {
    const Case test{200, 40, 160, Order::dense, false, mxq::Output::overwrite, accumulation};
    auto a = quantized<Rows>({test.m, test.k}, test.order);
    auto b = quantized<mxq::MXFP8_E4M3>({test.n, test.k}, test.order);
    a.host().elements()(7, 100) = b.host().elements()(39, 77) = 0xFF;
    a.host().scales()(9, 0) = std::numeric_limits<float>::quiet_NaN();
    a.upload();
    b.upload();
    check_in_place<float>(test, a, b, {0x1p-7});
  }
}

template <class F, class Generator>
QuantizedMirror<F> quantized_from(Shape2D shape, Generator generate) {
  Doubles values{shape};
  for (std::size_t i = 0; i < values.values.size(); ++i) values.values[i] = generate(i / shape.cols, i % shape.cols);
  QuantizedMirror<F> result(shape, Order::dense);
  mxq::reference::quantize_into(values.view(), result.host());
  result.upload();
  return result;
}

// The FP8 tensor cores truncate, so their errors add up if all products have one sign. Without promotion, these sums
// would be about a tenth too small.
TEST_F(CudaWgmma, LongSumsOfOneSignStayAccurate) {
  const auto positive = [](std::size_t, std::size_t) {
    return std::abs(std::normal_distribution<double>()(random_bits()));
  };
  const Case test{20, 64, 8192};
  auto a = quantized_from<Rows>({test.m, test.k}, positive);
  auto b = quantized_from<mxq::MXFP6_E2M3>({test.n, test.k}, positive);
  check_in_place<float>(test, a, quantized_from<mxq::MXFP4>({test.n, test.k}, positive), {0x1p-10});
  check_in_place<float>(test, a, b, {0x1p-10});
  if (gpu::blas_has_scale_modes("test"))
    check_against(test, doubles_of(a), doubles_of(b), {0x1p-10}, folding_in_memory<float>(a, b));
}

// A large product starts each sum, and all others are just too small to count beside it.
TEST_F(CudaWgmma, TheWorstCaseStaysWithinTheBound) {
  for (const std::size_t every : {128, 256, 1024}) {
    const Case test{256, 256, 1024};
    QuantizedMirror<Rows> a({test.m, test.k}, test.order);
    a.elements.fill(
        [&](std::size_t, std::size_t col) { return mxq::encode<mxq::E4M3>(col % every == 0 ? 256 : 0x1.Ep-6F); });
    a.scales.fill([](std::size_t, std::size_t) { return 1; });
    auto b = quantized_from<mxq::MXFP4>({test.n, test.k}, [](std::size_t, std::size_t) { return 1; });
    check_in_place<float>(test, a, b, {0x1p-6});
    if (gpu::blas_has_scale_modes("test"))
      check_against(test, doubles_of(a), doubles_of(b), {0x1p-6}, folding_in_memory<BFloat16>(a, b));
  }
}

// The planner would give these small operands to another method.
template <class A, class B>
void check_folded(Case test) {
  SCOPED_TRACE(text(A::name, " x ", B::name));
  test.accumulation = Accumulation::fast;
  // Some blocks of the activations lie so far below the others that folding rounds them.
  auto a = quantized<A>({test.m, test.k}, test.order);
  a.scales.fill([](std::size_t, std::size_t) { return 120 - below(3) * below(8); });
  auto b = quantized<B>({test.n, test.k}, test.order);
  const gpu::DeviceQuantized weights = gpu::quantized_of<gpu::lane_codes>(b.device());
  if (test.m * test.n * test.k == 0 || !gpu::hopper::can_take(a.shape, weights)) return;
  const auto left = a.device();
  const gpu::FusedGemm<B, std::remove_const_t<decltype(left)>> fused("test", left, weights, test.accumulation);
  const gpu::Candidate choice = gpu::wgmma_candidate<B, mxq::E4M3>(
      "test", gpu::GemmProblem{gpu::OperandTraits{}, gpu::TokenDistribution{test.m}, test.n, test.k});
  const Calls<float> calls = calls_of_method<float>(
      [&](gpu::GemmLauncher& launcher, const gpu::Epilogue& epilogue) { fused.run(launcher, choice, epilogue); });
  const Bound bound{0x1p-7, B::element_type::bits == 8 ? folding_floor(b) : 0, folding_floor(a)};
  check_against(test, doubles_of(a), doubles_of(b), bound, calls);
  if (test.n % 16 == 0 && test.k % 16 == 0 && test.output == mxq::Output::overwrite &&
      gpu::blas_has_scale_modes("test")) {
    test.has_bias = true;
    check_against<BFloat16, BFloat16>(test, doubles_of(a), doubles_of(b), bound, folding_in_memory<BFloat16>(a, b));
  }
}

TEST_F(CudaWgmma, FastAccumulationStaysWithinItsBound) {
  for (const Case& test : cases) {
    check_folded<mxq::MXFP8_E4M3, mxq::MXFP8_E4M3>(test);
    check_folded<mxq::MXFP8_E4M3, mxq::MXFP4>(test);
    check_folded<mxq::MXFP4, mxq::MXFP4>(test);
    check_folded<mxq::MXFP6_E2M3, mxq::MXFP4>(test);
  }
}

TEST_F(CudaWgmma, MxActivationsUseTheFp8TensorCoresOnlyIfAsked) {
  constexpr std::size_t size = 4096;
  const auto mx = [](std::uintptr_t place) {
    return mxq::cuda::QuantizedView<mxq::MXFP8_E4M3>(mxq::cuda::view(fake_address(place), size, size),
                                                     mxq::cuda::view(fake_address(place + 1), size, size / 32), size);
  };
  const auto y = mxq::cuda::view(fake_address<BFloat16>(5), size, size);
  mxq::cuda::GemmOptions options{.workspace = {fake_address(6), std::size_t{1} << 30}, .blas = blas()};
  const auto takes_fp8 = [&] {
    const GemmMethod method = mxq::cuda::gemm_method(mx(1), mx(3), y, options);
    return method == GemmMethod::wgmma_fp8 || method == GemmMethod::fp8;
  };
  ASSERT_FALSE(takes_fp8());
  ASSERT_EQ(mxq::cuda::gemm_method(mx(1).slice_rows(0, 64), mx(3), y.slice_rows(0, 64), options), GemmMethod::wgmma);
  options.accumulation = Accumulation::fast;
  ASSERT_TRUE(takes_fp8());
}

}  // namespace test::fp8_gemm_test
