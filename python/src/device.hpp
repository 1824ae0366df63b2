// The CUDA ops, behind an interface that the host compiler can include. nvcc compiles the implementation.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include <mxq/cuda/bias.hpp>
#include <mxq/cuda/method.hpp>

#include "views.hpp"

namespace mxq::python {

/// A CUDA stream of PyTorch's, and PyTorch's allocator for it.
struct Stream {
  int device = 0;
  void* handle = nullptr;
  /// Returns device memory that stays valid for the work that the caller queues before it allocates again.
  std::function<void*(std::size_t size)> allocate;
};

/// The activations of a weight-only GEMM.
using HalfView = ViewOfOne<Device, Float16, BFloat16>;
using DeviceOperand = std::variant<HalfView, DynamicViewIn<Device>>;

/// The options that all GEMMs have.
struct GemmSettings {
  cuda::Bias bias;
  Output output;
  cuda::Accumulation accumulation;
  /// For gemm_nt: the next kernel is one of mxq's, so NextKernel::overlaps is safe.
  bool may_overlap_next = false;
};

/// The functions of mxq::cuda for one format. They allocate their workspace from the stream.
struct FormatOps {
  void (*quantize)(QuantizeStep step, const FloatView<Device>& source, const DynamicViewIn<Device>& destination,
                   const BasicQuantizeOptions<Device>& options, const Stream& stream);
  void (*fake_quantize)(const FloatView<Device>& source, const FloatView<Device>& destination,
                        const BasicQuantizeOptions<Device>& options, const Stream& stream);
  void (*dequantize)(const DynamicViewIn<Device>& source, const FloatView<Device>& destination, const Stream& stream);
  void (*gemm)(bool is_nt, const DeviceOperand& a, const DynamicViewIn<Device>& b, const FloatView<Device>& y,
               const GemmSettings& settings, const Stream& stream);
  void (*grouped_gemm_nt)(const DeviceOperand& a, std::span<const DynamicViewIn<Device>> experts,
                          const IndexView<Device>& indices, const FloatView<Device>& y,
                          MatrixView<const float, Device> route_weights, const GemmSettings& settings,
                          const Stream& stream);
};

struct GpuOps {
  const FormatOps& (*ops_for)(const FormatInfo& format);
  /// Makes `device` the current CUDA device, and returns the previous one.
  int (*set_device)(int device);
  /// Returns the address of a NaN on the current device.
  float* (*nan)();
  /// Waits for the stream.
  float (*amax)(const FloatView<Device>& source, const Stream& stream);
  /// Fills `bits` with the seeded_bits of the values from `origin` on, for a seed that is in device memory.
  void (*seeded_bits)(const std::uint64_t* seed, Origin origin, MatrixView<std::uint16_t, Device> bits,
                      const Stream& stream);
  void (*hadamard)(bool is_inverse, const FloatView<Device>& source, const FloatView<Device>& destination,
                   const HadamardOptions& options, const Stream& stream);
  void (*swizzle_many)(std::span<const MatrixView<const std::uint8_t, Device>> sources,
                       std::span<const SwizzledScales<std::uint8_t, Device>> destinations, const Stream& stream);
  void (*unswizzle)(SwizzledScales<const std::uint8_t, Device> source, MatrixView<std::uint8_t, Device> destination,
                    const Stream& stream);
};

/// Null in a build without CUDA.
extern const GpuOps* const gpu;

}  // namespace mxq::python
