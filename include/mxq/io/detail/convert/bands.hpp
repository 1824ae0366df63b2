// Takes a weight through memory a band of rows at a time, so that the size of a model does not matter.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "../../../dynamic.hpp"
#include "../../../quantize.hpp"
#include "../../weight.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// Rows [first, first + count) of one matrix of a weight, seen so that blocks run along the rows.
struct Band {
  std::size_t matrix;
  std::size_t first;
  std::size_t count;
};

/// Small enough to stay in a core's cache on its way from one step to the next.
inline constexpr std::size_t band_values_per_thread = std::size_t{1} << 20;
inline constexpr std::size_t most_band_values = std::size_t{1} << 23;

/// A band that runs across the file's rows costs a pass over its matrix, so it is as large as memory allows.
inline constexpr std::size_t crosswise_band_bytes = std::size_t{64} << 20;

/// Covers one matrix with bands of about `values` values, which start on a multiple of `tile` rows.
template <class Visit>
void for_each_band_of(std::size_t matrix, Stack stack, std::size_t tile, std::size_t values, const Visit& visit) {
  const std::size_t step = stack.cols == 0 ? stack.rows : std::max(values / stack.cols / tile, std::size_t{1}) * tile;
  std::size_t first = 0;
  do {  // A matrix without rows may still have a scale.
    visit(Band{matrix, first, std::min(step, stack.rows - first)});
    first += step;
  } while (first < stack.rows);
}

/// Dense values in the orientation of the file.
struct BandValues {
  DType dtype;
  const std::uint8_t* data;
  std::size_t rows;
  std::size_t cols;

  [[nodiscard]] std::size_t row_bytes() const noexcept { return cols * io::dtype_bits(dtype) / 8; }

  /// Returns `use(view)` for a view of them whose rows run along `axis`.
  template <class Use>
  decltype(auto) along(Axis axis, const Use& use) const {
    return io::visit_value_type(dtype, [&]<class T>(T /*type*/) {
      const auto values = mxq::view(reinterpret_cast<const T*>(data), rows, cols);
      return use(axis == Axis::last ? values : values.transposed());
    });
  }

  /// The largest magnitude; NaN if there is one.
  [[nodiscard]] float amax(const Context& context) const {
    return along(Axis::last, [&](auto values) { return mxq::amax(values, {}, context); });
  }
};

/// Decodes rows whose blocks run along `axis` into `buffer`.
inline BandValues dequantize_rows(const ConstDynamicView& rows, Axis axis, DType dtype, mxq::detail::Buffer& buffer,
                                  const Context& context) {
  BandValues band{dtype, nullptr, rows.rows(), rows.cols()};
  if (axis != Axis::last) std::swap(band.rows, band.cols);
  band.data = reserve(buffer, band.rows * band.row_bytes());
  io::visit_value_type(dtype, [&]<class T>(T /*type*/) {
    const MatrixView<T> values = mxq::view(buffer.data<T>(), band.rows, band.cols);
    mxq::dequantize(rows, axis == Axis::last ? values : values.transposed(), {}, context);
  });
  return band;
}

/// Reads bands of one weight. Each result lasts until the next call, which also releases its mapped pages.
class WeightReader {
 public:
  WeightReader(const Weight& weight, const Context& context) : weight_(weight), context_(context) {}
  WeightReader(const WeightReader&) = delete;
  WeightReader& operator=(const WeightReader&) = delete;
  ~WeightReader() {
    for (const Tensor& tensor : weight_.tensors()) tensor.release();
  }

  /// Covers the weight in order. Bands start on a multiple of `tile` rows, and on one of the weight's own tiles.
  template <class Visit>
  void for_each_band(Axis axis, std::size_t tile, const Visit& visit) const {
    const bool is_in_file_order = axis == Axis::last && weight_.axis() == Axis::last;
    const std::size_t values =
        is_in_file_order ? values_per_band() : crosswise_band_bytes * 8 / io::dtype_bits(value_type());
    const Stack stack = stack_of(weight_.shape(), axis);
    for (std::size_t matrix = 0; weight_.stored_bytes() != 0 && matrix < stack.matrices; ++matrix) {
      for_each_band_of(matrix, stack, std::lcm(tile, own_tile_rows()), values, visit);
    }
  }

