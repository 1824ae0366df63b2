// GEMMs that take well under a millisecond: on two threads against one, and the portable kernels against a plain loop.
#include <mxq/dynamic.hpp>

#include "harness.hpp"

namespace mxq::bench {
namespace {

/// Each timed run makes this many calls in a row, as the layers of a model do, so that the pool's threads stay awake.
constexpr int calls_in_a_row = 20;

/// Times gemm_nt(x[m, cols], w[rows, cols]), or gemm_nn(x[m, rows], w[rows, cols]), with float activations.
void compare_threads(benchmark::State& state, const FormatInfo& format, std::size_t m, std::size_t rows,
                     std::size_t cols, bool is_nt) {
  const std::vector<float> values = gaussian(rows * cols);
  const DynamicMatrix w = quantize(view(values, rows, cols), format);
  const std::size_t n = is_nt ? rows : cols;
  const auto x = view(values.data(), m, is_nt ? cols : rows);
  GemmScratch scratch(2);
  const auto multiply_into = [&](std::vector<float>& y, const Context& with) {
    return [&, with] {
      for (int call = 0; call < calls_in_a_row; ++call) {
        if (is_nt) {
          gemm_nt(x, w, view(y, m, n), {.scratch = &scratch}, with);
        } else {
          gemm_nn(x, w, view(y, m, n), {.scratch = &scratch}, with);
        }
      }
    };
  };
  std::vector<float> found(m * n);
  std::vector<float> expected(m * n);
  compare_speed(state, {2.0 * calls_in_a_row * static_cast<double>(m * rows * cols),
                        "GFLOP/s",
                        multiply_into(found, two_threads()),
                        {{one_thread, multiply_into(expected, context())}}});
  if (found != expected) fail(state, "the result depends on the threads");
}

/// The baseline multiplies the same weights, already dequantized, in three nested loops.
void compare_portable(benchmark::State& state, const FormatInfo& format, std::size_t m) {
  constexpr std::size_t size = 1024;
  const std::vector<float> x = gaussian(size * size);
  const DynamicMatrix w = quantize(view(x, size, size), format);
  std::vector<float> floats(size * size);
  dequantize(w, view(floats, size, size));
  std::vector<float> y(m * size);
  const auto loops = [&] {
    for (std::size_t i = 0; i < y.size(); ++i) {
      float sum = 0;
      for (std::size_t k = 0; k < size; ++k) sum += x[i / size * size + k] * floats[i % size * size + k];
      y[i] = sum;
    }
  };
  const auto ours = [&] { gemm_nt(view(x.data(), m, size), w, view(y, m, size), {}, {.isa = Isa::portable}); };
  compare_speed(state, {2.0 * static_cast<double>(m * size * size), "GFLOP/s", ours, {{"loops", loops}}});
}

}  // namespace

void add_small_gemm_benchmarks() {
  add("gemv_two_threads/mxfp4/2048x2048", 41,
      [](benchmark::State& state) { compare_threads(state, format_info<MXFP4>, 1, 2048, 2048, true); });
  for (const std::size_t tokens : {1024U, 4096U, 32768U}) {
    for (const std::size_t m : {1U, 4U, 32U}) {
      add("attention_values_two_threads/k" + std::to_string(tokens) + "/m" + std::to_string(m), 41,
          [=](benchmark::State& state) { compare_threads(state, format_info<MXINT8>, m, tokens, 128, false); });
    }
  }
  for (const FormatInfo& format : named_formats()) {
    for (const std::size_t m : {1U, 32U}) {
      add("gemm_portable/" + std::string(format.name) + "/m" + std::to_string(m), 9,
          [&format, m](benchmark::State& state) { compare_portable(state, format, m); });
    }
  }
}

}  // namespace mxq::bench
