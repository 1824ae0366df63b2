// Operands for the GEMM tests, and the error bound of docs/cuda.md.
#pragma once

#include <cmath>
#include <functional>
#include <mxq/cuda/gemm.cuh>

#include "../support/small_integers.hpp"
#include "mirror.cuh"

namespace test {

using mxq::BFloat16;
using mxq::Float16;
using mxq::ScaleKind;

inline cublasLtHandle_t blas() {
  static const mxq::cuda::BlasHandle handle;
  return handle;
}

/// Gaussian values whose size changes from row to row and block to block, so that a wrong scale shows.
inline double draw(std::size_t row, std::size_t col) {
  return std::ldexp(std::normal_distribution<double>()(random_bits()), int((row * 5 + col / 16 * 3) % 4 + row % 3) - 8);
}

struct Doubles {
  Shape2D shape;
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
Mirror<T> activations(Shape2D shape, Order order) {
  Mirror<T> result(shape, order);
  result.fill(draw);
  return result;
}

template <class F, mxq::ScaleLayout Layout = mxq::ScaleLayout::plain>
QuantizedMirror<F, Layout> quantized(Shape2D shape, Order order) {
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
  mxq::cuda::Accumulation accumulation = mxq::cuda::Accumulation::accurate;
};

inline constexpr Case cases[] = {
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
    {37, 21, 428},
    {150, 65, 1021, Order::rows, true},
    {300, 272, 640},
    {4, 7, 33, Order::unaligned},
    {6, 16, 64, Order::columns},
    {3, 9, 31, Order::scattered, true, mxq::Output::accumulate},
};

struct Bound {
  double operands;              ///< Relative to the sum of |a * b|.
  double weight_floor = 0;      ///< Relative to the sum of |a|.
  double activation_floor = 0;  ///< Relative to the sum of |b|.
};

template <class T, class F>
constexpr Bound weight_only_bound() {
  constexpr bool is_half = std::is_same_v<T, Float16>;
  return {F::scale_kind == ScaleKind::e8m0 ? 0 : (is_half ? 0x1p-10 : 0x1p-7), is_half ? 0x1p-24 : 0};
}

/// Compares the device's `output` with `expected`, and what lies around it with the host's copy. The limit is
/// `relative` times the magnitudes, plus each row's and each column's floor, plus one ulp.
template <class Out>
void check_within(Mirror<Out>& output, Doubles& expected, Doubles& magnitudes, double relative,
                  const std::vector<double>& floors, const std::vector<double>& col_floors = {}) {
  const std::vector<std::uint8_t> before = output.bytes();
  output.download();
  const double ulp = std::is_same_v<Out, float> ? 0x1p-23 : (std::is_same_v<Out, Float16> ? 0x1p-10 : 0x1p-7);
  for (std::size_t m = 0; m < expected.shape.rows; ++m) {
    const double floor = floors[m] + (std::is_same_v<Out, Float16> ? 0x1p-24 : 0);
    for (std::size_t n = 0; n < expected.shape.cols; ++n) {
      const double found = static_cast<float>(output.host()(m, n));
      const double exact = expected.view()(m, n);
      const double limit =
          relative * magnitudes.view()(m, n) + floor + (col_floors.empty() ? 0 : col_floors[n]) + ulp * std::abs(exact);
      ASSERT_TRUE(std::isnan(exact) ? std::isnan(found) : std::abs(found - exact) <= limit)
          << "at " << m << ", " << n << ": " << found << ", expected " << exact << " +- " << limit;
      const auto offset = reinterpret_cast<const std::uint8_t*>(&output.host()(m, n)) - output.bytes().data();
      std::memcpy(&output.host()(m, n), before.data() + offset, sizeof(Out));
    }
  }
  ASSERT_TRUE(output.bytes() == before) << "something outside the output was written";
}

template <class Out>
struct Calls {
  std::function<std::size_t(mxq::cuda::MatrixView<Out>, const mxq::cuda::GemmOptions&)> workspace_size;
  std::function<void(mxq::cuda::MatrixView<Out>, const mxq::cuda::GemmOptions&, cudaStream_t)> multiply;
};

/// The operands behind `calls` hold the values `a` and `b`.
template <class Out, class BiasValue = float>
void check_against(const Case& test, Doubles a, Doubles b, Bound bound, const Calls<Out>& calls) {
  SCOPED_TRACE(text("m ", test.m, " n ", test.n, " k ", test.k, " order ", int(test.order), " bias ", test.has_bias,
                    " mode ", int(test.output), " output bytes ", sizeof(Out)));
  Mirror<Out> output({test.m, test.n}, test.order);
  if (test.output == mxq::Output::accumulate) output.fill(draw);
  auto bias = activations<BiasValue>({1, test.has_bias ? test.n : 0},
                                     std::is_same_v<BiasValue, float> ? Order::unaligned : Order::dense);
  const std::vector<float> floats(bias.host().data(), bias.host().data() + bias.host().size());
  const mxq::GemmOptions host{.bias = floats, .output = test.output};
  Doubles expected = doubles_of(output);
  Doubles magnitudes = expected;
  mxq::reference::gemm_nt(a.view(), b.view(), expected.view(), host);
  mxq::reference::abs_gemm_nt(a.view(), b.view(), magnitudes.view(), host);

  mxq::cuda::GemmOptions options{
      .bias = bias.device(), .output = test.output, .blas = blas(), .accumulation = test.accumulation};
  const std::size_t size = calls.workspace_size(output.device(), options);
  const mxq::cuda::Buffer workspace(size + 1);
  check(cudaMemset(workspace.data(), 0xFF, size + 1));
  options.workspace = {workspace.data() + 1, size};
  run_as_graph([&](cudaStream_t stream) { calls.multiply(output.device(), options, stream); });

  std::vector<double> floors(test.m);
  for (std::size_t i = 0; i < a.values.size(); ++i) floors[i / test.k] += bound.weight_floor * std::abs(a.values[i]);
  std::vector<double> col_floors(bound.activation_floor != 0 ? test.n : 0);
  for (std::size_t i = 0; i < col_floors.size() * test.k; ++i)
    col_floors[i / test.k] += bound.activation_floor * std::abs(b.values[i]);
  check_within(output, expected, magnitudes, bound.operands + double(test.k + 8) * 0x1p-22, floors, col_floors);
}

template <class Out, class BiasValue = float, class A, class B>
void check_gemm(const Case& test, A&& a, B&& b, Bound bound) {
  const Calls<Out> calls{[&](auto... rest) { return mxq::cuda::gemm_workspace_size(a.device(), b.device(), rest...); },
                         [&](auto... rest) { mxq::cuda::gemm_nt(a.device(), b.device(), rest...); }};
  check_against<Out, BiasValue>(test, doubles_of(a), doubles_of(b), bound, calls);
}

/// The calls of one method, whichever the planner would choose. `run(launcher, epilogue)` launches its kernels.
template <class Out, class Run>
Calls<Out> calls_of_method(Run run) {
  namespace gpu = mxq::detail::gpu;
  const auto launch = [run](gpu::GemmLauncher launcher, mxq::cuda::MatrixView<Out> output,
                            const mxq::cuda::GemmOptions& options) {
    const mxq::detail::RawValues bias = options.bias.empty() ? mxq::detail::RawValues{} : options.bias.values;
    run(launcher, gpu::Epilogue{gpu::values_of(output), bias, options.output});
    return launcher.arena.size();
  };
  return {[=](auto output, auto options) { return launch(gpu::GemmLauncher::dry_run("test"), output, options); },
          [=](auto output, auto options, cudaStream_t stream) {
            launch(gpu::GemmLauncher::real_run(gpu::Launcher{"test", stream}, options.workspace), output, options);
          }};
}

template <class T, class F, mxq::ScaleLayout Layout = mxq::ScaleLayout::plain, class Out = float>
void check_weight_only(const Case& test) {
  SCOPED_TRACE(text(F::name, std::is_same_v<T, Float16> ? " half" : " bfloat16", " layout ", int(Layout)));
  check_gemm<Out>(test, activations<T>({test.m, test.k}, test.order),
                  quantized<F, Layout>({test.n, test.k}, test.order), weight_only_bound<T, F>());
}

template <class F>
QuantizedMirror<F> small_weights(Shape2D shape, Order order = Order::dense) {
  QuantizedMirror<F> result(shape, order);
  mxq::test::fill_with_small_integers(result.host(), random_bits());
  result.upload();
  return result;
}

template <class T>
Mirror<T> small_activations(Shape2D shape, Order order = Order::dense) {
  Mirror<T> result(shape, order);
  result.fill([](std::size_t, std::size_t) { return mxq::test::small_integer(random_bits()); });
  return result;
}

template <class Bool>
__global__ void find_sm_90a(Bool* result) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  *result = 1;
#else
  *result = 0;
#endif
}

/// Whether the GPU runs these tests as sm_90a code.
inline bool runs_sm_90a() {
  Mirror<int> result({1, 1}, Order::dense);
  find_sm_90a<<<1, 1>>>(result.device().data());
  result.download();
  return result.host()(0, 0) == 1;
}

/// For tests of the kernels that only Hopper has.
class CudaWgmma : public Cuda {
 protected:
  void SetUp() override {
    Cuda::SetUp();
    if (!IsSkipped() && !runs_sm_90a()) GTEST_SKIP() << "it needs a Hopper GPU, and code built for sm_90a";
  }
};

/// An address for operands that need no memory, because only their shapes and alignment decide.
template <class T = std::uint8_t>
T* fake_address(std::uintptr_t index) {
  return reinterpret_cast<T*>(index << 34);
}

}  // namespace test
