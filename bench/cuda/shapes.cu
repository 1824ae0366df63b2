// Looking for slow cases among awkward shapes and options, with MXFP4 weights.
#include "gemms.cuh"

namespace bench {
namespace {

constexpr Layer awkward_layers[] = {{32001, 4096}, {4097, 2880}, {10240, 8192}, {3584, 3420}, {8640, 5120}};
constexpr std::size_t awkward_counts[] = {1, 16, 17, 32, 65, 128, 129, 256, 333, 666, 1024, 2048};

/// The lowest of some ratios, and where it was found.
struct Worst {
  double ratio = INFINITY, time = 0;
  std::string where;

  void add(double baseline, double microseconds, const std::string& name) {
    if (baseline / microseconds < ratio) *this = {baseline / microseconds, microseconds, name};
  }
};

/// No shape should be slower than its two halves, or than a larger M.
template <class A>
void compare_with_neighbours(const std::string& name) {
  Worst halves, larger;
  for (const Layer layer : awkward_layers) {
    const Weights<mxq::MXFP4> whole(layer), half({(layer.n + 1) / 2, layer.k});
    std::map<std::size_t, double> times;
    std::printf("%-22s", (name + " " + layer.name()).c_str());
    for (const std::size_t m : awkward_counts) {
      const double time = times[m] = time_alone(whole.gemm<A>(m));
      std::printf(" %7.1f", time);
      const std::string where = name + " " + layer.name() + ", M = ";
      halves.add(2 * time_alone(half.gemm<A>(m)), time, where + std::to_string(m));
      if (times.contains((m + 1) / 2) && m > 1) halves.add(2 * times[(m + 1) / 2], time, where + std::to_string(m));
      for (const auto& [fewer, earlier] : times) larger.add(time, earlier, where + std::to_string(fewer));
    }
    std::puts("");
  }
  report(halves.where, halves.time, halves.ratio, "two halves", 1 / 1.1);
  report(larger.where, larger.time, larger.ratio, "a larger M", 1 / 1.1);
}

template <class A>
void compare_options(const std::string& name) {
  const Weights<mxq::MXFP4> weights({4096, 4096});
  for (const std::size_t m : {16, 256, 2048, 8192}) {
    const double plain = time_alone(weights.gemm<A>(m));
    const double biased = time_alone(weights.gemm<A>(m, Settings{cuda::Accumulation::accurate, true}));
    const double added =
        time_alone(weights.gemm<A>(m, Settings{cuda::Accumulation::accurate, false, mxq::Output::accumulate}));
    report(name + " with a bias, M = " + std::to_string(m), biased, plain / biased, "without", 1 / 1.08);
    report(name + " accumulating, M = " + std::to_string(m), added, plain / added, "overwriting", 1 / 1.08);
  }
}

void compare_gemm_nn() {
  constexpr std::size_t size = 4096;
  const cuda::BlasHandle blas;
  Matrix values = gaussian(size, size), y(size, size), expected(size, size);
  const Matrix x = gaussian(size, size);
  const auto w = std::move(quantized_copies<mxq::MXFP4>(values, 1)[0]);
  const cuda::Buffer workspace(cuda::gemm_nn_workspace_size(x.view(), w, y.view()));
  const double time = time_graph(4, [&](std::size_t /*call*/, cudaStream_t stream) {
    cuda::gemm_nn(x.view(), w, y.view(), {.workspace = workspace, .blas = blas}, stream);
  });
  cuda::dequantize(w, values.view().transposed());
  cublas_gemm_nt(x.view(), values.view(), expected.view());
  require_close("gemm_nn", y.view(), expected.view(), 0.005);
  const DenseWeights dense({size, size});
  report("gemm_nn, 4096 each", time, time_alone(dense.gemm(size)) / time, "cuBLAS bfloat16");
}

}  // namespace

void shapes() {
  std::printf("\n%-22s", "us at M:");
  for (const std::size_t m : awkward_counts) std::printf(" %7zu", m);
  std::puts("");
  compare_with_neighbours<void>("bfloat16");
  compare_with_neighbours<mxq::PerRow<mxq::E4M3>>("fp8_row");
  compare_options<void>("bfloat16");
  compare_options<mxq::PerRow<mxq::E4M3>>("fp8_row");
  compare_gemm_nn();
}

}  // namespace bench
