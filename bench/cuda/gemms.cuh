// GEMMs of random operands, as calls that a graph can hold.
#pragma once

#include <memory>
#include <mxq/cuda/gemm.cuh>
#include <span>
#include <type_traits>

#include "cublas.cuh"

namespace bench {

struct Layer {
  std::size_t n, k;

  [[nodiscard]] std::string name() const { return std::to_string(n) + "x" + std::to_string(k); }
};

/// A GEMM with its operands. Each call takes the next copy of the weights.
struct Gemm {
  std::function<void(cudaStream_t)> launch;
  std::size_t calls;  ///< How many calls a graph of this GEMM alone should have.
};

struct Settings {
  cuda::Accumulation accumulation = cuda::Accumulation::accurate;
  bool has_bias = false;
  mxq::Output output = mxq::Output::overwrite;
  cuda::NextKernel next_kernel = cuda::NextKernel::overlaps;
};

/// Long calls need neither many calls to hide the graph's launch, nor weights that miss the L2 cache.
inline std::size_t calls_for(std::size_t copies, std::size_t m) { return m >= 1024 ? 4 : calls_for(copies); }

/// Copies of one layer's weights in bfloat16, for cuBLAS.
class DenseWeights {
 public:
  explicit DenseWeights(Layer layer)
      : layer_(layer),
        count_(copies_of(2.0 * static_cast<double>(layer.n * layer.k))),
        all_(gaussian(count_ * layer.n, layer.k)) {}

  /// The result must not outlive the weights.
  [[nodiscard]] Gemm gemm(std::size_t m) const {
    const auto x = std::make_shared<Matrix>(gaussian(m, layer_.k));
    const auto y = std::make_shared<Matrix>(m, layer_.n);
    const Gemm result{[this, x, y](cudaStream_t stream) {
                        cublas_gemm_nt(x->view(), all_.view().slice_rows(next_++ % count_ * layer_.n, layer_.n),
                                       y->view(), stream);
                      },
                      calls_for(count_, m)};
    result.launch(nullptr);  // cuBLAS initializes itself in its first call, which a graph cannot capture.
    return result;
  }

 private:
  Layer layer_;
  std::size_t count_;
  Matrix all_;
  mutable std::size_t next_ = 0;
};

/// Copies of one layer's weights in format F.
template <class F>
class Weights {
 public:
  explicit Weights(Layer layer, std::size_t copies = 0)
      : values_(gaussian(layer.n, layer.k)), copies_(quantized_copies<F>(values_, copies)) {}

  /// The activations are bfloat16, or else in format A. This runs the GEMM once, and checks its result. The result must
  /// not outlive the weights.
  template <class A = void>
  [[nodiscard]] Gemm gemm(std::size_t m, Settings settings = {}) const {
    const auto x = std::make_shared<Matrix>(gaussian(m, values_.cols()));
    if constexpr (std::is_void_v<A>) {
      return multiply(x, x->view(), settings);
    } else {
      return multiply(std::make_shared<cuda::QuantizedMatrix<A>>(std::move(quantized_copies<A>(*x, 1)[0])), x->view(),
                      settings);
    }
  }

 private:
  template <class Operand>
  Gemm multiply(std::shared_ptr<Operand> x, ConstView x_values, Settings settings) const {
    static const cuda::BlasHandle blas;
    const auto y = std::make_shared<Matrix>(x->rows(), values_.rows());
    const auto bias = std::make_shared<Matrix>(1, settings.has_bias ? values_.rows() : 0);
    cuda::GemmOptions options{bias->view(), settings.output, cuda::Workspace{}, blas, settings.accumulation};
    const auto workspace =
        std::make_shared<cuda::Buffer>(cuda::gemm_workspace_size(x->view(), copies_[0], y->view(), options));
    options.workspace = *workspace;
    const Gemm result{[this, x, y, bias, workspace, options, settings](cudaStream_t stream) {
                        cuda::gemm_nt(x->view(), copies_[next_++ % copies_.size()], y->view(), options,
                                      cuda::Stream(stream, settings.next_kernel));
                      },
                      calls_for(copies_.size(), x->rows())};
    result.launch(nullptr);
    const std::size_t last = std::min<std::size_t>(x->rows(), 64);
    Matrix expected(last, values_.rows());
    cublas_gemm_nt(x_values.slice_rows(x->rows() - last, last), values_.view(), expected.view());
    require_close(std::string(F::name) + " " + Layer{values_.rows(), values_.cols()}.name(), y->view(), expected.view(),
                  0.005);
    return result;
  }

  Matrix values_;
  std::vector<cuda::QuantizedMatrix<F>> copies_;
  mutable std::size_t next_ = 0;
};

/// The microseconds of one call.
inline double time_alone(const Gemm& gemm) {
  return time_graph(gemm.calls, [&](std::size_t /*call*/, cudaStream_t stream) { gemm.launch(stream); });
}

/// The microseconds of one call of each, in a graph that runs them in turn `rounds` times, as a model does.
inline double time_in_turn(std::span<const Gemm> gemms, std::size_t rounds) {
  const auto launch = [&](std::size_t call, cudaStream_t stream) { gemms[call % gemms.size()].launch(stream); };
  return time_graph(rounds * gemms.size(), launch) * static_cast<double>(gemms.size());
}

}  // namespace bench
