// Non-owning views of quantized matrices, whose format is a type or a run-time value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "../format/block.hpp"
#include "../format/named_formats.hpp"
#include "global_scales.hpp"
#include "slicing.hpp"
#include "view.hpp"

namespace mxq {

enum class ScaleLayout { plain, swizzled };

namespace detail {

struct Allocation;

/// This check is outside the view, so that the mutable and the const view together give only one error.
template <class F, bool IsSwizzled>
struct AssertScaleLayout {
  static_assert(!IsSwizzled || sizeof(typename FormatStorage<F>::Scale) == 1,
                "mxq: only byte scales (MX formats and NVFP4) can be swizzled");
  static constexpr bool holds = true;
};

}  // namespace detail

/// A non-owning view of the packed elements and the scales of a [rows, cols] matrix in format F. Blocks lie along the
/// rows. With `const F` the view is read-only. Use it through QuantizedView, SwizzledView and DynamicView.
///
/// If F is DynamicFormat, the constructors take the format as their first argument, and what is otherwise a
/// compile-time error throws std::invalid_argument.
template <class F, ScaleLayout Layout, class Memory = Host>
class BasicQuantizedView {
  template <class T>
  using MaybeConst = std::conditional_t<std::is_const_v<F>, const T, T>;
  using Traits = detail::FormatStorage<std::remove_const_t<F>>;
  using Info = typename Traits::Info;
  static constexpr bool is_dynamic = std::is_same_v<const F, const DynamicFormat>;
  static constexpr bool is_plain = Layout == ScaleLayout::plain;
  static_assert(detail::AssertScaleLayout<std::remove_const_t<F>, !is_plain>::holds);

  template <class Scale>
  using ScalesOf = std::conditional_t<is_plain, MatrixView<MaybeConst<Scale>, Memory>,
                                      SwizzledScales<MaybeConst<std::uint8_t>, Memory>>;

 public:
  using format_type = typename Traits::Type;
  using memory_type = Memory;
  using Elements = MatrixView<MaybeConst<std::uint8_t>, Memory>;
  using Scales = ScalesOf<typename Traits::Scale>;
  using GlobalScales = MatrixView<MaybeConst<float>, Memory>;
  static constexpr ScaleLayout scale_layout = Layout;
  static constexpr bool is_writable = !std::is_const_v<F>;

  /// A view of an empty matrix. A DynamicView starts with the format MXFP4.
  MXQ_MEMBER constexpr BasicQuantizedView()
      : BasicQuantizedView(Traits::initial(), Elements(), no_scales(), 0, {}, Sharing::nothing) {}

  /// Throws std::invalid_argument unless `elements` is [rows, row_bytes<F>(cols)] and `scales` is
  /// [scale_rows<F>(rows), scale_cols<F>(cols)].
  MXQ_MEMBER constexpr BasicQuantizedView(Elements elements, Scales scales, std::size_t cols) requires(!is_dynamic)
      : BasicQuantizedView(Info{}, elements, scales, cols, {}, Sharing::nothing) {
    check<Scales, Given::nothing>();
  }

  /// For a format with a global scale, which is at `global_scale`, where quantize_into stores it.
  MXQ_MEMBER constexpr BasicQuantizedView(Elements elements, Scales scales, std::size_t cols,
                                          MaybeConst<float>* global_scale) requires(!is_dynamic)
      : BasicQuantizedView(Info{}, elements, scales, cols, {const_cast<float*>(global_scale)}, Sharing::nothing) {
    check<Scales, Given::address>();
  }

  /// The same with a view of the global scales: [rows, 1] with GlobalScale::per_row, and otherwise [1, 1].
  MXQ_MEMBER constexpr BasicQuantizedView(Elements elements, Scales scales, std::size_t cols,
                                          GlobalScales global_scales) requires(!is_dynamic)
      : BasicQuantizedView(Info{}, elements, scales, cols, erased(Info{}, global_scales), Sharing::nothing) {
    check<Scales, Given::address>({global_scales.rows(), global_scales.cols()});
  }

  /// With a fixed global scale for all rows. quantize_into must then be given the same value in its options.
  MXQ_MEMBER constexpr BasicQuantizedView(Elements elements, Scales scales, std::size_t cols,
                                          float global_scale) requires(!is_dynamic)
      : BasicQuantizedView(Info{}, elements, scales, cols, {nullptr, global_scale}, Sharing::scale) {
    check<Scales, Given::value>();
  }