  /// A band of a quantized weight, along its own axis.
  StoredRows quantized(const Band& band) {
    const Stack stack = own_stack();
    const std::size_t row_bytes =
        weight_.tensors()[0].bytes().size() / std::max(stack.matrices * stack.rows, std::size_t{1});
    hold((band.matrix * stack.rows + band.first) * row_bytes, band.count * row_bytes);
    return read_rows(weight_.stored(), band.matrix, band.first, band.count, scratch_);
  }

  /// The values of a band along `axis`: as stored, or dequantized to float.
  BandValues values(const Band& band, Axis axis) {
    return axis == weight_.axis() ? values_along(band) : values_across(band);
  }

  /// Of a whole matrix, in a pass of its own.
  float amax(std::size_t matrix) {
    float largest = 0;
    for_each_band_of(matrix, own_stack(), own_tile_rows(), values_per_band(), [&](const Band& band) {
      const float found = values_along(band).amax(context_);
      if (mxq::detail::magnitude_bits(found) > mxq::detail::magnitude_bits(largest)) largest = found;
    });
    return largest;
  }

 private:
  [[nodiscard]] std::size_t values_per_band() const noexcept {
    return band_values_per_thread * std::min(context_.threads, most_band_values / band_values_per_thread);
  }
  [[nodiscard]] Stack own_stack() const noexcept { return stack_of(weight_.shape(), weight_.axis()); }
  [[nodiscard]] std::size_t own_tile_rows() const noexcept {
    return weight_.is_quantized() ? tile_rows(*weight_.stored().format, own_stack().rows) : 1;
  }
  [[nodiscard]] DType value_type() const { return weight_.is_quantized() ? DType::f32 : weight_.tensor().dtype(); }

  /// Notes which bytes of the first tensor are in use, and releases those that were.
  void hold(std::size_t first, std::size_t count) {
    weight_.tensors()[0].release(held_first_, held_count_);
    for (const Tensor& scales : std::span(weight_.tensors()).subspan(1)) scales.release();
    held_first_ = first;
    held_count_ = count;
  }

  BandValues unaligned_values_along(const Band& band) {
    if (weight_.is_quantized())
      return dequantize_rows(quantized(band).view, weight_.axis(), DType::f32, along_, context_);
    const Tensor& tensor = weight_.tensor();
    const Stack stack = own_stack();
    BandValues values{tensor.dtype(), nullptr, band.count, stack.cols};
    hold((band.matrix * stack.rows + band.first) * values.row_bytes(), band.count * values.row_bytes());
    values.data = tensor.bytes().data() + held_first_;
    return values;
  }

  BandValues values_along(const Band& band) {
    BandValues values = unaligned_values_along(band);
    if (reinterpret_cast<std::uintptr_t>(values.data) % (io::dtype_bits(values.dtype) / 8) != 0) {
      values.data = static_cast<std::uint8_t*>(std::memcpy(reserve(along_, held_count_), values.data, held_count_));
    }
    return values;
  }

  BandValues values_across(const Band& band) {
    const Stack stack = own_stack();
    if (band.count == stack.cols) return values_along({band.matrix, 0, stack.rows});

    // Each band along the weight's own axis holds a rectangle of the result.
    const bool is_columns = weight_.axis() == Axis::last;
    const DType dtype = value_type();
    const std::size_t item = io::dtype_bits(dtype) / 8;
    const BandValues result{dtype, reserve(across_, stack.rows * band.count * item),
                            is_columns ? stack.rows : band.count, is_columns ? band.count : stack.rows};
    for_each_band_of(band.matrix, stack, own_tile_rows(), most_band_values, [&](const Band& own) {
      const BandValues part = unaligned_values_along(own);
      const std::uint8_t* const from = part.data + band.first * (is_columns ? item : part.row_bytes());
      std::uint8_t* const to = across_.data() + own.first * (is_columns ? result.row_bytes() : item);
      for (std::size_t row = 0; row < (is_columns ? own.count : band.count); ++row) {
        std::memcpy(to + row * result.row_bytes(), from + row * part.row_bytes(),
                    std::min(result.row_bytes(), part.row_bytes()));
      }
    });
    return result;
  }

  const Weight& weight_;
  const Context& context_;
  RowScratch scratch_;
  mxq::detail::Buffer along_;
  mxq::detail::Buffer across_;
  std::size_t held_first_ = 0;
  std::size_t held_count_ = 0;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
