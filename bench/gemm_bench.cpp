// y = x * transpose(w) with 4096 x 14336 weights. Each contender's error is the relative distance of part of its output
// from the product, in double, of the activations and the weights that it was given.
#include <cmath>
#include <numeric>

#include <mxq/dynamic.hpp>
#include <mxq/gemm.hpp>
#include <mxq/quantize.hpp>

#include "harness.hpp"
#include "rivals.hpp"

namespace mxq::bench {
namespace {

constexpr std::size_t n = 4096;
constexpr std::size_t k = 14336;
constexpr std::size_t large_m = 512;

/// The weights, and after them the activations.
const std::vector<float>& floats() {
  static const std::vector<float> values = gaussian((n + large_m) * k);
  return values;
}

MatrixView<const float> float_weights() { return view(floats().data(), n, k); }
MatrixView<const float> activations(std::size_t m) { return view(floats().data() + n * k, m, k); }
double flops(std::size_t m) { return 2.0 * static_cast<double>(m * n * k); }

/// Measures the first rows and columns of `y` against `weights`, or against the float weights if there are none.
double error_of(const std::vector<float>& y, const DynamicMatrix* weights) {
  const std::size_t rows = std::min<std::size_t>(y.size() / n, 8);
  const std::size_t cols = n / rows;
  std::vector<float> decoded(weights != nullptr ? n * k : 0);
  if (weights != nullptr) dequantize(*weights, view(decoded, n, k));
  const MatrixView<const float> w = weights != nullptr ? view(decoded, n, k) : float_weights();
  std::vector<double> exact(rows * cols);
  reference::gemm_nt(activations(rows), w.slice_rows(0, cols), view(exact, rows, cols));
  double error = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) error += std::pow(y[i / cols * n + i % cols] - exact[i], 2);
  return std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
}

void report_error(benchmark::State& state, double error, double limit) {
  state.counters["error"] = error;
  if (!(error < limit)) fail(state, "the result is wrong");
}

void race_float(benchmark::State& state, const FormatInfo& format, std::size_t m, bool threaded) {
  const DynamicMatrix weights = quantize(float_weights(), format);
  const DynamicMatrix twin = threaded ? quantize(float_weights(), format) : DynamicMatrix();
  std::vector<float> y(m * n);
  std::vector<float> rival_y((m == 1 || threaded ? m : large_m) * n);
  const FloatProduct theirs{activations(m).data(), floats().data(), rival_y.data(), rival_y.size() / n, n, k};
  GemmScratch scratch;
  const auto ours = [&](const DynamicMatrix& w, std::vector<float>& out, const Context& with) {
    return [&, with] { gemm_nt(activations(m), w, view(out, m, n), {.scratch = &scratch}, with); };
  };

  std::vector<Rival> rivals;
  if (threaded) {
    rivals.push_back({one_thread, ours(twin, rival_y, context())});
  } else if (m == 1) {
    rivals.push_back({"eigen", [&] { eigen_gemv(theirs); }});
  } else if (const auto sgemm = openblas_sgemm(theirs)) {
    rivals.push_back({"openblas", sgemm, flops(large_m)});
  }
  race(state, {flops(m), "GFLOP/s", ours(weights, y, threaded ? two_threads() : context()), rivals});
  report_error(state, error_of(y, &weights), 1e-5);
  if (!threaded && !rivals.empty()) state.counters["error_" + rivals[0].name] = error_of(rival_y, nullptr);
}

/// Quantizing the activations is part of the job, as it is in ggml.
void race_integer(benchmark::State& state, std::size_t m, bool threaded) {
  const DynamicMatrix weights = quantize(float_weights(), format_info<MXFP4>);
  const DynamicMatrix twin = quantize(float_weights(), format_info<MXFP4>);
  QuantizedMatrix<PerTile<Int8, 1, 32>> x(m, k);
  std::vector<float> y(m * n);
  std::vector<float> rival_y(m * n);
  GemmScratch scratch;
  const auto ours = [&](const DynamicMatrix& w, std::vector<float>& out, const Context& with) {
    return [&, with] {
      quantize_into(activations(m), x, {}, with);
      gemm_nt(x, w.view().as<MXFP4>(), view(out, m, n), {.scratch = &scratch}, with);
    };
  };

  std::vector<Rival> rivals;
  if (threaded) {
    rivals.push_back({one_thread, ours(twin, rival_y, context())});
  } else if (const auto ggml = ggml_mxfp4_product({activations(m).data(), floats().data(), rival_y.data(), m, n, k})) {
    rivals.push_back({"ggml", ggml});
  }
  race(state, {flops(m), "GFLOP/s", ours(weights, y, threaded ? two_threads() : context()), rivals});
  report_error(state, error_of(y, &weights), 1e-2);
  if (!threaded && !rivals.empty()) state.counters["error_ggml"] = error_of(rival_y, &weights);
}

}  // namespace

void add_gemm_benchmarks() {
  benchmark::AddCustomContext("openblas", openblas_version());
  const auto suffix = [](std::size_t m) { return "/m" + std::to_string(m); };
  for (const std::size_t m : {1U, 32U, 512U}) {
    for (const FormatInfo& format : named_formats()) {
      add("gemm/" + std::string(format.name) + suffix(m), m == 1 ? 21 : 5,
          [&format, m](benchmark::State& state) { race_float(state, format, m, false); });
    }
    add("gemm_two_threads/mxfp4" + suffix(m), m == 512 ? 5 : 41,
        [m](benchmark::State& state) { race_float(state, format_info<MXFP4>, m, true); });
  }
  for (const std::size_t m : {1U, 8U, 32U, 512U}) {
    const int turns = m == 512 ? 5 : 41;
    add("gemm_int8/mxfp4" + suffix(m), turns, [m](benchmark::State& state) { race_integer(state, m, false); });
    add("gemm_int8_two_threads/mxfp4" + suffix(m), turns,
        [m](benchmark::State& state) { race_integer(state, m, true); });
  }
}

}  // namespace mxq::bench
