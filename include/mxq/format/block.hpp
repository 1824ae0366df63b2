// Block: the codes and the scale of one block, as a value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <type_traits>
#include <utility>

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "../base/exact.hpp"
#include "../base/exact_sum.hpp"
#include "format.hpp"
#include "layout.hpp"
#include "scales/scaling.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

template <class Compute>
MXQ_DEVICE auto in_exact_environment(Compute compute) noexcept {
  const ScalarEnvironment environment{};
  return environment.pin(environment.pin(&compute)->operator()());
}

/// Returns `compute()`, whose float operations round to nearest and keep subnormals whatever the thread's settings.
template <class Compute>
MXQ_DEVICE constexpr auto exactly(Compute compute) noexcept {
  return __builtin_is_constant_evaluated() ? compute() : detail::in_exact_environment(compute);
}

}  // namespace detail::inline MXQ_ABI

/// One block of format F, with exactly the bytes that a matrix stores for it: 17 in MXFP4. A global scale belongs to
/// the matrix, and is not part of the block. `Block<F>{}` decodes to zeros.
template <class F>
struct Block {
  static_assert(detail::CheckedFormat<F>::block_rows == 1 && detail::CheckedFormat<F>::block_cols != whole_axis,
                "mxq: a Block needs a format whose blocks have a fixed length and lie in one row");

  using format_type = detail::CheckedFormat<F>;

  typename format_type::scale_type scale;
  /// The packed codes, as in a row of a matrix.
  std::uint8_t elements[mxq::packed_size<typename format_type::element_type>(format_type::block_cols)];

  [[nodiscard]] MXQ_MEMBER static constexpr std::size_t size() noexcept { return format_type::block_cols; }

  // Indices are unchecked.

  [[nodiscard]] MXQ_MEMBER constexpr std::uint8_t code(std::size_t index) const noexcept {
    return detail::read_code(elements, 1, index, storage_bits<typename format_type::element_type>);
  }

  MXQ_MEMBER constexpr void set_code(std::size_t index, std::uint8_t code) noexcept {
    detail::write_code(elements, 1, index, storage_bits<typename format_type::element_type>, code);
  }

  /// The float that dequantize gives in a matrix with this global scale.
  [[nodiscard]] MXQ_MEMBER constexpr float value(std::size_t index, float global_scale) const noexcept {
    return detail::exactly([&] { return detail::scaled_value<format_type>(code(index), scale, global_scale); });
  }

  /// The element times the block's scale.
  [[nodiscard]] MXQ_MEMBER constexpr float operator[](std::size_t index) const noexcept { return value(index, 1.0F); }
};

struct BlockOptions {
  ScaleRule scale_rule = ScaleRule::floor;  ///< Only for MX formats.
  /// Only for formats that have one: the global scale of the matrix or the row that the block is meant for.
  float global_scale = 1.0F;
};

