// Quantizing, dequantizing and swizzling.
#include <chrono>
#include <mxq/cuda/hadamard.cuh>
#include <mxq/cuda/swizzle.cuh>

#include "measure.cuh"

namespace bench {
namespace {

__global__ void copy_row(const uint4* from, uint4* to) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  to[index] = from[index];
}

template <class F>
void convert(const Matrix& x, Matrix& y, Matrix& expected) {
  const double values = static_cast<double>(x.rows() * x.cols());
  const std::string name(F::name);
  const auto measure = [&](const std::string& job, double target, std::function<void()> run) {
    const auto times = time_interleaved({run, [&] { cuda::copy(x.view(), y.view()); }});
    report(name + job, times[0], (2 + F::bits_per_value / 8) * values / times[0] / (4 * values / times[1]), "copy rate",
           target);
    return times[0];
  };
  const auto round_trip = [&](const std::string& job, auto quantized, bool by_column, double target) {
    const auto orient = [&](auto view) { return by_column ? view.transposed() : view; };
    const double time = measure(" quantize" + job, target, [&] { cuda::quantize_into(orient(x.view()), quantized); });
    if (!by_column) measure(" dequantize" + job, target, [&] { cuda::dequantize(quantized, y.view()); });
    cuda::dequantize(quantized, orient(y.view()));
    cuda::fake_quantize<F>(orient(x.view()), orient(expected.view()));
    require_close(name + job, y.view(), expected.view(), 0);
    require_close(name + job, y.view(), x.view(), std::is_same_v<F, mxq::MXINT4> ? 0.17 : 0.13);
    return time;
  };

  const double time = round_trip("", cuda::QuantizedMatrix<F>(x.rows(), x.cols()), false, 0.9);
  if (std::is_same_v<F, mxq::MXFP4>) report_against_baseline(name + " quantize", time, "torchao_compiled_mxfp4", 3.5);
  if constexpr (F::scale_kind == mxq::ScaleKind::e8m0) {
    round_trip(", swizzled", cuda::SwizzledMatrix<F>(x.rows(), x.cols()), false, 0.9);
    round_trip(", columns", cuda::QuantizedMatrix<F>(x.cols(), x.rows()), true, 0.8);
    if (F::element_type::bits == 8) {
      round_trip(", columns in place", cuda::QuantizedMatrix<F>(x.cols(), x.rows(), mxq::Storage::padded_columns), true,
                 0.8);
    }
  }
}

/// Times `options` against the default options. Both get NVFP4's global scale, so that each takes one pass.
template <class F>
void measure_option(const std::string& job, cuda::QuantizeOptions options, double target, const Matrix& x, Matrix& y) {
  cuda::QuantizeOptions plain;
  if (mxq::format_info<F>.has_global_scale) options.global_scale = plain.global_scale = 0.004F;
  cuda::QuantizedMatrix<F> with_options(x.rows(), x.cols());
  cuda::QuantizedMatrix<F> with_defaults(x.rows(), x.cols());
  const auto times = time_interleaved({[&] { cuda::quantize_into(x.view(), with_options, options); },
                                       [&] { cuda::quantize_into(x.view(), with_defaults, plain); }},
                                      4, 7);
  cuda::dequantize(with_options, y.view());
  require_close(job, y.view(), x.view(), 0.3);
  report(std::string(F::name) + " " + job, times[0], times[1] / times[0], "plain", target);
}

template <class F>
void measure_options(const Matrix& x, Matrix& y) {
  cuda::QuantizeOptions options;
  options.rounding = mxq::Rounding::stochastic;
  options.seed = 0;
  measure_option<F>("stochastic", options, 0.7, x, y);
  options = {};
  options.rounding = mxq::Rounding::upward;
  measure_option<F>("upward", options, 0, x, y);
  options = {};
  options.shared_rows = F::block_cols;
  if (!mxq::format_info<F>.has_float_scales()) measure_option<F>("2-D blocks", options, 0.7, x, y);
}

void measure_hadamard(std::size_t size, bool by_column, const Matrix& x, Matrix& y) {
  const auto orient = [&](auto view) { return by_column ? view.transposed() : view; };
  const mxq::HadamardOptions options{size, 0xD7E8};
  const auto times = time_interleaved(
      {[&] { cuda::copy(x.view(), y.view()); }, [&] { cuda::hadamard(orient(x.view()), orient(y.view()), options); }},
      4, 7);
  cuda::inverse_hadamard(orient(y.view()), orient(y.view()), options);
  const std::string job = "hadamard " + std::to_string(size) + (by_column ? ", columns" : "");
  require_close(job, y.view(), x.view(), 0.01);
  report(job, times[1], times[0] / times[1], "copy", 0.85);
}

}  // namespace

void recipes() {
  constexpr std::size_t size = 16384;
  const Matrix x = gaussian(size, size);
  Matrix y(size, size);
  std::printf("\nOptions on bfloat16 %zu x %zu\n", size, size);
  const auto each = [&]<class... F>(F...) { (measure_options<F>(x, y), ...); };
  each(mxq::MXFP8_E4M3{}, mxq::MXFP6_E2M3{}, mxq::MXFP4{}, mxq::MXINT8{}, mxq::NVFP4{}, mxq::PerRow<mxq::E4M3>{});
  cuda::QuantizeOptions options;
  options.recipe = mxq::Nvfp4Recipe::four_over_six_mae;
  measure_option<mxq::NVFP4>("four over six", options, 0, x, y);
  options.recipe = mxq::Nvfp4Recipe::transformer_engine;
  measure_option<mxq::NVFP4>("TransformerEngine", options, 0, x, y);
  options.rounding = mxq::Rounding::stochastic;
  options.seed = 0;
  measure_option<mxq::NVFP4>("TransformerEngine, stochastic", options, 0.7, x, y);
  for (const bool by_column : {false, true}) {
    for (const std::size_t block : {16U, 32U, 64U, 128U}) measure_hadamard(block, by_column, x, y);
  }
}

