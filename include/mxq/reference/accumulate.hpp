// Reference GEMMs that reproduce a hardware accumulator bit for bit. Every operation in double here is exact.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../base/buffer.hpp"
#include "../base/exact.hpp"
#include "../core/accumulator.hpp"
#include "../core/options.hpp"
#include "../core/validate.hpp"
#include "gemm.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI::ref {

/// One input of a multiplication, as the hardware's dot-product unit receives it.
struct Multiplicand {
  double value;
  int exponent;
  float outer_scale;  ///< A scale that is applied only to a finished sum: a float scale, or the global scale.
};

// Exponents so extreme that, after adding any other exponent, a zero never sets a step's alignment and a NaN or an
// infinity always does.
inline constexpr int exponent_of_zero = -(1 << 12), exponent_of_non_finite = 1 << 14;

/// Terms are never aligned to a lower exponent than this, which is the exponent that Hopper gives a zero.
inline constexpr int lowest_alignment = -133;

inline int exponent_of(double value, int lowest) noexcept {
  const std::uint64_t magnitude = detail::bit_cast<std::uint64_t>(value) << 1;
  const int field = static_cast<int>(magnitude >> 53);
  if (field == 0x7FF) return exponent_of_non_finite;
  return magnitude == 0 ? exponent_of_zero : larger(field - 1023, lowest);
}

