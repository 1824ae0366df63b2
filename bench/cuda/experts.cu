// Both grouped GEMMs of a model's experts, without the activation function between them.
#include <mxq/cuda/grouped_gemm.cuh>
#include <random>
#include <type_traits>

#include "cublas.cuh"

namespace bench {
namespace {

constexpr std::size_t routings = 8;

struct Model {
  std::string name;
  std::size_t experts, top_k, hidden, intermediate;
};

struct Stack {
  Matrix values;
  cuda::QuantizedMatrix<mxq::MXFP4> codes = std::move(quantized_copies<mxq::MXFP4>(values, 1)[0]);
  std::vector<cuda::QuantizedView<mxq::MXFP4>> views;

  Stack(std::size_t experts, std::size_t n, std::size_t k) : values(gaussian(experts * n, k)) {
    for (std::size_t e = 0; e < experts; ++e) views.push_back(codes.view().slice_rows(e * n, n));
  }
};

/// In each routing, each token picks its experts at random and without repeats, from `used` of them. baselines.py draws
/// in the same way.
std::vector<int> draw_routes(const Model& model, std::size_t tokens, std::size_t used) {
  std::mt19937 engine;
  std::vector<int> order(used), routes;
  for (std::size_t routing = 0; routing < routings; ++routing) {
    for (std::size_t i = 0; i < used; ++i) order[i] = static_cast<int>((routing * used + i) % model.experts);
    for (std::size_t token = 0; token < tokens; ++token) {
      std::ranges::shuffle(order, engine);
      routes.insert(routes.end(), order.begin(), order.begin() + static_cast<std::ptrdiff_t>(model.top_k));
    }
  }
  return routes;
}

/// Checks the last row of `y`, which is the sum of its last `count` routes, against cuBLAS.
void check_last_row(const Stack& stack, ConstView a, const std::vector<int>& routes, std::size_t count, ConstView y) {
  std::vector<float> sums(std::min<std::size_t>(y.cols(), 1024));
  Matrix route_output(1, y.cols());
  for (std::size_t back = 1; back <= count; ++back) {
    const auto expert = static_cast<std::size_t>(routes[routes.size() - back]);
    cublas_gemm_nt(a.slice_rows(a.rows() - back, 1), stack.values.view().slice_rows(expert * y.cols(), y.cols()),
                   route_output.view());
    std::ranges::transform(sums, corner_of(route_output.view()), sums.begin(), std::plus());
  }
  require_close("experts", corner_of(y.slice_rows(y.rows() - 1, 1)), sums, 0.005);
}

class Experts {
 public:
  explicit Experts(const Model& model)
      : model_(model),
        up_(model.experts, 2 * model.intermediate, model.hidden),
        down_(model.experts, model.hidden, model.intermediate) {
    std::printf("\n%s: %zu experts, top %zu, %zu x %zu and then %zu x %zu\n", model.name.c_str(), model.experts,
                model.top_k, 2 * model.intermediate, model.hidden, model.hidden, model.intermediate);
  }

  /// The activations are bfloat16, or else in format A.
  template <class A = void>
  void compare(std::size_t tokens, std::size_t used, double target) const {
    Matrix x = gaussian(tokens, model_.hidden), activated = gaussian(tokens * model_.top_k, model_.intermediate);
    const std::vector<int> routes = draw_routes(model_, tokens, used);
    Matrix gates(tokens * model_.top_k, 2 * model_.intermediate), y(tokens, model_.hidden);
    const auto time_with = [&](const auto& first, const auto& second) {
      const cuda::Matrix<int> indices(mxq::view(routes, routings * tokens, model_.top_k));
      const auto routing = [&](std::size_t call) { return indices.view().slice_rows(call * tokens, tokens); };
      cuda::GroupedOptions options;
      const cuda::Buffer workspace(
          std::max(cuda::grouped_gemm_workspace_size(first, up_.views, routing(0), gates.view(), options),
                   cuda::grouped_gemm_workspace_size(second, down_.views, routing(0), y.view(), options)));
      options.workspace = workspace;
      return time_graph(routings, [&](std::size_t call, cudaStream_t stream) {
        cuda::grouped_gemm_nt(first, up_.views, routing(call), gates.view(), options, overlapping(stream));
        cuda::grouped_gemm_nt(second, down_.views, routing(call), y.view(), options, overlapping(stream));
      });
    };
    double time = 0;
    std::string job = "bfloat16";
    if constexpr (std::is_void_v<A>) {
      time = time_with(x.view(), activated.view());
    } else {
      job = A::name;
      time = time_with(quantized_copies<A>(x, 1)[0], quantized_copies<A>(activated, 1)[0]);
    }
    check_last_row(up_, x.view(), routes, 1, gates.view());
    check_last_row(down_, activated.view(), routes, model_.top_k, y.view());
    const std::string routing = std::to_string(tokens) + "_to_" + std::to_string(used);
    report_against_baseline(job + ", tokens " + routing, time, "torch_" + model_.name + "_" + routing, target);
  }

 private:
  Model model_;
  Stack up_, down_;
};

}  // namespace

void experts() {
  using Rows = mxq::PerRow<mxq::E4M3>;
  for (const Model& model : {Model{"gpt_oss", 32, 4, 2880, 2880}, Model{"fine_grained", 256, 8, 2048, 1024}}) {
    const Experts all(model);
    for (const std::size_t tokens : {1, 16, 256, 4096}) all.compare(tokens, model.experts, tokens == 256 ? 0.85 : 0);
    for (const std::size_t used : {model.top_k, 2 * model.top_k, 4 * model.top_k}) all.compare(256, used, 0.85);
    for (const std::size_t used : {model.top_k, model.experts}) all.compare<Rows>(256, used, 0.85);
    all.compare<Rows>(4096, model.experts, 1.3);
  }
}

}  // namespace bench
