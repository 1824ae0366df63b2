// The verbs on formats that are chosen at run time. Each does what the one with types does, and gives the same bytes.
//
// A verb that is called compiles the kernels of all named formats. Link the CMake target mxq::dynamic to compile them
// once for a project, and not in every file.
#pragma once

#include <type_traits>

#include "context.hpp"
#include "detail/dynamic/entry_points.hpp"
#include "dynamic_matrix.hpp"
#include "dynamic_view.hpp"
#include "error_stats.hpp"
#include "gemm_scratch.hpp"
#include "named_formats.hpp"
#include "options.hpp"

#ifndef MXQ_DYNAMIC_COMPILED
#include "detail/dynamic/definitions.hpp"
#endif

namespace mxq {
namespace detail::inline MXQ_ABI {

template <class Q>
DynamicView writable_dynamic_view(Q& matrix) {
  assert_writable<decltype(matrix.view())>();
  if constexpr (decltype(matrix.view())::is_writable) {
    return matrix.view();
  } else {
    return {};
  }
}

template <class Q>
ConstDynamicView dynamic_operand(const Q& matrix) {
  constexpr bool is_convertible = requires { ConstDynamicView(matrix.view()); };
  static_assert(is_convertible,
                "mxq: beside a dynamic matrix, an operand must be in host memory, and the right one "
                "quantized; scales must not be swizzled");
  if constexpr (is_convertible) {
    return matrix.view();
  } else {
    return {};
  }
}

template <class Multiply, class A, class B, class T>
void multiply_any(Multiply multiply, const A& a, const B& b, MatrixView<T> y, const GemmOptions& options,
                  const Context& context) {
  if constexpr (Dynamic<A> || Quantized<A>) {
    const ConstDynamicView left = detail::dynamic_operand(a);
    multiply({{}, &left}, detail::dynamic_operand(b), detail::any_output(y), options, context);
  } else {
    multiply({detail::any_input(detail::operand_view(a)), nullptr}, detail::dynamic_operand(b), detail::any_output(y),
             options, context);
  }
}

}  // namespace detail::inline MXQ_ABI

// They take the named formats and PerTile<Int8, 1, 32>, and throw std::invalid_argument for any other.
inline namespace MXQ_ABI {

template <class T, Dynamic Q>
void quantize_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {},
                   const Context& context = {}) {
  detail::EntryPoints<>::quantize_into(detail::any_input(source), detail::writable_dynamic_view(destination), options,
                                       context);
}

template <class T, Dynamic Q>
void choose_scales_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {},
                        const Context& context = {}) {
  detail::EntryPoints<>::choose_scales_into(detail::any_input(source), detail::writable_dynamic_view(destination),
                                            options, context);
}

template <class T, Dynamic Q>
void quantize_with_scales_into(MatrixView<T> source, Q&& destination, const QuantizeOptions& options = {},
                               const Context& context = {}) {
  detail::EntryPoints<>::quantize_with_scales_into(detail::any_input(source),
                                                   detail::writable_dynamic_view(destination), options, context);
}

template <class T>
[[nodiscard]] DynamicMatrix quantize(MatrixView<T> source, const FormatInfo& format,
                                     const QuantizeOptions& options = {}, const Context& context = {}) {
  DynamicMatrix result(detail::Uninitialized{}, format, source.rows(), source.cols());
  mxq::quantize_into(source, result, options, context);
  return result;
}

template <Dynamic Q, class T>
void dequantize(const Q& source, MatrixView<T> destination, NoOptions /*options*/ = {}, const Context& context = {}) {
  detail::EntryPoints<>::dequantize(source.view(), detail::any_output(destination), context);
}

template <class In, class Out>
void fake_quantize(MatrixView<In> source, MatrixView<Out> destination, const FormatInfo& format,
                   const QuantizeOptions& options = {}, const Context& context = {}) {
  detail::EntryPoints<>::fake_quantize(detail::any_input(source), detail::any_output(destination), format, options,
                                       context);
}

template <class T, Dynamic Q>
[[nodiscard]] ErrorStats error_stats(MatrixView<T> original, const Q& quantized, NoOptions /*options*/ = {},
                                     const Context& context = {}) {
  return detail::EntryPoints<>::error_stats(detail::any_input(original), quantized.view(), context);
}

/// Either operand is dynamic. `a` may also be a MatrixView, and either may be quantized with a type.
template <class A, class B, class T>
requires Dynamic<A> || Dynamic<B>
void gemm_nt(const A& a, const B& b, MatrixView<T> y, const GemmOptions& options = {}, const Context& context = {}) {
  detail::multiply_any(&detail::EntryPoints<>::gemm_nt, a, b, y, options, context);
}

template <class A, class B, class T>
requires Dynamic<A> || Dynamic<B>
void gemm_nn(const A& a, const B& b, MatrixView<T> y, const GemmOptions& options = {}, const Context& context = {}) {
  detail::multiply_any(&detail::EntryPoints<>::gemm_nn, a, b, y, options, context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
