// The verbs on a GPU that need no format, and the table of those that do.
#include <mxq/cuda/hadamard.cuh>
#include <mxq/cuda/quantize.cuh>
#include <mxq/cuda/swizzle.cuh>
#include <string>
#include <utility>
#include <vector>

#include "device.cuh"

namespace mxq::python {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw cuda::Error(std::string("mxq: ") + cudaGetErrorString(status));
}

template <std::size_t... Shards>
VerbTable all_formats(std::index_sequence<Shards...> /*shards*/) {
  VerbTable table;
  (add_formats<Shards>(table), ...);
  return table;
}

const DeviceVerbs& verbs_for(const FormatInfo& format) {
  static const VerbTable table = all_formats(std::make_index_sequence<MXQ_SHARDS>());
  const auto found = table.find(format.name);
  if (found == table.end())
    throw std::invalid_argument("mxq: " + std::string(format.name) + " is not for CUDA tensors");
  return found->second;
}

int select(int device) {
  int before = 0;
  check(cudaGetDevice(&before));
  if (before != device) check(cudaSetDevice(device));
  return before;
}

__device__ std::uint32_t nan_bits = 0x7FC00000U;

float* nan() {
  void* address = nullptr;
  check(cudaGetSymbolAddress(&address, nan_bits));
  return static_cast<float*>(address);
}

float amax(const Matrix& source, const Stream& stream) {
  auto* const found = static_cast<float*>(stream.allocate(sizeof(float)));
  visit_narrow<Device>(source, [&](auto values) { cuda::amax(values, found, NoOptions{}, stream_of(stream)); });
  float result = 0;
  check(cudaMemcpyAsync(&result, found, sizeof(result), cudaMemcpyDeviceToHost, stream_of(stream)));
  check(cudaStreamSynchronize(stream_of(stream)));
  return result;
}

void hadamard(bool is_inverse, const Matrix& source, const Matrix& destination, const HadamardOptions& options,
              const Stream& stream) {
  visit_narrow<Device>(source, [&](auto in) {
    visit_narrow<Device>(destination, [&](auto out) {
      if (is_inverse) return cuda::inverse_hadamard(in, out, options, stream_of(stream));
      cuda::hadamard(in, out, options, stream_of(stream));
    });
  });
}

cuda::SwizzledScales<std::uint8_t> tiles_of(const Matrix& tiled, const Matrix& scales) {
  return {static_cast<std::uint8_t*>(tiled.data), tiled.cols, scales.rows, scales.cols};
}

void swizzle(std::span<const Matrix> scales, std::span<const Matrix> tiled, const Stream& stream) {
  std::vector<cuda::MatrixView<const std::uint8_t>> sources;
  std::vector<cuda::SwizzledScales<std::uint8_t>> destinations;
  for (std::size_t i = 0; i < scales.size(); ++i) {
    sources.push_back(scales[i].as<const std::uint8_t, Device>());
    destinations.push_back(tiles_of(tiled[i], scales[i]));
  }
  cuda::swizzle_many_into(sources, destinations, {}, stream_of(stream));
}

void unswizzle(const Matrix& tiled, const Matrix& scales, const Stream& stream) {
  cuda::unswizzle(tiles_of(tiled, scales), scales.as<std::uint8_t, Device>(), {}, stream_of(stream));
}

constexpr Gpu verbs{verbs_for, select, nan, amax, hadamard, swizzle, unswizzle};

}  // namespace

const Gpu* const gpu = &verbs;

/// Calls on a GPU hold the GIL, which guards the map. It is never destroyed, since CUDA may be gone by then.
cublasLtHandle_t blas_handle(int device) {
  static auto& handles = *new std::map<int, cuda::BlasHandle>();
  return handles[device];
}

}  // namespace mxq::python
