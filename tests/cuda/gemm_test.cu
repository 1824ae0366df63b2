// gemm_nt against the reference, within the bound of docs/cuda.md. Most GEMMs run as a captured graph.
#include <cmath>
#include <mxq/cuda/gemm.cuh>
#include <mxq/cuda/quantize.cuh>

#include "gemm_support.cuh"

namespace test::gemm_test {

template <class A, class B, class Out>
void check_two_quantized(double operands) {
  for (const Case& test : cases) {
    SCOPED_TRACE(text(A::name, " x ", B::name));
    check_gemm<Out>(test, quantized<A>({test.m, test.k}, test.order), quantized<B>({test.n, test.k}, test.order),
                    {operands});
  }
}

/// Without the global scale, its values exceed the range of half.
using BeyondHalf = mxq::BlockScaled<mxq::E4M3, 32, mxq::E4M3, mxq::GlobalScale::per_row>;
/// No kernel decodes it in registers, so it always takes the method `dequantized`.
using Unfused = mxq::MX<mxq::E4M3, 64>;
using RowBlocks = mxq::PerTile<mxq::E4M3, 1, 128>;
using Tiles = mxq::PerTile<mxq::E4M3, 128, 128>;

/// What a call is given.
enum class Given { nothing, workspace, blas };

/// Expects the exact result. If it is given nothing, the call must not ask for a workspace for up to 128 rows.
template <class A, class B>
void check_exact(A&& a, B&& b, Given given) {
  Doubles left = doubles_of(a);
  Doubles right = doubles_of(b);
  SCOPED_TRACE(text("m ", left.shape.rows, " n ", right.shape.rows, " k ", left.shape.cols));
  Mirror<float> output({left.shape.rows, right.shape.rows}, Order::dense);
  mxq::reference::gemm_nt(left.view(), right.view(), output.host());
  const std::size_t size = mxq::cuda::gemm_workspace_size(a.device(), b.device(), output.device());
  ASSERT_TRUE(given != Given::nothing || size == 0 || left.shape.rows > 128);
  const mxq::cuda::Buffer workspace(given == Given::nothing ? 0 : std::max(size, std::size_t{8} << 20));
  mxq::cuda::gemm_nt(a.device(), b.device(), output.device(),
                     mxq::cuda::GemmOptions{.workspace = workspace, .blas = given == Given::blas ? blas() : nullptr});
  output.check_same("the output");
}

// For a large K, the error bound exceeds what one block contributes. These sums are exact, so a lost term shows.
TEST_F(Cuda, GemmsOfSmallIntegersAreExact) {
  using Rows = mxq::PerRow<mxq::E4M3>;
  const std::size_t n = 48;
  const std::size_t k = 17088;
  const bool has_wgmma = runs_sm_90a();
  for (const std::size_t m : {1, 9, 17, 40, 128, 130}) {
    const Given if_aligned = m > 128 && !has_wgmma ? Given::blas : Given::nothing;
    const Given if_staged = has_wgmma ? Given::workspace : Given::blas;
    const auto check_weights = [&]<class T, class F>(T, F, std::size_t cols, Given given) {
      SCOPED_TRACE(F::name);
      check_exact(small_activations<T>({m, cols}), small_weights<F>({n, cols}), given);
    };
    for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP8_E4M3, mxq::MXINT8, mxq::MXINT4, Rows>(
        [&](auto format) { check_weights(BFloat16{}, format, k, if_aligned); });
    for_each_type<mxq::MXFP4, mxq::NVFP4, mxq::PerTile<mxq::E4M3, 128, 128>>(
        [&](auto format) { check_weights(Float16{}, format, k, if_aligned); });
    check_weights(BFloat16{}, mxq::MXFP4{}, 17001, if_staged);  // Only the first row of the activations is aligned.
    check_weights(BFloat16{}, Rows{}, 17001, if_staged);        // And only the first of the weights.
    check_weights(BFloat16{}, Unfused{}, 17001, Given::blas);
    SCOPED_TRACE("both quantized");
    check_exact(small_weights<mxq::MXFP8_E4M3>({m, k}), small_weights<mxq::MXFP4>({n, k}), if_staged);
    check_exact(small_weights<Rows>({m, k}), small_weights<Rows>({n, k}), Given::blas);
    check_exact(small_weights<RowBlocks>({m, k}), small_weights<Tiles>({3 * n, k}), Given::blas);
  }
}

TEST_F(Cuda, WeightOnlyGemmsStayWithinTheBound) {
  for (const Case& test : cases) {
    for_each_type<BFloat16, Float16>([&]<class T>(T) {
      for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP6_E3M2, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2, mxq::MXINT8,
                    mxq::MXINT4, Unfused>([&]<class F>(F) { check_weight_only<T, F>(test); });
      check_weight_only<T, mxq::MXFP4, mxq::ScaleLayout::swizzled, T>(test);
    });
    check_weight_only<Float16, mxq::NVFP4>(test);
    check_weight_only<Float16, mxq::NVFP4_ROW>(test);
    check_weight_only<Float16, mxq::NVFP4_UE5M3>(test);
    check_weight_only<Float16, BeyondHalf>(test);
    check_weight_only<Float16, mxq::PerRow<mxq::Int8>>(test);
    check_weight_only<BFloat16, mxq::MX<mxq::FixedPoint<3, 6>>>(test);
    check_weight_only<Float16, mxq::NVFP4, mxq::ScaleLayout::swizzled>(test);
    check_weight_only<Float16, mxq::PerTile<mxq::E4M3, 128, 128>>(test);
    check_weight_only<BFloat16, mxq::PerRow<mxq::E4M3>>(test);
    check_weight_only<BFloat16, mxq::MXFP4, mxq::ScaleLayout::plain, Float16>(test);
  }
}

// These weights have enough rows that a CTA of the mma kernel gets one, two and four warp tiles.
TEST_F(Cuda, TallWeightsStayWithinTheBound) {
  check_weight_only<BFloat16, mxq::MXFP4>({2, 9001, 1056});
  check_weight_only<BFloat16, mxq::MXFP6_E2M3>({9, 6501, 640, Order::rows});
  check_weight_only<BFloat16, mxq::MXFP8_E4M3>({33, 13001, 288});
}

TEST_F(Cuda, GemmsOfTwoQuantizedMatricesStayWithinTheBound) {
  using Rows = mxq::PerRow<mxq::E4M3>;
  check_two_quantized<mxq::MXFP8_E4M3, mxq::MXFP4, float>(0);
  check_two_quantized<mxq::MXFP6_E2M3, mxq::MXINT8, BFloat16>(0);
  check_two_quantized<Rows, Rows, BFloat16>(0x1p-7);
  check_two_quantized<Rows, Rows, float>(0x1p-7);
  check_two_quantized<mxq::PerTensor<mxq::E4M3>, mxq::PerTensor<mxq::E5M2>, Float16>(0x1p-7);
  check_two_quantized<mxq::PerTensor<mxq::E5M2>, Rows, float>(0x1p-7);
  check_two_quantized<mxq::PerTensor<mxq::E5M2>, mxq::PerTensor<mxq::E5M2>, float>(0x1p-7);
}

TEST_F(Cuda, DeepSeekGemmsStayWithinTheBound) {
  check_two_quantized<RowBlocks, Tiles, BFloat16>(0x1p-7);
  check_two_quantized<RowBlocks, Tiles, float>(0x1p-7);
  check_two_quantized<RowBlocks, RowBlocks, Float16>(0x1p-7);
  check_two_quantized<Tiles, mxq::PerTile<mxq::E5M2, 1, 128>, float>(0x1p-7);
  for (const Case test :
       {Case{1, 576, 7168}, Case{7, 144, 2880, Order::rows, true}, Case{128, 256, 512}, Case{4, 16, 16}}) {
    SCOPED_TRACE("blocks of 128");
    auto a = quantized<RowBlocks>({test.m, test.k}, test.order);
    auto b = quantized<Tiles>({test.n, test.k}, test.order);
    check_gemm<BFloat16>(test, a, b, {0x1p-7});
  }
}

/// Few rows are faster in mxq's own kernels, so these GEMMs have many. They are exact, since their operands are small
/// integers.
template <class A, class B>
void check_cublaslt_fp8(std::size_t m, bool takes_fp8) {
  SCOPED_TRACE(text(A::name, " x ", B::name, " m ", m));
  constexpr std::size_t n = 2048, checked = 16;
  auto a = small_weights<A>({m, n});
  auto b = small_weights<B>({n, n});
  Mirror<float> y({m, n}, Order::dense);
  mxq::cuda::GemmOptions options{.blas = blas()};
  const mxq::cuda::Buffer workspace(mxq::cuda::gemm_workspace_size(a.device(), b.device(), y.device()));
  options.workspace = workspace;
  ASSERT_EQ(mxq::cuda::gemm_method(a.device(), b.device(), y.device(), options) == mxq::cuda::GemmMethod::fp8,
            takes_fp8);
  mxq::cuda::gemm_nt(a.device(), b.device(), y.device(), options);
  y.download();
  mxq::reference::gemm_nt(doubles_of(a).view().slice_rows(m - checked, checked), doubles_of(b).view(),
                          y.host().slice_rows(m - checked, checked));
  y.check_same("the last rows");
}

TEST_F(CudaLarge, CublasLtMultipliesFp8IfItsVersionCan) {
  using Tensor = mxq::PerTensor<mxq::E4M3>;
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, 0));
  const bool has_modes = CUDART_VERSION >= 12090 && cublasLtGetVersion() >= 120900 && device.major == 9;
  check_cublaslt_fp8<Tensor, mxq::PerTensor<mxq::E5M2>>(4096, 10 * device.major + device.minor >= 89);
  check_cublaslt_fp8<RowBlocks, Tiles>(4096, has_modes);
  check_cublaslt_fp8<RowBlocks, RowBlocks>(4096, has_modes);
  if (has_modes) check_cublaslt_fp8<mxq::PerRow<mxq::E4M3>, mxq::PerRow<mxq::E4M3>>(4096, true);
  check_cublaslt_fp8<mxq::PerRow<mxq::E4M3>, mxq::MXFP4>(8192, has_modes && runs_sm_90a());
  pretended_blas_version = 120804;
  check_cublaslt_fp8<mxq::PerRow<mxq::E4M3>, mxq::MXFP4>(8192, false);
  check_cublaslt_fp8<RowBlocks, Tiles>(4096, false);
  pretended_blas_version = 0;
}

