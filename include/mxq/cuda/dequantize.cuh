// Dequantization on a GPU. The values equal those of mxq::reference.
#pragma once

#include "../core/options.hpp"
#include "../core/validate.hpp"
#include "quantize/dequantize_kernel.cuh"
#include "stream.hpp"
#include "view.hpp"

namespace mxq::cuda::inline MXQ_ABI {

/// Dequantizes `source`, whose scales may be plain or swizzled, into `destination`.
/// Throws std::invalid_argument for misuse, before anything is queued, and Error if CUDA fails.
template <AnyQuantized Q, class T, class Memory>
void dequantize(const Q& source, mxq::MatrixView<T, Memory> destination, NoOptions /*options*/ = {},
                Stream stream = {}) {
  const detail::gpu::Launcher launcher{"cuda::dequantize", stream};
  const auto in = detail::gpu::device_view(source);
  const detail::gpu::DeviceValues out = detail::gpu::values_of(destination);
  detail::assert_output_type<T>();
  detail::check_dequantize(launcher.call, detail::raw_quantized_of(in, launcher.call), out.raw);
  detail::gpu::launch_dequantize(launcher, in, out);
}

}  // namespace mxq::cuda::inline MXQ_ABI
