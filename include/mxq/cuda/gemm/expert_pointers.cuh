// Passing the experts' addresses to the kernels. They travel in kernel parameters, because a captured graph stores
// those.
#pragma once

#include <cstddef>
#include <cstdint>

#include "launcher.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// All that differs between weight matrices of the same shape and strides.
struct WeightPointers {
  std::uint8_t* elements;
  std::uint8_t* scales;
  DeviceScalar first_factor;  ///< RowFactors::first of this matrix.
};

template <class F>
WeightPointers pointers_of(const DeviceQuantized& weights) noexcept {
  return {weights.elements.data, weights.scales.raw.data, gpu::row_factors<F>(weights).first};
}

/// The pointers of all experts. For evenly spaced experts, such as slices of one stack, `list` is null and the pointers
/// are extrapolated from the first two. Otherwise `list` is an array in device memory.
struct ExpertPointers {
  unsigned count;
  WeightPointers first, second;
  const WeightPointers* list;

  [[nodiscard]] MXQ_DEVICE WeightPointers at(unsigned expert) const {
    if (list != nullptr) return list[expert];
    return {extend(first.elements, second.elements, expert),
            extend(first.scales, second.scales, expert),
            {extend(first.first_factor.stored, second.first_factor.stored, expert), first.first_factor.fixed}};
  }

 private:
  template <class T>
  MXQ_DEVICE static T* extend(T* start, T* next, unsigned steps) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    return reinterpret_cast<T*>(address + steps * (reinterpret_cast<std::uintptr_t>(next) - address));
  }
};

inline bool operator==(const WeightPointers& a, const WeightPointers& b) noexcept {
  return a.elements == b.elements && a.scales == b.scales && a.first_factor.stored == b.first_factor.stored &&
         bits_of(a.first_factor.fixed) == bits_of(b.first_factor.fixed);
}

struct ExpertListParams {
  static constexpr unsigned capacity = 120;  // Kernel parameters are limited to 4 KiB.

  WeightPointers experts[capacity];
  WeightPointers* list;
};

template <class Params>
__global__ void list_experts(const __grid_constant__ Params params, Pdl pdl) {
  const WeightPointers pointers = params.experts[threadIdx.x];
  pdl.wait_and_trigger();
  params.list[threadIdx.x] = pointers;
}

/// Describes the experts, and uploads a list if they are not evenly spaced. `pointers(i)` returns the WeightPointers of
/// expert i. The list is always allocated, so that the workspace size does not depend on the addresses.
template <class PointersOf>
ExpertPointers upload_expert_pointers(GemmLauncher& launcher, unsigned count, const PointersOf& pointers) {
  WeightPointers* const list = launcher.arena.take<WeightPointers>(count);
  ExpertPointers experts{count, {}, {}, nullptr};
  if (launcher.is_dry_run || count == 0) return experts;
  experts.first = pointers(0);
  experts.second = pointers(smaller(count - 1, 1U));
  unsigned even = 0;
  while (even < count && experts.at(even) == pointers(even)) ++even;
  if (even == count) return experts;

  for (unsigned first = 0; first < count; first += ExpertListParams::capacity) {
    ExpertListParams params{{}, list + first};
    const unsigned listed = smaller(count - first, ExpertListParams::capacity);
    for (unsigned i = 0; i < listed; ++i) params.experts[i] = pointers(first + i);
    launcher.before_own_kernel().launch(list_experts<ExpertListParams>, 1, listed, params);
  }
  experts.list = list;
  return experts;
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
