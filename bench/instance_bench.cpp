// Instances of BlockScaled with blocks of 16 and 32, against the nearest named format. The target is 0.8.
#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "harness.hpp"

namespace mxq::bench {
namespace {

enum class InstanceOp { quantize, quantize_bfloat16, dequantize, gemv, int8_gemv };

constexpr std::pair<InstanceOp, const char*> instance_ops[] = {{InstanceOp::quantize, "quantize"},
                                                               {InstanceOp::quantize_bfloat16, "quantize_bfloat16"},
                                                               {InstanceOp::dequantize, "dequantize"},
                                                               {InstanceOp::gemv, "gemv"},
                                                               {InstanceOp::int8_gemv, "int8_gemv"}};

/// A weight matrix, and the operands of every op on it.
template <class F>
struct InstanceJob {
  static constexpr std::size_t rows = 2048, cols = 4096;

  std::vector<float> floats = gaussian(rows * cols);
  std::vector<BFloat16> bfloats{floats.begin(), floats.end()};
  std::vector<float> output = floats;
  QuantizedMatrix<F> weights;
  DynamicMatrix int8_row = quantize(view(floats.data(), 1, cols), format_info<PerTile<Int8, 1, 32>>);

  explicit InstanceJob(QuantizedMatrix<F> empty) : weights(std::move(empty)) { run(InstanceOp::quantize); }

  void run(InstanceOp op) {
    const MatrixView<float> y = view(output.data(), 1, rows);
    if (op == InstanceOp::quantize) quantize_into(view(floats, rows, cols), weights, {}, context());
    if (op == InstanceOp::quantize_bfloat16) quantize_into(view(bfloats, rows, cols), weights, {}, context());
    if (op == InstanceOp::dequantize) dequantize(weights, view(output, rows, cols), {}, context());
    if (op == InstanceOp::gemv) gemm_nt(view(floats.data(), 1, cols), weights, y, {}, context());
    if (op == InstanceOp::int8_gemv)
      gemm_nt(int8_row.view().template as<PerTile<Int8, 1, 32>>(), weights, y, {}, context());
  }
};

template <class F, class Named>
void add_instance() {
  for (const auto& [op, name] : instance_ops) {
    add("instance/" + std::string(F::name) + "/" + name, 31, [op = op](benchmark::State& state) {
      using Ours = InstanceJob<F>;
      Ours ours(QuantizedMatrix<F>(Ours::rows, Ours::cols));
      InstanceJob<DynamicFormat> named(DynamicMatrix(format_info<Named>, Ours::rows, Ours::cols));
      compare_speed(state,
                    {Ours::rows * Ours::cols, "Gvalues/s", [&] { ours.run(op); }, {{std::string(Named::name), [&] {
                                                                                      named.run(op);
                                                                                    }}}});
    });
  }
}

}  // namespace

void add_instance_benchmarks() {
  add_instance<MX<E2M1, 16>, NVFP4>();
  add_instance<MX<E4M3, 16>, MXFP8_E4M3>();
  add_instance<BlockScaled<E2M1, 32, E4M3, GlobalScale::per_row>, NVFP4_ROW>();
  add_instance<BlockScaled<Int4, 32, UE5M3>, NVFP4_UE5M3>();
  add_instance<MX<FixedPoint<4, 6>>, MXFP6_E2M3>();
}

}  // namespace mxq::bench
