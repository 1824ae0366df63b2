// The types of values that the kernels take.
#pragma once

#include <type_traits>

#include "../../core/raw_matrix.hpp"

namespace mxq::detail::inline MXQ_ABI::gpu {

/// The ValueType of T, also in device code. The kernels do not take double.
template <class T>
MXQ_DEVICE constexpr ValueType value_type_of() noexcept {
  static_assert(Value<T> && sizeof(T) <= sizeof(float), "mxq: values on a GPU must be float, __half or __nv_bfloat16");
  if (std::is_same_v<const T, const float>) return ValueType::float32;
  return std::is_same_v<const T, const Float16> ? ValueType::float16 : ValueType::bfloat16;
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
