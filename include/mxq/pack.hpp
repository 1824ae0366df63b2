// Between one code per byte and dense 4- and 6-bit codes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "context.hpp"
#include "detail/arguments/validate_layout.hpp"
#include "detail/engine/operands.hpp"
#include "detail/engine/parallel.hpp"
#include "layout.hpp"
#include "options.hpp"
#include "view.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// Moves the `count` codes of each row from slots of `FromBits` to slots of `ToBits`.
template <std::size_t FromBits, std::size_t ToBits>
void run_repack(const char* call, const Grid& from, const Grid& to, std::size_t count, const Context& context) {
  check_context(call, context);
  if (from.empty()) return;

  const auto repack = MXQ_KERNEL(context.isa, repack<FromBits, ToBits>);
  const ConvertKernel copy_bytes = byte_copier(context.isa);
  constexpr std::size_t piece_codes = 16384;
  const std::size_t pieces_per_row = ceil_div(count, piece_codes);
  const std::size_t pieces = from.rows * pieces_per_row;
  run_shares(context, task_count(context, pieces, from.rows * count / 4), pieces, [&](Share share) {
    for (std::size_t piece = share.first; piece < share.last; ++piece) {
      const std::size_t row = piece / pieces_per_row;
      std::size_t first = piece % pieces_per_row * piece_codes;
      const std::size_t last = smaller(first + piece_codes, count);
      if (from.has_runs() && to.has_runs()) {
        const std::size_t whole = (last - first) / kernel_step * kernel_step;
        if (whole != 0) repack(from.at(row, first / 8 * FromBits), whole, to.at(row, first / 8 * ToBits));
        first += whole;
      }
      for (; first < last; first += kernel_step) {  // The end of a row, and strided bytes, go through the stack.
        const auto part = [&](const Grid& grid, std::size_t bits) {
          return grid.part({row, first / 8 * bits, 1, smaller(kernel_step / 8 * bits, grid.cols - first / 8 * bits)});
        };
        const Grid source = part(from, FromBits);
        const Grid target = part(to, ToBits);
        std::uint8_t in[kernel_step] = {};
        std::uint8_t out[kernel_step];
        copy_bytes(source, detail::grid_of(in, 1, source.cols, kernel_step));
        repack(in, kernel_step, out);
        copy_bytes(detail::grid_of(out, 1, target.cols, kernel_step), target);
      }
    }
  });
}

}  // namespace detail::inline MXQ_ABI

// They throw std::invalid_argument unless each row of `packed` has packed_size<E>(codes per row) bytes, apart from
// `codes`. A span is one row.
inline namespace MXQ_ABI {

/// Packs the low storage_bits<E> bits of each code densely, the first code lowest. Spare bits in the last byte are 0.
template <Element E>
void pack(MatrixView<const std::uint8_t> codes, MatrixView<std::uint8_t> packed, NoOptions /*options*/ = {},
          const Context& context = {}) {
  detail::check_pack<E>("pack", codes, packed);
  detail::run_repack<8, storage_bits<E>>("pack", detail::grid_of(codes), detail::grid_of(packed), codes.cols(),
                                         context);
}

template <Element E>
void unpack(MatrixView<const std::uint8_t> packed, MatrixView<std::uint8_t> codes, NoOptions /*options*/ = {},
            const Context& context = {}) {
  detail::check_unpack<E>("unpack", packed, codes);
  detail::run_repack<storage_bits<E>, 8>("unpack", detail::grid_of(packed), detail::grid_of(codes), codes.cols(),
                                         context);
}

template <Element E>
void pack(std::span<const std::uint8_t> codes, std::span<std::uint8_t> packed, NoOptions options = {},
          const Context& context = {}) {
  mxq::pack<E>(mxq::view(codes, 1, codes.size()), mxq::view(packed, 1, packed.size()), options, context);
}

template <Element E>
void unpack(std::span<const std::uint8_t> packed, std::span<std::uint8_t> codes, NoOptions options = {},
            const Context& context = {}) {
  mxq::unpack<E>(mxq::view(packed, 1, packed.size()), mxq::view(codes, 1, codes.size()), options, context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