  // The same four constructors for a run-time format. `scales` is a view of floats if the format has_float_scales(),
  // and of bytes otherwise.

  template <class TypedScales>
  MXQ_HOST_MEMBER BasicQuantizedView(const FormatInfo& format, Elements elements, TypedScales scales, std::size_t cols)
      : BasicQuantizedView(format, elements, first_bytes(scales), cols, {}, Sharing::nothing) {
    check<TypedScales, Given::nothing>();
  }

  template <class TypedScales>
  MXQ_HOST_MEMBER BasicQuantizedView(const FormatInfo& format, Elements elements, TypedScales scales, std::size_t cols,
                                     MaybeConst<float>* global_scale)
      : BasicQuantizedView(format, elements, first_bytes(scales), cols, {const_cast<float*>(global_scale)},
                           Sharing::nothing) {
    check<TypedScales, Given::address>();
  }

  template <class TypedScales>
  MXQ_HOST_MEMBER BasicQuantizedView(const FormatInfo& format, Elements elements, TypedScales scales, std::size_t cols,
                                     GlobalScales global_scales)
      : BasicQuantizedView(format, elements, first_bytes(scales), cols, erased(format, global_scales),
                           Sharing::nothing) {
    check<TypedScales, Given::address>({global_scales.rows(), global_scales.cols()});
  }

  template <class TypedScales>
  MXQ_HOST_MEMBER BasicQuantizedView(const FormatInfo& format, Elements elements, TypedScales scales, std::size_t cols,
                                     float global_scale)
      : BasicQuantizedView(format, elements, first_bytes(scales), cols, {nullptr, global_scale}, Sharing::scale) {
    check<TypedScales, Given::value>();
  }

  /// From a mutable view to a const one.
  template <class Mutable, std::enable_if_t<std::is_same_v<const Mutable, F>, int> = 0>
  MXQ_MEMBER constexpr BasicQuantizedView(const BasicQuantizedView<Mutable, Layout, Memory>& other) noexcept
      : BasicQuantizedView(other.format_, other.elements_, other.scales_, other.cols_, other.global_, other.sharing_) {}

  /// From a typed view to a dynamic one.
  template <class Typed,
            std::enable_if_t<is_dynamic && Format<Typed> && !(is_writable && std::is_const_v<Typed>), bool> = true>
  MXQ_HOST_MEMBER BasicQuantizedView(const BasicQuantizedView<Typed, Layout, Memory>& typed) noexcept
      : BasicQuantizedView(typed.format(), typed.elements_, first_bytes(typed.scales_), typed.cols_, typed.global_,
                           typed.sharing_) {}

  [[nodiscard]] MXQ_HOST_MEMBER constexpr const FormatInfo& format() const& noexcept { return format_; }
  [[nodiscard]] MXQ_HOST_MEMBER constexpr FormatInfo format() const&& noexcept { return format_; }

  /// The view with its format as a type. Throws std::invalid_argument unless G is the format.
  template <class G>
  [[nodiscard]] MXQ_HOST_MEMBER BasicQuantizedView<MaybeConst<G>, Layout, Memory> as() const {
    using Typed = detail::FormatStorage<std::remove_const_t<G>>;
    const FormatInfo wanted = Typed::initial();
    detail::require(detail::is_same_format(format_, wanted), "DynamicView: the format is ", format().name,
                    ", but was viewed as ", wanted.name);
    return {Typed::initial(), elements_, scales<typename Typed::Scale>(), cols_, global_, sharing_};
  }

  [[nodiscard]] MXQ_MEMBER constexpr std::size_t rows() const noexcept { return elements_.rows(); }
  /// The true width, without padding.
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t cols() const noexcept { return cols_; }
  [[nodiscard]] MXQ_MEMBER constexpr Elements elements() const noexcept { return elements_; }
  [[nodiscard]] MXQ_MEMBER constexpr Sharing sharing() const noexcept { return sharing_; }
  [[nodiscard]] MXQ_MEMBER constexpr BasicQuantizedView view() const noexcept { return *this; }

