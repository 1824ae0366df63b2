// gemm_nt against the reference, within the bound of docs/cuda.md. Every product runs as a captured graph.
#include <cmath>
#include <functional>
#include <mxq/cuda/gemm.cuh>

#include "../support/small_integers.hpp"
#include "mirror.cuh"

namespace {

using namespace test;
using mxq::BFloat16;
using mxq::Float16;
using mxq::ScaleKind;

cublasLtHandle_t blas() {
  static const mxq::cuda::BlasHandle handle;
  return handle;
}

/// Gaussian values whose size changes from row to row and block to block, so that a wrong scale shows.
double draw(std::size_t row, std::size_t col) {
  return std::ldexp(std::normal_distribution<double>()(random_bits()), int((row * 5 + col / 16 * 3) % 4 + row % 3) - 8);
}

struct Doubles {
  Shape shape;
  std::vector<double> values = std::vector<double>(shape.rows * shape.cols);

  mxq::MatrixView<double> view() { return mxq::view(values, shape.rows, shape.cols); }
};

template <class T>
Doubles doubles_of(Mirror<T>& matrix) {
  Doubles result{mxq::detail::shape_of(matrix.host())};
  for (std::size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] = static_cast<float>(matrix.host()(i / result.shape.cols, i % result.shape.cols));
  }
  return result;
}

template <class F, mxq::ScaleLayout Layout>
Doubles doubles_of(QuantizedMirror<F, Layout>& matrix) {
  Doubles result{matrix.shape};
  mxq::reference::dequantize(matrix.host(), result.view());
  return result;
}

template <class T>
Mirror<T> activations(Shape shape, Order order) {
  Mirror<T> result(shape, order);
  result.fill(draw);
  return result;
}

template <class F, mxq::ScaleLayout Layout = mxq::ScaleLayout::plain>
QuantizedMirror<F, Layout> quantized(Shape shape, Order order) {
  Doubles values{shape};
  for (std::size_t i = 0; i < values.values.size(); ++i) values.values[i] = draw(i / shape.cols, i % shape.cols);
  QuantizedMirror<F, Layout> result(shape, order);
  mxq::reference::quantize_into(values.view(), result.host());
  result.upload();
  return result;
}

struct Case {
  std::size_t m, n, k;
  Order order = Order::dense;
  bool has_bias = false;
  mxq::Output output = mxq::Output::overwrite;
};

struct Bound {
  double operands;          ///< Relative to the sum of |a * b|.
  double weight_floor = 0;  ///< Relative to the sum of |a|.
};

template <class T, class F>
constexpr Bound weight_only_bound() {
  constexpr bool is_half = std::is_same_v<T, Float16>;
  return {F::scale_kind == ScaleKind::e8m0 ? 0 : (is_half ? 0x1p-10 : 0x1p-7), is_half ? 0x1p-24 : 0};
}

template <class Out>
struct Calls {
  std::function<std::size_t(mxq::cuda::MatrixView<Out>, const mxq::cuda::GemmOptions&)> workspace_size;
  std::function<void(mxq::cuda::MatrixView<Out>, const mxq::cuda::GemmOptions&, cudaStream_t)> multiply;
};

