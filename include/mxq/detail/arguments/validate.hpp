// The argument checks of quantize and dequantize, shared by the reference, the CPU kernels and the CUDA kernels.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../../half.hpp"
#include "../../options.hpp"
#include "../../quantized_view.hpp"
#include "../base/check.hpp"
#include "../base/config.hpp"
#include "grid.hpp"

namespace mxq::detail::inline MXQ_ABI {

template <class Matrix>
constexpr Shape shape_of(const Matrix& matrix) noexcept {
  return {matrix.rows(), matrix.cols()};
}

template <class T>
constexpr void assert_input_type() noexcept {
  static_assert(Value<T>, "mxq: values must be float, double, Float16 or BFloat16");
}

template <class T>
constexpr void assert_output_type() noexcept {
  assert_input_type<T>();
  static_assert(!std::is_const_v<T>, "mxq: the output is a view of const values");
}

/// The view of a host owner or view.
template <class Q>
auto host_view(Q& matrix) {
  static_assert(std::is_same_v<typename std::remove_cvref_t<Q>::memory_type, Host>,
                "mxq: this matrix is in device memory; use the call in mxq::cuda");
  return matrix.view();
}

inline bool is_valid_scale(float scale) noexcept { return bits_of(scale) != 0 && bits_of(scale) < infinity_bits; }

template <class Memory>
bool has_scales(const BasicQuantizeOptions<Memory>& options) noexcept {
  return options.scales.data() != nullptr || options.scales.rows() != 0 || options.scales.cols() != 0;
}

/// Whether the caller, and not amax, decides the format's float scales.
template <class Memory>
bool supplies_scale(const BasicQuantizeOptions<Memory>& options) noexcept {
  return options.scale.has_value() || options.global_scale.has_value() || detail::has_scales(options);
}

/// The supplied scale of block (row, col) of a float-scaled format.
inline float supplied_scale(const QuantizeOptions& options, std::size_t row, std::size_t col) noexcept {
  return options.scale.has_value() ? *options.scale : options.scales(row, col);
}

/// Checks that format F can use `options` on a matrix of `shape`. Values in device memory are not looked at.
template <Format F, class Memory>
void check_options(const char* call, const BasicQuantizeOptions<Memory>& options, Shape shape) {
  const auto rule = static_cast<int>(options.scale_rule);
  require(rule >= 0 && rule <= static_cast<int>(ScaleRule::rceil), call, ": scale_rule is ", rule,
          ", expected floor, ceil, even or rceil");
  const auto refuse = [call](bool is_set, const char* option, const char* users) {
    require(!is_set, call, ": ", option, " is set, but ", F::name, " cannot use it; expected it only with ", users);
  };
  if constexpr (F::scale_kind != ScaleKind::e8m0) refuse(rule != 0, "scale_rule", "MX formats");

  if constexpr (F::scale_kind != ScaleKind::e4m3) {
    refuse(options.global_scale.has_value(), "global_scale", "nvfp4");
  } else if (options.global_scale.has_value()) {
    require(is_valid_scale(*options.global_scale) && bits_of(*options.global_scale) >= bits_of(min_global_scale), call,
            ": global_scale is ", *options.global_scale, ", expected a finite value of at least 2^-120");
  }

  if constexpr (F::scale_kind != ScaleKind::float32) {
    refuse(options.scale.has_value(), "scale", "float-scaled formats");
    refuse(detail::has_scales(options), "scales", "float-scaled formats");
  } else if (options.scale.has_value()) {
    require(!detail::has_scales(options), call, ": scale and scales are both set, expected at most one");
    require(is_valid_scale(*options.scale), call, ": scale is ", *options.scale, ", expected a finite positive value");
  } else if (detail::has_scales(options)) {
    require_shape(call, "scales", detail::shape_of(options.scales),
                  {mxq::scale_rows<F>(shape.rows), mxq::scale_cols<F>(shape.cols)});
    require_readable(call, {"scales", detail::grid_of(options.scales)});
    for (std::size_t row = 0; std::is_same_v<Memory, Host> && row < options.scales.rows(); ++row) {
      for (std::size_t col = 0; col < options.scales.cols(); ++col) {
        require(is_valid_scale(options.scales(row, col)), call, ": scales(", row, ", ", col, ") is ",
                options.scales(row, col), ", expected a finite positive value");
      }
    }
  }
}

inline bool is_same_grid(const Grid& a, const Grid& b) noexcept {
  return a.data == b.data && a.item == b.item && (a.rows <= 1 || a.row_stride == b.row_stride) &&
         (a.cols <= 1 || a.col_stride == b.col_stride);
}

/// Checks that writing `destination` leaves the rest of its matrix as it is. A stored scale of 0 is not in use yet.
template <class View, class Memory>
void check_sharing(const char* call, const View& destination, const BasicQuantizeOptions<Memory>& options) {
  using F = typename View::format_type;
  if (destination.sharing() == Sharing::nothing) return;
  require(destination.sharing() != Sharing::block, call, ": the destination is a slice of ", destination.cols(),
          " columns that ends inside a block, expected a multiple of ", F::padded_to);
  require(detail::supplies_scale(options), call, ": the destination shares a scale with values outside it, expected ",
          F::scale_kind == ScaleKind::e4m3 ? "global_scale" : "scale or scales", " in the options");
  const auto require_kept = [call](float supplied, float stored, bool can_be_set) {
    require(bits_of(stored) == bits_of(supplied) || (can_be_set && bits_of(stored) == 0), call,
            ": the supplied scale is ", supplied, ", expected ", stored, ", which values outside the destination use");
  };
  if constexpr (F::scale_kind == ScaleKind::e4m3) {
    const bool is_fixed = destination.global_scale_data() == nullptr;
    if (is_fixed || std::is_same_v<Memory, Host>) {
      require_kept(*options.global_scale, destination.global_scale(), !is_fixed);
    }
  } else if constexpr (F::scale_kind == ScaleKind::float32 && std::is_same_v<Memory, Host>) {
    for (std::size_t row = 0; row < destination.scales().rows(); ++row) {
      for (std::size_t col = 0; col < destination.scales().cols(); ++col) {
        require_kept(supplied_scale(options, row, col), destination.scales()(row, col), true);
      }
    }
  }
}

template <class T, class View, class Memory>
void check_quantize(const char* call, MatrixView<T, Memory> source, const View& destination,
                    const BasicQuantizeOptions<Memory>& options) {
  assert_input_type<T>();
  static_assert(View::is_writable, "mxq: the destination is read-only");
  require_shape(call, "the destination", detail::shape_of(destination), detail::shape_of(source));
  const Argument values{"the source", detail::grid_of(source)};
  const Argument elements{"the destination's elements()", detail::grid_of(destination.elements())};
  const Argument scales{"the destination's scales()", detail::grid_of(destination.scales())};
  require_readable(call, values);
  require_writable(call, elements);
  require_writable(call, scales);
  require_apart(call, elements, values);
  require_apart(call, scales, values);
  require_apart(call, scales, elements);
  detail::check_options<typename View::format_type>(call, options, detail::shape_of(source));
  const Argument supplied{"options.scales", detail::grid_of(options.scales)};
  require_apart(call, elements, supplied);
  if (!is_same_grid(scales.grid, supplied.grid)) require_apart(call, scales, supplied);
  detail::check_sharing(call, destination, options);
}

/// Checks an input, quantized or not, of a call that writes `output`.
template <class Matrix>
void check_input(const char* call, const char* name, const Matrix& input, const Argument& output) {
  if constexpr (Quantized<Matrix>) {
    detail::check_input(call, name, input.elements(), output);
    detail::check_input(call, name, input.scales(), output);
  } else {
    const Argument argument{name, detail::grid_of(input)};
    require_readable(call, argument);
    require_apart(call, output, argument);
  }
}

template <class View, class T, class Memory>
void check_dequantize(const char* call, const View& source, MatrixView<T, Memory> destination) {
  assert_output_type<T>();
  require_shape(call, "the destination", detail::shape_of(destination), detail::shape_of(source));
  const Argument values{"the destination", detail::grid_of(destination)};
  require_writable(call, values);
  detail::check_input(call, "the source", source, values);
}

/// The destination may be the source itself, but may not overlap it in any other way.
template <Format F, class In, class Out, class Memory>
void check_fake_quantize(const char* call, MatrixView<In, Memory> source, MatrixView<Out, Memory> destination,
                         const BasicQuantizeOptions<Memory>& options) {
  assert_input_type<In>();
  assert_output_type<Out>();
  require_shape(call, "the destination", detail::shape_of(destination), detail::shape_of(source));
  const Argument output{"the destination", detail::grid_of(destination)};
  require_writable(call, output);
  if (!is_same_grid(output.grid, detail::grid_of(source))) detail::check_input(call, "the source", source, output);
  detail::check_options<F>(call, options, detail::shape_of(source));
  detail::check_input(call, "options.scales", options.scales, output);
}

/// Whether the right operand of a product is [N, K] (y = a * transpose(b)) or [K, N] (y = a * b).
enum class Product { nt, nn };

template <class A, class B, class T, class Memory>
void check_product_shapes(const char* call, Product product, const A& a, const B& b, MatrixView<T, Memory> output) {
  assert_output_type<T>();
  const std::size_t n = product == Product::nt ? b.rows() : b.cols();
  require_shape(call, "the right operand", detail::shape_of(b),
                product == Product::nt ? Shape{n, a.cols()} : Shape{a.cols(), n});
  require_shape(call, "the output", detail::shape_of(output), {a.rows(), n});
  const Argument values{"the output", detail::grid_of(output)};
  require_writable(call, values);
  detail::check_input(call, "the left operand", a, values);
  detail::check_input(call, "the right operand", b, values);
}

template <class A, class B, class T>
void check_product(const char* call, Product product, const A& a, const B& b, MatrixView<T> output,
                   const GemmOptions& options) {
  detail::check_product_shapes(call, product, a, b, output);
  if (options.bias.empty()) return;
  require_size(call, "bias", options.bias.size(), output.cols());
  require_apart(call, {"the output", detail::grid_of(output)},
                {"bias", detail::grid_of(options.bias.data(), 1, output.cols(), output.cols())});
}

/// An operand of a product as a view: of values, or of a quantized matrix.
template <class Operand>
auto operand_view(const Operand& operand) {
  if constexpr (Quantized<Operand>) {
    return detail::host_view(operand);
  } else {
    assert_input_type<typename Operand::value_type>();
    return MatrixView<const typename Operand::value_type>(operand);
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