// The planner would give these small operands to another method.
TEST_F(Cuda, TheMethodFp8StaysWithinTheBound) {
  namespace gpu = mxq::detail::gpu;
  std::size_t count = 0;
  const auto check_pair = [&]<class A, class B, class Out>(A, B, Out) {
    for (const Case& test : cases) {
      SCOPED_TRACE(text(A::name, " x ", B::name));
      auto a = quantized<A>({test.m, test.k}, test.order);
      auto b = quantized<B>({test.n, test.k}, test.order);
      if (test.m * test.n * test.k == 0 || gpu::fp8_time("test", a.device(), b.device(), gpu::Epilogue{}) == gpu::never)
        continue;
      const Calls<Out> calls = calls_of_method<Out>([&](gpu::GemmLauncher& launcher, const gpu::Epilogue& epilogue) {
        gpu::run_fp8(launcher, blas(), a.device(), b.device(), epilogue);
      });
      check_against<Out, Out>(test, doubles_of(a), doubles_of(b), Bound{0x1p-7}, calls);
      ++count;
    }
  };
  using Rows = mxq::PerRow<mxq::E4M3>;
  check_pair(Rows{}, Rows{}, BFloat16{});
  check_pair(mxq::PerTensor<mxq::E5M2>{}, Rows{}, float{});
  check_pair(RowBlocks{}, Tiles{}, BFloat16{});
  check_pair(Tiles{}, mxq::PerTile<mxq::E5M2, 1, 128>{}, float{});
  if (count == 0) GTEST_SKIP() << "it needs a GPU with FP8 tensor cores";
}

