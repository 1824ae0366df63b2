// gemm_nt against the reference, within the bound of docs/cuda.md. Most GEMMs run as a captured graph.
#include <cmath>
#include <mxq/cuda/gemm.cuh>
#include <mxq/cuda/grouped_gemm.cuh>
#include <mxq/cuda/quantize.cuh>

#include "gemm_support.cuh"

namespace test::gemm_test {

constexpr Case cases[] = {
    {0, 8, 32},
    {3, 0, 32},
    {3, 5, 0, Order::dense, true},
    {1, 1, 32},
    {1, 70, 4096},
    {5, 33, 96, Order::rows, true},
    {9, 130, 2880, Order::rows, false, mxq::Output::accumulate},
    {16, 64, 1152},
    {31, 48, 640},
    {64, 40, 1024, Order::dense, true, mxq::Output::accumulate},
    {67, 257, 256},
    {128, 24, 192},
    {200, 48, 128},
    {200, 48, 128, Order::rows, false, mxq::Output::accumulate},
    {201, 33, 160, Order::dense, true},
    {1, 16, 46},
    {19, 70, 46, Order::rows},
    {150, 65, 1021, Order::rows, true},
    {300, 272, 640},
    {4, 7, 33, Order::unaligned},
    {6, 16, 64, Order::columns},
    {3, 9, 31, Order::scattered, true, mxq::Output::accumulate},
};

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
using RowBlocks = mxq::PerTile<mxq::E4M3, 1, 128>;
using Tiles = mxq::PerTile<mxq::E4M3, 128, 128>;

/// Expects the exact result. Unless `uses_blas`, the call gets no workspace and no handle, and must not ask for a
/// workspace for up to 128 rows.
template <class A, class B>
void check_exact(A&& a, B&& b, bool uses_blas) {
  Doubles left = doubles_of(a);
  Doubles right = doubles_of(b);
  SCOPED_TRACE(text("m ", left.shape.rows, " n ", right.shape.rows, " k ", left.shape.cols));
  Mirror<float> output({left.shape.rows, right.shape.rows}, Order::dense);
  mxq::reference::gemm_nt(left.view(), right.view(), output.host());
  const std::size_t size = mxq::cuda::gemm_workspace_size(a.device(), b.device(), output.device());
  ASSERT_TRUE(uses_blas ? size != 0 : size == 0 || left.shape.rows > 128);
  const mxq::cuda::Buffer workspace(uses_blas ? size : 0);
  mxq::cuda::gemm_nt(a.device(), b.device(), output.device(),
                     mxq::cuda::GemmOptions{.workspace = workspace, .blas = uses_blas ? blas() : nullptr});
  output.check_same("the output");
}

// For a large K, the error bound exceeds what one block contributes. These sums are exact, so a lost term shows.
TEST_F(Cuda, GemmsOfSmallIntegersAreExact) {
  using Rows = mxq::PerRow<mxq::E4M3>;
  const std::size_t n = 48;
  const std::size_t k = 17088;
  const bool has_wgmma = runs_sm_90a();
  for (const std::size_t m : {1, 9, 17, 40, 128, 130}) {
    const auto check_weights = [&]<class T, class F>(T, F, std::size_t cols, bool uses_blas) {
      SCOPED_TRACE(F::name);
      check_exact(small_activations<T>({m, cols}), small_weights<F>({n, cols}), uses_blas);
    };
    for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP8_E4M3, Rows>(
        [&](auto format) { check_weights(BFloat16{}, format, k, m > 128 && !has_wgmma); });
    for_each_type<mxq::MXFP4, mxq::NVFP4, mxq::PerTile<mxq::E4M3, 128, 128>>(
        [&](auto format) { check_weights(Float16{}, format, k, m > 128 && !has_wgmma); });
    check_weights(BFloat16{}, mxq::MXINT8{}, k, true);
    check_weights(BFloat16{}, mxq::MXFP4{}, 17001, m > 1 || !has_wgmma);  // Only the first row is aligned.
    SCOPED_TRACE("both quantized");
    check_exact(small_weights<mxq::MXFP8_E4M3>({m, k}), small_weights<mxq::MXFP4>({n, k}), true);
    check_exact(small_weights<Rows>({m, k}), small_weights<Rows>({n, k}), true);
    check_exact(small_weights<RowBlocks>({m, k}), small_weights<Tiles>({3 * n, k}), true);
  }
}

TEST_F(Cuda, WeightOnlyGemmsStayWithinTheBound) {
  for (const Case& test : cases) {
    for_each_type<BFloat16, Float16>([&]<class T>(T) {
      for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP6_E3M2, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2, mxq::MXINT8>(
          [&]<class F>(F) { check_weight_only<T, F>(test); });
      check_weight_only<T, mxq::MXFP4, mxq::ScaleLayout::swizzled, T>(test);
    });
    check_weight_only<Float16, mxq::NVFP4>(test);
    check_weight_only<Float16, mxq::NVFP4_ROW>(test);
    check_weight_only<Float16, mxq::NVFP4_UE5M3>(test);
    check_weight_only<Float16, BeyondHalf>(test);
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
    Mirror<float> y({test.m, test.n}, Order::dense);
    cudaDeviceProp device{};
    check(cudaGetDeviceProperties(&device, 0));
    ASSERT_EQ(mxq::cuda::gemm_method(a.device(), b.device(), y.device()),
              (CUDART_VERSION >= 12090 && device.major == 9 ? mxq::cuda::GemmMethod::fp8
                                                            : mxq::cuda::GemmMethod::dequantized));
  }
}

/// A quantized operand with a run-time format.
struct DynamicOperand {
  mxq::cuda::ConstDynamicView view;
  Doubles values;
};

/// Multiplies `a` by `b` through gemm_nt, and through grouped_gemm_nt with `b` as the only expert.
template <class A>
void check_run_time_format(const Case& test, A a, const Doubles& a_values, const DynamicOperand& b, Bound bound) {
  const Calls<float> plain{[&](auto... rest) { return mxq::cuda::gemm_workspace_size(a, b.view, rest...); },
                           [&](auto... rest) { mxq::cuda::gemm_nt(a, b.view, rest...); }};
  check_against(test, a_values, b.values, bound, plain);
  if constexpr (!mxq::Dynamic<A>) {
    const std::vector<mxq::cuda::ConstDynamicView> experts{b.view};
    const mxq::cuda::Matrix<int> zeros(test.m, 1);
    const Calls<float> grouped{[&](auto output, auto /*options*/) {
                                 return mxq::cuda::grouped_gemm_workspace_size(a, experts, zeros.view(), output);
                               },
                               [&](auto output, auto options, cudaStream_t stream) {
                                 mxq::cuda::grouped_gemm_nt(a, experts, zeros.view(), output,
                                                            mxq::cuda::GroupedOptions{.workspace = options.workspace},
                                                            stream);
                               }};
    check_against(test, a_values, b.values, bound, grouped);
  }
}

// The activations are half, because the tests above have already compiled most of those kernels.
TEST_F(Cuda, RunTimeFormatsMultiplyWithinTheBound) {
  mxq::for_each_format([]<class F>(F /*format*/) {
    SCOPED_TRACE(F::name);
    for (const Case test : {Case{16, 64, 256}, Case{200, 48, 128}}) {
      auto a = activations<Float16>({test.m, test.k}, Order::dense);
      auto quantized_a = quantized<F>({test.m, test.k}, Order::dense);
      auto b = quantized<F>({test.n, test.k}, Order::dense);
      const DynamicOperand dynamic{b.device(), doubles_of(b)};
      const mxq::cuda::ConstDynamicView dynamic_a = quantized_a.device();
      check_run_time_format(test, a.device(), doubles_of(a), dynamic, weight_only_bound<Float16, F>());
      check_run_time_format(test, dynamic_a, doubles_of(quantized_a), dynamic,
                            {F::scale_kind == ScaleKind::e8m0 ? 0 : 0x1p-7});

      Mirror<float> y({test.m, test.n}, Order::dense);
      ASSERT_EQ(mxq::cuda::gemm_method(a.device(), dynamic.view, y.device()),
                mxq::cuda::gemm_method(a.device(), b.device(), y.device()));
      ASSERT_EQ(mxq::cuda::gemm_method(dynamic_a, dynamic.view, y.device()),
                mxq::cuda::gemm_method(quantized_a.device(), b.device(), y.device()));
    }
  });
}

TEST(CudaHost, ExpertsMustHaveOneRunTimeFormat) {
  alignas(16) static std::uint8_t memory[4096];
  const auto expert = [](const char* format, std::size_t offset) {
    return mxq::cuda::ConstDynamicView(mxq::format_named(format), mxq::cuda::view(memory + offset, 8, 32),
                                       mxq::cuda::view(memory + offset + 256, 8, 1), 32);
  };
  const std::vector experts{expert("mxfp8_e4m3", 0), expert("mxfp8_e5m2", 512)};
  const auto x = mxq::cuda::view(reinterpret_cast<Float16*>(memory + 1024), 3, 32);
  const auto indices = mxq::cuda::view(reinterpret_cast<const int*>(memory + 2048), 3, 1);
  const auto y = mxq::cuda::view(reinterpret_cast<float*>(memory + 3072), 3, 8);
  EXPECT_REFUSED(mxq::cuda::grouped_gemm_nt(x, experts, indices, y), "expert 1 is mxfp8_e5m2, expected mxfp8_e4m3");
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
        if (link % 3 == 0)
          mxq::cuda::quantize_into(values.device().slice_rows(link, size), weights.device(), {}, stream);
        if (waits) check(cudaStreamSynchronize(stream));
        mxq::cuda::gemm_nt(both.device().slice_rows(link % 2 * m, m), weights.device(),
                           both.device().slice_rows(m - link % 2 * m, m), {}, stream);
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
  const mxq::cuda::QuantizedView<mxq::MXFP4> w(mxq::cuda::view(memory, 8, 16), mxq::cuda::view(memory + 128, 8, 1), 32);
  const auto x = mxq::cuda::view(at(1026), 300, 32);  // Unaligned, so that every GPU needs a workspace.
  const auto y = mxq::cuda::view(at(32768), 300, 8);
  ASSERT_EQ(mxq::cuda::gemm_workspace_size(mxq::cuda::view(at(1024), 16, 32), w, y.slice_rows(0, 16)), 0U);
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
}

}  // namespace test::gemm_test
