// Makes Scalar, Float16 and BFloat16 scalar types of Eigen.
//
// Eigen expects `a + b` to convert back to the operands' type implicitly. Here it is a float, and rounding is explicit.
// So the functors behind Eigen's arithmetic are specialized, and each rounds its result to the scalar type.
#pragma once

#include <Eigen/Core>

#include <cmath>
#include <limits>
#include <type_traits>

#include "../format/half.hpp"
#include "../format/scalar.hpp"

namespace mxq::detail::inline MXQ_ABI::eigen {

template <class T>
struct Sum {
  using result_type = T;
  EIGEN_DEVICE_FUNC T operator()(T a, T b) const { return a += b; }
};

template <class T>
struct Difference {
  using result_type = T;
  EIGEN_DEVICE_FUNC T operator()(T a, T b) const { return a -= b; }
};

template <class T>
struct Product {
  using result_type = T;
  EIGEN_DEVICE_FUNC T operator()(T a, T b) const { return a *= b; }
};

template <class T>
struct Quotient {
  using result_type = T;
  EIGEN_DEVICE_FUNC T operator()(T a, T b) const { return a /= b; }
};

template <class M>
concept MatrixOfSmallNumbers =
    SmallNumber<typename M::Scalar> && std::is_same_v<typename Eigen::internal::traits<M>::XprKind, Eigen::MatrixXpr>;

}  // namespace mxq::detail::inline MXQ_ABI::eigen

// NOLINTBEGIN(readability-identifier-naming)
namespace Eigen {

template <mxq::detail::SmallNumber T>
requires(!std::is_const_v<T>) struct NumTraits<T> : GenericNumTraits<T> {
  enum { RequireInitialization = 0 };
  EIGEN_DEVICE_FUNC static constexpr T dummy_precision() { return std::numeric_limits<T>::epsilon(); }
  EIGEN_DEVICE_FUNC static constexpr T lowest() { return std::numeric_limits<T>::lowest(); }
  /// Eigen prints with this precision, and the values of a small number have more digits than its limits say.
  EIGEN_DEVICE_FUNC static constexpr int digits10() { return std::numeric_limits<float>::digits10; }
};

namespace internal {

template <mxq::detail::SmallNumber T>
struct scalar_sum_op<T, T> : mxq::detail::eigen::Sum<T> {};
template <mxq::detail::SmallNumber T>
struct scalar_difference_op<T, T> : mxq::detail::eigen::Difference<T> {};
template <mxq::detail::SmallNumber T>
struct scalar_product_op<T, T> : mxq::detail::eigen::Product<T> {};
template <mxq::detail::SmallNumber T>
struct scalar_conj_product_op<T, T> : mxq::detail::eigen::Product<T> {};
template <mxq::detail::SmallNumber T>
struct scalar_quotient_op<T, T> : mxq::detail::eigen::Quotient<T> {};

template <mxq::detail::SmallNumber T>
struct scalar_opposite_op<T> {
  EIGEN_DEVICE_FUNC T operator()(T a) const { return T(-a); }
};

template <mxq::detail::SmallNumber T>
struct scalar_abs_op<T> {
  EIGEN_DEVICE_FUNC T operator()(T a) const { return T(numext::abs<float>(a)); }
};

template <mxq::detail::SmallNumber T>
struct abs2_impl<T> {
  EIGEN_DEVICE_FUNC static T run(T a) { return a *= a; }
};

template <mxq::detail::SmallNumber T>
struct sqrt_impl<T> {
  EIGEN_DEVICE_FUNC static T run(T a) { return T(numext::sqrt<float>(a)); }
};

}  // namespace internal
}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)

namespace mxq::inline MXQ_ABI {

/// The matrix product, accumulated in float and rounded once. It is evaluated immediately.
template <detail::eigen::MatrixOfSmallNumbers A, detail::eigen::MatrixOfSmallNumbers B>
requires std::is_same_v<typename A::Scalar, typename B::Scalar>
[[nodiscard]] auto operator*(const A& a, const B& b) {
  return (a.template cast<float>() * b.template cast<float>()).template cast<typename A::Scalar>().eval();
}

}  // namespace mxq::inline MXQ_ABI
