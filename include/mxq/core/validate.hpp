// The run-time checks of the ops, which the reference, the CPU code and the CUDA code share.
#pragma once

#include <cstddef>

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "arguments.hpp"
#include "option_queries.hpp"
#include "options.hpp"
#include "raw_quantized.hpp"
#include "validate_memory.hpp"
#include "validate_options.hpp"

namespace mxq::detail {

/// What a quantizing call writes: only the scales, only the elements, or both.
enum class Writes { both, scales, elements };

/// Whether the right operand of a GEMM is [N, K] (y = a * transpose(b)) or [K, N] (y = a * b).
enum class GemmLayout { nt, nn };

inline namespace MXQ_ABI {

inline bool is_same_memory(const RawMatrix& a, const RawMatrix& b) noexcept {
  return a.data == b.data && a.element_size == b.element_size && (a.rows <= 1 || a.row_stride == b.row_stride) &&
         (a.cols <= 1 || a.col_stride == b.col_stride);
}

/// Checks that the scales which `options` supply equal the scales stored in `matrix`, if the host can read those. A
/// stored 0 means "not chosen yet", so a call that writes the scale may replace it.
template <class Memory>
MXQ_COLD void check_scales_kept(const char* call, const RawQuantized& matrix,
                                const BasicQuantizeOptions<Memory>& options, Writes writes) {
  const auto require_kept = [&](float supplied, float stored, bool is_fixed) {
    const bool is_set_by_call = writes != Writes::elements || supplies_global_scale(options);
    const bool is_free = is_set_by_call && !is_fixed && bits_of(stored) == 0;
    require(
        is_free || bits_of(stored) == bits_of(supplied), call, ": the supplied scale is ", supplied, ", expected ",
        stored,
        writes == Writes::elements ? ", which the destination holds" : ", which values outside the destination use");
  };
  if (supplies_global_scale(options)) {
    const GlobalScales& global = matrix.global_scales;
    const bool is_fixed = global.stored == nullptr;
    if (!is_fixed && matrix.is_on_device) return;
    for (std::size_t row = 0; row < matrix.format.global_scale_count(matrix.elements.rows); ++row) {
      require_kept(supplied_global_scale(options), global.at(row), is_fixed);
    }
  } else if (!matrix.is_on_device) {
    for (std::size_t row = 0; row < matrix.scales.raw.rows; ++row) {
      for (std::size_t col = 0; col < matrix.scales.raw.cols; ++col) {
        require_kept(supplied_scale(options, row, col), *reinterpret_cast<float*>(matrix.scales.at(row, col)), false);
      }
    }
  }
}

/// Checks that writing `destination` changes nothing in the rest of its matrix. If only elements are written, it also
/// checks that the options do not ask for other scales than the stored ones.
template <OptionSet S, class Memory>
void check_sharing(const char* call, const RawQuantized& destination, const BasicQuantizeOptions<Memory>& options,
                   Writes writes) {
  const FormatInfo& format = destination.format;
  require(destination.sharing != Sharing::block, call, ": the destination is a slice of ", destination.cols,
          " columns that ends inside a block, expected a multiple of ", format.padded_to);
  if (writes == Writes::elements) {
    if (!supplies_scale(options)) return;
  } else if (destination.sharing == Sharing::nothing) {
    return;
  }
  require(supplies_scale(options), call, ": the destination shares a scale with values outside it, expected ",
          format.has_global_scale ? "global_scale" : "scale or scales",
          " in the options, or a call of quantize_with_scales_into");
  if constexpr (S == OptionSet::all) check_scales_kept(call, destination, options, writes);
}

/// The global scale that quantize_with_scales_into stores in a new matrix. A new matrix has a global scale of 0, under
/// which every value would decode to 0.
template <class Memory>
float first_global_scale(const BasicQuantizeOptions<Memory>& options) noexcept {
  return supplies_global_scale(options) ? supplied_global_scale(options) : 1.0F;
}

/// Replaces each stored global scale of 0 by first_global_scale. The matrix must be on the host.
template <class Memory>
void set_unchosen_global_scale(const RawQuantized& matrix, const BasicQuantizeOptions<Memory>& options) noexcept {
  for (std::size_t row = 0; row < matrix.stored_global_scales().rows; ++row) {
    float& stored = *matrix.global_scales.address(row);
    if (bits_of(stored) == 0) stored = first_global_scale(options);
  }
}

template <class Memory>
Argument importance_of(const BasicQuantizeOptions<Memory>& options) noexcept {
  return {"importance",
          detail::raw_matrix_of(options.importance.data(), 1, options.importance.size(), options.importance.size())};
}

template <OptionSet S = OptionSet::all, class Memory>
MXQ_NOINLINE void check_quantize(const char* call, const RawMatrix& source, const RawQuantized& destination,
                                 const BasicQuantizeOptions<Memory>& options, Writes writes) {
  require_same_shape(call, "the destination", destination.shape(), "the source", source.shape());
  const Argument values{"the source", source};
  const Argument elements{"the destination's elements()", destination.elements};
  const Argument scales{"the destination's scales()", destination.scales.memory()};
  require_readable(call, values);
  if (writes != Writes::scales) {
    require_writable(call, elements);
    require_apart(call, elements, values);
  }
  if (writes != Writes::elements) {
    require_writable(call, scales);
    require_apart(call, scales, values);
  }
  require_readable(call, scales);
  require_apart(call, scales, elements);
  if (destination.format.has_row_scales()) {
    const Argument global{"the destination's global_scales()", destination.stored_global_scales()};
    require_writable(call, global);
    require_apart(call, global, values);
    require_apart(call, global, elements);
    require_apart(call, global, scales);
  }
  if constexpr (S == OptionSet::all) {
    check_options(call, destination.format, options, source.shape());
    const Argument supplied{"options.scales", raw_matrix_of(options.scales)};
    require_apart(call, elements, supplied);
    if (!is_same_memory(scales.raw, supplied.raw)) require_apart(call, scales, supplied);
    if (is_set(raw_matrix_of(options.random_bits))) {
      require_apart(call, elements, {"random_bits", raw_matrix_of(options.random_bits)});
      require_apart(call, scales, {"random_bits", raw_matrix_of(options.random_bits)});
    }
    if (searches(options)) {
      require_apart(call, elements, importance_of(options));
      require_apart(call, scales, importance_of(options));
    }
  }
  check_sharing<S>(call, destination, options, writes);
}

/// Checks an input, quantized or not, of a call that writes `output`.
MXQ_NOINLINE inline void check_input(const char* call, const char* name, const Footprint& input,
                                     const Argument& output) {
  const Argument parts[] = {{name, input.values}, {name, input.scales}, {name, input.global_scales}};
  for (const Argument& part : parts) {
    require_readable(call, part);
    require_apart(call, output, part);
  }
}

MXQ_NOINLINE inline void check_dequantize(const char* call, const RawQuantized& source, const RawMatrix& destination) {
  require_same_shape(call, "the destination", destination.shape(), "the source", source.shape());
  const Argument values{"the destination", destination};
  require_writable(call, values);
  check_input(call, "the source", footprint_of(source), values);
}

/// The destination may be the source itself, but may not overlap it in any other way.
inline void check_in_place(const char* call, const RawMatrix& source, const RawMatrix& destination) {
  require_same_shape(call, "the destination", destination.shape(), "the source", source.shape());
  const Argument output{"the destination", destination};
  require_writable(call, output);
  if (!is_same_memory(destination, source)) check_input(call, "the source", footprint_of(source), output);
}

template <OptionSet S = OptionSet::all, class Memory>
void check_fake_quantize(const char* call, const FormatInfo& format, const RawMatrix& source,
                         const RawMatrix& destination, const BasicQuantizeOptions<Memory>& options) {
  check_in_place(call, source, destination);
  if constexpr (S == OptionSet::all) {
    const Argument output{"the destination", destination};
    check_options(call, format, options, source.shape());
    check_input(call, "options.scales", footprint_of(raw_matrix_of(options.scales)), output);
    require_apart(call, output, {"random_bits", raw_matrix_of(options.random_bits)});
    require_apart(call, output, importance_of(options));
  }
}

MXQ_NOINLINE inline void check_gemm_shapes(const char* call, GemmLayout layout, const Footprint& a, const Footprint& b,
                                           const RawMatrix& output) {
  const std::size_t k_size = a.shape.cols;
  const std::size_t n = layout == GemmLayout::nt ? b.shape.rows : b.shape.cols;
  require(k_size == (layout == GemmLayout::nt ? b.shape.cols : b.shape.rows), call, ": the right operand has shape ",
          b.shape, ", expected ", layout == GemmLayout::nt ? Shape2D{n, k_size} : Shape2D{k_size, n},
          " for a left operand of shape ", a.shape);
  require(output.rows == a.shape.rows && output.cols == n, call, ": the output has shape ", output.shape(),
          ", expected ", Shape2D{a.shape.rows, n}, " for operands of shapes ", a.shape, " and ", b.shape);
  const Argument values{"the output", output};
  require_writable(call, values);
  check_input(call, "the left operand", a, values);
  check_input(call, "the right operand", b, values);
}

inline void check_gemm(const char* call, GemmLayout layout, const Footprint& a, const Footprint& b,
                       const RawMatrix& output, const GemmOptions& options) {
  check_gemm_shapes(call, layout, a, b, output);
  if (options.bias.empty()) return;
  require_size(call, "bias", options.bias.size(), output.cols);
  require_apart(call, {"the output", output},
                {"bias", detail::raw_matrix_of(options.bias.data(), 1, output.cols, output.cols)});
}

}  // namespace MXQ_ABI
}  // namespace mxq::detail
