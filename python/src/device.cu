// The CUDA ops that do not depend on a format, and the lookup of those that do.
#include <mxq/cuda/hadamard.cuh>
#include <mxq/cuda/quantize.cuh>
#include <mxq/cuda/swizzle.cuh>
#include <string>
#include <utility>

#include "device.cuh"

namespace mxq::python {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw cuda::Error(std::string("mxq: ") + cudaGetErrorString(status));
}

template <std::size_t... Shards>
OpsByFormat join_shards(std::index_sequence<Shards...> /*shards*/) {
  OpsByFormat table;
  (add_formats<Shards>(table), ...);
  return table;
}

const FormatOps& ops_for(const FormatInfo& format) {
  static const OpsByFormat table = join_shards(std::make_index_sequence<MXQ_SHARDS>());
  return table.at(format.name);
}

int set_device(int device) {
  int previous = 0;
  check(cudaGetDevice(&previous));
  if (previous != device) check(cudaSetDevice(device));
  return previous;
}

__device__ std::uint32_t nan_bits = 0x7FC00000U;

float* nan() {
  void* address = nullptr;
  check(cudaGetSymbolAddress(&address, nan_bits));
  return static_cast<float*>(address);
}

float amax(const FloatView<Device>& source, const Stream& stream) {
  auto* const on_device = static_cast<float*>(stream.allocate(sizeof(float)));
  std::visit([&](auto in) { cuda::amax(in, on_device, NoOptions{}, stream_of(stream)); }, source);
  float result = 0;
  check(cudaMemcpyAsync(&result, on_device, sizeof(result), cudaMemcpyDeviceToHost, stream_of(stream)));
  check(cudaStreamSynchronize(stream_of(stream)));
  return result;
}

__global__ void seeded_bits_kernel(const std::uint64_t* seed, Origin origin, MatrixView<std::uint16_t, Device> bits) {
  const std::size_t index = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= bits.size()) return;
  const std::size_t row = index / bits.cols();
  const std::size_t col = index % bits.cols();
  bits(row, col) = mxq::seeded_bits(*seed, origin.row + row, origin.col + col);
}

void seeded_bits(const std::uint64_t* seed, Origin origin, MatrixView<std::uint16_t, Device> bits,
                 const Stream& stream) {
  constexpr unsigned threads = 256;
  if (bits.empty()) return;
  const auto blocks = static_cast<unsigned>((bits.size() + threads - 1) / threads);
  seeded_bits_kernel<<<blocks, threads, 0, stream_of(stream)>>>(seed, origin, bits);
  check(cudaGetLastError());
}

void hadamard(bool is_inverse, const FloatView<Device>& source, const FloatView<Device>& destination,
              const HadamardOptions& options, const Stream& stream) {
  const auto transform = [&](auto in, auto out) {
    if (is_inverse) return cuda::inverse_hadamard(in, out, options, stream_of(stream));
    cuda::hadamard(in, out, options, stream_of(stream));
  };
  std::visit(transform, source, destination);
}

void swizzle_many(std::span<const MatrixView<const std::uint8_t, Device>> sources,
                  std::span<const SwizzledScales<std::uint8_t, Device>> destinations, const Stream& stream) {
  cuda::swizzle_many_into(sources, destinations, {}, stream_of(stream));
}

void unswizzle(SwizzledScales<const std::uint8_t, Device> source, MatrixView<std::uint8_t, Device> destination,
               const Stream& stream) {
  cuda::unswizzle(source, destination, {}, stream_of(stream));
}

constexpr GpuOps ops{ops_for, set_device, nan, amax, seeded_bits, hadamard, swizzle_many, unswizzle};

}  // namespace

const GpuOps* const gpu = &ops;

cublasLtHandle_t blas_handle(int device) {
  // GPU calls hold the GIL, which guards this map. The map is never destroyed, because CUDA may shut down first.
  static auto& handles = *new std::map<int, cuda::BlasHandle>();
  return handles[device];
}

}  // namespace mxq::python
