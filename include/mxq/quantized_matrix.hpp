// Quantized matrices that own their memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "detail/base/buffer.hpp"
#include "detail/base/check.hpp"
#include "detail/base/config.hpp"
#include "format.hpp"
#include "quantized_view.hpp"

namespace mxq {

/// How an owner arranges its memory. The shapes of elements() and scales() are the same in all; the strides differ.
enum class Storage {
  dense,           ///< Row-major elements and scales, without gaps.
  padded_scales,   ///< As dense, with scales zero-padded to multiples of [128, 4]: TransformerEngine's row-wise form.
  padded_columns,  ///< As padded_scales, with both stored column by column: its column-wise form of 8-bit elements.
};

namespace detail {

/// Where the parts of a quantized matrix lie in one allocation, on the host or on a device.
template <Format F, ScaleLayout Layout>
struct Allocation {
  std::size_t rows;
  std::size_t cols;
  Storage storage;

  MXQ_HOST_MEMBER void check(const char* call) const {
    checked_area(call, rows, cols);
    checked_area(call, scales_shape().rows, scales_shape().cols * sizeof(typename F::scale_type));
    checked_area(call, rows, mxq::row_bytes<F>(cols));
    require(storage == Storage::dense || F::scale_kind != ScaleKind::float32, call, ": storage is padded, but ",
            F::name, " has float scales; expected Storage::dense");
    require(storage != Storage::padded_columns || storage_bits<typename F::element_type> == 8, call,
            ": storage is padded_columns, but ", F::name, " has packed elements; expected 8-bit elements");
  }

  [[nodiscard]] MXQ_HOST_MEMBER bool pads_scales() const noexcept {
    return storage != Storage::dense || Layout == ScaleLayout::swizzled;
  }

  [[nodiscard]] MXQ_HOST_MEMBER Shape scales_shape() const noexcept {
    return {round_up(mxq::scale_rows<F>(rows), pads_scales() ? 128 : 1),
            round_up(mxq::scale_cols<F>(cols), pads_scales() ? 4 : 1)};
  }

  [[nodiscard]] MXQ_HOST_MEMBER std::size_t scales_bytes() const noexcept {
    return scales_shape().rows * scales_shape().cols * sizeof(typename F::scale_type);
  }

  /// Elements come first, then scales, then NVFP4's global scale, each on the boundary that GPU libraries ask for.
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t scales_offset() const noexcept {
    return round_up(rows * mxq::row_bytes<F>(cols), 256);
  }

  [[nodiscard]] MXQ_HOST_MEMBER std::size_t size() const noexcept {
    return round_up(scales_offset() + scales_bytes(), sizeof(float)) +
           (F::scale_kind == ScaleKind::e4m3 ? sizeof(float) : 0);
  }

  template <class Memory>
  [[nodiscard]] MXQ_HOST_MEMBER MXQ_NOINLINE BasicQuantizedView<F, Layout, Memory> view(std::uint8_t* base) const {
    using View = BasicQuantizedView<F, Layout, Memory>;
    const bool by_column = storage == Storage::padded_columns;
    const std::size_t width = mxq::row_bytes<F>(cols);
    const typename View::Elements elements(base, rows, width, by_column ? 1 : as_signed(width),
                                           by_column ? as_signed(rows) : 1);
    auto* const first_scale =
        base == nullptr ? nullptr : reinterpret_cast<typename F::scale_type*>(base + scales_offset());
    typename View::Scales scales;
    if constexpr (Layout == ScaleLayout::swizzled) {
      scales = {first_scale, scales_bytes(), rows, mxq::scale_cols<F>(cols)};
    } else {
      scales = {first_scale, mxq::scale_rows<F>(rows), mxq::scale_cols<F>(cols),
                by_column ? 1 : as_signed(scales_shape().cols), by_column ? as_signed(scales_shape().rows) : 1};
    }
    if constexpr (F::scale_kind != ScaleKind::e4m3) {
      return {elements, scales, cols};
    } else if (base == nullptr) {
      return {elements, scales, cols, 0.0F};
    } else {
      return {elements, scales, cols, reinterpret_cast<float*>(base + size() - sizeof(float))};
    }
  }
};

}  // namespace detail

/// Owns a quantized [rows, cols] matrix. A const one gives read-only views; views stay valid when it is moved, and a
/// moved-from one is empty. Use it through QuantizedMatrix and SwizzledMatrix.
template <Format F, ScaleLayout Layout>
class BasicQuantizedMatrix {
 public:
  using format_type = F;
  using memory_type = Host;
  using View = BasicQuantizedView<F, Layout>;
  using ConstView = BasicQuantizedView<const F, Layout>;

  MXQ_HOST_MEMBER BasicQuantizedMatrix() : BasicQuantizedMatrix(0, 0) {}

