// Turns what a user passes to an op into views, with the checks that can be made at compile time.
//
// After a failed check, these functions return a placeholder of a valid type. The op goes on compiling with the
// placeholder, so the compiler prints only the message of the failed check.
#pragma once

#include <type_traits>

#include "../format/half.hpp"
#include "context.hpp"
#include "matrix_adapter.hpp"
#include "mdspan.hpp"
#include "quantized_view.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Keeps an overload that takes an output matrix from matching a call that has its options or its format in that place.
template <class M>
concept NotOptions =
    !is_options<std::remove_cvref_t<M>> && !TypeList<Context, FormatInfo>::contains<std::remove_cvref_t<M>>;

template <class T>
void assert_input_type() noexcept {
  static_assert(detail::holds<Value<T>>, "mxq: values must be float, double, Float16 or BFloat16");
}

template <class T>
inline constexpr bool is_output_type = Value<T> && !std::is_const_v<T>;

template <class T>
void assert_output_type() noexcept {
  assert_input_type<T>();
  static_assert(!std::is_const_v<T> || !Value<T>, "mxq: the output is a view of const values");
}

template <class View>
void assert_writable() noexcept {
  static_assert(View::is_writable, "mxq: the destination is read-only");
}

template <class M>
void assert_on_host() noexcept {
  static_assert(std::is_same_v<typename M::memory_type, Host>,
                "mxq: this matrix is in device memory; use the call in mxq::cuda");
}

/// The view of a quantized owner or view on the host.
template <class Q>
auto host_view(Q& matrix) {
  assert_on_host<std::remove_const_t<Q>>();
  return matrix.view();
}

/// As host_view, for a matrix that is to be written.
template <class Q>
auto writable_view(Q& matrix) {
  assert_writable<decltype(matrix.view())>();
  return detail::host_view(matrix);
}

template <class T, class Memory>
auto on_host(const MatrixView<T, Memory>& view) noexcept {
  assert_on_host<MatrixView<T, Memory>>();
  return mxq::view(view.data(), view.rows(), view.cols(), view.row_stride(), view.col_stride());
}

/// The MatrixView of a matrix that is not quantized, whatever its element type.
template <class M>
auto dense_view(M& matrix) {
  if constexpr (requires { detail::on_host(matrix); }) {
    return detail::on_host(matrix);
  } else if constexpr (Adapted<M>) {
    return MatrixAdapter<std::remove_const_t<M>>::view(matrix);
  } else {
    static_assert(detail::holds<AnyQuantized<M>>,
                  "mxq: this argument has no shape; pass mxq::view(values, rows, cols), or include <mxq/eigen.hpp> for "
                  "an Eigen matrix");
    static_assert(detail::holds<!AnyQuantized<M>>, "mxq: this argument is quantized, but values are expected");
    return MatrixView<float>();
  }
}

/// The view of a matrix of values that an op writes.
template <class M>
auto output_view(M& matrix) {
  const auto view = detail::dense_view(matrix);
  using T = std::remove_pointer_t<decltype(view.data())>;
  assert_output_type<T>();
  if constexpr (is_output_type<T>) {
    return view;
  } else {
    return MatrixView<float>();
  }
}

/// `matrix` itself by reference, or for an expression without memory, its value. Keep the result for as long as its
/// view is in use: a temporary lasts until the end of the statement, and a `const auto&` until the end of the block.
template <class M>
decltype(auto) evaluated(const M& matrix) {
  if constexpr (requires { MatrixAdapter<M>::evaluate(matrix); }) {
    return MatrixAdapter<M>::evaluate(matrix);
  } else {
    return matrix;
  }
}

/// The view of a matrix of values that an op reads. `matrix` must come from evaluated().
template <class M>
auto input_view(const M& matrix) {
  const auto view = detail::dense_view(matrix);
  using T = typename decltype(view)::value_type;
  assert_input_type<T>();
  if constexpr (Value<T>) {
    return MatrixView<const T>(view);
  } else {
    return MatrixView<const float>();
  }
}

template <class M>
concept Prepared = requires(const M& matrix) {
  matrix.operand().raw.scales.is_interleaved;
};

/// The view of a GEMM operand, quantized or not. `operand` must come from evaluated().
template <class M>
auto operand_view(const M& operand) {
  if constexpr (AnyQuantized<M>) {
    return detail::host_view(operand);
  } else if constexpr (Prepared<M>) {
    return operand.operand();
  } else {
    return detail::input_view(operand);
  }
}

/// The same for the left operand of a CPU GEMM.
template <class M>
auto left_operand_view(const M& operand) {
  static_assert(detail::holds<!Prepared<M>>, "mxq: a PreparedMatrix can only be the right operand");
  return detail::operand_view(operand);
}

}  // namespace mxq::detail::inline MXQ_ABI