/// The operands behind `calls` hold the values `a` and `b`.
template <class Out>
void check_against(const Case& test, Doubles a, Doubles b, Bound bound, const Calls<Out>& calls) {
  current_case() += text(" m ", test.m, " n ", test.n, " k ", test.k, " order ", int(test.order), " bias ",
                         test.has_bias, " mode ", int(test.output), " output bytes ", sizeof(Out));
  Mirror<Out> output({test.m, test.n}, test.order);
  if (test.output == mxq::Output::accumulate) output.fill(draw);
  Mirror<float> bias = activations<float>({1, test.has_bias ? test.n : 0}, Order::unaligned);
  const mxq::GemmOptions host{.bias = {bias.host().data(), bias.host().size()}, .output = test.output};
  Doubles expected = doubles_of(output);
  Doubles magnitudes = expected;
  mxq::reference::gemm_nt(a.view(), b.view(), expected.view(), host);
  mxq::reference::abs_gemm_nt(a.view(), b.view(), magnitudes.view(), host);

  mxq::cuda::GemmOptions options{.bias = bias.device(), .output = test.output, .blas = blas()};
  const std::size_t size = calls.workspace_size(output.device(), options);
  const mxq::cuda::Buffer workspace(size + 1);
  check(cudaMemset(workspace.data(), 0xFF, size + 1));
  options.workspace = {workspace.data() + 1, size};
  run_as_graph([&](cudaStream_t stream) { calls.multiply(output.device(), options, stream); });

  const std::vector<std::uint8_t> before = output.bytes();
  output.download();
  const double ulp = std::is_same_v<Out, float> ? 0x1p-23 : (std::is_same_v<Out, Float16> ? 0x1p-10 : 0x1p-7);
  for (std::size_t m = 0; m < test.m; ++m) {
    double floor = std::is_same_v<Out, Float16> ? 0x1p-24 : 0;
    for (std::size_t k = 0; k < test.k; ++k) floor += bound.weight_floor * std::abs(a.view()(m, k));
    for (std::size_t n = 0; n < test.n; ++n) {
      const double found = static_cast<float>(output.host()(m, n));
      const double exact = expected.view()(m, n);
      const double limit =
          (bound.operands + double(test.k + 8) * 0x1p-22) * magnitudes.view()(m, n) + floor + ulp * std::abs(exact);
      CHECK(std::isnan(exact) ? std::isnan(found) : std::abs(found - exact) <= limit, "at ", m, ", ", n, ": ", found,
            ", expected ", exact, " +- ", limit);
      const auto offset = reinterpret_cast<const std::uint8_t*>(&output.host()(m, n)) - output.bytes().data();
      std::memcpy(&output.host()(m, n), before.data() + offset, sizeof(Out));
    }
  }
  CHECK(output.bytes() == before, "something outside the output was written");
}

template <class Out, class A, class B>
void check_product(const Case& test, A&& a, B&& b, Bound bound) {
  const Calls<Out> calls{[&](auto... rest) { return mxq::cuda::gemm_workspace_size(a.device(), b.device(), rest...); },
                         [&](auto... rest) { mxq::cuda::gemm_nt(a.device(), b.device(), rest...); }};
  check_against(test, doubles_of(a), doubles_of(b), bound, calls);
}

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
    {4, 7, 33, Order::unaligned},
    {6, 16, 64, Order::columns},
    {3, 9, 31, Order::scattered, true, mxq::Output::accumulate},
};

template <class T, class F, mxq::ScaleLayout Layout = mxq::ScaleLayout::plain, class Out = float>
void check_weight_only(const Case& test) {
  current_case() = text(F::name, std::is_same_v<T, Float16> ? " half" : " bfloat16", " layout ", int(Layout));
  check_product<Out>(test, activations<T>({test.m, test.k}, test.order),
                     quantized<F, Layout>({test.n, test.k}, test.order), weight_only_bound<T, F>());
}

template <class A, class B, class Out>
void check_two_quantized(double operands) {
  for (const Case& test : cases) {
    current_case() = text(A::name, " x ", B::name);
    check_product<Out>(test, quantized<A>({test.m, test.k}, test.order), quantized<B>({test.n, test.k}, test.order),
                       {operands});
  }
}

template <class F>
QuantizedMirror<F> small_weights(Shape shape) {
  QuantizedMirror<F> result(shape, Order::dense);
  mxq::test::fill_with_small_integers(result.host(), random_bits());
  result.upload();
  return result;
}

template <class T>
Mirror<T> small_activations(Shape shape) {
  Mirror<T> result(shape, Order::dense);
  result.fill([](std::size_t, std::size_t) { return mxq::test::small_integer(random_bits()); });
  return result;
}

/// `uses_blas` is the method that the operands must take.
template <class A, class B>
void check_exact(A&& a, B&& b, bool uses_blas) {
  Doubles left = doubles_of(a);
  Doubles right = doubles_of(b);
  current_case() += text(" m ", left.shape.rows, " n ", right.shape.rows, " k ", left.shape.cols);
  Mirror<float> output({left.shape.rows, right.shape.rows}, Order::dense);
  mxq::reference::gemm_nt(left.view(), right.view(), output.host());
  const mxq::cuda::Buffer workspace(mxq::cuda::gemm_workspace_size(a.device(), b.device(), output.device()));
  CHECK((workspace.size() != 0) == uses_blas);
  mxq::cuda::gemm_nt(a.device(), b.device(), output.device(),
                     mxq::cuda::GemmOptions{.workspace = workspace, .blas = blas()});
  output.check_same("the product");
}

}  // namespace

