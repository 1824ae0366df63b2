// Quantized matrices that own their memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../base/config.hpp"
#include "../format/format.hpp"
#include "allocation.hpp"
#include "quantized_view.hpp"

namespace mxq {

/// Owns a quantized [rows, cols] matrix. A const matrix gives read-only views. Views stay valid when the matrix is
/// moved, and a moved-from matrix is empty. Use it through QuantizedMatrix, SwizzledMatrix and DynamicMatrix.
template <class F, ScaleLayout Layout>
class BasicQuantizedMatrix {
  using Info = typename detail::FormatStorage<F>::Info;
  using StoredScale = typename detail::FormatStorage<F>::Scale;
  static constexpr bool is_dynamic = std::is_same_v<F, DynamicFormat>;

 public:
  using format_type = typename detail::FormatStorage<F>::Type;
  using memory_type = Host;
  using View = BasicQuantizedView<F, Layout>;
  using ConstView = BasicQuantizedView<const F, Layout>;

  /// An empty matrix. A DynamicMatrix starts with the format MXFP4.
  MXQ_HOST_MEMBER BasicQuantizedMatrix() : BasicQuantizedMatrix(detail::FormatStorage<F>::initial(), 0, 0) {}

  /// Zeroes all bytes. The matrix decodes to zeros, and its float scales are 0, which means "not chosen yet".
  MXQ_HOST_MEMBER BasicQuantizedMatrix(std::size_t rows, std::size_t cols,
                                       Storage storage = Storage::dense) requires(!is_dynamic)
      : BasicQuantizedMatrix(Info{}, rows, cols, storage) {}

  /// The same for a run-time format, for which `format` is a FormatInfo.
  MXQ_HOST_MEMBER BasicQuantizedMatrix(const Info& format, std::size_t rows, std::size_t cols,
                                       Storage storage = Storage::dense)
      : BasicQuantizedMatrix(detail::Uninitialized{}, format, rows, cols, storage) {
    memory_.clear();
  }

  MXQ_HOST_MEMBER BasicQuantizedMatrix(detail::Uninitialized tag, const Info& format, std::size_t rows,
                                       std::size_t cols, Storage storage = Storage::dense)
      : format_(format),
        allocation_(detail::Allocation::of(is_dynamic ? "DynamicMatrix" : "QuantizedMatrix", format_, Layout,
                                           {rows, cols}, storage)),
        memory_(tag, allocation_) {}

  MXQ_HOST_MEMBER BasicQuantizedMatrix(const BasicQuantizedMatrix& other)
      : format_(other.format_), allocation_(other.allocation_), memory_(other.memory_) {}
  MXQ_HOST_MEMBER BasicQuantizedMatrix(BasicQuantizedMatrix&& other) noexcept
      : format_(other.format_), allocation_(detail::Allocation::empty(format_, Layout)) {
    swap(other);
  }
  MXQ_HOST_MEMBER BasicQuantizedMatrix& operator=(BasicQuantizedMatrix other) noexcept {
    swap(other);
    return *this;
  }
  MXQ_HOST_MEMBER ~BasicQuantizedMatrix() {}  // A defaulted destructor would lose its ABI tag.

  [[nodiscard]] MXQ_HOST_MEMBER View view() & { return writable_view(); }
  [[nodiscard]] MXQ_HOST_MEMBER ConstView view() const& { return writable_view(); }
  MXQ_HOST_MEMBER operator View() & { return view(); }
  MXQ_HOST_MEMBER operator ConstView() const& { return view(); }
  operator ConstView() const&& = delete;  // It would dangle.

