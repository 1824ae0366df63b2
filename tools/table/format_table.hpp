// The formats as a run-time table. The program, the tests and the benchmarks loop over it, so that the kernels are
// compiled once and not once per file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include <mxq/context.hpp>
#include <mxq/error_stats.hpp>
#include <mxq/format.hpp>
#include <mxq/options.hpp>
#include <mxq/view.hpp>

namespace mxq::table {

struct Entry;

/// Values of any type. A view of mutable values converts to either.
using Input = std::variant<MatrixView<const float>, MatrixView<const double>, MatrixView<const Float16>,
                           MatrixView<const BFloat16>>;
using Result = std::variant<MatrixView<float>, MatrixView<double>, MatrixView<Float16>, MatrixView<BFloat16>>;

/// A QuantizedView whose format is known at run time. Calls that only read it never write through its pointers.
struct AnyView {
  const Entry* format = nullptr;
  MatrixView<std::uint8_t> elements = {};
  MatrixView<std::uint8_t> byte_scales = {};  ///< The one of these two that the format uses.
  MatrixView<float> float_scales = {};
  std::size_t cols = 0;
  float* global_scale = nullptr;  ///< NVFP4 only.

  [[nodiscard]] std::size_t rows() const { return elements.rows(); }
};

/// A format's traits and verbs.
struct Entry {
  std::string_view name;
  double bits_per_value;
  ScaleKind scale_kind;
  std::size_t storage_bits;
  std::size_t block_rows, block_cols;
  float element_max;

  std::size_t (*row_bytes)(std::size_t cols);
  std::size_t (*scale_rows)(std::size_t rows);
  std::size_t (*scale_cols)(std::size_t cols);

  void (*quantize_into)(const Input&, const AnyView&, const QuantizeOptions&, const Context&);
  void (*dequantize)(const AnyView&, const Result&, const Context&);
  /// The source and the destination have the same value type.
  void (*fake_quantize)(const Input&, const Result&, const QuantizeOptions&, const Context&);
  ErrorStats (*error_stats)(const Input&, const AnyView&, const Context&);

  /// Float activations times weights in this format.
  void (*gemm_nt)(MatrixView<const float>, const AnyView&, MatrixView<float>, const GemmOptions&, const Context&);
  void (*gemm_nn)(MatrixView<const float>, const AnyView&, MatrixView<float>, const GemmOptions&, const Context&);

  void (*reference_quantize_into)(const Input&, const AnyView&, const QuantizeOptions&);
  void (*reference_dequantize)(const AnyView&, const Result&);
};

/// The formats of mxq::for_each_format, in its order.
std::span<const Entry> formats();

/// Throws std::invalid_argument, listing the names, if there is none.
const Entry& find(std::string_view name);

/// Owns a dense quantized matrix of zeros.
class AnyMatrix {
 public:
  AnyMatrix(const Entry& format, std::size_t rows, std::size_t cols);
  AnyMatrix(const AnyMatrix&) = delete;
  AnyMatrix(AnyMatrix&&) = default;
  AnyMatrix& operator=(const AnyMatrix&) = delete;
  AnyMatrix& operator=(AnyMatrix&&) = default;
  ~AnyMatrix() = default;

  [[nodiscard]] const AnyView& view() const { return view_; }
  /// Elements, scales and the global scale together.
  [[nodiscard]] std::size_t size_in_bytes() const { return bytes_.size() - alignment + floats_.size() * sizeof(float); }

 private:
  static constexpr std::size_t alignment = 64;  ///< Of the elements, as in QuantizedMatrix.

  std::vector<std::uint8_t> bytes_;
  std::vector<float> floats_;
  AnyView view_;
};

}  // namespace mxq::table
