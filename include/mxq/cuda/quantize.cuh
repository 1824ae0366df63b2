// Quantizing on a GPU, to the bytes of mxq::reference.
#pragma once

#include <cstddef>
#include <optional>

#include "../detail/arguments/validate.hpp"
#include "../options.hpp"
#include "detail/quantize_kernels.cuh"
#include "view.hpp"

namespace mxq {
namespace cuda {

/// The fields of mxq::QuantizeOptions, and a workspace.
struct QuantizeOptions {
  ScaleRule scale_rule = ScaleRule::floor;
  std::optional<float> scale = {};
  /// In device memory, where they cannot be checked: one that is not finite and positive makes its block NaN.
  MatrixView<const float> scales = {};
  std::optional<float> global_scale = {};
  /// At least quantize_workspace_size<F>() bytes.
  Workspace workspace = {};
};

}  // namespace cuda

namespace detail::inline MXQ_ABI::gpu {

inline BasicQuantizeOptions<Device> shared_options(const cuda::QuantizeOptions& options) noexcept {
  return {options.scale_rule, options.scale, options.scales, options.global_scale};
}

/// Where a first pass leaves the matrix's amax, if the format needs one.
template <class F>
std::optional<float*> take_amax(Arena& arena, const cuda::QuantizeOptions& options) noexcept {
  const bool has_matrix_scale = is_per_tensor<F> || F::scale_kind == ScaleKind::e4m3;
  if (!has_matrix_scale || detail::supplies_scale(shared_options(options))) return {};
  return arena.take<float>(1);
}

/// Completes a job whose source and destination are set and checked, and runs it.
template <class F, Sink To, class Destination>
void quantize(const Queue& queue, QuantizeJob job, const Destination& destination,
              const cuda::QuantizeOptions& options) {
  Arena arena(options.workspace.data);
  if (const std::optional<float*> amax = gpu::take_amax<F>(arena, options)) {
    const Argument workspace = require_workspace(queue.call, options.workspace, arena.size());
    require_apart(queue.call, workspace, {"the source", job.source.grid});
    detail::check_input(queue.call, "the destination", destination, workspace);
    launch_amax(queue, job.source.grid, job.source.type, *amax);
    job.matrix_amax = *amax;
  }
  job.thresholds = detail::scale_thresholds<typename F::element_type>(options.scale_rule);
  job.supplied = options.scale.value_or(options.global_scale.value_or(0.0F));
  job.supplied_scales = detail::grid_of(options.scales);
  gpu::launch_quantize<F, To>(queue, job);
}

}  // namespace detail::inline MXQ_ABI::gpu

namespace cuda::inline MXQ_ABI {

/// The workspace that quantize_into and fake_quantize need: 0 unless a scale comes from the whole matrix's amax.
template <Format F>
[[nodiscard]] std::size_t quantize_workspace_size(const QuantizeOptions& options = {}) noexcept {
  detail::gpu::Arena arena;
  detail::gpu::take_amax<F>(arena, options);
  return arena.size();
}

/// Quantizes `source` along its rows; pass `source.transposed()` for its columns. The destination's scales may be
/// plain or swizzled. Throws std::invalid_argument for misuse, before anything is queued, and Error if CUDA fails.
template <class T, class Memory, Quantized Q>
void quantize_into(mxq::MatrixView<T, Memory> source, Q&& destination, const QuantizeOptions& options = {},
                   cudaStream_t stream = nullptr) {
  namespace gpu = detail::gpu;
  const gpu::Queue queue{"cuda::quantize_into", stream};
  const auto out = gpu::device_view(destination);
  gpu::QuantizeJob job{};
  job.source = gpu::values_of(source);
  detail::check_quantize(queue.call, source, out, gpu::shared_options(options));
  job.blocks = gpu::blocks_of<gpu::run_length>(out);
  gpu::quantize<format_of<Q>, gpu::Sink::blocks>(queue, job, out, options);
}

/// Quantizes to F and dequantizes again, without storing the codes. The destination may be the source.
template <Format F, class In, class From, class Out, class To>
void fake_quantize(mxq::MatrixView<In, From> source, mxq::MatrixView<Out, To> destination,
                   const QuantizeOptions& options = {}, cudaStream_t stream = nullptr) {
  namespace gpu = detail::gpu;
  const gpu::Queue queue{"cuda::fake_quantize", stream};
  gpu::QuantizeJob job{};
  job.source = gpu::values_of(source);
  job.values = gpu::values_of(destination);
  detail::check_fake_quantize<F>(queue.call, source, destination, gpu::shared_options(options));
  gpu::Scales& scales = job.blocks.scales;
  scales.grid.rows = mxq::scale_rows<F>(source.rows());
  scales.grid.cols = mxq::scale_cols<F>(source.cols());
  scales.written = scales.grid.shape();
  gpu::quantize<F, gpu::Sink::values>(queue, job, destination, options);
}

/// Stores the largest magnitude of `source` at `result`, in device memory: NaN if there is one, 0 if it is empty.
template <class T, class Memory>
void amax(mxq::MatrixView<T, Memory> source, float* result, NoOptions /*options*/ = {}, cudaStream_t stream = nullptr) {
  const detail::gpu::Queue queue{"cuda::amax", stream};
  const detail::gpu::Values values = detail::gpu::values_of(source);
  const detail::Argument output{"the result", detail::grid_of(result, 1, 1, 1)};
  detail::require_writable(queue.call, output);
  detail::check_input(queue.call, "the source", source, output);
  detail::gpu::launch_amax(queue, values.grid, values.type, result);
}

}  // namespace cuda::inline MXQ_ABI
}  // namespace mxq
