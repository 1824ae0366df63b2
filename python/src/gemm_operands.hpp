// The arguments that the GEMM and the grouped GEMM share.
#pragma once

#include <nanobind/stl/string_view.h>

#include <optional>
#include <variant>

#include <mxq/dynamic.hpp>

#include "executor.hpp"
#include "quantized_array.hpp"

namespace mxq::python {

using HostOperand =
    std::variant<MatrixView<float>, MatrixView<Float16>, MatrixView<BFloat16>, MatrixView<double>, DynamicView>;

/// A GEMM operand: an array of floats, or the tuple of a QuantizedArray.
class OperandArray {
 public:
  OperandArray(nb::handle object, const char* name, StackScales stack = StackScales::shared) {
    if (nb::isinstance<nb::tuple>(object) && nb::len(object) > 1) {
      quantized_.emplace(nb::borrow<nb::tuple>(object), Usage::read, Usage::read, stack);
    } else {
      values_.emplace(object, name, any_float).require_rank(1, whole_axis);
    }
  }

  [[nodiscard]] Extents shape() const { return quantized_ ? quantized_->shape() : values_->shape(); }
  /// Null unless the operand is quantized.
  [[nodiscard]] const FormatInfo* format() const noexcept { return quantized_ ? &quantized_->format() : nullptr; }
  /// The array of the values, or of the packed elements.
  [[nodiscard]] const Array& array() const noexcept { return quantized_ ? quantized_->elements() : *values_; }
  [[nodiscard]] std::size_t min_batch_dims() const {
    return quantized_ ? quantized_->min_batch_dims() : values_->min_batch_dims();
  }

  [[nodiscard]] HostOperand on_host(BatchItem item = {}) const {
    if (quantized_) return quantized_->view(item);
    return std::visit([](auto view) { return HostOperand(view); }, values_->floats(item));
  }

  /// Only for a quantized operand.
  [[nodiscard]] DynamicViewIn<Device> quantized_on_device(BatchItem item = {}) const {
    return quantized_->view<Device>(item);
  }

  /// Raises TypeError unless the operand is quantized or has 16-bit values.
  [[nodiscard]] DeviceOperand on_device(BatchItem item = {}) const {
    if (quantized_) return quantized_on_device(item);
    if (values_->type() == ScalarType::float16) return HalfView(values_->view<Float16, Device>(item));
    if (values_->type() == ScalarType::bfloat16) return HalfView(values_->view<BFloat16, Device>(item));
    throw nb::type_error("mxq: on a GPU, a must be float16, bfloat16 or quantized");
  }

 private:
  std::optional<Array> values_;
  std::optional<QuantizedArray> quantized_;
};

/// The left operand of a GEMM on the host. Quantizing it here saves a model two allocations and a call from Python.
class HostActivations {
 public:
  /// `format` is null to take `a` as it is.
  HostActivations(const OperandArray& a, const FormatInfo* format, const Context& context) : view_(a.on_host()) {
    if (format == nullptr) return;
    if (a.format() != nullptr) refuse("a", "is already quantized");
    const auto quantize = [&](auto values) { return mxq::quantize(values, *format, {}, context); };
    view_ = quantized_.emplace(std::visit(quantize, a.array().floats())).view();
  }
  HostActivations(const HostActivations&) = delete;
  HostActivations& operator=(const HostActivations&) = delete;

  [[nodiscard]] const HostOperand& view() const noexcept { return view_; }

 private:
  std::optional<DynamicMatrix> quantized_;
  HostOperand view_;
};

/// The format that `name` asks HostActivations for, or null for None.
inline const FormatInfo* activation_format(nb::handle name, const Executor& executor) {
  if (name.is_none()) return nullptr;
  if (executor.is_gpu()) refuse("activations", "is given, expected it only on the host");
  return &format_named(nb::cast<std::string_view>(name));
}

inline GemmScratch* thread_scratch() {
  thread_local GemmScratch scratch;
  return &scratch;
}

inline std::optional<Array> optional_floats(nb::handle object, const char* name, const Extents& shape,
                                            const ScalarTypes& types = only_float32) {
  if (object.is_none()) return {};
  Array array(object, name, types);
  array.require_shape(shape);
  return array;
}

/// A GPU takes a bias of 16 bits as it is.
inline std::optional<Array> optional_bias(nb::handle object, const Extents& shape, const Executor& executor) {
  std::optional<Array> bias = optional_floats(object, "bias", shape, executor.is_gpu() ? any_float : only_float32);
  if (bias && !executor.is_gpu() && shape.size() == 1 && shape[0] > 1 && bias->view<const float>().col_stride() != 1) {
    refuse("bias", "must be contiguous");
  }
  return bias;
}

inline cuda::Bias gpu_bias(const FloatView<Device>& values) {
  return std::visit([](auto view) { return cuda::Bias(view); }, values);
}

inline GemmSettings gpu_settings(const std::optional<Array>& bias, Output output, bool is_fast) {
  return {bias ? gpu_bias(bias->floats<Device>()) : cuda::Bias(), output,
          is_fast ? cuda::Accumulation::fast : cuda::Accumulation::accurate};
}

/// The view of an optional_floats array, which is empty if the array is absent.
template <class Memory>
MatrixView<const float, Memory> view_or_empty(const std::optional<Array>& array) {
  return array ? array->view<const float, Memory>() : MatrixView<const float, Memory>();
}

}  // namespace mxq::python
