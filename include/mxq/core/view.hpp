// Non-owning views of matrices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "../base/integer.hpp"
#include "../format/foreign_halves.hpp"
#include "../format/layout.hpp"

namespace mxq {

namespace detail {

/// A range that owns its elements and is an rvalue, so that a view of it would dangle after the statement.
template <class Range>
concept TemporaryOwner = std::ranges::range<Range> && !std::ranges::borrowed_range<Range>;

}  // namespace detail

/// Whose memory a view points into. Views of one kind do not convert to the other.
struct Host {};
struct Device {};

/// A non-owning view of a [rows, cols] matrix. Strides are in elements, and may be zero or negative.
/// As with std::span, a const view can still write; MatrixView<const T> cannot.
template <class T, class Memory = Host>
class MatrixView {
 public:
  using value_type = std::remove_const_t<T>;
  using memory_type = Memory;

  MXQ_MEMBER constexpr MatrixView() noexcept : MatrixView(nullptr, 0, 0, 0, 1) {}

  MXQ_MEMBER constexpr MatrixView(T* data, std::size_t rows, std::size_t cols, std::ptrdiff_t row_stride,
                                  std::ptrdiff_t col_stride = 1) noexcept
      : data_(data), rows_(rows), cols_(cols), row_stride_(row_stride), col_stride_(col_stride) {}

  template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, T>>>
  MXQ_MEMBER constexpr MatrixView(const MatrixView<Mutable, Memory>& other) noexcept
      : MatrixView(other.data(), other.rows(), other.cols(), other.row_stride(), other.col_stride()) {}

  [[nodiscard]] MXQ_MEMBER constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t rows() const noexcept { return rows_; }
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t cols() const noexcept { return cols_; }
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t size() const noexcept { return rows_ * cols_; }
  [[nodiscard]] MXQ_MEMBER constexpr bool empty() const noexcept { return rows_ == 0 || cols_ == 0; }
  [[nodiscard]] MXQ_MEMBER constexpr std::ptrdiff_t row_stride() const noexcept { return row_stride_; }
  [[nodiscard]] MXQ_MEMBER constexpr std::ptrdiff_t col_stride() const noexcept { return col_stride_; }

  /// The element at (row, col), unchecked.
  MXQ_MEMBER constexpr T& operator()(std::size_t row, std::size_t col) const noexcept {
    return data_[detail::as_signed(row) * row_stride_ + detail::as_signed(col) * col_stride_];
  }

  [[nodiscard]] MXQ_MEMBER constexpr MatrixView transposed() const noexcept {
    return {data_, cols_, rows_, col_stride_, row_stride_};
  }

  /// Rows [first, first + count). Throws std::invalid_argument if they are out of range.
  [[nodiscard]] MXQ_MEMBER constexpr MatrixView slice_rows(std::size_t first, std::size_t count) const {
    detail::require_range("slice_rows", first, count, rows_);
    return {count == 0 || empty() ? data_ : &(*this)(first, 0), count, cols_, row_stride_, col_stride_};
  }

  [[nodiscard]] MXQ_MEMBER constexpr MatrixView slice_cols(std::size_t first, std::size_t count) const {
    detail::require_range("slice_cols", first, count, cols_);
    return transposed().slice_rows(first, count).transposed();
  }

 private:
  T* data_;
  std::size_t rows_;
  std::size_t cols_;
  std::ptrdiff_t row_stride_;
  std::ptrdiff_t col_stride_;
};

/// A [rows, cols] matrix of byte scales that is stored in the 128x4 layout.
template <class Byte, class Memory = Host>
class SwizzledScales {
 public:
  using value_type = std::uint8_t;
  using memory_type = Memory;

  MXQ_MEMBER constexpr SwizzledScales() noexcept : data_(nullptr), rows_(0), cols_(0) {}

  /// Throws std::invalid_argument unless `size` is swizzled_size(rows, cols).
  MXQ_MEMBER constexpr SwizzledScales(Byte* data, std::size_t size, std::size_t rows, std::size_t cols)
      : data_(data), rows_(rows), cols_(cols) {
    detail::checked_area("SwizzledScales", rows, cols);
    detail::require_size("SwizzledScales", "the buffer", size, this->size());
  }

  MXQ_HOST_MEMBER constexpr SwizzledScales(std::span<Byte> bytes, std::size_t rows, std::size_t cols)
      : SwizzledScales(bytes.data(), bytes.size(), rows, cols) {}
  template <detail::TemporaryOwner Range>
  SwizzledScales(Range&& bytes, std::size_t rows, std::size_t cols) = delete;

  template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, Byte>>>
  MXQ_MEMBER constexpr SwizzledScales(const SwizzledScales<Mutable, Memory>& other) noexcept
      : data_(other.data()), rows_(other.rows()), cols_(other.cols()) {}

  [[nodiscard]] MXQ_MEMBER constexpr Byte* data() const noexcept { return data_; }
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t rows() const noexcept { return rows_; }
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t cols() const noexcept { return cols_; }
  /// The number of bytes at data(), padding included.
  [[nodiscard]] MXQ_MEMBER constexpr std::size_t size() const noexcept { return mxq::swizzled_size(rows_, cols_); }

  /// Those bytes in memory order, as a matrix of one row.
  [[nodiscard]] MXQ_MEMBER constexpr MatrixView<Byte, Memory> bytes() const noexcept {
    return {data_, 1, size(), detail::as_signed(size())};
  }

  /// The scale at (row, col), unchecked.
  MXQ_MEMBER constexpr Byte& operator()(std::size_t row, std::size_t col) const noexcept {
    return data_[mxq::swizzled_offset(row, col, cols_)];
  }

 private:
  Byte* data_;
  std::size_t rows_;
  std::size_t cols_;
};

inline namespace MXQ_ABI {

/// Views memory at a pointer, with strides in elements. The 16-bit floats of the compiler, Eigen and CUDA are viewed as
/// Float16 and BFloat16.
template <class T, class Viewed = typename detail::Viewed<T>::type>
[[nodiscard]] MXQ_DEVICE constexpr MatrixView<Viewed> view(T* data, std::size_t rows, std::size_t cols,
                                                           std::ptrdiff_t row_stride,
                                                           std::ptrdiff_t col_stride = 1) noexcept {
  if constexpr (std::is_same_v<T, Viewed>) {
    return {data, rows, cols, row_stride, col_stride};
  } else {
    return {reinterpret_cast<Viewed*>(data), rows, cols, row_stride, col_stride};
  }
}

/// Views a contiguous range, or the memory at a pointer, as a dense row-major matrix.
/// Throws std::invalid_argument unless a range holds exactly rows * cols elements.
template <class Range>
[[nodiscard]] constexpr auto view(Range&& range, std::size_t rows, std::size_t cols) {
  if constexpr (std::is_pointer_v<std::remove_cvref_t<Range>>) {
    return mxq::view(range, rows, cols, detail::as_signed(cols));
  } else {
    static_assert(std::ranges::borrowed_range<Range>, "mxq: a view of a temporary container would dangle");
    const std::size_t area = detail::checked_area("view", rows, cols);
    detail::require(std::size(range) == area, "view: the range has size ", std::size(range), ", expected ", area,
                    " for shape ", detail::Shape2D{rows, cols});
    return mxq::view(std::data(range), rows, cols, detail::as_signed(cols));
  }
}

}  // namespace MXQ_ABI
}  // namespace mxq
