// bfloat16 activations times the quantized weights of Llama-3-8B, whose 224 GEMMs run in turn in one graph.
#include <array>

#include "gemms.cuh"

namespace bench {
namespace {

constexpr Layer llama_layers[] = {{4096, 4096}, {1024, 4096}, {14336, 4096}, {4096, 14336}};
/// The layers of a block: q, k, v, o, gate, up and down.
constexpr std::size_t block[] = {0, 1, 1, 0, 2, 2, 3};
constexpr std::size_t batches[] = {1, 16, 32, 64, 128, 256, 512, 2048};

/// Microseconds per block, for each of `batches`.
using Times = std::array<double, std::size(batches)>;

/// With many rows, a few of the 32 blocks take long enough.
std::size_t blocks_for(std::size_t m) { return m <= 128 ? 32 : 4; }

template <class W>
std::vector<W> llama_weights() {
  return {std::begin(llama_layers), std::end(llama_layers)};
}

template <class W, class... Arguments>
std::vector<Gemm> gemms_of_block(const std::vector<W>& weights, Arguments... arguments) {
  std::vector<Gemm> gemms;
  for (const std::size_t layer : block) gemms.push_back(weights[layer].gemm(arguments...));
  return gemms;
}

template <class F>
void compare(const Times& cublas) {
  const auto weights = llama_weights<Weights<F>>();
  std::puts("");
  for (std::size_t i = 0; i < std::size(batches); ++i) {
    const std::size_t m = batches[i];
    const std::string job = std::string(F::name) + " Llama block, M = " + std::to_string(m);
    const std::vector<Gemm> gemms = gemms_of_block(weights, m);
    const double time = time_in_turn(gemms, blocks_for(m));
    report(job, time, cublas[i] / time, "cuBLAS bfloat16");
    const double humming = baseline_time("humming_llama_" + std::string(F::name) + "_" + std::to_string(m));
    if (!std::isnan(humming)) report(job, time, humming / time, "Humming", m <= 128 ? 1 : 0);
    if (!std::is_same_v<F, mxq::MXFP4> || m > 128) continue;
    double sum = 0;
    for (const Gemm& gemm : gemms) sum += time_alone(gemm);
    report(job, time, sum / time, "each shape alone", 1 / 1.08);
    const Settings waiting{cuda::Accumulation::accurate, false, mxq::Output::overwrite,
                           cuda::NextKernel::after_results};
    const double waiting_time = time_in_turn(gemms_of_block(weights, m, waiting), blocks_for(m));
    report("  without NextKernel::overlaps", waiting_time, cublas[i] / waiting_time, "cuBLAS bfloat16");
  }
}

}  // namespace

void layers() {
  Times cublas{};
  const auto dense = llama_weights<DenseWeights>();
  std::puts("");
  for (std::size_t i = 0; i < std::size(batches); ++i) {
    cublas[i] = time_in_turn(gemms_of_block(dense, batches[i]), blocks_for(batches[i]));
    report("cuBLAS Llama block, M = " + std::to_string(batches[i]), cublas[i], std::nan(""), "");
  }
  compare<mxq::MXFP4>(cublas);
  compare<mxq::NVFP4>(cublas);
  compare<mxq::MXFP6_E2M3>(cublas);
  compare<mxq::MXFP8_E4M3>(cublas);
  compare<mxq::MXINT8>(cublas);
}

}  // namespace bench