namespace detail::inline MXQ_ABI {

template <class T, std::size_t Length>
struct ValueArray {
  T at[Length];
};

/// A std::array, or another aggregate around an array. Device code cannot call its members, but can copy its bytes.
template <class Values>
concept WrappedArray = std::is_aggregate_v<Values> && std::is_trivially_copyable_v<Values> && requires {
  typename Values::value_type;
  std::tuple_size<Values>::value;
};

/// The floats that are quantized in place of `values`.
template <std::size_t Length, class Values>
MXQ_DEVICE constexpr ValueArray<float, Length> block_values(const Values& values) {
  if constexpr (WrappedArray<Values>) {
    using Array = ValueArray<typename Values::value_type, std::tuple_size<Values>::value>;
    return detail::block_values<Length>(detail::bit_cast<Array>(values).at);
  } else {
    if constexpr (std::is_array_v<Values>) {
      static_assert(std::extent_v<Values> == Length, "mxq: the array must have as many values as a block");
    } else if constexpr (!std::is_pointer_v<Values>) {
      require_size("quantize_block", "values", static_cast<std::size_t>(values.size()), Length);
    }
    ValueArray<float, Length> floats{};
    for (std::size_t i = 0; i < Length; ++i) floats.at[i] = detail::narrowed(values[i]);
    return floats;
  }
}

/// Value `index` of a block as the reference GEMM takes it. Under a power-of-two scale it may exceed a float.
template <class F>
MXQ_DEVICE constexpr Unpacked exact_value_at(const Block<F>& block, std::size_t index) noexcept {
  if constexpr (PolicyOf<F>::is_power_of_two) {
    const Unpacked element = Unpacked::of(mxq::decode<typename F::element_type>(block.code(index)));
    const Unpacked scale = Unpacked::of(PolicyOf<F>::decode_factor(block.scale, 1.0F));
    return {kind_of_product(element, scale).kind, element.is_negative, element.significand,
            element.exponent + scale.exponent + 52};
  } else {
    return Unpacked::of(block[index]);
  }
}

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// The block that quantize gives for these values. `values` is an array, a range with size() and [], or a pointer.
/// Throws std::invalid_argument if a range has the wrong size, or F cannot use an option.
template <class F, class Values>
[[nodiscard]] MXQ_DEVICE constexpr Block<F> quantize_block(const Values& values, BlockOptions options = {}) {
  using G = typename Block<F>::format_type;
  using Policy = detail::PolicyOf<G>;
  const char* const call = "quantize_block";
  const std::uint32_t global_bits = detail::bits_of(options.global_scale);
  detail::require(options.scale_rule == ScaleRule::floor || Policy::takes_rule, call,
                  ": scale_rule is set, expected it only with MX formats");
  if constexpr (detail::has_global_scale<G>) {
    constexpr float least = detail::min_global_scale<typename Policy::Type>;
    detail::require(global_bits >= detail::bits_of(least) && global_bits < detail::infinity_bits, call,
                    ": global_scale is ", options.global_scale, ", expected a finite value of at least ", least);
  } else {
    detail::require(global_bits == detail::bits_of(1.0F), call, ": global_scale is set, but the format has none");
  }
  const auto floats = detail::block_values<Block<F>::size()>(values);
  return detail::exactly([&] {
    std::uint32_t amax = 0;
    for (const float value : floats.at) amax = detail::larger(amax, detail::magnitude_bits(value));
    Block<F> block{};
    block.scale = Policy::template choose<typename G::element_type>(detail::float_of(amax),
                                                                    {options.scale_rule, options.global_scale});
    for (std::size_t i = 0; i < block.size(); ++i) {
      block.set_code(i, detail::scaled_code<G>(floats.at[i], block.scale, options.global_scale));
    }
    return block;
  });
}

/// The OCP specification's Dot: the exact sum of a[i] * b[i], rounded once. The formats may differ.
template <class A, class B>
[[nodiscard]] MXQ_DEVICE constexpr double dot(const Block<A>& a, const Block<B>& b) noexcept {
  static_assert(Block<A>::size() == Block<B>::size(), "mxq: dot needs two blocks of the same length");
  detail::ExactSum sum;
  for (std::size_t i = 0; i < a.size(); ++i)
    sum.add_product(detail::exact_value_at(a, i), detail::exact_value_at(b, i));
  return sum.rounded(detail::RoundTo::nearest);
}

/// True if the codes and the bits of the scales are equal.
template <class F>
[[nodiscard]] MXQ_DEVICE constexpr bool operator==(const Block<F>& a, const Block<F>& b) noexcept {
  using Bits = std::conditional_t<detail::has_float_scales<F>, std::uint32_t, typename F::scale_type>;
  bool is_same = detail::bit_cast<Bits>(a.scale) == detail::bit_cast<Bits>(b.scale);
  for (std::size_t i = 0; i < sizeof(a.elements); ++i) is_same = is_same && a.elements[i] == b.elements[i];
  return is_same;
}

/// Prints the scale and the codes in hexadecimal, and on a second line the values, as the stream prints floats.
template <class Char, class Traits, class F>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream, const Block<F>& block) {
  const auto put_hex = [&](std::uint32_t bits, std::size_t digits) {
    while (digits != 0) stream << "0123456789abcdef"[bits >> 4 * --digits & 15];
  };
  stream << F::name.data() << " scale ";
  if constexpr (detail::has_float_scales<F>) {
    put_hex(detail::bits_of(block.scale), 8);
  } else {
    put_hex(block.scale, 2 * sizeof(block.scale));
  }
  stream << " (" << detail::PolicyOf<F>::decode_factor(block.scale, 1.0F) << "), codes";
  for (std::size_t i = 0; i < block.size(); ++i) {
    stream << ' ';
    put_hex(block.code(i), storage_bits<typename F::element_type> == 4 ? 1 : 2);
  }
  stream << "\n  values";
  for (std::size_t i = 0; i < block.size(); ++i) stream << ' ' << block[i];
  return stream;
}

}  // namespace MXQ_ABI
}  // namespace mxq
