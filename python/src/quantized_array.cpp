#include "quantized_array.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace mxq::python {

Extents elements_shape(const FormatInfo& format, Extents shape) {
  if (shape.empty()) throw std::invalid_argument("mxq: the values have shape (), expected at least 1 dimension");
  shape.back() = format.row_bytes(shape.back());
  return shape;
}

Extents scales_shape(const FormatInfo& format, Extents shape) {
  if (format.is_per_tensor()) return Extents(shape.size(), 1);
  if (shape.size() >= 2) shape[shape.size() - 2] = format.scale_rows(shape[shape.size() - 2]);
  shape.back() = format.scale_cols(shape.back());
  return shape;
}

QuantizedArray::QuantizedArray(const nb::tuple& fields, Usage elements, Usage scales, StackScales stack)
    : format_(format_named(nb::cast<std::string_view>(fields[0]))),
      shape_(nb::cast<Extents>(fields[1])),
      elements_(fields[2], "elements", only_uint8, elements),
      scales_(fields[3], "scales", format_.has_float_scales() ? only_float32 : only_uint8, scales) {
  elements_.require_shape(elements_shape(format_, shape_));
  const auto is_for_each_matrix = [&](const Array& array) {
    return stack == StackScales::may_differ && shape_.size() == 3 && array.shape() == Extents{shape_[0], 1, 1};
  };
  if (!format_.is_per_tensor() || !is_for_each_matrix(scales_)) scales_.require_shape(scales_shape(format_, shape_));
  if (fields[4].is_none() == format_.has_global_scale) {
    refuse("global_scale",
           (format_.has_global_scale ? "is missing, expected one for " : "is given, expected none for ") +
               std::string(format_.name));
  }
  if (format_.has_global_scale) {
    Extents expected = format_.has_row_scales() ? shape_ : Extents{};
    if (!expected.empty()) expected.back() = 1;
    const Array& given = global_scale_.emplace(fields[4], "global_scale", only_float32, scales);
    if (format_.has_row_scales() || !is_for_each_matrix(given)) given.require_shape(expected);
  }
  if (scales_.device() != elements_.device() || (global_scale_ && global_scale_->device() != elements_.device())) {
    refuse("scales", "and elements are on different devices");
  }
}

std::size_t QuantizedArray::min_batch_dims() const {
  const std::size_t block_rows = format_.is_per_tensor() ? 1 : format_.block_rows;
  const std::size_t for_row_scales = format_.has_row_scales() ? global_scale_->min_batch_dims() : 0;
  return batch_of(shape_, std::max({elements_.min_batch_dims(), scales_.min_batch_dims(), for_row_scales}), block_rows)
      .dims;
}

}  // namespace mxq::python
