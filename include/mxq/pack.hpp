// Between one code per byte and dense 4- and 6-bit codes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "context.hpp"
#include "detail/engine/parallel.hpp"
#include "detail/simd/dispatch.hpp"
#include "layout.hpp"
#include "options.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

template <std::size_t FromBits, std::size_t ToBits>
void run_repack(const char* call, std::span<const std::uint8_t> from, std::span<std::uint8_t> to, std::size_t count,
                const Context& context) {
  const Argument input{"the source", detail::grid_of(from.data(), 1, from.size(), from.size())};
  const Argument output{"the destination", detail::grid_of(to.data(), 1, to.size(), to.size())};
  require_readable(call, input);
  require_writable(call, output);
  require_apart(call, output, input);
  check_context(call, context);

  const auto repack = MXQ_KERNEL(context.isa, repack<FromBits, ToBits>);
  constexpr std::size_t from_step = kernel_step * FromBits / 8;
  constexpr std::size_t to_step = kernel_step * ToBits / 8;
  const std::size_t steps = count / kernel_step;
  run_shares(context, task_count(context, steps, count / 4), steps, [&](Share share) {
    repack(from.data() + share.first * from_step, (share.last - share.first) * kernel_step,
           to.data() + share.first * to_step);
  });

  if (count % kernel_step == 0) return;
  std::uint8_t from_tail[kernel_step] = {};
  std::uint8_t to_tail[kernel_step];
  std::memcpy(from_tail, from.data() + steps * from_step, from.size() - steps * from_step);
  repack(from_tail, kernel_step, to_tail);
  std::memcpy(to.data() + steps * to_step, to_tail, to.size() - steps * to_step);
}

}  // namespace detail::inline MXQ_ABI

// Both throw std::invalid_argument unless `packed` has packed_size<E>(codes.size()) bytes, apart from `codes`.
inline namespace MXQ_ABI {

/// Packs the low storage_bits<E> bits of each code densely, the first code lowest. Spare bits in the last byte are 0.
template <Element E>
void pack(std::span<const std::uint8_t> codes, std::span<std::uint8_t> packed, NoOptions /*options*/ = {},
          const Context& context = {}) {
  detail::require_size("pack", "packed", packed.size(), mxq::packed_size<E>(codes.size()));
  detail::run_repack<8, storage_bits<E>>("pack", codes, packed, codes.size(), context);
}

template <Element E>
void unpack(std::span<const std::uint8_t> packed, std::span<std::uint8_t> codes, NoOptions /*options*/ = {},
            const Context& context = {}) {
  detail::require_size("unpack", "packed", packed.size(), mxq::packed_size<E>(codes.size()));
  detail::run_repack<storage_bits<E>, 8>("unpack", packed, codes, codes.size(), context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
