// Lets every op take a std::mdspan, or any type with that interface.
#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "../base/errors.hpp"
#include "matrix_adapter.hpp"
#include "view.hpp"

namespace mxq {
namespace detail {

template <class M>
concept Mdspan = requires(const M& array) {
  array.data_handle();
  array.extent(0);
  array.stride(0);
  M::rank();
};

}  // namespace detail

/// An array of rank 1 is one row. The leading dimensions of a higher rank are folded into the rows, for which they must
/// be evenly spaced.
template <detail::Mdspan M>
struct MatrixAdapter<M> {
  MXQ_HOST_MEMBER static auto view(const M& array) {
    static_assert(M::rank() >= 1, "mxq: an mdspan needs at least one dimension");
    auto data = array.data_handle();
    if constexpr (requires { typename M::reference; }) {
      static_assert(std::is_pointer_v<decltype(data)> && std::is_reference_v<typename M::reference>,
                    "mxq: the accessor of an mdspan must refer to plain memory");
    }
    if constexpr (requires { array.is_strided(); }) {
      detail::require(array.is_strided(), "view: the layout of the mdspan has no strides, expected a strided one");
    }
    const auto extent = [&](std::size_t axis) { return static_cast<std::size_t>(array.extent(axis)); };
    const auto stride = [&](std::size_t axis) { return static_cast<std::ptrdiff_t>(array.stride(axis)); };
    constexpr std::size_t last = M::rank() - 1;
    std::size_t rows = 1;
    for (std::size_t axis = 0; axis != last; ++axis) rows *= extent(axis);
    std::ptrdiff_t row_stride = detail::as_signed(extent(last)) * stride(last);
    for (std::size_t axis = last, folded = 1; axis-- != 0 && rows != 0 && extent(last) != 0; folded *= extent(axis)) {
      if (folded == 1) row_stride = stride(axis);
      detail::require(extent(axis) == 1 || stride(axis) == detail::as_signed(folded) * row_stride, "view: dimension ",
                      axis, " of the mdspan has the stride ", stride(axis), ", expected ",
                      detail::as_signed(folded) * row_stride, " to fold it into the rows");
    }
    return mxq::view(data, rows, extent(last), row_stride, stride(last));
  }

  template <bool IsTemporary>
  MXQ_HOST_MEMBER static std::span<const float> span(const M& array) {
    const MatrixView<const float> row = view(array);
    detail::require(row.empty() || (row.rows() == 1 && (row.col_stride() == 1 || row.cols() == 1)),
                    "importance or bias has shape ", detail::Shape2D{row.rows(), row.cols()},
                    " or gaps between its values, expected a contiguous vector");
    return {row.data(), row.size()};
  }
};

inline namespace MXQ_ABI {

/// A MatrixView of the same memory.
template <detail::Mdspan M>
[[nodiscard]] auto view(const M& array) {
  return MatrixAdapter<M>::view(array);
}

}  // namespace MXQ_ABI
}  // namespace mxq