  /// For a run-time format, throws std::invalid_argument unless `Scale` is the format's scale type: float if it
  /// has_float_scales(), and a byte otherwise.
  template <class Scale = typename Traits::Scale>
  [[nodiscard]] MXQ_MEMBER constexpr ScalesOf<Scale> scales() const noexcept(!is_dynamic) {
    if constexpr (is_dynamic) require_scale_type<Scale>();
    if constexpr (is_dynamic && is_plain) {
      constexpr std::ptrdiff_t size = sizeof(Scale);
      return {reinterpret_cast<MaybeConst<Scale>*>(scales_.data()), scales_.rows(), scales_.cols(),
              scales_.row_stride() / size, scales_.col_stride() / size};
    } else {
      return scales_;
    }
  }

  /// The global scale of the matrix; 1 if the format has none. Throws std::invalid_argument if the view has several
  /// rows that each have a global scale of their own.
  [[nodiscard]] MXQ_MEMBER constexpr float global_scale() const {
    detail::require(global_.is_uniform() || rows() == 1,
                    "global_scale: each row has a global scale of its own, expected global_scale(row)");
    return global_.at(0);
  }

  /// The global scale that applies to `row`, in any format. Unchecked.
  [[nodiscard]] MXQ_MEMBER constexpr float global_scale(std::size_t row) const noexcept { return global_.at(row); }

  /// The stored global scales: [rows, 1] or [1, 1]. It is empty if the global scale is fixed, or if there is none.
  [[nodiscard]] MXQ_MEMBER constexpr GlobalScales global_scales() const noexcept {
    return {global_.stored, global_.stored == nullptr ? 0 : (format_.has_row_scales() ? rows() : 1), 1, global_.stride};
  }

  /// Where the first global scale is stored, or null if it is fixed.
  [[nodiscard]] MXQ_MEMBER constexpr MaybeConst<float>* global_scale_data() const noexcept { return global_.stored; }

  /// The unpacked code at (row, col), unchecked.
  [[nodiscard]] MXQ_MEMBER constexpr std::uint8_t code(std::size_t row, std::size_t col) const noexcept {
    return detail::read_code(&elements_(row, 0), elements_.col_stride(), col, format_.storage_bits);
  }

  /// Replaces the code at (row, col), unchecked. Adjacent packed codes share a byte, so two threads must not set them
  /// at the same time.
  MXQ_MEMBER constexpr void set_code(std::size_t row, std::size_t col, std::uint8_t code) const noexcept {
    static_assert(is_writable, "mxq: the destination is read-only");
    if constexpr (is_writable) {
      detail::write_code(&elements_(row, 0), elements_.col_stride(), col, format_.storage_bits, code);
    }
  }

  /// A copy of block `index` of `row`, without any global scale. Codes past the end of the row are 0. Throws
  /// std::invalid_argument if there is no such block. For a run-time format, call as<F>() first.
  template <class G = format_type>
  [[nodiscard]] MXQ_MEMBER constexpr Block<G> block(std::size_t row, std::size_t index) const {
    const std::size_t count = values_in_block("block", row, index);
    Block<G> result{};
    result.scale = scales_(row, index);
    for (std::size_t i = 0; i < count; ++i) result.set_code(i, code(row, index * G::block_cols + i));
    return result;
  }

  /// Replaces that block's scale and codes, as far as the row goes. It also throws if values outside the view share the
  /// block.
  MXQ_MEMBER constexpr void set_block(std::size_t row, std::size_t index, const Block<format_type>& block) const {
    const std::size_t count = values_in_block("set_block", row, index);
    const bool may_be_cut = sharing_ == Sharing::block || (sharing_ == Sharing::scale && !format_.has_global_scale);
    detail::require(count == format_.block_cols || !may_be_cut,
                    "set_block: the view is a slice that ends inside this block, expected a whole block");
    for (std::size_t i = 0; i < count; ++i) set_code(row, index * format_.block_cols + i, block.code(i));
    if constexpr (is_writable) scales_(row, index) = block.scale;
  }