  [[nodiscard]] MXQ_HOST_MEMBER const FormatInfo& format() const& noexcept { return format_; }
  [[nodiscard]] MXQ_HOST_MEMBER FormatInfo format() const&& noexcept { return format_; }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t rows() const noexcept { return allocation_.rows; }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t cols() const noexcept { return allocation_.cols; }
  [[nodiscard]] MXQ_HOST_MEMBER Storage storage() const noexcept { return allocation_.storage; }
  [[nodiscard]] MXQ_HOST_MEMBER typename View::Elements elements() & { return view().elements(); }
  [[nodiscard]] MXQ_HOST_MEMBER typename ConstView::Elements elements() const& { return view().elements(); }
  template <class Scale = StoredScale>
  [[nodiscard]] MXQ_HOST_MEMBER auto scales() & {
    return view().template scales<Scale>();
  }
  template <class Scale = StoredScale>
  [[nodiscard]] MXQ_HOST_MEMBER auto scales() const& {
    return view().template scales<Scale>();
  }
  [[nodiscard]] MXQ_HOST_MEMBER float global_scale() const { return view().global_scale(); }
  [[nodiscard]] MXQ_HOST_MEMBER float global_scale(std::size_t row) const { return view().global_scale(row); }
  [[nodiscard]] MXQ_HOST_MEMBER typename View::GlobalScales global_scales() & { return view().global_scales(); }
  [[nodiscard]] MXQ_HOST_MEMBER typename ConstView::GlobalScales global_scales() const& {
    return view().global_scales();
  }
  [[nodiscard]] MXQ_HOST_MEMBER std::uint8_t code(std::size_t row, std::size_t col) const {
    return view().code(row, col);
  }
  MXQ_HOST_MEMBER void set_code(std::size_t row, std::size_t col, std::uint8_t code) {
    view().set_code(row, col, code);
  }

  template <class G = format_type>
  [[nodiscard]] MXQ_HOST_MEMBER Block<G> block(std::size_t row, std::size_t index) const {
    return view().block(row, index);
  }
  MXQ_HOST_MEMBER void set_block(std::size_t row, std::size_t index, const Block<format_type>& block) {
    view().set_block(row, index, block);
  }

  /// Replaces the global scale of all rows, which rescales every value that is already stored.
  MXQ_HOST_MEMBER void set_global_scale(float scale) {
    if constexpr (!is_dynamic) static_assert(Info::has_global_scale, "mxq: this format has no global scale");
    detail::require(format_.has_global_scale, "set_global_scale: ", format().name, " has no global scale");
    const auto stored = global_scales();
    for (std::size_t row = 0; row < stored.rows(); ++row) stored(row, 0) = scale;
  }

  [[nodiscard]] MXQ_HOST_MEMBER View slice_rows(std::size_t first, std::size_t count) & {
    return view().slice_rows(first, count);
  }
  [[nodiscard]] MXQ_HOST_MEMBER ConstView slice_rows(std::size_t first, std::size_t count) const& {
    return view().slice_rows(first, count);
  }
  [[nodiscard]] MXQ_HOST_MEMBER View slice_cols(std::size_t first, std::size_t count) & {
    return view().slice_cols(first, count);
  }
  [[nodiscard]] MXQ_HOST_MEMBER ConstView slice_cols(std::size_t first, std::size_t count) const& {
    return view().slice_cols(first, count);
  }

  // A view of a temporary would dangle: give the matrix a name.
  void view() const&& = delete;
  void elements() const&& = delete;
  void global_scales() const&& = delete;
  template <class Scale = StoredScale>
  void scales() const&& = delete;
  void slice_rows(std::size_t first, std::size_t count) const&& = delete;
  void slice_cols(std::size_t first, std::size_t count) const&& = delete;

 private:
  [[nodiscard]] MXQ_HOST_MEMBER View writable_view() const {
    return allocation_.template view<F, Layout, Host>(memory_.data(), format_);
  }

  MXQ_HOST_MEMBER void swap(BasicQuantizedMatrix& other) noexcept {
    detail::exchange_values(format_, other.format_);
    detail::exchange_values(allocation_, other.allocation_);
    memory_.swap(other.memory_);
  }

  Info format_;
  detail::Allocation allocation_;
  detail::OwnedMemory memory_;
};

template <class F>
using QuantizedMatrix = BasicQuantizedMatrix<F, ScaleLayout::plain>;

template <class F>
using SwizzledMatrix = BasicQuantizedMatrix<F, ScaleLayout::swizzled>;

/// A QuantizedMatrix whose format is a run-time value.
using DynamicMatrix = QuantizedMatrix<DynamicFormat>;

}  // namespace mxq
