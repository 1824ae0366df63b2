// GEMMs y = x * transpose(w) with large weights. The counters "error" and "error_<baseline>" are the relative error of
// a part of the output, against a GEMM in double of the same activations and weights.
#include <cmath>
#include <numeric>

#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "baselines/baselines.hpp"
#include "harness.hpp"

namespace mxq::bench {
namespace {

struct Sizes {
  std::size_t m, n, k;

  [[nodiscard]] double flops() const { return 2.0 * static_cast<double>(m * n * k); }
};

constexpr Sizes largest{512, 4096, 14336};

/// The values of the largest weight matrix, followed by those of the largest activation matrix.
const std::vector<float>& floats() {
  static const std::vector<float> values = gaussian((largest.n + largest.m) * largest.k);
  return values;
}

MatrixView<const float> float_weights(Sizes sizes) { return view(floats().data(), sizes.n, sizes.k); }
MatrixView<const float> activations(Sizes sizes) { return view(&floats()[largest.n * largest.k], sizes.m, sizes.k); }

FloatGemm float_gemm(Sizes sizes, std::vector<float>& y) {
  return {activations(sizes).data(), floats().data(), y.data(), sizes.m, sizes.n, sizes.k};
}

/// Returns the relative error of the first rows and columns of `y`.
template <class Weights>
double error_of(const std::vector<float>& y, const Weights& weights) {
  const std::size_t rows = std::min<std::size_t>(y.size() / weights.rows(), 8);
  const std::size_t cols = 256;
  std::vector<double> exact(rows * cols);
  gemm_nt(activations({rows, 0, weights.cols()}), weights.slice_rows(0, cols), view(exact, rows, cols));
  double error = 0;
  for (std::size_t i = 0; i < exact.size(); ++i)
    error += std::pow(y[i / cols * weights.rows() + i % cols] - exact[i], 2);
  return std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
}

void report_error(benchmark::State& state, double error, double limit) {
  state.counters["error"] = error;
  if (!(error < limit)) fail(state, "the result is wrong");
}

/// Times a GEMM with float activations. Given `twin`, a copy of the weights, it compares two threads with one thread.
/// Otherwise the baseline is Eigen for M = 1, and OpenBLAS at the largest M for any other.
template <class Weights>
void compare_float(benchmark::State& state, Sizes sizes, const Weights& weights, const Weights* twin = nullptr) {
  const Sizes theirs = sizes.m == 1 || twin != nullptr ? sizes : largest;
  std::vector<float> y(sizes.m * sizes.n);
  std::vector<float> baseline_y(theirs.m * sizes.n);
  GemmScratch scratch;
  const auto ours = [&](const Weights& w, std::vector<float>& out, const Context& with) {
    return [&, with] { gemm_nt(activations(sizes), w, view(out, sizes.m, sizes.n), {.scratch = &scratch}, with); };
  };

  std::vector<Baseline> baselines;
  if (twin != nullptr) {
    baselines.push_back({one_thread, ours(*twin, baseline_y, context())});
  } else if (sizes.m == 1) {
    baselines.push_back({"eigen", [&] { eigen_gemv(float_gemm(theirs, baseline_y)); }});
  } else if (const auto sgemm = openblas_sgemm(float_gemm(theirs, baseline_y))) {
    baselines.push_back({"openblas", sgemm, theirs.flops()});
  }
  compare_speed(state,
                {sizes.flops(), "GFLOP/s", ours(weights, y, twin != nullptr ? two_threads() : context()), baselines});
  report_error(state, error_of(y, weights), 1e-5);
  if (twin == nullptr && !baselines.empty()) {
    state.counters["error_" + baselines[0].name] = error_of(baseline_y, float_weights(sizes));
  }
}

template <class T>
void compare_plain(benchmark::State& state, Sizes sizes) {
  const std::vector<T> weights(floats().data(), floats().data() + sizes.n * sizes.k);
  compare_float(state, sizes, view(weights, sizes.n, sizes.k));
}

/// A GEMM of int8 activations and MXFP4 weights. Its time includes quantizing the activations, as that of the baselines
/// does.
struct Int8Gemm {
  Sizes sizes;
  bool is_prepared;
  QuantizedMatrix<MXFP4> weights = quantize<MXFP4>(float_weights(sizes));
  PreparedMatrix<MXFP4> prepared{weights.slice_rows(0, is_prepared ? sizes.n : 0)};
  QuantizedMatrix<PerTile<Int8, 1, 32>> x{sizes.m, sizes.k};
  std::vector<float> y = std::vector<float>(sizes.m * sizes.n);
  GemmScratch scratch{1};