// Over a long row, the bound is wider than a block's share of the sum. These sums are exact, so a lost term shows.
TEST(ProductsOfSmallIntegersAreExact, gpu) {
  using Rows = mxq::PerRow<mxq::E4M3>;
  const std::size_t n = 48;
  const std::size_t k = 17088;
  for (const std::size_t m : {1, 9, 17, 40, 128, 130}) {
    const auto check_weights = [&]<class T, class F>(T, F, std::size_t depth, bool uses_blas) {
      current_case() = F::name;
      check_exact(small_activations<T>({m, depth}), small_weights<F>({n, depth}), uses_blas);
    };
    for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP8_E4M3, Rows>(
        [&](auto format) { check_weights(BFloat16{}, format, k, m > 128); });
    for_each_type<mxq::MXFP4, mxq::NVFP4, mxq::PerTile<mxq::E4M3, 128, 128>>(
        [&](auto format) { check_weights(Float16{}, format, k, m > 128); });
    check_weights(BFloat16{}, mxq::MXINT8{}, k, true);
    check_weights(BFloat16{}, mxq::MXFP4{}, 17001, true);
    current_case() = "both quantized";
    check_exact(small_weights<mxq::MXFP8_E4M3>({m, k}), small_weights<mxq::MXFP4>({n, k}), true);
    check_exact(small_weights<Rows>({m, k}), small_weights<Rows>({n, k}), true);
  }
}

TEST(WeightOnlyProductsStayWithinTheBound, gpu) {
  for (const Case& test : cases) {
    for_each_type<BFloat16, Float16>([&]<class T>(T) {
      for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP6_E3M2, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2, mxq::MXINT8>(
          [&]<class F>(F) { check_weight_only<T, F>(test); });
      check_weight_only<T, mxq::MXFP4, mxq::ScaleLayout::swizzled, T>(test);
    });
    check_weight_only<Float16, mxq::NVFP4>(test);
    check_weight_only<Float16, mxq::NVFP4, mxq::ScaleLayout::swizzled>(test);
    check_weight_only<Float16, mxq::PerTile<mxq::E4M3, 128, 128>>(test);
    check_weight_only<BFloat16, mxq::PerRow<mxq::E4M3>>(test);
    check_weight_only<BFloat16, mxq::MXFP4, mxq::ScaleLayout::plain, Float16>(test);
  }
}

// Enough rows that a thread block has one, two and four bands.
TEST(TallWeightsStayWithinTheBound, gpu) {
  check_weight_only<BFloat16, mxq::MXFP4>({2, 9001, 1056});
  check_weight_only<BFloat16, mxq::MXFP6_E2M3>({9, 6501, 640, Order::rows});
  check_weight_only<BFloat16, mxq::MXFP8_E4M3>({33, 13001, 288});
}

TEST(ProductsOfTwoQuantizedMatricesStayWithinTheBound, gpu) {
  using Rows = mxq::PerRow<mxq::E4M3>;
  check_two_quantized<mxq::MXFP8_E4M3, mxq::MXFP4, float>(0);
  check_two_quantized<mxq::MXFP6_E2M3, mxq::MXINT8, BFloat16>(0);
  check_two_quantized<Rows, Rows, BFloat16>(0x1p-7);
  check_two_quantized<Rows, Rows, float>(0x1p-7);
  check_two_quantized<mxq::PerTensor<mxq::E4M3>, mxq::PerTensor<mxq::E5M2>, Float16>(0x1p-7);
  check_two_quantized<mxq::PerTensor<mxq::E5M2>, Rows, float>(0x1p-7);
  check_two_quantized<mxq::PerTensor<mxq::E5M2>, mxq::PerTensor<mxq::E5M2>, float>(0x1p-7);
}

TEST(NanScalesAndCodesReachOnlyTheirOutputs, gpu) {
  for (const Case test : {Case{2, 40, 160}, Case{200, 40, 160}}) {
    for_each_type<BFloat16, Float16>([&]<class T>(T) {
      for_each_type<mxq::MXFP4, mxq::MXFP8_E4M3, mxq::MXFP8_E5M2>([&]<class F>(F) {
        current_case() = F::name;
        auto weights = quantized<F>({test.n, test.k}, Order::dense);
        weights.host().scales()(3, 4) = 255;
        std::fill_n(&weights.host().elements()(3, mxq::row_bytes<F>(128)), mxq::row_bytes<F>(32), 0);
        weights.host().elements()(39, 77) = 0xFF;
        weights.upload();
        check_product<float>(test, activations<T>({test.m, test.k}, Order::dense), weights, weight_only_bound<T, F>());
      });
    });
  }
}

