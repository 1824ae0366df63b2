// Other libraries' 16-bit floats, which views access as Float16 and BFloat16.
#pragma once

#include <type_traits>

#include "../base/config.hpp"
#include "half.hpp"

// These are only declared, so that a view of them is the same type whichever headers a file includes.
struct __half;         // NOLINT(bugprone-reserved-identifier)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier)
namespace Eigen {      // NOLINT(readability-identifier-naming)
struct half;           // NOLINT(readability-identifier-naming)
struct bfloat16;       // NOLINT(readability-identifier-naming)
}  // namespace Eigen

namespace mxq::detail {

/// _Float16, __fp16 or __bf16. They are recognized without their names, which not every compiler has.
template <class T>
concept BuiltInHalf = !std::is_class_v<T> && !std::is_union_v<T> && !std::is_enum_v<T> && !std::is_array_v<T> &&
                      !std::is_integral_v<T> && !std::is_void_v<T> && !std::is_const_v<T> && sizeof(T) == 2;

/// The type as which a view accesses a T: the mxq type with the same bits, or T itself.
template <class T>
struct Viewed {
  using type = std::conditional_t<
      std::is_same_v<T, __half> || std::is_same_v<T, Eigen::half>, Float16,
      std::conditional_t<std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, Eigen::bfloat16>, BFloat16, T>>;
};

template <BuiltInHalf T>
struct Viewed<T> {
  using type = std::conditional_t<static_cast<float>(static_cast<T>(257.0F)) == 257.0F, Float16, BFloat16>;
};

template <class T>
struct Viewed<const T> {
  using type = const typename Viewed<T>::type;
};

}  // namespace mxq::detail