  void run(std::size_t m, const Context& with) {
    quantize_into(activations(sizes).slice_rows(0, m), x.slice_rows(0, m), {}, with);
    const auto multiply = [&](const auto& w) {
      gemm_nt(x.slice_rows(0, m), w, view(y.data(), m, sizes.n), {.scratch = &scratch}, with);
    };
    is_prepared ? multiply(prepared) : multiply(weights);
  }
};

std::vector<Baseline> int8_baselines(Sizes sizes, std::vector<float>& y) {
  std::vector<Baseline> baselines;
  add_ggml_gemm(baselines, float_gemm(sizes, y));
  add_ik_llama_gemm(baselines, float_gemm(sizes, y));
  return baselines;
}

void compare_int8(benchmark::State& state, Sizes sizes, bool is_prepared, bool threaded) {
  Int8Gemm ours{sizes, is_prepared};
  Int8Gemm twin{sizes, is_prepared};
  const std::vector<Baseline> baselines =
      threaded ? std::vector<Baseline>{{one_thread, [&] { twin.run(sizes.m, context()); }}}
               : int8_baselines(sizes, twin.y);
  compare_speed(
      state, {sizes.flops(), "GFLOP/s", [&] { ours.run(sizes.m, threaded ? two_threads() : context()); }, baselines});
  report_error(state, error_of(ours.y, ours.weights), 1e-2);
  if (!threaded && !baselines.empty()) state.counters["error_" + baselines[0].name] = error_of(twin.y, ours.weights);
}

/// Compares with the baselines at every M from `first` to `sizes.m`.
void sweep_int8(WorstCase& worst, std::size_t first, Sizes sizes, bool is_prepared) {
  Int8Gemm ours{sizes, is_prepared};
  std::vector<float> baseline_y(ours.y.size());
  for (std::size_t m = first; m <= sizes.m; ++m) {
    for (const Baseline& baseline : int8_baselines({m, sizes.n, sizes.k}, baseline_y)) {
      worst.compare(
          "M = " + std::to_string(m) + " against " + baseline.name, [&] { ours.run(m, context()); }, baseline.run);
    }
  }
}

/// Compares int8 activations, including the time to quantize them, with float activations on the same weights.
template <class X, class W>
void add_int8_against_floats(const std::string& name) {
  add("int8_against_floats/" + name, 9, [](benchmark::State& state) {
    constexpr Sizes sizes{32, 4096, 4096};
    const auto weights = quantize<W>(float_weights(sizes));
    const auto twin = quantize<W>(float_weights(sizes));
    QuantizedMatrix<X> x(sizes.m, sizes.k);
    std::vector<float> y(sizes.m * sizes.n);
    GemmScratch scratch;
    const GemmOptions options{.scratch = &scratch};
    const auto ours = [&] {
      quantize_into(activations(sizes), x, {}, context());
      gemm_nt(x, weights, view(y, sizes.m, sizes.n), options, context());
    };
    const auto floats = [&] { gemm_nt(activations(sizes), twin, view(y, sizes.m, sizes.n), options, context()); };
    compare_speed(state, {sizes.flops(), "GFLOP/s", ours, {{"floats", floats}}});
    report_error(state, error_of(y, weights), 2e-2);
  });
}

void add_float_benchmarks(Sizes sizes) {
  const std::string suffix = "/m" + std::to_string(sizes.m);
  const int rounds = sizes.m == 1 ? 21 : 5;
  for (const FormatInfo& format : named_formats()) {
    add("gemm/" + std::string(format.name) + suffix, rounds, [&format, sizes](benchmark::State& state) {
      const DynamicMatrix weights = quantize(float_weights(sizes), format);
      compare_float(state, sizes, weights.view());
    });
  }
  add("gemm/bfloat16" + suffix, rounds, [sizes](benchmark::State& state) { compare_plain<BFloat16>(state, sizes); });
  add("gemm/float16" + suffix, rounds, [sizes](benchmark::State& state) { compare_plain<Float16>(state, sizes); });
  add("gemm_two_threads/mxfp4" + suffix, sizes.m == 512 ? 5 : 41, [sizes](benchmark::State& state) {
    const DynamicMatrix weights = quantize(float_weights(sizes), format_info<MXFP4>);
    const DynamicMatrix twin = quantize(float_weights(sizes), format_info<MXFP4>);
    const ConstDynamicView twin_view = twin.view();
    compare_float(state, sizes, weights.view(), &twin_view);
  });
}

void add_int8_benchmarks(std::size_t n, std::size_t k, bool is_prepared) {
  const std::string shape = (is_prepared ? "prepared/" : "") + std::to_string(n) + "x" + std::to_string(k) + "/m";
  for (const std::size_t m : {1U, 2U, 3U, 4U, 6U, 8U, 16U, 32U, 128U, 512U}) {
    const int rounds = m >= 128 ? 5 : 41;
    const std::string name = shape + std::to_string(m);
    add("gemm_int8/" + name, rounds, [=](benchmark::State& state) {
      compare_int8(state, {m, n, k}, is_prepared, false);
    });
    if (n != largest.n || is_prepared) continue;
    add("gemm_int8_two_threads/" + name, rounds, [=](benchmark::State& state) {
      compare_int8(state, {m, n, k}, false, true);
    });
  }
  add_worst_case("every_m/" + shape + "1_to_31", [=](WorstCase& worst) {
    sweep_int8(worst, 1, {31, n, k}, is_prepared);
  });
  if (is_prepared) return;
  add_worst_case("every_m/" + shape + "32_to_512", [=](WorstCase& worst) {
    sweep_int8(worst, 32, {512, n, k}, false);
  });
}

}  // namespace

void add_gemm_benchmarks() {
  benchmark::AddCustomContext("openblas", openblas_version());
  for (const std::size_t m : {1U, 32U, 512U}) add_float_benchmarks({m, largest.n, largest.k});
  for (const bool is_prepared : {false, true}) {
    add_int8_benchmarks(largest.n, largest.k, is_prepared);
    add_int8_benchmarks(2880, 2880, is_prepared);
  }
  add_int8_against_floats<MXINT8, MXINT8>("mxint8_x_mxint8");
  add_int8_against_floats<PerRow<Int8>, PerRow<Int8>>("int8_row_x_int8_row");
  add_int8_against_floats<PerRow<Int8>, MXFP4>("int8_row_x_mxfp4");
  add_int8_against_floats<PerTile<Int8, 1, 16>, NVFP4>("int8_tile_1x16_x_nvfp4");
}

}  // namespace mxq::bench