  /// Rows [first, first + count). Throws std::invalid_argument unless they exist, and either start a tile or are a
  /// single row.
  [[nodiscard]] MXQ_MEMBER constexpr BasicQuantizedView slice_rows(std::size_t first, std::size_t count) const {
    static_assert(is_plain, "mxq: swizzled scales cannot be sliced");
    BasicQuantizedView slice = *this;
    if constexpr (is_plain) {
      const auto cut =
          detail::slice_scale_rows(detail::SlicedAxis{rows(), format_.block_rows,
                                                      format_.has_global_scale && !format_.has_row_scales(), sharing_},
                                   first, count);
      slice.elements_ = elements_.slice_rows(first, count);
      slice.scales_ = scales_.slice_rows(cut.first, cut.count);
      if (count != 0) slice.global_ = global_.from(first);
      slice.sharing_ = cut.sharing;
    }
    return slice;
  }

  /// Columns [first, first + count). Throws std::invalid_argument unless they exist and `first` starts a block.
  [[nodiscard]] MXQ_MEMBER constexpr BasicQuantizedView slice_cols(std::size_t first, std::size_t count) const {
    static_assert(is_plain, "mxq: swizzled scales cannot be sliced");
    BasicQuantizedView slice = *this;
    if constexpr (is_plain) {
      const auto cut =
          detail::slice_scale_cols(detail::SlicedAxis{cols_, format_.block_cols, format_.has_global_scale, sharing_},
                                   format_.padded_to, first, count);
      slice.elements_ = elements_.slice_cols(format_.row_bytes(first), format_.row_bytes(count));
      slice.scales_ = scales_.slice_cols(cut.first, cut.count);
      slice.cols_ = count;
      slice.sharing_ = cut.sharing;
    }
    return slice;
  }

 private:
  template <class, ScaleLayout, class>
  friend class BasicQuantizedView;
  friend detail::Allocation;

  /// How a constructor was given the global scale.
  enum class Given { nothing, address, value };

  /// Checks nothing.
  MXQ_MEMBER constexpr BasicQuantizedView(const Info& format, Elements elements, Scales scales, std::size_t cols,
                                          detail::GlobalScales global, Sharing sharing) noexcept
      : elements_(elements), scales_(scales), cols_(cols), global_(global), sharing_(sharing), format_(format) {}

  MXQ_MEMBER static constexpr detail::GlobalScales erased(const Info& format, GlobalScales scales) noexcept {
    if (scales.empty()) return {};
    return {const_cast<float*>(scales.data()), 1.0F, format.has_row_scales() ? scales.row_stride() : 0};
  }

  [[nodiscard]] MXQ_MEMBER constexpr std::size_t values_in_block(const char* call, std::size_t row,
                                                                 std::size_t index) const {
    detail::require(row < rows() && index < scales_.cols(), call, ": the block is ", detail::Shape2D{row, index},
                    ", expected one within ", detail::Shape2D{rows(), scales_.cols()});
    return detail::smaller(std::size_t{format_.block_cols}, cols_ - index * format_.block_cols);
  }

  template <class GivenScales, Given G>
  MXQ_MEMBER constexpr void check(detail::Shape2D global_shape = {1, 1}) const {
    const char* const call = is_dynamic ? "DynamicView" : "QuantizedView";
    if constexpr (is_dynamic) require_scale_type<typename GivenScales::value_type>();
    detail::checked_area(call, rows(), cols_);
    detail::require_shape(call, "elements", {rows(), elements_.cols()}, {rows(), format_.row_bytes(cols_)});
    detail::require_shape(call, "scales", {scales_.rows(), scales_.cols()},
                          {format_.scale_rows(rows()), format_.scale_cols(cols_)});
    if constexpr (!is_dynamic) {
      static_assert(G != Given::nothing || !Info::has_global_scale,
                    "mxq: a view of this format takes the global scale as its fourth argument");
      static_assert(G == Given::nothing || Info::has_global_scale, "mxq: this format has no global scale");
    } else if constexpr (G == Given::nothing) {
      detail::require(!format_.has_global_scale, call, ": a view of ", format_.name,
                      " takes the global scale as its fifth argument");
    } else {
      detail::require(format_.has_global_scale, call, ": a global scale is given, but ", format_.name, " has none");
    }
    if constexpr (G != Given::address) return;
    detail::require_shape(call, "the global scale", global_shape, {format_.has_row_scales() ? rows() : 1, 1});
    detail::require(global_.stored != nullptr || global_shape.rows == 0, call,
                    ": global_scale is null, expected the address of a float");
  }

