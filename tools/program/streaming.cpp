#include "streaming.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include <mxq/quantize.hpp>

namespace mxq::program {
namespace {

using io::detail::Internals;
using io::detail::reserve;
using io::detail::stack_of;

/// Small enough to stay in a core's cache on its way from one step to the next.
constexpr std::size_t values_per_thread = std::size_t{1} << 20;
constexpr std::size_t most_values = std::size_t{1} << 23;

void for_each_band_of(std::size_t matrix, io::detail::Stack stack, std::size_t tile, std::size_t values,
                      const std::function<void(const Band&)>& visit) {
  const std::size_t step = stack.cols == 0 ? stack.rows : std::max(values / stack.cols / tile, std::size_t{1}) * tile;
  std::size_t first = 0;
  do {  // A matrix without rows may still have a scale.
    visit({matrix, first, std::min(step, stack.rows - first)});
    first += step;
  } while (first < stack.rows);
}

std::size_t tile_rows_of(const io::Weight& weight) {
  return weight.is_quantized() ? io::detail::tile_rows(*Internals::stored(weight).format) : 1;
}

io::DType value_type_of(const io::Weight& weight) {
  return weight.is_quantized() ? io::DType::f32 : weight.tensor().dtype();
}

/// A band that runs across the file's rows costs a pass over its matrix, so it is as large as memory allows.
std::size_t values_across_rows(const io::Weight& weight) {
  constexpr std::size_t bytes = std::size_t{64} << 20;
  return bytes * 8 / io::dtype_bits(value_type_of(weight));
}

template <class T>
MatrixView<T> orient(T* data, const Block& block, io::Axis axis) {
  const MatrixView<T> values = mxq::view(data, block.rows, block.cols);
  return axis == io::Axis::last ? values : values.transposed();
}

}  // namespace

void for_each_band(const io::Weight& weight, io::Axis axis, std::size_t tile, const Context& context,
                   const std::function<void(const Band&)>& visit) {
  const bool is_in_file_order = axis == io::Axis::last && weight.axis() == io::Axis::last;
  const std::size_t values =
      is_in_file_order ? std::min(values_per_thread * context.threads, most_values) : values_across_rows(weight);
  const io::detail::Stack stack = stack_of(weight.shape(), axis);
  for (std::size_t matrix = 0; weight.stored_bytes() != 0 && matrix < stack.matrices; ++matrix) {
    for_each_band_of(matrix, stack, std::lcm(tile, tile_rows_of(weight)), values, visit);
  }
}

table::Input Block::oriented(io::Axis axis) const {
  return io::visit_value_type(dtype, [&]<class T>(T /*type*/) -> table::Input {
    return orient(reinterpret_cast<const T*>(data), *this, axis);
  });
}

table::AnyView any_view(const table::Entry& format, QuantizedRows& rows) {
  // The table has one view for reading and writing; only rows in a RowScratch are ever written.
  auto* const scales = const_cast<std::uint8_t*>(rows.scales);
  table::AnyView view{.format = &format, .cols = rows.cols, .global_scale = &rows.global_scale.value};
  view.elements = mxq::view(const_cast<std::uint8_t*>(rows.elements), rows.rows, format.row_bytes(rows.cols));
  if (format.scale_kind == ScaleKind::float32) {
    view.float_scales =
        mxq::view(reinterpret_cast<float*>(scales), format.scale_rows(rows.rows), format.scale_cols(rows.cols));
  } else {
    view.byte_scales = mxq::view(scales, rows.rows, format.scale_cols(rows.cols));
  }
  return view;
}

float amax_of(const Block& values, const Context& context) {
  return io::visit_value_type(values.dtype, [&]<class T>(T /*type*/) {
    return mxq::amax(orient(reinterpret_cast<const T*>(values.data), values, io::Axis::last), {}, context);
  });
}

Block dequantize_rows(const table::Entry& format, QuantizedRows rows, io::Axis axis, io::DType dtype,
                      mxq::detail::Buffer& buffer, const Context& context) {
  Block block{dtype, nullptr, rows.rows, rows.cols};
  if (axis != io::Axis::last) std::swap(block.rows, block.cols);
  block.data = reserve(buffer, block.rows * block.row_bytes());
  io::visit_value_type(dtype, [&]<class T>(T /*type*/) {
    format.dequantize(any_view(format, rows), orient(buffer.data<T>(), block, axis), context);
  });
  return block;
}

WeightReader::~WeightReader() {
  for (const io::Tensor& tensor : weight_.tensors()) tensor.release();
}

void WeightReader::hold(std::size_t first, std::size_t count) {
  weight_.tensors()[0].release(held_first_, held_count_);
  for (const io::Tensor& scales : std::span(weight_.tensors()).subspan(1)) scales.release();
  held_first_ = first;
  held_count_ = count;
}

QuantizedRows WeightReader::quantized(const Band& band) {
  const io::detail::Stack stack = stack_of(weight_.shape(), weight_.axis());
  const std::size_t row_bytes =
      weight_.tensors()[0].bytes().size() / std::max(stack.matrices * stack.rows, std::size_t{1});
  hold((band.matrix * stack.rows + band.first) * row_bytes, band.count * row_bytes);
  return io::detail::read_rows(Internals::stored(weight_), band.matrix, band.first, band.count, scratch_);
}

Block WeightReader::values(const Band& band, io::Axis axis) {
  return axis == weight_.axis() ? values_along(band) : values_across(band);
}

Block WeightReader::values_along(const Band& band) {
  Block block = unaligned_values_along(band);
  if (reinterpret_cast<std::uintptr_t>(block.data) % (io::dtype_bits(block.dtype) / 8) != 0) {
    block.data = static_cast<std::uint8_t*>(std::memcpy(reserve(along_, held_count_), block.data, held_count_));
  }
  return block;
}

Block WeightReader::unaligned_values_along(const Band& band) {
  if (weight_.is_quantized()) {
    return dequantize_rows(table::find(weight_.format()), quantized(band), weight_.axis(), io::DType::f32, along_,
                           context_);
  }
  const io::Tensor& tensor = weight_.tensor();
  const io::detail::Stack stack = stack_of(weight_.shape(), io::Axis::last);
  Block block{tensor.dtype(), nullptr, band.count, stack.cols};
  hold((band.matrix * stack.rows + band.first) * block.row_bytes(), band.count * block.row_bytes());
  block.data = tensor.bytes().data() + held_first_;
  return block;
}

Block WeightReader::values_across(const Band& band) {
  const io::detail::Stack stack = stack_of(weight_.shape(), weight_.axis());
  if (band.count == stack.cols) return values_along({band.matrix, 0, stack.rows});

  // Each band along the weight's own axis holds a rectangle of the result.
  const bool is_columns = weight_.axis() == io::Axis::last;
  const io::DType dtype = value_type_of(weight_);
  const std::size_t item = io::dtype_bits(dtype) / 8;
  const Block result{dtype, reserve(across_, stack.rows * band.count * item), is_columns ? stack.rows : band.count,
                     is_columns ? band.count : stack.rows};
  for_each_band_of(band.matrix, stack, tile_rows_of(weight_), most_values, [&](const Band& own) {
    const Block part = unaligned_values_along(own);
    const std::uint8_t* const from = part.data + band.first * (is_columns ? item : part.row_bytes());
    std::uint8_t* const to = across_.data() + own.first * (is_columns ? result.row_bytes() : item);
    for (std::size_t row = 0; row < (is_columns ? own.count : band.count); ++row) {
      std::memcpy(to + row * result.row_bytes(), from + row * part.row_bytes(),
                  std::min(result.row_bytes(), part.row_bytes()));
    }
  });
  return result;
}

float WeightReader::amax(std::size_t matrix) {
  float largest = 0;
  for_each_band_of(matrix, stack_of(weight_.shape(), weight_.axis()), tile_rows_of(weight_), most_values,
                   [&](const Band& band) {
                     const float found = amax_of(values_along(band), context_);
                     if (std::isnan(found) || found > largest) largest = found;
                   });
  return largest;
}

std::size_t BandQuantizer::tile_rows() const { return io::detail::tile_rows(*io::detail::find_format(format_.name)); }

bool BandQuantizer::needs_amax() const {
  return format_.scale_kind == ScaleKind::e4m3 || format_.block_rows == whole_axis;
}

QuantizedRows BandQuantizer::quantize(const Block& values, io::Axis axis, float matrix_amax) {
  QuantizedRows rows{nullptr, nullptr, values.rows, values.cols};
  if (axis != io::Axis::last) std::swap(rows.rows, rows.cols);
  const std::size_t element_bytes = rows.rows * format_.row_bytes(rows.cols);
  const std::size_t scale_bytes = io::detail::scales_size(*io::detail::find_format(format_.name), rows.rows, rows.cols);
  rows.elements = reserve(scratch_.elements, element_bytes);
  rows.scales = reserve(scratch_.scales, scale_bytes);

  QuantizeOptions options;
  if (format_.scale_kind == ScaleKind::e8m0) {
    options.scale_rule = rule_;
  } else if (format_.scale_kind == ScaleKind::e4m3) {
    rows.global_scale = io::detail::global_scale_for(matrix_amax);
    options.global_scale = rows.global_scale.value;
  } else if (needs_amax()) {
    options.scale = mxq::float_scale<E4M3>(matrix_amax);
  }

  if (!needs_amax() || std::isfinite(matrix_amax)) {
    format_.quantize_into(values.oriented(axis), any_view(format_, rows), options, context_);
    return rows;
  }
  // A NaN scale cannot be supplied, so this is what the whole matrix would give: zero codes under NaN scales.
  std::memset(scratch_.elements.data(), 0, element_bytes);
  std::memset(scratch_.scales.data(), E4M3::nan_code, scale_bytes);
  if (options.scale) *scratch_.scales.data<float>() = *options.scale;
  return rows;
}

bool BandQuantizer::has_nan_block(const QuantizedRows& rows) const {
  const std::size_t count = format_.scale_rows(rows.rows) * format_.scale_cols(rows.cols);
  if (format_.scale_kind == ScaleKind::e4m3) return std::isnan(rows.global_scale.value);
  if (format_.scale_kind == ScaleKind::e8m0) return std::memchr(rows.scales, E8M0::nan_code, count) != nullptr;
  const auto* const scales = reinterpret_cast<const float*>(rows.scales);
  return std::any_of(scales, scales + count, [](float scale) { return std::isnan(scale); });
}

}  // namespace mxq::program
