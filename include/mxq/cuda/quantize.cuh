// Quantization on a GPU. The bytes equal those of mxq::reference.
#pragma once

#include <cstddef>

#include "../core/options.hpp"
#include "quantize/dispatch.cuh"
#include "stream.hpp"
#include "view.hpp"

namespace mxq::cuda {

/// The host's options, with `scales` and `random_bits` in device memory, and a `workspace`. The entries of `scales`
/// cannot be checked there: a scale that is not finite and positive makes its block NaN. `scale_search` and
/// `importance` are refused.
using QuantizeOptions = BasicQuantizeOptions<Device>;

inline namespace MXQ_ABI {

/// Returns the workspace bytes that quantize_into, choose_scales_into and fake_quantize need. That is 0 unless a scale
/// is computed from the amax of the whole matrix.
[[nodiscard]] inline std::size_t quantize_workspace_size(const FormatInfo& format,
                                                         const QuantizeOptions& options = {}) noexcept {
  detail::gpu::Arena arena;
  detail::gpu::take_amax(arena, format, options);
  return arena.size();
}

template <Format F>
[[nodiscard]] std::size_t quantize_workspace_size(const QuantizeOptions& options = {}) noexcept {
  return cuda::quantize_workspace_size(format_info<F>, options);
}

/// Quantizes `source` along its rows; pass `source.transposed()` for its columns. The destination's scales may be
/// plain or swizzled. Throws std::invalid_argument for misuse, before anything is queued, and Error if CUDA fails.
template <class T, class Memory, AnyQuantized Q>
void quantize_into(mxq::MatrixView<T, Memory> source, Q&& destination, const QuantizeOptions& options = {},
                   Stream stream = {}) {
  detail::gpu::quantize_matrix<detail::gpu::Sink::matrix>({"cuda::quantize_into", stream}, source, destination,
                                                          options);
}

/// The first step of quantize_into: writes only the scales, global ones included.
template <class T, class Memory, AnyQuantized Q>
void choose_scales_into(mxq::MatrixView<T, Memory> source, Q&& destination, const QuantizeOptions& options = {},
                        Stream stream = {}) {
  detail::gpu::quantize_matrix<detail::gpu::Sink::scales>({"cuda::choose_scales_into", stream}, source, destination,
                                                          options);
}

/// The second step of quantize_into: writes the elements, using whatever scales `destination` holds. A global scale
/// that is still 0 is set to the supplied global scale, or else to 1. It needs the workspace only with a non-standard
/// Nvfp4Recipe.
template <class T, class Memory, AnyQuantized Q>
void quantize_with_scales_into(mxq::MatrixView<T, Memory> source, Q&& destination, const QuantizeOptions& options = {},
                               Stream stream = {}) {
  detail::gpu::quantize_matrix<detail::gpu::Sink::elements>({"cuda::quantize_with_scales_into", stream}, source,
                                                            destination, options);
}

/// Quantizes to F and dequantizes again, without storing the codes. The destination may be the source.
template <Format F, class In, class From, class Out, class To>
void fake_quantize(mxq::MatrixView<In, From> source, mxq::MatrixView<Out, To> destination,
                   const QuantizeOptions& options = {}, Stream stream = {}) {
  detail::gpu::fake_quantize<F>({"cuda::fake_quantize", stream}, source, destination, options);
}

/// The same for a run-time format.
template <class In, class From, class Out, class To>
void fake_quantize(mxq::MatrixView<In, From> source, mxq::MatrixView<Out, To> destination, const FormatInfo& format,
                   const QuantizeOptions& options = {}, Stream stream = {}) {
  detail::visit_described("cuda::fake_quantize", format,
                          [&]<class F>(F /*format*/) { cuda::fake_quantize<F>(source, destination, options, stream); });
}

/// Stores the largest magnitude of `source` at `result`, which is in device memory. The result is NaN if any value is
/// NaN, and 0 if the matrix is empty.
template <class T, class Memory>
void amax(mxq::MatrixView<T, Memory> source, float* result, NoOptions /*options*/ = {}, Stream stream = {}) {
  const detail::gpu::Launcher launcher{"cuda::amax", stream};
  const detail::gpu::DeviceValues values = detail::gpu::values_of(source);
  const detail::Argument output{"the result", detail::raw_matrix_of(result, 1, 1, 1)};
  detail::require_writable(launcher.call, output);
  detail::check_input(launcher.call, "the source", detail::footprint_of(source), output);
  detail::gpu::launch_amax(launcher, values, result);
}

}  // namespace MXQ_ABI
}  // namespace mxq::cuda
