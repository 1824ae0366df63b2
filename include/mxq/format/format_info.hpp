// A format's traits as run-time values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "../base/config.hpp"
#include "format.hpp"
#include "scales/scale_search.hpp"

namespace mxq {

/// The description of a format. Take it from format_info<F> or from format_named(name).
struct FormatInfo {
  std::string_view name;
  double bits_per_value;
  std::size_t storage_bits;  ///< Of one code: 4, 6 or 8.
  float element_max;
  std::size_t block_rows;  ///< Either may be whole_axis.
  std::size_t block_cols;
  std::size_t padded_to;
  ScaleKind scale_kind;
  std::size_t scale_bytes;
  bool has_global_scale;
  bool takes_scale_rule;
  bool has_integer_elements;
  GlobalScale global_scale;

  [[nodiscard]] MXQ_MEMBER constexpr bool has_row_scales() const noexcept {
    return global_scale == GlobalScale::per_row;
  }
  /// How many global scales a matrix of `rows` rows has.
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t global_scale_count(std::size_t rows) const noexcept {
    return has_row_scales() ? rows : (has_global_scale ? 1 : 0);
  }
  [[nodiscard]] MXQ_MEMBER constexpr bool has_float_scales() const noexcept { return scale_bytes == sizeof(float); }
  [[nodiscard]] MXQ_MEMBER constexpr bool is_per_tensor() const noexcept {
    return block_rows == whole_axis && block_cols == whole_axis;
  }
  [[nodiscard]] MXQ_HOST_MEMBER constexpr bool takes_scale_search() const noexcept {
    return detail::can_search(scale_kind, block_rows, block_cols);
  }

  // The next three match the free functions of the same names.
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t row_bytes(std::size_t cols) const noexcept {
    return detail::packed_bytes(detail::round_up(cols, padded_to), storage_bits);
  }
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t scale_rows(std::size_t rows) const noexcept {
    return detail::block_count(rows, block_rows);
  }
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t scale_cols(std::size_t cols) const noexcept {
    return detail::block_count(cols, block_cols);
  }

  /// The bytes of a dense [rows, cols] matrix: elements, scales and any global scales.
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t size_in_bytes(std::size_t rows, std::size_t cols) const noexcept {
    return rows * row_bytes(cols) + scale_rows(rows) * scale_cols(cols) * scale_bytes +
           global_scale_count(rows) * sizeof(float);
  }
};

namespace detail::inline MXQ_ABI {

/// Builds the FormatInfo of F. Every op uses it, so this is where a format that the kernels cannot handle is refused.
template <class F>
constexpr FormatInfo describe() noexcept {
  using E = typename F::element_type;
  using Scale = typename PolicyOf<F>::Scale;
  static_assert(std::is_same_v<typename F::scale_type, Scale>, "mxq: a format's scale_type must be that of its kind");
  static_assert(sizeof(Scale) <= 2 || has_float_scales<F>, "mxq: a scale is one or two bytes, or a float");
  static_assert(AssertWholeBytes<E, F::block_cols>::holds);
  static_assert(F::padded_to == codes_per_group<E> || (F::padded_to == F::block_cols && F::block_cols != whole_axis),
                "mxq: rows are padded to whole blocks or to whole bytes");
  return {F::name,
          F::bits_per_value,
          storage_bits<E>,
          E::max,
          F::block_rows,
          F::block_cols,
          F::padded_to,
          F::scale_kind,
          sizeof(Scale),
          has_global_scale<F>,
          PolicyOf<F>::takes_rule,
          E::is_integer,
          F::global_scale};
}

}  // namespace detail::inline MXQ_ABI

template <Format F>
inline constexpr FormatInfo format_info = detail::describe<F>();

/// Takes the place of a format in a view or an owner whose format is a run-time value, as in DynamicView.
struct DynamicFormat {};

namespace detail {

/// The members of FormatInfo that views use, as constants of an empty type. With it, one view class handles both typed
/// and run-time formats, and with a typed format that class also works in CUDA device code.
template <class Given>
struct StaticFormatInfo {
  using F = CheckedFormat<Given>;

  static constexpr std::size_t storage_bits = mxq::storage_bits<typename F::element_type>;
  static constexpr std::size_t block_rows = F::block_rows, block_cols = F::block_cols, padded_to = F::padded_to;
  static constexpr bool has_global_scale = detail::has_global_scale<F>;

  MXQ_MEMBER static constexpr bool has_row_scales() noexcept { return detail::has_row_scales<F>; }
  MXQ_MEMBER static constexpr std::size_t row_bytes(std::size_t cols) noexcept { return mxq::row_bytes<F>(cols); }
  MXQ_MEMBER static constexpr std::size_t scale_rows(std::size_t rows) noexcept { return mxq::scale_rows<F>(rows); }
  MXQ_MEMBER static constexpr std::size_t scale_cols(std::size_t cols) noexcept { return mxq::scale_cols<F>(cols); }
  MXQ_HOST_MEMBER constexpr operator const FormatInfo&() const noexcept { return format_info<F>; }
};

/// How a view or an owner of format F stores its format and its scales.
template <class F>
struct FormatStorage {
  using Type = CheckedFormat<F>;
  using Info = StaticFormatInfo<F>;
  using Scale = typename CheckedFormat<F>::scale_type;

  MXQ_MEMBER static constexpr Info initial() noexcept { return {}; }
};

template <>
struct FormatStorage<DynamicFormat> {
  using Type = DynamicFormat;
  using Info = FormatInfo;
  using Scale = std::uint8_t;  ///< The first byte of each scale, whatever its type.

  MXQ_MEMBER static constexpr Info initial() noexcept {
    constexpr Info mxfp4 = format_info<MXFP4>;  // nvcc refuses a reference to the host's variable.
    return mxfp4;
  }
};

}  // namespace detail
}  // namespace mxq