TEST_F(Cuda, ABiasMayHave16Bits) {
  for (const Case test : {Case{3, 40, 96, Order::dense, true}, Case{200, 48, 128, Order::dense, true},
                          Case{200, 45, 128, Order::dense, true, mxq::Output::accumulate}}) {
    for_each_type<mxq::MXFP4, Unfused>([&]<class F>(F) {
      auto a = activations<BFloat16>({test.m, test.k}, test.order);
      auto b = quantized<F>({test.n, test.k}, test.order);
      check_gemm<BFloat16, BFloat16>(test, a, b, Bound{0});
      check_gemm<float, Float16>(test, a, b, Bound{0});
    });
  }
}

template <class Out, class A, class B>
void check_nn(const Case& test, A&& a, B&& b, Bound bound) {
  Doubles rows = doubles_of(b);
  Doubles transposed{{test.n, test.k}};
  for (std::size_t i = 0; i < rows.values.size(); ++i) transposed.view()(i % test.n, i / test.n) = rows.values[i];
  const Calls<Out> calls{
      [&](auto... rest) { return mxq::cuda::gemm_nn_workspace_size(a.device(), b.device(), rest...); },
      [&](auto... rest) { mxq::cuda::gemm_nn(a.device(), b.device(), rest...); }};
  check_against<Out, Out>(test, doubles_of(a), transposed, bound, calls);
}

