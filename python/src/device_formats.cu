// The CUDA ops for the formats of the shard MXQ_SHARD. See device.cuh.
#include <mxq/cuda/cuda.cuh>
#include <vector>

#include "device.cuh"

namespace mxq::python {
namespace {

cuda::Workspace allocate_workspace(const Stream& stream, std::size_t size) {
  return {size == 0 ? nullptr : stream.allocate(size), size};
}

template <class F>
cuda::QuantizeOptions with_workspace(cuda::QuantizeOptions options, const Stream& stream) {
  options.workspace = allocate_workspace(stream, cuda::quantize_workspace_size<F>(options));
  return options;
}

template <class F>
void quantize_as(QuantizeStep step, const FloatView<Device>& source, const DynamicViewIn<Device>& destination,
                 const cuda::QuantizeOptions& given, const Stream& stream) {
  const cuda::QuantizeOptions options = with_workspace<F>(given, stream);
  const auto out = destination.as<F>();
  const auto run_step = [&](auto in) {
    if (step == QuantizeStep::both) return cuda::quantize_into(in, out, options, stream_of(stream));
    if (step == QuantizeStep::scales) return cuda::choose_scales_into(in, out, options, stream_of(stream));
    cuda::quantize_with_scales_into(in, out, options, stream_of(stream));
  };
  std::visit(run_step, source);
}

template <class F>
void fake_quantize_as(const FloatView<Device>& source, const FloatView<Device>& destination,
                      const cuda::QuantizeOptions& given, const Stream& stream) {
  const cuda::QuantizeOptions options = with_workspace<F>(given, stream);
  std::visit([&](auto in, auto out) { cuda::fake_quantize<F>(in, out, options, stream_of(stream)); }, source,
             destination);
}

template <class F>
void dequantize_as(const DynamicViewIn<Device>& source, const FloatView<Device>& destination, const Stream& stream) {
  const auto in = source.as<F>();
  std::visit([&](auto out) { cuda::dequantize(in, out, NoOptions{}, stream_of(stream)); }, destination);
}

/// Calls `visitor` with the view of `a`, and the views in the variants `rest`.
template <class Visitor, class... Variants>
void visit_operand(Visitor visitor, const DeviceOperand& a, const Variants&... rest) {
  if (const HalfView* const halves = std::get_if<HalfView>(&a)) return std::visit(visitor, *halves, rest...);
  std::visit([&](auto... views) { visitor(std::get<DynamicViewIn<Device>>(a), views...); }, rest...);
}

template <class F>
void gemm_as(bool is_nt, const DeviceOperand& a, const DynamicViewIn<Device>& b, const FloatView<Device>& y,
             const GemmSettings& settings, const Stream& stream) {
  const auto weights = b.as<F>();
  const auto multiply = [&](auto left, auto out) {
    cuda::GemmOptions options{settings.bias, settings.output, cuda::Workspace{}, nullptr, settings.accumulation};
    options.workspace = allocate_workspace(stream, is_nt ? cuda::gemm_workspace_size(left, weights, out, options)
                                                         : cuda::gemm_nn_workspace_size(left, weights, out, options));
    if (options.workspace.size != 0) options.blas = blas_handle(stream.device);
    const auto next = settings.may_overlap_next ? cuda::NextKernel::overlaps : cuda::NextKernel::after_results;
    if (is_nt) return cuda::gemm_nt(left, weights, out, options, cuda::Stream(stream_of(stream), next));
    cuda::gemm_nn(left, weights, out, options, stream_of(stream));
  };
  visit_operand(multiply, a, y);
}

template <class F>
void grouped_gemm_nt_as(const DeviceOperand& a, std::span<const DynamicViewIn<Device>> experts,
                        const IndexView<Device>& indices, const FloatView<Device>& y,
                        MatrixView<const float, Device> route_weights, const GemmSettings& settings,
                        const Stream& stream) {
  std::vector<cuda::QuantizedView<F>> views;
  for (const DynamicViewIn<Device>& expert : experts) views.push_back(expert.as<F>());
  const auto multiply = [&](auto tokens, auto routes, auto out) {
    cuda::GroupedOptions options{settings.bias, route_weights, settings.output, cuda::Workspace{},
                                 settings.accumulation};
    options.workspace =
        allocate_workspace(stream, cuda::grouped_gemm_workspace_size(tokens, views, routes, out, options));
    cuda::grouped_gemm_nt(tokens, views, routes, out, options, stream_of(stream));
  };
  visit_operand(multiply, a, indices, y);
}

template <class F>
constexpr std::size_t shard_of() {
  std::size_t index = 0;
  while (named_formats()[index].name != F::name) ++index;
  return index % MXQ_SHARDS;
}

}  // namespace

template <std::size_t Shard>
void add_formats(OpsByFormat& table) {
  for_each_format([&]<class F>(F /*format*/) {
    if constexpr (shard_of<F>() == Shard) {
      table[F::name] =
          FormatOps{quantize_as<F>, fake_quantize_as<F>, dequantize_as<F>, gemm_as<F>, grouped_gemm_nt_as<F>};
    }
  });
}

template void add_formats<MXQ_SHARD>(OpsByFormat& table);

}  // namespace mxq::python
