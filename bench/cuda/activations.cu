// Quantized activations times the weights of five layers of real models.
#include "gemms.cuh"

namespace bench {
namespace {

constexpr Layer five_layers[] = {{4096, 4096}, {19456, 2560}, {2560, 9728}, {28672, 8192}, {7168, 2048}};
constexpr std::size_t token_counts[] = {16, 64, 128, 256, 512, 1024, 2048, 4096};

template <class W>
std::vector<W> five_weights() {
  return {std::begin(five_layers), std::end(five_layers)};
}

/// The geometric mean of `time(index of the layer)`.
template <class Time>
double mean_over_layers(Time time) {
  double logs = 0;
  for (std::size_t layer = 0; layer < std::size(five_layers); ++layer) logs += std::log(time(layer));
  return std::exp(logs / std::size(five_layers));
}

template <class A, class F>
double mean_time(const std::vector<Weights<F>>& weights, std::size_t m, cuda::Accumulation accumulation = {}) {
  return mean_over_layers(
      [&](std::size_t layer) { return time_alone(weights[layer].template gemm<A>(m, Settings{accumulation})); });
}

}  // namespace

void activations() {
  using Rows = mxq::PerRow<mxq::E4M3>;
  constexpr auto fast = cuda::Accumulation::fast;
  const auto dense = five_weights<DenseWeights>();
  const auto mxfp4 = five_weights<Weights<mxq::MXFP4>>();
  const auto mxfp8 = five_weights<Weights<mxq::MXFP8_E4M3>>();
  const auto nvfp4 = five_weights<Weights<mxq::NVFP4>>();
  for (const std::size_t m : token_counts) {
    const double cublas = mean_over_layers([&](std::size_t layer) { return time_alone(dense[layer].gemm(m)); });
    const double humming = mean_over_layers([&](std::size_t layer) {
      return baseline_time("humming_w4a8_" + five_layers[layer].name() + "_" + std::to_string(m));
    });
    std::printf("\nM = %zu, geometric mean of five layers; cuBLAS takes %.1f us\n", m, cublas);
    if (!std::isnan(humming)) report("Humming's W4A8", humming, cublas / humming, "cuBLAS bfloat16");
    const auto against_cublas = [&](const std::string& job, double time, double target = 0) {
      report(job, time, cublas / time, "cuBLAS bfloat16", target);
      return time;
    };
    const auto against_weight_only = [&](const std::string& job, double time, double weight_only) {
      report(job, against_cublas(job, time), weight_only / time, "bfloat16 activations", 0.85);
    };

    const double w4a8 = against_cublas("fp8_row x mxfp4", mean_time<Rows>(mxfp4, m), m == 4096 ? 1.55 : 0);
    if (!std::isnan(humming)) report("fp8_row x mxfp4", w4a8, humming / w4a8, "Humming", 1.05);
    if (m != 16 && m != 128 && m != 512 && m < 2048) continue;
    against_cublas("mxfp8 x mxfp4, fast", mean_time<mxq::MXFP8_E4M3>(mxfp4, m, fast), m >= 2048 ? 1.4 : 0);
    against_cublas("mxfp8 x mxfp8, fast", mean_time<mxq::MXFP8_E4M3>(mxfp8, m, fast), m >= 2048 ? 1.4 : 0);
    if (m == 2048) continue;
    against_weight_only("mxfp8 x mxfp4", mean_time<mxq::MXFP8_E4M3>(mxfp4, m),
                        against_cublas("bfloat16 x mxfp4", mean_time<void>(mxfp4, m)));
    const double weight_only = against_cublas("bfloat16 x mxfp8", mean_time<void>(mxfp8, m));
    against_weight_only("mxfp8 x mxfp8", mean_time<mxq::MXFP8_E4M3>(mxfp8, m), weight_only);
    against_weight_only("fp8_row x mxfp8", mean_time<Rows>(mxfp8, m), weight_only);
    against_weight_only("nvfp4 x nvfp4", mean_time<mxq::NVFP4>(nvfp4, m),
                        against_cublas("bfloat16 x nvfp4", mean_time<void>(nvfp4, m)));
  }
}

}  // namespace bench