inline double wide_power_of_two(int exponent) noexcept {
  return detail::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// `K` is the operand's value type or its format.
template <class K>
Multiplicand multiplicand_at(const RawOperand& operand, std::size_t row, std::size_t col) noexcept {
  if constexpr (Format<K>) {
    const RawQuantized& matrix = operand.quantized;
    const double element = element_at<K>(matrix, row, col);
    const int exponent = exponent_of(element, 1 - bias_of<typename K::element_type>());
    const float scale = PolicyOf<K>::decode_factor(scale_at<K>(matrix, row, col), 1.0F);
    if constexpr (has_float_scales<K>) return {element, exponent, scale};
    const double wide_scale = opaque(static_cast<double>(opaque(scale)));
    return {opaque(element * wide_scale), exponent + exponent_of(wide_scale, -127), matrix.global_scales.at(row)};
  } else {
    static_assert(!std::is_same_v<K, double>,
                  "mxq: an Accumulator takes no double operands, whose products are not exact");
    const double value = opaque(value_at<K>(operand, row, col));
    return {value, exponent_of(value, std::is_same_v<K, Float16> ? 1 - Float16::bias : -126), 1.0F};
  }
}

/// An operand, with the multiplicand_at for its type.
struct MultiplicandSource {
  RawOperand raw;
  Multiplicand (*read)(const RawOperand& raw, std::size_t row, std::size_t col) noexcept;

  Multiplicand operator()(std::size_t row, std::size_t col) const noexcept { return read(raw, row, col); }

  /// The shape of the blocks that share an outer scale, or {0, 0} if the operand has no outer scale.
  [[nodiscard]] Shape2D outer_block() const noexcept {
    if (!raw.is_quantized) return {0, 0};
    const FormatInfo& format = raw.quantized.format;
    if (format.has_float_scales()) return {format.block_rows, format.block_cols};
    return format.has_global_scale ? Shape2D{format.has_row_scales() ? 1 : whole_axis, whole_axis} : Shape2D{0, 0};
  }
};

template <class M>
MultiplicandSource multiplicand_source(const char* call, const M& matrix) {
  const auto view = detail::operand_view(matrix);
  const RawOperand raw = detail::raw_operand_of(call, view);
  return {raw,
          detail::visit_type<PossibleIn<decltype(view)>>(raw, []<class K>(K /*type*/) { return &multiplicand_at<K>; })};
}

/// Rounds units * 2^exponent to the accumulator's fraction bits, within the range of float.
inline float round_sum(std::int64_t units, int exponent, const Accumulator& model) noexcept {
  const bool is_negative = units < 0;
  auto magnitude = static_cast<std::uint64_t>(is_negative ? -units : units);
  if (magnitude == 0) return 0;
  int top_bit = exponent_of(static_cast<double>(static_cast<std::int64_t>(magnitude)), 0);
  if (magnitude >> top_bit == 0) --top_bit;  // The conversion rounded up.
  const int dropped_bits = larger(exponent + top_bit, -126) - model.result_bits - exponent;
  if (dropped_bits > 0) {
    const std::uint64_t below = magnitude >> dropped_bits;
    const std::uint64_t rest = magnitude << (64 - dropped_bits);
    const auto fraction = static_cast<std::uint32_t>(rest >> 32 | (rest << 32 == 0 ? 0U : 1U));
    magnitude = below + (rounds_up(model.rounding, is_negative, below, fraction, 0) ? 1U : 0U);
    exponent += dropped_bits;
  }
  const std::int64_t kept = static_cast<std::int64_t>(magnitude) * (is_negative ? -1 : 1);
  return opaque(static_cast<float>(opaque(static_cast<double>(kept) * wide_power_of_two(exponent))));
}

/// One step of the accumulator: adds the products of `count` pairs to `sum`.
inline float add_step(float sum, const Multiplicand* a, const Multiplicand* b, std::size_t count,
                      const Accumulator& model) noexcept {
  double wide = opaque(static_cast<double>(opaque(sum)));
  int top = larger(exponent_of(wide, -126), lowest_alignment);
  for (std::size_t k = 0; k < count; ++k) top = larger(top, a[k].exponent + b[k].exponent);
  if (top > exponent_of_non_finite / 4) {
    for (std::size_t k = 0; k < count; ++k) wide = opaque(wide + opaque(a[k].value * b[k].value));
    return opaque(static_cast<float>(wide));
  }
  const double to_units = wide_power_of_two(model.alignment_bits - top);
  auto units = static_cast<std::int64_t>(wide * to_units);
  for (std::size_t k = 0; k < count; ++k) units += static_cast<std::int64_t>(a[k].value * b[k].value * to_units);
  return round_sum(units, top - model.alignment_bits, model);
}

/// Three periods along K. The sum is promoted to float at every multiple of each period that is not 0.
using Promotions = std::size_t[3];

inline float accumulate(float start, const Multiplicand* a, const Multiplicand* b, std::size_t k_size,
                        const Accumulator& model, const Promotions& promotions) noexcept {
  const auto add_steps = [&](float sum, std::size_t first, std::size_t end) {
    for (std::size_t k = first; k < end; k += model.products_per_step) {
      sum = add_step(sum, a + k, b + k, smaller(model.products_per_step, end - k), model);
    }
    return sum;
  };
  if ((promotions[0] | promotions[1] | promotions[2]) == 0) return add_steps(start, 0, k_size);
  float total = start;
  for (std::size_t first = 0; first < k_size;) {
    std::size_t count = k_size - first;
    for (const std::size_t every : promotions) count = every == 0 ? count : smaller(count, every - first % every);
    const float scale = exact_multiply(a[first].outer_scale, b[first].outer_scale);
    total = exact_add(total, exact_multiply(add_steps(0, first, first + count), scale));
    first += count;
  }
  return total;
}

inline void check_accumulator(const char* call, const Accumulator& model) {
  const auto require_within = [&](const char* field, auto value, decltype(value) least, decltype(value) most) {
    require(value >= least && value <= most, call, ": the accumulator's ", field, " is ", value, ", expected ", least,
            " to ", most);
  };
  // Together, the first two limits keep the sum of a step's terms within 63 bits.
  require_within("products_per_step", model.products_per_step, 1, 1024);
  require_within("alignment_bits", model.alignment_bits, 0, 48);
  require_within("result_bits", model.result_bits, 0, 23);
  require_enumerator(call, "the accumulator's rounding", model.rounding, Rounding::downward, "any but stochastic");
  require(model.promote_every % model.products_per_step == 0, call, ": the accumulator's promote_every is ",
          model.promote_every, ", expected a multiple of products_per_step, which is ", model.products_per_step);
}

template <class T>
void accumulate_all(const char* call, GemmLayout layout, const MultiplicandSource& a, const MultiplicandSource& b,
                    MatrixView<T> output, const GemmOptions& options, const Accumulator& model) {
  check_gemm(call, layout, footprint_of(a.raw), footprint_of(b.raw), detail::raw_matrix_of(output), options);
  check_accumulator(call, model);
  const ExactEnvironment environment;
  const std::size_t k_size = footprint_of(a.raw).shape.cols;
  const Promotions promotions = {model.promote_every, a.outer_block().cols,
                                 layout == GemmLayout::nt ? b.outer_block().cols : b.outer_block().rows};
  const HostBuffer multiplicands(checked_area(call, output.rows() + 1, k_size * sizeof(Multiplicand)));
  const MatrixView<Multiplicand> left(multiplicands.data<Multiplicand>(), output.rows(), k_size, as_signed(k_size));
  Multiplicand* const right = left.data() + left.size();
  for (std::size_t m = 0; m < output.rows(); ++m) {
    for (std::size_t k = 0; k < k_size; ++k) left(m, k) = a(m, k);
  }
  for (std::size_t n = 0; n < output.cols(); ++n) {
    for (std::size_t k = 0; k < k_size; ++k) {
      right[k] = layout == GemmLayout::nt ? b(n, k) : b(k, n);
    }
    for (std::size_t m = 0; m < output.rows(); ++m) {
      const float start = options.output == Output::accumulate ? static_cast<float>(output(m, n)) : 0.0F;
      const float sum = ref::accumulate(start, left.data() + m * k_size, right, k_size, model, promotions);
      output(m, n) = detail::to_output<T>(options.bias.empty() ? sum : exact_add(sum, options.bias[n]));
    }
  }
}

template <class A, class B, class Y>
void gemm_as(const char* call, GemmLayout layout, const A& a, const B& b, Y& y, const GemmOptions& options,
             const Accumulator& model) {
  ref::accumulate_all(call, layout, ref::multiplicand_source(call, detail::evaluated(a)),
                      ref::multiplicand_source(call, detail::evaluated(b)), detail::output_view(y), options, model);
}

}  // namespace detail::inline MXQ_ABI::ref

// The GEMMs of reference/gemm.hpp, bit-exact for hardware that accumulates as `accumulator` describes. Neither operand
// may hold doubles.
namespace reference::inline MXQ_ABI {

template <class A, class B, class Y>
void gemm_nt(const A& a, const B& b, Y&& output, const GemmOptions& options, const Accumulator& accumulator) {
  detail::ref::gemm_as("reference::gemm_nt", detail::GemmLayout::nt, a, b, output, options, accumulator);
}

template <class A, class B, class Y>
void gemm_nn(const A& a, const B& b, Y&& output, const GemmOptions& options, const Accumulator& accumulator) {
  detail::ref::gemm_as("reference::gemm_nn", detail::GemmLayout::nn, a, b, output, options, accumulator);
}

}  // namespace reference::inline MXQ_ABI
}  // namespace mxq
