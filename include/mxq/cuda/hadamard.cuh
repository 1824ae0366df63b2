// The block Hadamard transform on a GPU. The values equal those of mxq::reference.
#pragma once

#include "../core/options.hpp"
#include "stream.hpp"
#include "transform/hadamard_kernel.cuh"
#include "view.hpp"

namespace mxq::cuda::inline MXQ_ABI {

/// The GPU version of mxq::hadamard. The destination may be the source.
/// Throws std::invalid_argument for misuse, before anything is queued, and Error if CUDA fails.
template <class In, class From, class Out, class To>
void hadamard(mxq::MatrixView<In, From> source, mxq::MatrixView<Out, To> destination,
              const HadamardOptions& options = {}, Stream stream = {}) {
  detail::gpu::launch_hadamard({"cuda::hadamard", stream}, detail::HadamardDirection::forward, source, destination,
                               options);
}

/// Undoes hadamard() with the same options.
template <class In, class From, class Out, class To>
void inverse_hadamard(mxq::MatrixView<In, From> source, mxq::MatrixView<Out, To> destination,
                      const HadamardOptions& options = {}, Stream stream = {}) {
  detail::gpu::launch_hadamard({"cuda::inverse_hadamard", stream}, detail::HadamardDirection::inverse, source,
                               destination, options);
}

}  // namespace mxq::cuda::inline MXQ_ABI
