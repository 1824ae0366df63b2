// What the CUDA files share. The formats are dealt out to MXQ_SHARDS objects, which compile side by side.
#pragma once

#include <map>
#include <string_view>

#include <mxq/cuda/blas.hpp>
#include <mxq/cuda/view.hpp>

#include "device.hpp"

namespace mxq::python {

using VerbTable = std::map<std::string_view, DeviceVerbs>;

/// Adds the named formats whose index leaves the remainder `Shard`.
template <std::size_t Shard>
void add_formats(VerbTable& table);

cublasLtHandle_t blas_handle(int device);

inline cudaStream_t stream_of(const Stream& stream) { return static_cast<cudaStream_t>(stream.handle); }

inline cuda::Workspace workspace_of(const Stream& stream, std::size_t size) {
  return {size == 0 ? nullptr : stream.allocate(size), size};
}

}  // namespace mxq::python