  template <class Scale>
  MXQ_MEMBER constexpr void require_scale_type() const {
    detail::require(
        sizeof(Scale) == format_.scale_bytes && std::is_same_v<const Scale, const float> == format_.has_float_scales(),
        "DynamicView: the scales have the wrong type; those of ", format_.name, " are ",
        format_.has_float_scales() ? "floats" : "integers", " of ", 8 * format_.scale_bytes, " bits");
  }

  /// Converts a view of scales of any type to the form that a dynamic view stores: a view of each scale's first byte.
  template <class GivenScales>
  MXQ_HOST_MEMBER static Scales first_bytes(GivenScales scales) noexcept {
    if constexpr (is_plain) {
      static_assert(std::is_same_v<typename GivenScales::memory_type, Memory>,
                    "mxq: the scales and the elements must both be on the host, or both on a device");
      constexpr std::ptrdiff_t size = sizeof(*scales.data());
      return {reinterpret_cast<MaybeConst<std::uint8_t>*>(scales.data()), scales.rows(), scales.cols(),
              scales.row_stride() * size, scales.col_stride() * size};
    } else {
      return scales;
    }
  }

  /// The scales of an empty matrix. Even that has one scale for a whole axis. Here it has no memory, which the ops
  /// allow.
  MXQ_MEMBER static constexpr Scales no_scales() {
    const std::size_t rows = Traits::initial().scale_rows(0);
    const std::size_t cols = Traits::initial().scale_cols(0);
    if constexpr (is_plain) {
      return {nullptr, rows, cols, 0, 0};
    } else {
      return {nullptr, mxq::swizzled_size(rows, cols), rows, cols};
    }
  }

  Elements elements_;
  Scales scales_;
  std::size_t cols_;
  detail::GlobalScales global_;
  Sharing sharing_;
  Info format_;
};

/// A quantized matrix whose scales are an ordinary strided matrix, not swizzled.
template <class F, class Memory = Host>
using QuantizedView = BasicQuantizedView<F, ScaleLayout::plain, Memory>;

/// A quantized matrix whose scales are in the 128x4 layout.
template <class F, class Memory = Host>
using SwizzledView = BasicQuantizedView<F, ScaleLayout::swizzled, Memory>;

/// A quantized matrix whose format is a run-time value. It is read-only if `Byte` is const.
template <class Byte, ScaleLayout Layout = ScaleLayout::plain, class Memory = Host>
using BasicDynamicView =
    BasicQuantizedView<std::conditional_t<std::is_const_v<Byte>, const DynamicFormat, DynamicFormat>, Layout, Memory>;

using DynamicView = BasicDynamicView<std::uint8_t>;
using ConstDynamicView = BasicDynamicView<const std::uint8_t>;

/// A view or an owner of a quantized matrix, whose format is a type or a run-time value. Both have view().
template <class Q>
concept AnyQuantized = requires(Q& matrix) {
  typename std::remove_cvref_t<Q>::format_type;
  matrix.view();
};

/// The format of a view or an owner; DynamicFormat if it is a run-time value.
template <AnyQuantized Q>
using format_of = typename std::remove_cvref_t<Q>::format_type;

/// A view or an owner whose format is a type.
template <class Q>
concept Quantized = AnyQuantized<Q> && Format<format_of<Q>>;

/// A view or an owner whose format is a run-time value.
template <class Q>
concept Dynamic = AnyQuantized<Q> && std::is_same_v<format_of<Q>, DynamicFormat>;

namespace detail::inline MXQ_ABI {

/// Returns `use(typed)`, where `typed` is `view` with its format as a type. For a dynamic view, that compiles `use` for
/// every named format, and throws std::invalid_argument for any other format.
template <class View, class Use>
decltype(auto) visit_format_of([[maybe_unused]] const char* call, const View& view, const Use& use) {
  if constexpr (Dynamic<View>) {
    using Result = decltype(use(view.template as<MXFP4>()));
    return detail::visit_described(call, view.format(), [&]<class F>(F /*format*/) -> Result {
      if constexpr (View::scale_layout == ScaleLayout::plain || has_byte_scales<F>) {
        return use(view.template as<F>());
      } else {
        fail_unknown_format(call, F::name);  // Not reached: no constructor makes such a view.
      }
    });
  } else {
    return use(view);
  }
}

}  // namespace detail::inline MXQ_ABI
}  // namespace mxq
