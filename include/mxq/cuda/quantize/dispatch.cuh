// Checking the arguments of the quantize functions, and choosing their kernels.
#pragma once

#include <optional>

#include "../../core/validate.hpp"
#include "../common/workspace.hpp"
#include "amax_kernel.cuh"
#include "few_rows_kernel.cuh"
#include "kernels.cuh"
#include "options_kernel.cuh"
#include "row_scales_kernel.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// Allocates the float in which a first pass stores the matrix's amax. Returns nothing if no such pass is needed.
inline std::optional<float*> take_amax(Arena& arena, const FormatInfo& format,
                                       const BasicQuantizeOptions<Device>& options) noexcept {
  if (!(format.is_per_tensor() || format.global_scale == GlobalScale::per_tensor) || supplies_scale(options)) return {};
  return arena.take<float>(1);
}

struct GlobalScaleParams {
  RowFactors stored;
  std::size_t count;
  float first;
};

/// Sets each global scale that is still 0 to `first`, as quantize_with_scales_into does on the host.
template <class Params>
__global__ void set_default_global_scales(const __grid_constant__ Params params, Pdl pdl) {
  pdl.wait_and_trigger();
  for (std::size_t row = threadIdx.x; row < params.count; row += blockDim.x) {
    float& scale = *params.stored.of_row(row).stored;
    if (bits_of(scale) == 0) scale = params.first;
  }
}

/// Fills in the rest of `params`, whose source and destination are set and checked, and launches the kernels.
template <class F, Sink To>
void quantize(const Launcher& launcher, QuantizeParams params, const Footprint& destination,
              const BasicQuantizeOptions<Device>& options) {
  static_assert(!(is_per_tensor<F> && has_global_scale<F>), "mxq: on a GPU, a matrix has at most one scale of its own");
  Arena arena(options.workspace.data);
  const std::optional<float*> amax =
      To == Sink::elements && !has_recipe(options) ? std::nullopt : take_amax(arena, format_info<F>, options);
  if (amax) {
    const Argument workspace = require_workspace(launcher.call, options.workspace, arena.size());
    require_apart(launcher.call, workspace, {"the source", params.source.raw});
    require_apart(launcher.call, workspace, {"random_bits", raw_matrix_of(options.random_bits)});
    check_input(launcher.call, "the destination", destination, workspace);
    params.matrix_amax = *amax;
  }
  params.scale_rule = options.scale_rule;
  params.supplied = supplies_global_scale(options) ? supplied_global_scale(options) : value_or(options.scale, 0.0F);
  params.supplied_scales = raw_matrix_of(options.scales);
  if constexpr (To == Sink::matrix && has_few_row_kernel<F>) {
    if (suits_default_kernels(options) && gpu::try_few_rows<F>(launcher, params)) return;
  }
  if (const std::size_t count = destination.global_scales.rows; To == Sink::elements && count != 0) {
    const GlobalScaleParams unchosen{params.matrix.global_scales, count, first_global_scale(options)};
    const auto threads = static_cast<unsigned>(smaller<std::size_t>(count, max_cta_threads));
    launcher.before_own_kernel().launch(set_default_global_scales<GlobalScaleParams>, 1, threads, unchosen);
  }
  if (amax) launch_amax(launcher.before_own_kernel(), params.source, *amax);
  if constexpr (has_row_scales<F>) {
    if (suits_default_kernels(options)) return gpu::launch_with_row_scales<F, To>(launcher, params);
    gpu::launch_with_row_scales<F, Sink::any>(launcher, gpu::options_params<F, To>(params, options));
  } else {
    if (suits_default_kernels(options)) return gpu::launch_quantize<F, To>(launcher, params);
    gpu::launch_with_options<F, To>(launcher, gpu::options_params<F, To>(params, options));
  }
}

/// Implements quantize_into, choose_scales_into or quantize_with_scales_into, depending on `To`.
template <Sink To, class T, class Memory, class Q>
void quantize_matrix(const Launcher& launcher, MatrixView<T, Memory> source, Q& destination,
                     const BasicQuantizeOptions<Device>& options) {
  const auto out = gpu::device_view(destination);
  assert_writable<decltype(out)>();
  const RawQuantized matrix = detail::raw_quantized_of(out, launcher.call);
  QuantizeParams params{};
  params.source = gpu::values_of(source);
  params.matrix = gpu::quantized_of<vector_length>(out);
  constexpr Writes writes =
      To == Sink::matrix ? Writes::both : (To == Sink::scales ? Writes::scales : Writes::elements);
  check_quantize(launcher.call, params.source.raw, matrix, options, writes);
  detail::visit_format_of(launcher.call, out, [&]<class Typed>(const Typed& /*view*/) {
    static_assert(!is_per_tensor<format_of<Typed>> || Typed::scale_layout == ScaleLayout::plain,
                  "mxq: on a GPU, the one scale of a matrix cannot be swizzled");
    gpu::quantize<format_of<Typed>, To>(launcher, params, detail::footprint_of(matrix), options);
  });
}

template <class F, class In, class From, class Out, class To>
void fake_quantize(const Launcher& launcher, MatrixView<In, From> source, MatrixView<Out, To> destination,
                   const BasicQuantizeOptions<Device>& options) {
  QuantizeParams params{};
  params.source = gpu::values_of(source);
  params.values = gpu::values_of(destination);
  assert_output_type<Out>();
  check_fake_quantize(launcher.call, format_info<F>, params.source.raw, params.values.raw, options);
  DeviceScales& scales = params.matrix.scales;
  scales.raw.rows = mxq::scale_rows<F>(source.rows());
  scales.raw.cols = mxq::scale_cols<F>(source.cols());
  scales.written = scales.raw.shape();
  gpu::quantize<F, Sink::values>(launcher, params, detail::footprint_of(destination), options);
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
