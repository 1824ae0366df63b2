// The arrays of a Python QuantizedTensor, as the library's dynamic views.
#pragma once

#include <optional>

#include "array.hpp"

namespace mxq::python {

// The shapes of the two arrays that store a tensor of `shape`.
Extents elements_shape(const FormatInfo& format, Extents shape);
Extents scales_shape(const FormatInfo& format, Extents shape);

/// Whether each matrix of a stack may have its own global scale in nvfp4, and its own scale in fp8_tensor. Such scales
/// have the shape [E, 1, 1].
enum class StackScales { shared, may_differ };

/// A quantized argument. It keeps the memory of its arrays alive during a call.
class QuantizedArray {
 public:
  /// `fields` is the tuple (format name, shape, elements, scales, global scale or None). Raises TypeError or ValueError
  /// unless the fields agree with one another.
  explicit QuantizedArray(const nb::tuple& fields, Usage elements = Usage::read, Usage scales = Usage::read,
                          StackScales stack = StackScales::shared);

  [[nodiscard]] const FormatInfo& format() const noexcept { return format_; }
  [[nodiscard]] const Extents& shape() const noexcept { return shape_; }
  [[nodiscard]] const Array& elements() const noexcept { return elements_; }
  [[nodiscard]] const Array& scales() const noexcept { return scales_; }
  [[nodiscard]] std::size_t min_batch_dims() const;

  /// The caller must have checked that `Memory` holds the arrays.
  template <class Memory = Host>
  [[nodiscard]] DynamicViewIn<Memory> view(BatchItem item = {}) const {
    const auto codes = elements_.view<std::uint8_t, Memory>(item);
    const std::size_t cols = shape_.back();
    if (format_.has_float_scales()) return {format_, codes, scales_.view<float, Memory>(item), cols};
    const auto scale_bytes = scales_.view<std::uint8_t, Memory>(item);
    if (format_.has_row_scales()) return {format_, codes, scale_bytes, cols, global_scale_->view<float, Memory>(item)};
    if (global_scale_) return {format_, codes, scale_bytes, cols, global_scale_->view<float, Memory>(item).data()};
    return {format_, codes, scale_bytes, cols};
  }

 private:
  const FormatInfo& format_;
  Extents shape_;
  Array elements_, scales_;
  std::optional<Array> global_scale_;
};

}  // namespace mxq::python