void conversions() {
  constexpr std::size_t size = 16384;
  const Matrix x = gaussian(size, size);
  Matrix y(size, size);
  Matrix expected(size, size);
  const double copy = time_interleaved({[&] { cuda::copy(x.view(), y.view()); }})[0];
  std::printf("\nbfloat16 %zu x %zu; a copy moves %.0f GB/s\n", size, size, 4e-3 * size * size / copy);
  const auto each = [&]<class... F>(F...) { (convert<F>(x, y, expected), ...); };
  each(mxq::MXFP8_E4M3{}, mxq::MXFP8_E5M2{}, mxq::MXFP6_E2M3{}, mxq::MXFP6_E3M2{}, mxq::MXFP4{}, mxq::MXINT8{},
       mxq::PerRow<mxq::E4M3>{}, mxq::MXINT4{}, mxq::NVFP4_ROW{}, mxq::NVFP4_UE5M3{}, mxq::FP8_1x128{});
}

/// The device times come from graphs, which exclude launch overhead. Each graph swizzles more data than the L2 cache
/// holds.
void swizzles() {
  constexpr std::size_t rows = 4096, cols = 128, count = 8, lists = 32;
  const Matrix random = gaussian(lists * count * rows, cols / 2);
  cuda::Matrix<std::uint8_t> tiles(lists * count * rows, cols);
  std::vector<cuda::MatrixView<const std::uint8_t>> sources;
  std::vector<cuda::SwizzledScales<std::uint8_t>> destinations;
  for (std::size_t i = 0; i < lists * count; ++i) {
    sources.push_back(cuda::view(reinterpret_cast<const std::uint8_t*>(random.data()) + i * rows * cols, rows, cols));
    destinations.emplace_back(tiles.data() + i * rows * cols, rows * cols, rows, cols);
  }
  const std::function<void(cudaStream_t)> variants[] = {
      [&](cudaStream_t stream) {
        for (std::size_t i = 0; i < lists * count; i += count) {
          cuda::swizzle_many_into({&sources[i], count}, {&destinations[i], count}, {}, stream);
        }
      },
      [&](cudaStream_t stream) {
        for (std::size_t i = 0; i < lists * count; ++i) cuda::swizzle(sources[i], destinations[i], {}, stream);
      }};

  double host[2];
  for (int variant = 0; variant < 2; ++variant) {
    std::vector<double> samples;
    for (int sample = 0; sample < 51; ++sample) {
      const auto start = std::chrono::steady_clock::now();
      variants[variant](nullptr);
      samples.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
      check(cudaDeviceSynchronize());
    }
    host[variant] = median(samples) / lists;
  }
  const double device[] = {time_graph(1, [&](std::size_t, cudaStream_t stream) { variants[0](stream); }),
                           time_graph(1, [&](std::size_t, cudaStream_t stream) { variants[1](stream); })};

  Matrix restored(random.rows(), random.cols());
  auto* const last = reinterpret_cast<std::uint8_t*>(restored.data()) + (lists * count - 1) * rows * cols;
  cuda::unswizzle(destinations.back(), cuda::view(last, rows, cols));
  require_close("swizzle", restored.view(), random.view(), 0);

  std::printf("\n%zu scale matrices of %zu x %zu\n", count, rows, cols);
  report("swizzle_many_into, device", device[0] / lists, 10 / (device[0] / lists), "10 us", 1);
  report("swizzle_many_into, device", device[0] / lists, device[1] / device[0], "single calls", 1.7);
  report("swizzle_many_into, host", host[0], host[1] / host[0], "single calls", 1.4);
}

void one_row() {
  constexpr std::size_t cols = 4096, calls = 256;
  const Matrix x = gaussian(calls, cols);
  Matrix y(calls, cols);
  const double copy = time_graph(calls, [&](std::size_t call, cudaStream_t stream) {
    copy_row<<<cols / 8 / 128, 128, 0, stream>>>(reinterpret_cast<const uint4*>(x.data() + call * cols),
                                                 reinterpret_cast<uint4*>(y.data() + call * cols));
  });
  std::printf("\nOne row of %zu; a copy kernel takes %.2f us\n", cols, copy);
  const auto measure = [&]<class F>(F, double most_copies) {
    cuda::QuantizedMatrix<F> row(1, cols);
    const cuda::Buffer workspace(cuda::quantize_workspace_size<F>());
    const double time = time_graph(calls, [&](std::size_t call, cudaStream_t stream) {
      cuda::quantize_into(x.view().slice_rows(call, 1), row, cuda::QuantizeOptions{.workspace = workspace}, stream);
    });
    cuda::dequantize(row, y.view().slice_rows(calls - 1, 1));
    require_close("one row", y.view().slice_rows(calls - 1, 1), x.view().slice_rows(calls - 1, 1), 0.13);
    report(std::string(F::name) + " quantize", time, copy / time, "copy kernel", 1 / most_copies);
  };
  measure(mxq::MXFP4{}, 2);
  measure(mxq::MXFP8_E4M3{}, 2);
  measure(mxq::PerRow<mxq::E4M3>{}, 2);
  measure(mxq::PerTile<mxq::E4M3, 1, 128>{}, 2);
  measure(mxq::NVFP4{}, 3);
}

}  // namespace bench