TEST_F(Cuda, GemmNnStaysWithinTheBound) {
  for (const Case& test : cases) {
    const Shape2D left{test.m, test.k}, right{test.k, test.n};
    check_nn<BFloat16>(test, activations<BFloat16>(left, test.order), quantized<mxq::MXFP4>(right, test.order), {0});
    check_nn<float>(test, activations<Float16>(left, test.order), quantized<mxq::NVFP4_ROW>(right, test.order),
                    weight_only_bound<Float16, mxq::NVFP4_ROW>());
    check_nn<float>(test, quantized<mxq::MXFP8_E4M3>(left, test.order), quantized<Tiles>(right, test.order), {0x1p-7});
  }
}

TEST_F(Cuda, NanScalesAndCodesReachOnlyTheirOutputs) {
  for (const Case test : {Case{2, 40, 160}, Case{40, 40, 160}, Case{200, 40, 160}}) {
    for_each_type<BFloat16, Float16>([&]<class T>(T) {
      for_each_type<mxq::MXFP4, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2>([&]<class F>(F) {
        SCOPED_TRACE(F::name);
        auto weights = quantized<F>({test.n, test.k}, Order::dense);
        weights.host().scales()(3, 4) = 255;
        std::fill_n(&weights.host().elements()(3, mxq::row_bytes<F>(128)), mxq::row_bytes<F>(32), 0);
        weights.host().elements()(39, 77) = 0xFF;
        weights.upload();
        check_gemm<float>(test, activations<T>({test.m, test.k}, Order::dense), weights, weight_only_bound<T, F>());
      });
    });
  }
}

TEST_F(Cuda, ScalesAtTheEndsOfTheRangeAreExact) {
  const auto check_scale = []<class T, class F>(T activation, F, std::uint8_t codes, std::uint8_t scale,
                                                std::size_t m) {
    SCOPED_TRACE(text(F::name, " scale ", +scale, " m ", m));
    Mirror<T> a({m, 32}, Order::dense);
    a.fill([&](std::size_t, std::size_t) { return activation; });
    QuantizedMirror<F> b({1, 32}, Order::dense);
    b.elements.fill([&](std::size_t, std::size_t) { return codes; });
    b.scales.fill([&](std::size_t, std::size_t) { return scale; });
    b.global_scale.fill([](std::size_t, std::size_t) { return 0x1p-10F; });
    check_gemm<float>({m, 1, 32}, a, b, {0});
  };
  for (const std::size_t m : {1, 200}) {
    check_scale(BFloat16(0x1p-100F), mxq::MXFP4{}, 0x77, 252, m);
    check_scale(BFloat16(3e38F), mxq::MXFP4{}, 0x77, 0, m);
    check_scale(Float16(1), mxq::MXFP4{}, 0x77, 140, m);
    check_scale(Float16(1), mxq::MXFP8_E5M2{}, 0x7B, 97, m);
    check_scale(Float16(1), mxq::NVFP4{}, 0x77, 0x7E, m);  // 84, though 32 * 6 * 448 is beyond half.
  }
}

// With PDL, a kernel may start before the previous kernel has ended. It must still see what that kernel wrote: the
// activations, and here also the weights.
TEST_F(Cuda, AChainOfGemmsNeedsNoWaiting) {
  const std::size_t size = 1024;
  Mirror<BFloat16> values = activations<BFloat16>({size + 12, size}, Order::dense);
  QuantizedMirror<mxq::MXFP4> weights({size, size}, Order::dense);
  for (const std::size_t m : {2, 48}) {
    Mirror<BFloat16> start = activations<BFloat16>({2 * m, size}, Order::dense);
    Mirror<BFloat16> both({2 * m, size}, Order::dense);
    const auto run_chain = [&](cudaStream_t stream, bool waits) {
      mxq::cuda::copy(start.device(), both.device(), stream);
      for (std::size_t link = 0; link < 12; ++link) {
        const mxq::cuda::Stream overlapping(stream, mxq::cuda::NextKernel::overlaps);
        if (link % 3 == 0)
          mxq::cuda::quantize_into(values.device().slice_rows(link, size), weights.device(), {}, overlapping);
        if (waits) check(cudaStreamSynchronize(stream));
        mxq::cuda::gemm_nt(both.device().slice_rows(link % 2 * m, m), weights.device(),
                           both.device().slice_rows(m - link % 2 * m, m), {}, overlapping);
        if (waits) check(cudaStreamSynchronize(stream));
      }
    };
    run_chain(nullptr, true);
    both.download();
    ASSERT_TRUE(std::isnormal(static_cast<float>(both.host()(0, 0))));
    run_chain(nullptr, false);
    both.check_same("on a stream");
    run_as_graph([&](cudaStream_t stream) { run_chain(stream, false); });
    both.check_same("in a graph");
  }
}