TEST(ScalesAtTheEndsOfTheRangeAreExact, gpu) {
  const auto product = []<class T, class F>(T activation, F, std::uint8_t codes, std::uint8_t scale, std::size_t m) {
    current_case() = text(F::name, " scale ", +scale, " m ", m);
    Mirror<T> a({m, 32}, Order::dense);
    a.fill([&](std::size_t, std::size_t) { return activation; });
    QuantizedMirror<F> b({1, 32}, Order::dense);
    b.elements.fill([&](std::size_t, std::size_t) { return codes; });
    b.scales.fill([&](std::size_t, std::size_t) { return scale; });
    b.global_scale.fill([](std::size_t, std::size_t) { return 0x1p-10F; });
    check_product<float>({m, 1, 32}, a, b, {0});
  };
  for (const std::size_t m : {1, 200}) {
    product(BFloat16(0x1p-100F), mxq::MXFP4{}, 0x77, 252, m);
    product(BFloat16(3e38F), mxq::MXFP4{}, 0x77, 0, m);
    product(Float16(1), mxq::MXFP4{}, 0x77, 140, m);
    product(Float16(1), mxq::MXFP8_E5M2{}, 0x7B, 97, m);
    product(Float16(1), mxq::NVFP4{}, 0x77, 0x7E, m);  // 84, though 32 * 6 * 448 is beyond half.
  }
}

// The kernel may start before the one in front of it has ended, and must still see what that one wrote.
TEST(AChainOfProductsNeedsNoWaiting, gpu) {
  const std::size_t size = 1024;
  auto weights = quantized<mxq::MXFP4>({size, size}, Order::dense);
  Mirror<BFloat16> start = activations<BFloat16>({2, size}, Order::dense);
  Mirror<BFloat16> both({2, size}, Order::dense);
  const auto run_chain = [&](cudaStream_t stream, bool waits) {
    mxq::cuda::copy(start.device(), both.device(), stream);
    for (std::size_t link = 0; link < 12; ++link) {
      mxq::cuda::gemm_nt(both.device().slice_rows(link % 2, 1), weights.device(),
                         both.device().slice_rows(1 - link % 2, 1), {}, stream);
      if (waits) check(cudaStreamSynchronize(stream));
    }
  };
  run_chain(nullptr, true);
  both.download();
  CHECK(std::isnormal(static_cast<float>(both.host()(0, 0))));
  run_chain(nullptr, false);
  both.check_same("on a stream");
  run_as_graph([&](cudaStream_t stream) { run_chain(stream, false); });
  both.check_same("in a graph");
}

// Over 2^32 weights, all zero but the last rows.
TEST(TheLastColumnsOfAHugeProductAreRight, large_gpu) {
  const std::size_t n = 1048576;
  require_free_gigabytes(13);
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

TEST(GemmRefusesMisuse, nothing) {
  alignas(16) static std::uint8_t memory[1 << 16];
  const auto at = [](std::size_t offset) { return reinterpret_cast<BFloat16*>(memory + offset); };
  const mxq::cuda::QuantizedView<mxq::MXFP4> w(mxq::cuda::view(memory, 8, 16), mxq::cuda::view(memory + 128, 8, 1), 32);
  const auto x = mxq::cuda::view(at(1024), 300, 32);
  const auto y = mxq::cuda::view(at(32768), 300, 8);
  CHECK(mxq::cuda::gemm_workspace_size(x.slice_rows(0, 16), w, y.slice_rows(0, 16)) == 0);
  const std::size_t size = mxq::cuda::gemm_workspace_size(x, w, y);
  CHECK_REFUSED("the output has shape [300, 7], expected [300, 8]", mxq::cuda::gemm_nt(x, w, y.slice_cols(0, 7)));
  CHECK_REFUSED("the right operand has shape [8, 32], expected [8, 31]", mxq::cuda::gemm_nt(x.slice_cols(0, 31), w, y));
  CHECK_REFUSED("the output overlaps the left operand", mxq::cuda::gemm_nt(x, w, x.slice_cols(0, 8)));
  CHECK_REFUSED("bias has shape [1, 7], expected [1, 8]",
                mxq::cuda::gemm_nt(x, w, y, {.bias = mxq::cuda::view(reinterpret_cast<float*>(memory), 1, 7)}));
  CHECK_REFUSED(text("workspace has size ", size - 1, ", expected at least ", size),
                mxq::cuda::gemm_nt(x, w, y, {.workspace = {memory + 60000, size - 1}}));
  CHECK_REFUSED("workspace overlaps the output", mxq::cuda::gemm_nt(x, w, y, {.workspace = {memory + 33000, size}}));
  CHECK_REFUSED("blas is null", mxq::cuda::gemm_nt(x, w, y, {.workspace = {memory + 60000, size}}));
}
