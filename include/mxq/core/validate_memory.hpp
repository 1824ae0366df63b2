// Checks that the arguments of a call have memory, and that an output overlaps neither itself nor another argument.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../base/errors.hpp"
#include "raw_matrix.hpp"

namespace mxq::detail::inline MXQ_ABI {

MXQ_NOINLINE inline std::uintptr_t lowest_address(const RawMatrix& raw) noexcept {
  return reinterpret_cast<std::uintptr_t>(
      raw.at(raw.row_stride < 0 ? raw.rows - 1 : 0, raw.col_stride < 0 ? raw.cols - 1 : 0));
}

/// How many bytes the matrix spans when addresses are taken modulo `period`; with period 0, its whole span.
MXQ_NOINLINE inline std::size_t span_modulo(const RawMatrix& raw, std::size_t period) noexcept {
  const auto along = [period](std::size_t count, std::ptrdiff_t stride) {
    return period != 0 && absolute(stride) % period == 0 ? 0 : (count - 1) * absolute(stride);
  };
  return along(raw.rows, raw.row_stride) + along(raw.cols, raw.col_stride) + raw.element_size;
}

/// A conservative overlap test: it returns false only if the two matrices have no byte in common. It recognizes that
/// interleaved matrices, such as two column ranges of one matrix, are disjoint.
MXQ_NOINLINE inline bool may_overlap(const RawMatrix& a, const RawMatrix& b) noexcept {
  if (a.empty() || b.empty()) return false;
  const bool a_first = lowest_address(a) <= lowest_address(b);
  const RawMatrix& low = a_first ? a : b;
  const RawMatrix& high = a_first ? b : a;
  const std::size_t distance = lowest_address(high) - lowest_address(low);
  if (distance >= span_modulo(low, 0)) return false;
  const std::ptrdiff_t strides[] = {a.row_stride, a.col_stride, b.row_stride, b.col_stride};
  for (const std::ptrdiff_t stride : strides) {
    const std::size_t period = absolute(stride);
    if (period == 0) continue;
    const std::size_t offset = distance % period;
    if (offset >= span_modulo(low, period) && offset + span_modulo(high, period) <= period) return false;
  }
  return true;
}

/// Whether two positions of the matrix have the same address.
inline bool overlaps_itself(const RawMatrix& raw) noexcept {
  if (raw.empty()) return false;
  const std::size_t down = absolute(raw.row_stride);
  const std::size_t across = absolute(raw.col_stride);
  if (down == 0 || across == 0) return (down == 0 && raw.rows > 1) || (across == 0 && raw.cols > 1);
  std::size_t divisor = down;
  for (std::size_t rest = across; rest != 0;) {
    const std::size_t next = divisor % rest;
    divisor = rest;
    rest = next;
  }
  return across / divisor < raw.rows && down / divisor < raw.cols;
}

/// An argument of a call, with its name for error messages.
struct Argument {
  const char* name;
  RawMatrix raw;
};

MXQ_NOINLINE inline void require_readable(const char* call, const Argument& input) {
  require(input.raw.data != nullptr || input.raw.empty(), call, ": ", input.name, " is null but has shape ",
          input.raw.shape(), ", expected memory");
}

MXQ_NOINLINE inline void require_writable(const char* call, const Argument& output) {
  require_readable(call, output);
  const RawMatrix& raw = output.raw;
  if (raw.empty()) return;  // An absent argument has no element size to divide by.
  require(!overlaps_itself(raw), call, ": ", output.name, " has strides ", raw.row_stride / as_signed(raw.element_size),
          " and ", raw.col_stride / as_signed(raw.element_size), ", under which shape ", raw.shape(),
          " overlaps itself; expected a distinct address for each element");
}

MXQ_NOINLINE inline void require_apart(const char* call, const Argument& output, const Argument& other) {
  require(!may_overlap(output.raw, other.raw), call, ": ", output.name, " overlaps ", other.name,
          ", expected separate memory");
}

/// The checks of a call with one input and one output.
inline void check_copy(const char* call, const Argument& input, const Argument& output) {
  require_readable(call, input);
  require_writable(call, output);
  require_apart(call, output, input);
}

}  // namespace mxq::detail::inline MXQ_ABI
