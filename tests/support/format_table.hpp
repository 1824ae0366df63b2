// The ops and the reference, called with typed formats, in a run-time table. Tests loop over the table, so that the
// kernels of a format that is not in mxq::dynamic are compiled once and not once per file.
#pragma once

#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

#include <mxq/mxq.hpp>

namespace mxq::test {

/// SplitMix64. With std::mt19937_64, a tenth of the tests' time would go into random numbers.
class Random {
 public:
  using result_type = std::uint64_t;

  explicit Random(result_type seed = 0) : state_(seed) {}
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return ~result_type{0}; }

  result_type operator()() {
    result_type bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }

 private:
  result_type state_;
};

/// A type-erased matrix of values, which converts implicitly from any MatrixView.
struct AnyValues : detail::RawValues {
  template <class T>
  AnyValues(MatrixView<T> view) : RawValues(detail::raw_values_of(view)) {}
};

struct Entry : FormatInfo {
  using Quantize = void (*)(const AnyValues&, const DynamicView&, const QuantizeOptions&, const Context&);
  using ReferenceQuantize = void (*)(const AnyValues&, const DynamicView&, const QuantizeOptions&);
  /// Float activations times weights in this format.
  using Multiply = void (*)(MatrixView<const float>, const ConstDynamicView&, MatrixView<float>, const GemmOptions&,
                            const Context&);

  Quantize quantize_into, choose_scales_into, quantize_with_scales_into;
  void (*quantize_both_into)(MatrixView<const float>, const DynamicView&, const DynamicView&, const QuantizeOptions&,
                             const Context&);
  void (*dequantize)(const ConstDynamicView&, const AnyValues&, const Context&);
  /// The source and the destination have the same value type.
  void (*fake_quantize)(const AnyValues&, const AnyValues&, const QuantizeOptions&, const Context&);
  ErrorStats (*error_stats)(const AnyValues&, const ConstDynamicView&, const Context&);
  Multiply gemm_nt, gemm_nn;

  ReferenceQuantize reference_quantize_into, reference_choose_scales_into, reference_quantize_with_scales_into;
  void (*reference_dequantize)(const ConstDynamicView&, const AnyValues&);

  std::uint8_t max_code;
  void (*fill_with_small_integers)(const DynamicView&, Random&);
};

/// The named formats, then other elements and block shapes such as users define.
const std::vector<Entry>& all_formats();
const Entry& entry_named(std::string_view name);

}  // namespace mxq::test
