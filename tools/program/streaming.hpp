// Takes a weight through memory a band of rows at a time, so that the size of a model does not matter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include <mxq/io/weight.hpp>

#include "table/format_table.hpp"

namespace mxq::program {

using io::detail::QuantizedRows;

/// Rows [first, first + count) of one matrix of a weight, seen so that blocks run along the rows.
struct Band {
  std::size_t matrix;
  std::size_t first;
  std::size_t count;
};

/// Covers `weight` in order. Bands start on a multiple of `tile` rows, and on one of the weight's own tiles.
void for_each_band(const io::Weight& weight, io::Axis axis, std::size_t tile, const Context& context,
                   const std::function<void(const Band&)>& visit);

/// Dense values in the orientation of the file.
struct Block {
  io::DType dtype;
  const std::uint8_t* data;
  std::size_t rows;
  std::size_t cols;

  [[nodiscard]] std::size_t row_bytes() const { return cols * io::dtype_bits(dtype) / 8; }
  /// The values with blocks along the rows.
  [[nodiscard]] table::Input oriented(io::Axis axis) const;
};

table::AnyView any_view(const table::Entry& format, QuantizedRows& rows);

/// The largest magnitude; NaN if there is one.
float amax_of(const Block& values, const Context& context);

/// Decodes rows whose blocks run along `axis` into `buffer`.
Block dequantize_rows(const table::Entry& format, QuantizedRows rows, io::Axis axis, io::DType dtype,
                      mxq::detail::Buffer& buffer, const Context& context);

/// Reads bands of one weight. Each result lasts until the next call, which also releases its mapped pages.
class WeightReader {
 public:
  WeightReader(const io::Weight& weight, const Context& context) : weight_(weight), context_(context) {}
  WeightReader(const WeightReader&) = delete;
  WeightReader& operator=(const WeightReader&) = delete;
  ~WeightReader();

  /// A band of a quantized weight, along its own axis.
  QuantizedRows quantized(const Band& band);
  /// The values of a band along `axis`: as stored, or dequantized to float.
  Block values(const Band& band, io::Axis axis);

  /// Of a whole matrix, in a pass of its own.
  float amax(std::size_t matrix);

 private:
  Block values_along(const Band& band);
  Block unaligned_values_along(const Band& band);
  Block values_across(const Band& band);
  void hold(std::size_t first, std::size_t count);

  const io::Weight& weight_;
  const Context& context_;
  io::detail::RowScratch scratch_;
  mxq::detail::Buffer along_;
  mxq::detail::Buffer across_;
  std::size_t held_first_ = 0;
  std::size_t held_count_ = 0;
};

/// Quantizes bands to the bytes that their whole matrix would give.
class BandQuantizer {
 public:
  BandQuantizer(const table::Entry& format, ScaleRule rule, io::detail::RowScratch& scratch, const Context& context)
      : format_(format), rule_(rule), scratch_(scratch), context_(context) {}

  [[nodiscard]] const table::Entry& format() const { return format_; }
  /// Bands must start on a multiple of this.
  [[nodiscard]] std::size_t tile_rows() const;
  /// Whether a scale depends on all of a matrix.
  [[nodiscard]] bool needs_amax() const;
  /// The result lies in the scratch memory. `matrix_amax` matters only where needs_amax().
  QuantizedRows quantize(const Block& values, io::Axis axis, float matrix_amax);
  /// Whether a NaN or an infinity among the values has made a block of `rows` NaN.
  [[nodiscard]] bool has_nan_block(const QuantizedRows& rows) const;

 private:
  const table::Entry& format_;
  ScaleRule rule_;
  io::detail::RowScratch& scratch_;
  const Context& context_;
};

}  // namespace mxq::program
