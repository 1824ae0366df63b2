// Usage: mxq_cuda_bench [RIVALS]
// Prints each job's time, its ratio to a rival and the target for that ratio. RIVALS is the output of rivals.py.
#include <cublas_v2.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <map>

#include "measure.cuh"

namespace {

using namespace bench;
namespace cuda = mxq::cuda;

std::map<std::string, double> outside_rivals;

void report(const std::string& job, double microseconds, double ratio, const char* rival, double target = 0) {
  std::printf("%-42s %8.1f us %6.2fx %-22s", job.c_str(), microseconds, ratio, rival);
  if (target != 0) std::printf(" target %.2f%s", target, ratio < target ? "  MISSED" : "");
  std::puts("");
}

void report_against_outside(const std::string& job, double microseconds, const char* rival, double target) {
  if (outside_rivals.contains(rival)) report(job, microseconds, outside_rivals[rival] / microseconds, rival, target);
}

template <class F>
void bench_conversions(const Matrix& x, Matrix& y, Matrix& expected) {
  const double values = static_cast<double>(x.rows() * x.cols());
  const std::string name(F::name);
  const auto measure = [&](const std::string& job, double target, std::function<void()> run) {
    const auto times = time_in_turns({run, [&] { cuda::copy(x.view(), y.view()); }});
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
    require_close(name + job, y, expected, 0);
    require_close(name + job, y, x, 0.13);
    return time;
  };

  const double time = round_trip("", cuda::QuantizedMatrix<F>(x.rows(), x.cols()), false, 0.9);
  if (std::is_same_v<F, mxq::MXFP4>) report_against_outside(name + " quantize", time, "torchao_compiled_mxfp4", 3.5);
  if constexpr (F::scale_kind == mxq::ScaleKind::e8m0) {
    round_trip(", swizzled", cuda::SwizzledMatrix<F>(x.rows(), x.cols()), false, 0.9);
    round_trip(", columns", cuda::QuantizedMatrix<F>(x.cols(), x.rows()), true, 0.8);
    if (F::element_type::bits == 8) {
      round_trip(", columns in place", cuda::QuantizedMatrix<F>(x.cols(), x.rows(), mxq::Storage::padded_columns), true,
                 0.8);
    }
  }
}

void bench_conversions() {
  constexpr std::size_t size = 16384;
  const Matrix x = gaussian(size, size);
  Matrix y(size, size);
  Matrix expected(size, size);
  const double copy = time_in_turns({[&] { cuda::copy(x.view(), y.view()); }})[0];
  std::printf("\nbfloat16 %zu x %zu; a copy moves %.0f GB/s\n", size, size, 4e-3 * size * size / copy);
  const auto each = [&]<class... F>(F...) { (bench_conversions<F>(x, y, expected), ...); };
  each(mxq::MXFP8_E4M3{}, mxq::MXFP8_E5M2{}, mxq::MXFP6_E2M3{}, mxq::MXFP6_E3M2{}, mxq::MXFP4{}, mxq::MXINT8{},
       mxq::PerRow<mxq::E4M3>{});
}

/// Graphs take the host out of the device's time. Each goes once through more lists than the L2 cache holds.
void bench_swizzles() {
  constexpr std::size_t rows = 4096, cols = 128, count = 8, lists = 32;
  const Matrix random = gaussian(lists * count * rows, cols / 2);
  cuda::Matrix<std::uint8_t> tiles(lists * count * rows, cols);
  std::vector<cuda::MatrixView<const std::uint8_t>> sources;
  std::vector<cuda::SwizzledScales<std::uint8_t>> destinations;
  for (std::size_t i = 0; i < lists * count; ++i) {
    sources.push_back(cuda::view(reinterpret_cast<const std::uint8_t*>(random.data()) + i * rows * cols, rows, cols));
    destinations.emplace_back(tiles.data() + i * rows * cols, rows * cols, rows, cols);
  }
  const std::function<void(cudaStream_t)> ways[] = {
      [&](cudaStream_t stream) {
        for (std::size_t i = 0; i < lists * count; i += count) {
          cuda::swizzle_many_into({&sources[i], count}, {&destinations[i], count}, {}, stream);
        }
      },
      [&](cudaStream_t stream) {
        for (std::size_t i = 0; i < lists * count; ++i) cuda::swizzle(sources[i], destinations[i], {}, stream);
      }};

  cudaGraphExec_t graphs[2];
  double host[2];
  for (int way = 0; way < 2; ++way) {
    std::vector<double> samples;
    for (int sample = 0; sample < 51; ++sample) {
      const auto start = std::chrono::steady_clock::now();
      ways[way](nullptr);
      samples.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
      check(cudaDeviceSynchronize());
    }
    host[way] = median(samples) / lists;
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    ways[way](cudaStreamPerThread);
    check(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    check(cudaGraphInstantiate(&graphs[way], graph));
    check(cudaGraphDestroy(graph));
  }
  const auto device = time_in_turns(
      {[&] { check(cudaGraphLaunch(graphs[0], nullptr)); }, [&] { check(cudaGraphLaunch(graphs[1], nullptr)); }});
  for (const cudaGraphExec_t graph : graphs) check(cudaGraphExecDestroy(graph));

  Matrix restored(random.rows(), random.cols());
  auto* const last = reinterpret_cast<std::uint8_t*>(restored.data()) + (lists * count - 1) * rows * cols;
  cuda::unswizzle(destinations.back(), cuda::view(last, rows, cols));
  require_close("swizzle", restored, random, 0);

  std::printf("\n%zu scale matrices of %zu x %zu\n", count, rows, cols);
  report("swizzle_many_into, device", device[0] / lists, 10 / (device[0] / lists), "10 us", 1);
  report("swizzle_many_into, device", device[0] / lists, device[1] / device[0], "single calls", 1.7);
  report("swizzle_many_into, host", host[0], host[1] / host[0], "single calls", 1.4);
}

void cublas_gemm_nt(const Matrix& x, const Matrix& w, Matrix& y) {
  static cublasHandle_t handle = nullptr;
  const float one = 1, zero = 0;
  const auto m = static_cast<int>(x.rows()), n = static_cast<int>(w.rows()), k = static_cast<int>(x.cols());
  if ((handle == nullptr && cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) ||
      cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, w.data(), CUDA_R_16BF, k, x.data(), CUDA_R_16BF, k,
                   &zero, y.data(), CUDA_R_16BF, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error("cuBLAS failed");
  }
}

/// Calls alternate between copies of the weights, so that none finds any of its own in the L2 cache.
template <class F>
void bench_weight_only(const cuda::BlasHandle& blas, double target_at_1, double target_at_16) {
  constexpr std::size_t n = 28672, k = 8192;
  Matrix values = gaussian(n, k);
  cuda::QuantizedMatrix<F> copies[] = {{n, k}, {n, k}, {n, k}};
  for (auto& copy : copies) cuda::quantize_into(values.view(), copy);
  cuda::dequantize(copies[0], values.view());

  const std::map<std::size_t, double> targets{{1, target_at_1}, {16, target_at_16}, {64, 1}, {512, 0.5}, {4096, 0.88}};
  for (const std::size_t m : {1, 16, 32, 64, 65, 128, 129, 256, 512, 4096}) {
    const Matrix x = gaussian(m, k);
    Matrix y(m, n);
    Matrix expected(m, n);
    const cuda::Buffer workspace(cuda::gemm_workspace_size(x.view(), copies[0], y.view()));
    std::size_t turn = 0;
    const auto times = time_in_turns(
        {[&] { cuda::gemm_nt(x.view(), copies[turn++ % 3], y.view(), {.workspace = workspace, .blas = blas}); },
         [&] { cublas_gemm_nt(x, values, expected); }},
        m > 512 ? 2 : 8);
    const std::string job = std::string(F::name) + " weights, M = " + std::to_string(m);
    require_close(job, y, expected, 0.005);
    report(job, times[0], times[1] / times[0], "cuBLAS bfloat16", targets.contains(m) ? targets.at(m) : 0.35);
  }
}

void bench_fp8_product(const cuda::BlasHandle& blas) {
  constexpr std::size_t size = 8192;
  Matrix a = gaussian(size, size), b = gaussian(size, size), y(size, size), expected(size, size);
  cuda::QuantizedMatrix<mxq::PerRow<mxq::E4M3>> left(size, size), right(size, size);
  cuda::quantize_into(a.view(), left);
  cuda::quantize_into(b.view(), right);
  const cuda::Buffer workspace(cuda::gemm_workspace_size(left, right, y.view()));
  const double time =
      time_in_turns({[&] { cuda::gemm_nt(left, right, y.view(), {.workspace = workspace, .blas = blas}); }})[0];
  cuda::dequantize(left, a.view());
  cuda::dequantize(right, b.view());
  cublas_gemm_nt(a, b, expected);
  require_close("fp8_row x fp8_row", y, expected, 0.005);
  std::printf("\nfp8_row x fp8_row, %zu cubed: %.0f TFLOP/s\n", size, 2e-6 * size * size * size / time);
  report_against_outside("fp8_row x fp8_row", time, "torch_scaled_mm", 0.95);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1) {
    std::ifstream file(argv[1]);
    if (!file) throw std::runtime_error(std::string("cannot read ") + argv[1]);
    for (std::string name; file >> name;) file >> outside_rivals[name];
  }
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, 0));
  std::printf("On %s\n", card.name);

  const cuda::BlasHandle blas;
  bench_fp8_product(blas);  // First, as in rivals.py, so that both meet a rested card.
  bench_conversions();
  bench_swizzles();
  std::puts("\nbfloat16 activations, weights 28672 x 8192");
  bench_weight_only<mxq::MXFP4>(blas, 3, 2.5);
  bench_weight_only<mxq::MXFP6_E2M3>(blas, 2.2, 1.8);
  bench_weight_only<mxq::MXFP6_E3M2>(blas, 2.2, 1.8);
  bench_weight_only<mxq::MXFP8_E4M3>(blas, 1.7, 1.5);
  bench_weight_only<mxq::PerRow<mxq::E4M3>>(blas, 1.7, 1.5);
} catch (const std::exception& error) {
  std::fprintf(stderr, "mxq_cuda_bench: %s\n", error.what());
  return 1;
}
