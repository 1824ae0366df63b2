// Quantized activations on the FP8 tensor cores, within the bounds of docs/cuda.md.
#include <algorithm>
#include <limits>
#include <tuple>

#include "gemm_support.cuh"

namespace test::fp8_gemm_test {

using mxq::cuda::Accumulation;
using mxq::cuda::GemmMethod;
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

/// In row r, every fifth block's scale lies r binades below the others, which is too far to fold from about 10 on. Row
/// 40 has a NaN scale. Each token is one-hot, so every output is one weight, and must be exact.
template <class F>
void check_every_span(std::size_t m, std::size_t first_row, std::size_t rows, Accumulation accumulation) {
  using E = typename F::element_type;
  SCOPED_TRACE(text(F::name, " from span ", first_row));
  const Case test{m, rows, 1184, Order::rows, false, mxq::Output::overwrite, accumulation};
  QuantizedMirror<F> b({test.n, test.k}, test.order);
  for (std::size_t i = 0; i < test.n * test.k; ++i) {
    b.host().set_code(i / test.k, i % test.k,
                      static_cast<std::uint8_t>(below(E::max_code + 1) | below(2) * E::sign_mask));
  }
  b.scales.fill([&](std::size_t row, std::size_t block) {
    const std::size_t span = first_row + row;
    return block % 5 != span % 5 || block / 16 == 1 ? 150 : (span == 40 ? 255 : 150 - span);
  });
  b.upload();
  QuantizedMirror<Rows> a({test.m, test.k}, test.order);
  a.elements.fill(
      [&](std::size_t row, std::size_t col) { return col == row * 37 % test.k ? mxq::encode<mxq::E4M3>(1.0F) : 0; });
  a.scales.fill([](std::size_t row, std::size_t) { return 1 << row % 3; });
  check_in_place<float>(test, a, b, {-double(test.k + 8) * 0x1p-22});  // This cancels the bound's term for K.
}

TEST_F(CudaWgmma, ScalesOfAnySpanAreExactOnTheFp8TensorCores) {
  for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP6_E3M2, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2>([]<class F>(F) {
    // One row at a time, since a wide span in any row takes its neighbours off the fast path.
    for (std::size_t span = 7; span < 16; ++span) check_every_span<F>(256, span, 1, Accumulation::accurate);
    for (const std::size_t m : {7, 60, 500}) check_every_span<F>(m, 0, 130, Accumulation::accurate);
    if (F::element_type::bits < 8) check_every_span<F>(500, 0, 130, Accumulation::fast);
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
  for (const Accumulation accumulation : {Accumulation::accurate, Accumulation::fast}) {
    const Case test{20, 64, 8192, Order::dense, false, mxq::Output::overwrite, accumulation};
    auto a = quantized_from<Rows>({test.m, test.k}, positive);
    const Bound bound{accumulation == Accumulation::fast ? 0x1p-7 : 0x1p-10};
    check_in_place<float>(test, a, quantized_from<mxq::MXFP4>({test.n, test.k}, positive), bound);
    check_in_place<float>(test, a, quantized_from<mxq::MXFP6_E2M3>({test.n, test.k}, positive), bound);
  }
}

// A large product starts each sum, and all others are just too small to count beside it.
TEST_F(CudaWgmma, TheWorstCaseStaysWithinTheBound) {
  for (const auto& [accumulation, length, bound] :
       {std::tuple{Accumulation::accurate, 128U, 0x1p-6}, std::tuple{Accumulation::fast, 512U, 0x1p-4}}) {
    const Case test{16, 64, 1024, Order::dense, false, mxq::Output::overwrite, accumulation};
    QuantizedMirror<Rows> a({test.m, test.k}, test.order);
    a.elements.fill([every = length](std::size_t, std::size_t col) {
      return mxq::encode<mxq::E4M3>(col % every == 0 ? 256 : 0x1.Ep-6F);
    });
    a.scales.fill([](std::size_t, std::size_t) { return 1; });
    check_in_place<float>(
        test, a, quantized_from<mxq::MXFP4>({test.n, test.k}, [](std::size_t, std::size_t) { return 1; }), {bound});
  }
}

// The planner would give these small operands to another method.
template <class A, class B>
void check_folded(Case test) {
  namespace gpu = mxq::detail::gpu;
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
      "test", gpu::GemmProblem{gpu::OperandTraits{}, gpu::TokenDistribution{test.m}, test.n, test.k, true});
  const auto run = [&](gpu::GemmLauncher launcher, mxq::cuda::MatrixView<float> output,
                       const mxq::cuda::GemmOptions& options) {
    const mxq::detail::RawValues bias = options.bias.empty() ? mxq::detail::RawValues{} : options.bias.values;
    fused.run(launcher, choice, gpu::Epilogue{gpu::values_of(output), bias, options.output});
    return launcher.arena.size();
  };
  const Calls<float> calls{
      [&](auto output, auto options) { return run(gpu::GemmLauncher::dry_run("test"), output, options); },
      [&](auto output, auto options, cudaStream_t stream) {
        run(gpu::GemmLauncher::real_run(gpu::Launcher{"test", stream}, options.workspace), output, options);
      }};
  const Bound bound{0x1p-7, B::element_type::bits == 8 ? folding_floor(b) : 0, folding_floor(a)};
  check_against(test, doubles_of(a), doubles_of(b), bound, calls);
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
  ASSERT_NE(mxq::cuda::gemm_method(mx(1), mx(3), y, options), GemmMethod::wgmma_fp8);
  ASSERT_EQ(mxq::cuda::gemm_method(mx(1).slice_rows(0, 64), mx(3), y.slice_rows(0, 64), options), GemmMethod::wgmma);
  options.accumulation = Accumulation::fast;
  ASSERT_EQ(mxq::cuda::gemm_method(mx(1), mx(3), y, options), GemmMethod::wgmma_fp8);
}

}  // namespace test::fp8_gemm_test