  /// All bytes zero: it decodes to zeros, and its float scales are 0, which stands for "not chosen yet".
  MXQ_HOST_MEMBER BasicQuantizedMatrix(std::size_t rows, std::size_t cols, Storage storage = Storage::dense)
      : BasicQuantizedMatrix(detail::Uninitialized{}, rows, cols, storage) {
    buffer_.clear();
  }

  MXQ_HOST_MEMBER BasicQuantizedMatrix(detail::Uninitialized /*tag*/, std::size_t rows, std::size_t cols,
                                       Storage storage = Storage::dense)
      : allocation_{rows, cols, storage}, buffer_((allocation_.check("QuantizedMatrix"), allocation_.size())) {
    if (storage != Storage::dense && buffer_.size() != 0) {
      std::memset(buffer_.data() + allocation_.scales_offset(), 0, allocation_.scales_bytes());
    }
  }

  MXQ_HOST_MEMBER BasicQuantizedMatrix(const BasicQuantizedMatrix& other)
      : allocation_(other.allocation_), buffer_(other.buffer_) {}
  MXQ_HOST_MEMBER BasicQuantizedMatrix(BasicQuantizedMatrix&& other) noexcept : allocation_{0, 0, Storage::dense} {
    swap(other);
  }
  MXQ_HOST_MEMBER BasicQuantizedMatrix& operator=(BasicQuantizedMatrix other) noexcept {
    swap(other);
    return *this;
  }
  MXQ_HOST_MEMBER ~BasicQuantizedMatrix() {}  // A defaulted one loses its tag.

  [[nodiscard]] MXQ_HOST_MEMBER View view() { return allocation_.template view<Host>(buffer_.data()); }
  [[nodiscard]] MXQ_HOST_MEMBER ConstView view() const { return allocation_.template view<Host>(buffer_.data()); }
  MXQ_HOST_MEMBER operator View() & { return view(); }
  MXQ_HOST_MEMBER operator ConstView() const& { return view(); }
  operator ConstView() const&& = delete;  // It would dangle.

  [[nodiscard]] MXQ_HOST_MEMBER std::size_t rows() const noexcept { return allocation_.rows; }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t cols() const noexcept { return allocation_.cols; }
  [[nodiscard]] MXQ_HOST_MEMBER Storage storage() const noexcept { return allocation_.storage; }
  [[nodiscard]] MXQ_HOST_MEMBER typename View::Elements elements() { return view().elements(); }
  [[nodiscard]] MXQ_HOST_MEMBER typename ConstView::Elements elements() const { return view().elements(); }
  [[nodiscard]] MXQ_HOST_MEMBER typename View::Scales scales() { return view().scales(); }
  [[nodiscard]] MXQ_HOST_MEMBER typename ConstView::Scales scales() const { return view().scales(); }
  [[nodiscard]] MXQ_HOST_MEMBER float global_scale() const { return view().global_scale(); }
  [[nodiscard]] MXQ_HOST_MEMBER std::uint8_t code(std::size_t row, std::size_t col) const {
    return view().code(row, col);
  }

  /// Replaces NVFP4's global scale, which rescales every value that is already stored.
  MXQ_HOST_MEMBER void set_global_scale(float scale) {
    static_assert(F::scale_kind == ScaleKind::e4m3, "mxq: only NVFP4 has a global scale");
    if (float* const stored = view().global_scale_data()) *stored = scale;
  }

  [[nodiscard]] MXQ_HOST_MEMBER View slice_rows(std::size_t first, std::size_t count) {
    return view().slice_rows(first, count);
  }
  [[nodiscard]] MXQ_HOST_MEMBER ConstView slice_rows(std::size_t first, std::size_t count) const {
    return view().slice_rows(first, count);
  }
  [[nodiscard]] MXQ_HOST_MEMBER View slice_cols(std::size_t first, std::size_t count) {
    return view().slice_cols(first, count);
  }
  [[nodiscard]] MXQ_HOST_MEMBER ConstView slice_cols(std::size_t first, std::size_t count) const {
    return view().slice_cols(first, count);
  }

 private:
  MXQ_HOST_MEMBER void swap(BasicQuantizedMatrix& other) noexcept {
    const detail::Allocation<F, Layout> allocation = allocation_;
    allocation_ = other.allocation_;
    other.allocation_ = allocation;
    buffer_.swap(other.buffer_);
  }

  detail::Allocation<F, Layout> allocation_;
  detail::Buffer buffer_;
};

template <class F>
using QuantizedMatrix = BasicQuantizedMatrix<F, ScaleLayout::plain>;

template <class F>
using SwizzledMatrix = BasicQuantizedMatrix<F, ScaleLayout::swizzled>;

}  // namespace mxq
