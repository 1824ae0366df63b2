// bfloat16 activations times the quantized weights of seven layers of real models.
#include <array>
#include <mxq/cuda/gemm.cuh>

#include "cublas.cuh"

namespace bench {
namespace {

struct Layer {
  std::size_t n, k;
};

constexpr Layer all_layers[] = {{4096, 4096}, {6144, 4096}, {28672, 4096}, {4096, 14336},
                                {1024, 4096}, {5760, 2880}, {2880, 2880}};
constexpr std::size_t batches[] = {1, 16, 32, 64, 128, 256, 512, 2048};

/// A figure for each of `batches`.
using Row = std::array<double, std::size(batches)>;
constexpr Row mxfp4_targets = {2.2, 1.9, 1.6, 1.4, 1.15, 0.9, 0.8, 0.88};

void print_row(const std::string& name, const Row& row) {
  std::printf("%-28s", name.c_str());
  for (const double figure : row) std::printf(" %7.2f", figure);
  std::puts("");
}

std::string name_of(Layer layer) { return std::to_string(layer.n) + "x" + std::to_string(layer.k); }

Row time_cublas(Layer layer) {
  const std::size_t count = copies_of(2.0 * static_cast<double>(layer.n * layer.k));
  const Matrix copies = gaussian(count * layer.n, layer.k);
  Row times{};
  for (std::size_t i = 0; i < times.size(); ++i) {
    const Matrix x = gaussian(batches[i], layer.k);
    Matrix y(batches[i], layer.n);
    const auto multiply = [&](std::size_t call, cudaStream_t stream) {
      cublas_gemm_nt(x.view(), copies.view().slice_rows(call % count * layer.n, layer.n), y.view(), stream);
    };
    multiply(0, nullptr);  // It sets itself up, which a graph cannot capture.
    times[i] = time_graph(calls_for(count), multiply);
  }
  return times;
}

template <class F>
Row time_mxq(Layer layer) {
  static const cuda::BlasHandle blas;
  Matrix values = gaussian(layer.n, layer.k);
  const auto copies = quantized_copies<F>(values);
  Row times{};
  for (std::size_t i = 0; i < times.size(); ++i) {
    const Matrix x = gaussian(batches[i], layer.k);
    Matrix y(batches[i], layer.n);
    Matrix expected(batches[i], layer.n);
    const cuda::Buffer workspace(cuda::gemm_workspace_size(x.view(), copies[0], y.view()));
    times[i] = time_graph(calls_for(copies.size()), [&](std::size_t call, cudaStream_t stream) {
      cuda::gemm_nt(x.view(), copies[call % copies.size()], y.view(),
                    cuda::GemmOptions{.workspace = workspace, .blas = blas}, stream);
    });
    cublas_gemm_nt(x.view(), values.view(), expected.view());
    require_close(std::string(F::name) + " " + name_of(layer), y.view(), expected.view(), 0.005);
  }
  return times;
}

template <class F>
void compare(const std::vector<Row>& cublas, const Row& targets = {}) {
  const std::string name(F::name);
  std::vector<Row> times;
  std::puts("");
  for (const Layer layer : all_layers) {
    times.push_back(time_mxq<F>(layer));
    print_row(name + " " + name_of(layer) + ", us", times.back());
    for (std::size_t i = 1; i < std::size(batches); ++i) {
      if (times.back()[i - 1] > 1.05 * times.back()[i])
        std::printf("  MISSED: M = %zu is slower than the next\n", batches[i - 1]);
    }
  }
  for (std::size_t i = 0; i < std::size(batches); ++i) {
    const auto mean = [](auto figure) {
      double logs = 0;
      for (std::size_t layer = 0; layer < std::size(all_layers); ++layer) logs += std::log(figure(layer));
      return std::exp(logs / std::size(all_layers));
    };
    const std::string m = std::to_string(batches[i]);
    const double time = mean([&](std::size_t layer) { return times[layer][i]; });
    const double humming = mean([&](std::size_t layer) {
      return outside_time("humming_" + name + "_" + name_of(all_layers[layer]) + "_" + m);
    });
    report(name + " mean, M = " + m, time, mean([&](std::size_t layer) { return cublas[layer][i]; }) / time,
           "cuBLAS bfloat16", targets[i]);
    if (!std::isnan(humming)) report(name + " mean, M = " + m, time, humming / time, "Humming", 1);
  }
}

}  // namespace

void layers() {
  std::printf("\n%-28s", "N x K, and M:");
  for (const std::size_t m : batches) std::printf(" %7zu", m);
  std::puts("");
  std::vector<Row> cublas;
  for (const Layer layer : all_layers) {
    cublas.push_back(time_cublas(layer));
    print_row("cuBLAS " + name_of(layer) + ", us", cublas.back());
  }
  compare<mxq::MXFP4>(cublas, mxfp4_targets);
  compare<mxq::NVFP4>(cublas);
  compare<mxq::MXFP6_E2M3>(cublas);
  compare<mxq::MXFP8_E4M3>(cublas);
  compare<mxq::PerRow<mxq::E4M3>>(cublas);
}

}  // namespace bench
