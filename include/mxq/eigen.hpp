// Lets every op take Eigen's dense matrices, arrays, maps, blocks and expressions, and adds the ops that return an
// Eigen matrix. Needs Eigen 3.4 or later.
//
// A compile-time vector is one row, whether it is a row or a column vector. An object with direct access is used in
// place; any other expression is evaluated once. Outputs are never resized.
#pragma once

#include <Eigen/Core>

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "dynamic.hpp"
#include "eigen/scalars.hpp"

#if !EIGEN_VERSION_AT_LEAST(3, 4, 0)
#error "mxq: <mxq/eigen.hpp> needs Eigen 3.4 or later"
#endif

namespace mxq {
namespace detail::inline MXQ_ABI::eigen {

/// Never defined. It tests for a DenseBase by deduction, because a block of an expression derives from the DenseBase of
/// another type than itself.
template <class Derived>
void accept_dense(const Eigen::DenseBase<Derived>& matrix);

template <class M>
concept Dense = requires(const M& matrix) {
  eigen::accept_dense(matrix);
};

template <class M>
inline constexpr bool has_direct_access = (int{M::Flags} & Eigen::DirectAccessBit) != 0;

/// Whether a compile-time vector is always one row, or keeps the orientation that it has in Eigen.
enum class Vectors { as_rows, keep_orientation };

template <Vectors V = Vectors::as_rows, class M>
auto view_of(M& matrix) requires(!has_direct_access<M>) {
  static_assert(has_direct_access<M>, "mxq: this Eigen expression has no memory to view or write; use .eval()");
  static_cast<void>(matrix);
  return MatrixView<float>();
}

template <Vectors V = Vectors::as_rows, class M>
auto view_of(M& matrix) requires has_direct_access<M> {
  auto* const data = matrix.data();
  const auto count = [](Eigen::Index extent) { return static_cast<std::size_t>(extent); };
  if constexpr (M::IsVectorAtCompileTime && V == Vectors::as_rows) {
    return mxq::view(data, 1, count(matrix.size()), matrix.size() * matrix.innerStride(), matrix.innerStride());
  } else {
    return mxq::view(data, count(matrix.rows()), count(matrix.cols()), matrix.rowStride(), matrix.colStride());
  }
}

/// Whether the memory of an expression belongs to a matrix or an array, which may be a temporary, and not to a map.
template <class M>
constexpr bool borrows_from_owner() noexcept {
  if constexpr (requires(const M& expression) { expression.nestedExpression(); }) {
    return borrows_from_owner<std::remove_cvref_t<decltype(std::declval<const M&>().nestedExpression())>>();
  } else {
    return std::is_base_of_v<Eigen::PlainObjectBase<M>, M>;
  }
}

template <class Scalar>
using RowMajorMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Allocates the output of a GEMM with the left operand `a` and `cols` columns. Its scalar type is `Scalar`, or if that
/// is void the scalar type of `a`.
template <class Scalar, class A>
auto new_output(const char* call, const A& a, std::size_t cols, const GemmOptions& options) {
  require(options.output == Output::overwrite, call, ": output is accumulate, expected an output matrix to add to");
  if constexpr (AnyQuantized<A>) {
    return RowMajorMatrix<std::conditional_t<std::is_void_v<Scalar>, float, Scalar>>(as_signed(a.rows()),
                                                                                     as_signed(cols));
  } else {
    using OutputScalar = std::conditional_t<std::is_void_v<Scalar>, typename A::Scalar, Scalar>;
    if constexpr (!A::IsVectorAtCompileTime) {
      return RowMajorMatrix<OutputScalar>(a.rows(), as_signed(cols));
    } else if constexpr (A::RowsAtCompileTime == 1) {
      return Eigen::RowVectorX<OutputScalar>(as_signed(cols));
    } else {
      return Eigen::VectorX<OutputScalar>(as_signed(cols));
    }
  }
}

template <class M>
concept DenseOrQuantized = Dense<M> || AnyQuantized<M>;

inline void require_product_shapes(Shape2D left, Shape2D right) {
  require(right.rows == left.cols, "operator*: the right operand has shape ", right, ", expected ",
          Shape2D{left.cols, right.cols}, " for a left operand of shape ", left);
}

template <Dense M>
Shape2D shape_in_eigen(const M& matrix) noexcept {
  return {static_cast<std::size_t>(matrix.rows()), static_cast<std::size_t>(matrix.cols())};
}

/// Returns a new M::PlainObject in the shape of `source`, filled by `fake_quantize(input, output)`.
template <class M, class FakeQuantize>
auto fake_quantize_new(const M& source, const FakeQuantize& fake_quantize) {
  typename M::PlainObject result;
  if constexpr (has_direct_access<M>) {
    result.resize(source.rows(), source.cols());
    fake_quantize(source, result);
  } else {
    result = source;
    fake_quantize(result, result);
  }
  return result;
}

}  // namespace detail::inline MXQ_ABI::eigen

template <detail::eigen::Dense M>
struct MatrixAdapter<M> {
  template <class Matrix>
  MXQ_HOST_MEMBER static auto view(Matrix& matrix) {
    return detail::eigen::view_of(matrix);
  }

