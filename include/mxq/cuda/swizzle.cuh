// Moving scales into and out of the 128x4 layout on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/options.hpp"
#include "stream.hpp"
#include "transform/swizzle_kernel.cuh"
#include "view.hpp"

// These functions throw std::invalid_argument for misuse, before anything is queued, and Error if CUDA fails.
namespace mxq::cuda::inline MXQ_ABI {

/// Swizzles each source into its destination and zeroes the padding, with one launch per 64 matrices. Both lists are in
/// host memory and are not needed after the call. For TransformerEngine's column-wise scales, pass their transposed().
template <class = void>  // A template is compiled only where it is called.
void swizzle_many_into(std::span<const MatrixView<const std::uint8_t>> sources,
                       std::span<const SwizzledScales<std::uint8_t>> destinations, NoOptions /*options*/ = {},
                       Stream stream = {}) {
  namespace gpu = detail::gpu;
  const gpu::Launcher launcher{"cuda::swizzle_many_into", stream};
  gpu::check_swizzle_list(launcher.call, sources, destinations);
  if (constexpr std::size_t few = 8; sources.size() <= few) {
    gpu::launch_swizzles<gpu::SwizzleDirection::swizzle, few>(launcher, sources, destinations);
  } else {
    gpu::launch_swizzles<gpu::SwizzleDirection::swizzle, gpu::swizzles_per_launch>(launcher, sources, destinations);
  }
}

/// Writes `source` in the 128x4 layout, and zeroes the padding.
template <class = void>
void swizzle(MatrixView<const std::uint8_t> source, SwizzledScales<std::uint8_t> destination,
             NoOptions /*options*/ = {}, Stream stream = {}) {
  namespace gpu = detail::gpu;
  const gpu::Launcher launcher{"cuda::swizzle", stream};
  gpu::check_one_swizzle(launcher.call, source, destination);
  gpu::launch_swizzles<gpu::SwizzleDirection::swizzle, 1>(launcher, std::span(&source, 1), std::span(&destination, 1));
}

/// Undoes swizzle().
template <class = void>
void unswizzle(SwizzledScales<const std::uint8_t> source, MatrixView<std::uint8_t> destination,
               NoOptions /*options*/ = {}, Stream stream = {}) {
  namespace gpu = detail::gpu;
  const gpu::Launcher launcher{"cuda::unswizzle", stream};
  gpu::check_one_swizzle(launcher.call, source, destination);
  gpu::launch_swizzles<gpu::SwizzleDirection::unswizzle, 1>(launcher, std::span(&destination, 1),
                                                            std::span(&source, 1));
}

}  // namespace mxq::cuda::inline MXQ_ABI