// Over 2^32 weights, all zero but the last rows.
TEST_F(CudaLarge, TheLastColumnsOfAHugeGemmAreRight) {
  const std::size_t n = 1048576;
  if (free_gigabytes() < 13) GTEST_SKIP() << "it needs 13 GiB of GPU memory";
  for (const Case test : {Case{1, 40, 4160}, Case{129, 40, 4160}}) {
    auto a = activations<BFloat16>({test.m, test.k}, Order::dense);
    auto last = quantized<mxq::MXFP4>({test.n, test.k}, Order::dense);
    mxq::cuda::QuantizedMatrix<mxq::MXFP4> b(n, test.k);
    mxq::cuda::copy(last.device().elements(), b.view().elements().slice_rows(n - test.n, test.n));
    mxq::cuda::copy(last.device().scales(), b.view().scales().slice_rows(n - test.n, test.n));
    mxq::cuda::Matrix<float> all(test.m, n);
    const Calls<float> calls{[&](auto /*output*/, auto options) {
                               return mxq::cuda::gemm_workspace_size(a.device(), b, all.view(), options);
                             },
                             [&](auto output, auto options, cudaStream_t stream) {
                               mxq::cuda::gemm_nt(a.device(), b, all.view(), options, stream);
                               mxq::cuda::copy(all.view().slice_cols(n - test.n, test.n), output, stream);
                             }};
    check_against(test, doubles_of(a), doubles_of(last), {0}, calls);
  }
}

TEST(CudaHost, GemmRefusesMisuse) {
  alignas(16) static std::uint8_t memory[1 << 16];
  const auto at = [](std::size_t offset) { return reinterpret_cast<BFloat16*>(memory + offset); };
  const mxq::cuda::QuantizedView<mxq::MXFP4> fused(mxq::cuda::view(memory, 8, 16), mxq::cuda::view(memory + 512, 8, 1),
                                                   32);
  const mxq::cuda::QuantizedView<Unfused> w(mxq::cuda::view(memory, 8, 64), mxq::cuda::view(memory + 512, 8, 1), 32);
  const auto x = mxq::cuda::view(at(1024), 300, 32);
  const auto y = mxq::cuda::view(at(32768), 300, 8);
  ASSERT_EQ(mxq::cuda::gemm_workspace_size(mxq::cuda::view(at(1024), 16, 32), fused, y.slice_rows(0, 16)), 0U);
  ASSERT_EQ(mxq::cuda::gemm_method(x, w, y), mxq::cuda::GemmMethod::dequantized);
  ASSERT_EQ(mxq::cuda::gemm_method(x.slice_rows(0, 0), w, y.slice_rows(0, 0)), mxq::cuda::GemmMethod::none);
  const std::size_t size = mxq::cuda::gemm_workspace_size(x, w, y);
  EXPECT_REFUSED(mxq::cuda::gemm_nt(x, w, y.slice_cols(0, 7)), "the output has shape [300, 7], expected [300, 8]");
  EXPECT_REFUSED(mxq::cuda::gemm_nt(x.slice_cols(0, 31), w, y),
                 "the right operand has shape [8, 32], expected [8, 31]");
  EXPECT_REFUSED(mxq::cuda::gemm_nt(x, w, x.slice_cols(0, 8)), "the output overlaps the left operand");
  EXPECT_REFUSED(mxq::cuda::gemm_nt(x, w, y, {.bias = mxq::cuda::view(reinterpret_cast<float*>(memory), 1, 7)}),
                 "bias has shape [1, 7], expected [1, 8]");
  EXPECT_REFUSED(mxq::cuda::gemm_nt(x, w, y, {.workspace = {memory + 60000, size - 1}}),
                 text("workspace has size ", size - 1, ", expected at least ", size));
  EXPECT_REFUSED(mxq::cuda::gemm_nt(x, w, y, {.workspace = {memory + 33000, size}}), "workspace overlaps the output");
  EXPECT_REFUSED(mxq::cuda::gemm_nt(x, w, y, {.workspace = {memory + 60000, size}}), "blas is null");
  EXPECT_REFUSED(mxq::cuda::gemm_nn(x, w, y), "the right operand has shape [8, 32], expected [32, 32]");
  EXPECT_REFUSED(mxq::cuda::gemm_nn(y, w, x), "workspace has size 0");
}

}  // namespace test::gemm_test