  MXQ_HOST_MEMBER static decltype(auto) evaluate(const M& matrix) {
    if constexpr (detail::eigen::has_direct_access<M>) {
      return matrix;
    } else {
      return typename M::PlainObject(matrix);
    }
  }

  /// The return type is deduced so that clang instantiates this at once, and names the caller's line in an error.
  template <bool IsTemporary>
  MXQ_HOST_MEMBER static auto span(const M& vector) {
    using namespace detail;
    constexpr bool has_floats = eigen::has_direct_access<M> && std::is_same_v<typename M::Scalar, float>;
    static_assert(has_floats, "mxq: a bias must be floats in memory, as must an importance; use .cast<float>().eval()");
    if constexpr (has_floats) {
      static_assert(
          !IsTemporary || !eigen::borrows_from_owner<M>(),
          "mxq: a bias or an importance from a temporary would dangle; give the vector or the expression a name");
      const RawMatrix values = detail::raw_matrix_of(eigen::view_of(vector));
      const RawMatrix row = values.cols == 1 ? values.transposed() : values;
      require(row.empty() || (row.rows == 1 && row.is_row_contiguous()), "importance or bias has shape ",
              values.shape(), " or gaps between its values, expected a contiguous vector; use .eval()");
      return std::span<const float>(vector.data(), row.rows * row.cols);
    } else {
      return std::span<const float>();
    }
  }
};

inline namespace MXQ_ABI {

/// A MatrixView of an Eigen object with direct access. m.transpose() has the same type as make().transpose(), whose
/// view would dangle, so an expression of a matrix must be stored in a variable first. An expression of a map need not
/// be.
template <detail::eigen::Dense M>
[[nodiscard]] auto view(M&& matrix) {
  using Expression = std::remove_cvref_t<M>;
  if constexpr (detail::eigen::has_direct_access<Expression>) {
    static_assert(std::is_lvalue_reference_v<M> || !detail::eigen::borrows_from_owner<Expression>(),
                  "mxq: a view of a temporary matrix would dangle; give the matrix or the expression a name");
  }
  return detail::eigen::view_of(matrix);
}

/// Returns a row-major matrix.
template <class Scalar = float, AnyQuantized Q>
[[nodiscard]] auto dequantize(const Q& source, NoOptions options = {}, const Context& context = {}) {
  detail::eigen::RowMajorMatrix<Scalar> result(detail::as_signed(source.rows()), detail::as_signed(source.cols()));
  mxq::dequantize(source, result, options, context);
  return result;
}

/// Returns a matrix of the type that the source evaluates to (its PlainObject).
template <class F, detail::eigen::Dense M>
[[nodiscard]] auto fake_quantize(const M& source, const QuantizeOptions& options = {}, const Context& context = {}) {
  return detail::eigen::fake_quantize_new(
      source, [&](const auto& in, auto& out) { mxq::fake_quantize<F>(in, out, options, context); });
}

/// The same for a format that is chosen at run time.
template <detail::eigen::Dense M>
[[nodiscard]] auto fake_quantize(const M& source, const FormatInfo& format, const QuantizeOptions& options = {},
                                 const Context& context = {}) {
  return detail::eigen::fake_quantize_new(
      source, [&](const auto& in, auto& out) { mxq::fake_quantize(in, out, format, options, context); });
}

/// Returns a * transpose(b) as a row-major matrix, or for a vector `a` as a vector of the same orientation. Unless
/// `Scalar` is given, the result has the scalar type of `a`, or float if `a` is quantized.
template <class Scalar = void, detail::eigen::DenseOrQuantized A, class B>
[[nodiscard]] auto gemm_nt(const A& a, const B& b, const GemmOptions& options = {}, const Context& context = {}) {
  const auto& right = detail::evaluated(b);
  auto y = detail::eigen::new_output<Scalar>("gemm_nt", a, detail::operand_view(right).rows(), options);
  mxq::gemm_nt(a, right, y, options, context);
  return y;
}

/// Returns a * b in the same way.
template <class Scalar = void, detail::eigen::DenseOrQuantized A, class B>
[[nodiscard]] auto gemm_nn(const A& a, const B& b, const GemmOptions& options = {}, const Context& context = {}) {
  const auto& right = detail::evaluated(b);
  auto y = detail::eigen::new_output<Scalar>("gemm_nn", a, detail::operand_view(right).cols(), options);
  mxq::gemm_nn(a, right, y, options, context);
  return y;
}

/// Matrix multiplication with Eigen's shapes: q[N, K] times x[K, M], or times a column vector. It is evaluated
/// immediately.
template <AnyQuantized Q, detail::eigen::Dense X>
[[nodiscard]] auto operator*(const Q& q, const X& x) {
  using detail::eigen::Vectors;
  detail::eigen::require_product_shapes(detail::shape_of(q), detail::eigen::shape_in_eigen(x));
  Eigen::Matrix<typename X::Scalar, Eigen::Dynamic, X::ColsAtCompileTime == 1 ? 1 : Eigen::Dynamic> y;
  y.resize(detail::as_signed(q.rows()), x.cols());
  const auto& values = detail::evaluated(x);
  mxq::gemm_nt(detail::eigen::view_of<Vectors::keep_orientation>(values).transposed(), q,
               detail::eigen::view_of<Vectors::keep_orientation>(y).transposed());
  return y;
}

/// x[M, K], or a row vector, times q[K, N]. The blocks of q then lie along N; gemm_nt is the product with blocks along
/// K.
template <detail::eigen::Dense X, AnyQuantized Q>
[[nodiscard]] auto operator*(const X& x, const Q& q) {
  using detail::eigen::Vectors;
  detail::eigen::require_product_shapes(detail::eigen::shape_in_eigen(x), detail::shape_of(q));
  Eigen::Matrix<typename X::Scalar, X::RowsAtCompileTime == 1 ? 1 : Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> y;
  y.resize(x.rows(), detail::as_signed(q.cols()));
  const auto& values = detail::evaluated(x);
  mxq::gemm_nn(detail::eigen::view_of<Vectors::keep_orientation>(values), q, y);
  return y;
}

/// a[M, K] times b[K, N], as a matrix of floats.
template <AnyQuantized A, AnyQuantized B>
[[nodiscard]] auto operator*(const A& a, const B& b) {
  detail::eigen::require_product_shapes(detail::shape_of(a), detail::shape_of(b));
  return mxq::gemm_nn(a, b);
}

}  // namespace MXQ_ABI
}  // namespace mxq
