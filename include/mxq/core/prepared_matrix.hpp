// Weights in the layout in which the CPU's int8 GEMM reads them fastest.
//
// The kernel wants one row of weights in each SIMD lane. So the rows are cut into panels of 16, and each panel is
// interleaved: word 0 of all its rows, then word 1 of all its rows, and so on, where a word is eight 4-bit codes. The
// scales of a panel are interleaved in the same way, byte by byte. The layout is private, and must never be stored.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "quantized_matrix.hpp"
#include "raw_quantized.hpp"
#include "validate.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// Whether a PreparedMatrix interleaves format F. With wider codes, memory limits the GEMM and not the layout.
template <class F>
inline constexpr bool has_interleaved_form = storage_bits<typename F::element_type> == 4 &&
                                             has_byte_scales<F>&& F::block_rows == 1 &&
                                             (F::block_cols == 16 || F::block_cols == 32);

/// Kernels read this many interleaved rows at once, so the storage is padded to a multiple.
inline constexpr std::size_t interleaved_row_granule = 2 * interleaved_rows;

/// Copies the codes and the block scales of `from` to `to`, which is dense and has the same format and columns.
MXQ_NOINLINE inline void copy_to_prepared(const RawQuantized& from, const RawQuantized& to) noexcept {
  const RawMatrix& codes = from.elements;
  for (std::size_t row = 0; row < codes.rows; ++row) {
    for (std::size_t col = 0; col < codes.cols; col += 4) {
      std::uint8_t* const word =
          to.scales.is_interleaved ? interleaved_at(to.elements, 4, row, col) : to.elements.at(row, col);
      if (codes.is_row_contiguous() && col + 4 <= codes.cols) {
        std::memcpy(word, codes.at(row, col), 4);
      } else {
        for (std::size_t i = 0; i < smaller<std::size_t>(codes.cols - col, 4); ++i) word[i] = *codes.at(row, col + i);
      }
    }
  }
  const RawMatrix& scales = from.scales.raw;
  for (std::size_t row = 0; row < scales.rows; ++row) {
    for (std::size_t col = 0; col < scales.cols; ++col) {
      std::memcpy(to.scales.at(row, col), from.scales.at(row, col), scales.element_size);
    }
  }
  for (std::size_t row = 0; row < to.stored_global_scales().rows; ++row) {
    *to.global_scales.address(row) = from.global_scales.at(row);
  }
}

}  // namespace detail::inline MXQ_ABI

/// Owns a copy of quantized weights, rearranged for gemm_nt and grouped_gemm_nt with int8 activations on the CPU. It
/// can be the right operand of any CPU GEMM, and nothing else. F is a format or DynamicFormat. A moved-from matrix is
/// empty.
template <class F>
class PreparedMatrix {
 public:
  /// `weights` is a quantized owner or view on the host, in format F. It may be freed afterwards.
  template <AnyQuantized Q>
  MXQ_HOST_MEMBER explicit PreparedMatrix(const Q& weights)
      : PreparedMatrix(weights.view(), is_interleaved(weights.view())) {
    static_assert(std::is_same_v<typename Q::memory_type, Host>, "mxq: only weights on the host can be prepared");
  }

  MXQ_HOST_MEMBER PreparedMatrix(const PreparedMatrix& other)
      : storage_(other.storage_), rows_(other.rows_), is_interleaved_(other.is_interleaved_) {}
  MXQ_HOST_MEMBER PreparedMatrix(PreparedMatrix&& other) noexcept
      : storage_(static_cast<QuantizedMatrix<F>&&>(other.storage_)),
        rows_(other.rows_),
        is_interleaved_(other.is_interleaved_) {}
  MXQ_HOST_MEMBER PreparedMatrix& operator=(PreparedMatrix other) noexcept {
    storage_ = static_cast<QuantizedMatrix<F>&&>(other.storage_);
    rows_ = other.rows_;
    is_interleaved_ = other.is_interleaved_;
    return *this;
  }
  MXQ_HOST_MEMBER ~PreparedMatrix() {}  // A defaulted destructor would lose its ABI tag.

  [[nodiscard]] MXQ_HOST_MEMBER std::size_t rows() const noexcept { return detail::smaller(rows_, storage_.rows()); }
  [[nodiscard]] MXQ_HOST_MEMBER std::size_t cols() const noexcept { return storage_.cols(); }
  [[nodiscard]] MXQ_HOST_MEMBER FormatInfo format() const noexcept { return storage_.format(); }

  /// For mxq's own use.
  [[nodiscard]] MXQ_HOST_MEMBER detail::PreparedView<F> operand() const {
    detail::RawQuantized raw = detail::raw_quantized_of(storage_.view());
    raw.elements.rows = rows();
    raw.scales.is_interleaved = is_interleaved_;
    return {raw};
  }

 private:
  template <class View>
  MXQ_HOST_MEMBER static bool is_interleaved(const View& weights) {
    return detail::visit_format_of("PreparedMatrix", weights, []<class Typed>(const Typed& /*typed*/) {
      return detail::has_interleaved_form<format_of<Typed>>;
    });
  }

  template <class View>
  MXQ_HOST_MEMBER static QuantizedMatrix<F> allocate(const View& weights, std::size_t rows) {
    if constexpr (std::is_same_v<F, DynamicFormat>) {
      return {weights.format(), rows, weights.cols()};
    } else {
      static_assert(std::is_same_v<format_of<View>, F>,
                    "mxq: the weights are in another format than the PreparedMatrix");
      return {rows, weights.cols()};
    }
  }

  template <class View>
  MXQ_HOST_MEMBER PreparedMatrix(const View& weights, bool interleaves)
      : storage_(
            allocate(weights, detail::round_up(weights.rows(), interleaves ? detail::interleaved_row_granule : 1))),
        rows_(weights.rows()),
        is_interleaved_(interleaves) {
    const detail::RawQuantized from = detail::raw_quantized_of(weights, "PreparedMatrix");
    detail::check_input("PreparedMatrix", "weights", detail::footprint_of(from), {});
    detail::copy_to_prepared(from, operand().raw);
  }

  QuantizedMatrix<F> storage_;
  std::size_t rows_;
  bool is_interleaved_;
};

template <AnyQuantized Q>
PreparedMatrix(const Q&) -> PreparedMatrix<format_of<Q>>;

}  // namespace mxq
