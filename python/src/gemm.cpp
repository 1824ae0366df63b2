// GEMM, grouped GEMM, and the reference GEMM that models a hardware accumulator.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <type_traits>

#include <mxq/dynamic.hpp>

#include "bindings.hpp"
#include "executor.hpp"
#include "options.hpp"
#include "quantized_array.hpp"

namespace mxq::python {
namespace {

using HostOperand =
    std::variant<MatrixView<float>, MatrixView<Float16>, MatrixView<BFloat16>, MatrixView<double>, DynamicView>;

/// A GEMM operand: an array of floats, or the tuple of a QuantizedArray.
class OperandArray {
 public:
  OperandArray(nb::handle object, const char* name) {
    if (nb::isinstance<nb::tuple>(object) && nb::len(object) > 1) {
      quantized_.emplace(nb::borrow<nb::tuple>(object));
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

GemmScratch* thread_scratch() {
  thread_local GemmScratch scratch;
  return &scratch;
}

std::optional<Array> optional_floats(nb::handle object, const char* name, const Extents& shape,
                                     const ScalarTypes& types = only_float32) {
  if (object.is_none()) return {};
  Array array(object, name, types);
  array.require_shape(shape);
  return array;
}

/// A GPU takes a bias of 16 bits as it is.
std::optional<Array> optional_bias(nb::handle object, const Extents& shape, const Executor& executor) {
  return optional_floats(object, "bias", shape, executor.is_gpu() ? any_float : only_float32);
}

GemmSettings gpu_settings(const std::optional<Array>& bias, Output output, bool is_fast) {
  return {bias ? std::visit([](auto view) { return cuda::Bias(view); }, bias->floats<Device>()) : cuda::Bias(), output,
          is_fast ? cuda::Accumulation::fast : cuda::Accumulation::accurate};
}

/// The view of an optional_floats array, which is empty if the array is absent.
template <class Memory>
MatrixView<const float, Memory> view_or_empty(const std::optional<Array>& array) {
  return array ? array->view<const float, Memory>() : MatrixView<const float, Memory>();
}

/// The checked arguments of a GEMM of a[..., K] and the matrix b.
struct GemmArguments {
  OperandArray a, b;
  Array output;
  std::optional<Array> bias;
  Output output_mode;
  BatchShape batch;

  GemmArguments(nb::handle left, nb::handle right, nb::handle out, nb::handle bias_object, bool is_nt, bool accumulates,
                const Executor& executor)
      : a(left, "a"),
        b(right, "b"),
        output(out, "out", any_float, Usage::write),
        output_mode(accumulates ? Output::accumulate : Output::overwrite) {
    Extents shape = a.shape();
    const Extents b_shape = b.shape();
    if (b_shape.size() != 2 || b_shape[is_nt ? 1 : 0] != shape.back()) {
      refuse("b", "has shape " + text_of(b_shape) + ", expected " + (is_nt ? "(N, K)" : "(K, N)") + " for a of shape " +
                      text_of(shape));
    }
    shape.back() = b_shape[is_nt ? 0 : 1];
    output.require_shape(shape);
    bias = optional_bias(bias_object, {shape.back()}, executor);
    executor.require_on_device({&a.array(), &b.array(), &output, bias ? &*bias : nullptr});
    if (!executor.is_gpu() && view_or_empty<Host>(bias).col_stride() != 1 && shape.back() > 1)
      refuse("bias", "must be contiguous");
    batch = batch_of(shape, std::max(a.min_batch_dims(), output.min_batch_dims()));
    output.require_disjoint_batches(a.array(), batch);
  }

  [[nodiscard]] GemmOptions host_options() const {
    const MatrixView<const float> row = view_or_empty<Host>(bias);
    return {.bias = {row.data(), row.size()}, .output = output_mode};
  }
};

void gemm_on_gpu(const GemmArguments& call, BatchItem item, bool is_nt, bool is_fast, const Stream& stream) {
  const FormatInfo* const format = call.b.format();
  const DeviceOperand a = call.a.on_device(item);
  if (format == nullptr) throw std::invalid_argument("mxq: on a GPU, b must be quantized");
  gpu->ops_for(*format).gemm(is_nt, a, call.b.quantized_on_device(), call.output.floats<Device>(item),
                             gpu_settings(call.bias, call.output_mode, is_fast), stream);
}

void gemm(nb::handle a, nb::handle b, nb::handle out, nb::handle bias, bool is_nt, bool accumulates, bool is_fast,
          nb::handle target) {
  const Executor executor(target);
  const GemmArguments call(a, b, out, bias, is_nt, accumulates, executor);
  executor.run(call.batch, [&](BatchItem item) {
    if (executor.is_gpu()) return gemm_on_gpu(call, item, is_nt, is_fast, executor.stream());
    GemmOptions options = call.host_options();
    options.scratch = thread_scratch();
    const auto multiply = [&](const auto& left, const auto& right, auto y) {
      if (is_nt) return mxq::gemm_nt(left, right, y, options, executor.context());
      mxq::gemm_nn(left, right, y, options, executor.context());
    };
    std::visit(multiply, call.a.on_host(item), call.b.on_host(), call.output.floats(item));
  });
}

/// `fields` has the fields of an Accumulator, in their order.
Accumulator accumulator_of(const nb::tuple& fields) {
  Accumulator model;
  if (!nb::try_cast(fields[0], model.products_per_step) || !nb::try_cast(fields[1], model.alignment_bits) ||
      !nb::try_cast(fields[2], model.result_bits) || !nb::try_cast(fields[4], model.promote_every)) {
    throw std::invalid_argument("mxq: the accumulator's counts must be small ints, and not negative");
  }
  model.rounding = parse_enum<Rounding>(fields[3], "rounding");
  return model;
}

/// Without any `fields`, the accumulator is the exact one.
void gemm_with_accumulator(nb::handle a, nb::handle b, nb::handle out, nb::handle bias, bool is_nt, bool accumulates,
                           const nb::tuple& fields) {
  const Executor executor(nb::int_(1));
  const GemmArguments call(a, b, out, bias, is_nt, accumulates, executor);
  std::variant<ExactAccumulator, Accumulator> accumulator;
  if (!fields.empty()) accumulator = accumulator_of(fields);
  const GemmOptions options = call.host_options();
  const auto multiply = [&]<class A, class B, class Model>(const A& left, const B& right, [[maybe_unused]] auto y,
                                                           [[maybe_unused]] Model model) {
    constexpr bool has_doubles = std::is_same_v<A, MatrixView<double>> || std::is_same_v<B, MatrixView<double>>;
    if constexpr (has_doubles && std::is_same_v<Model, Accumulator>) {
      throw std::invalid_argument("mxq: an accumulator takes no float64 operands, whose products are not exact");
    } else if (is_nt) {
      reference::gemm_nt(left, right, y, options, model);
    } else {
      reference::gemm_nn(left, right, y, options, model);
    }
  };
  executor.run(call.batch, [&](BatchItem item) {
    std::visit(multiply, call.a.on_host(item), call.b.on_host(), call.output.floats(item), accumulator);
  });
}

/// The experts of a grouped GEMM. Each given operand is a matrix [N, K] or a stack [E, N, K], and all have the same
/// format or dtype. A stack may be empty.
class ExpertArrays {
 public:
  ExpertArrays(const std::vector<nb::object>& given, const Executor& executor) {
    stacks_.reserve(given.size());  // So that the pointers in experts_ stay valid.
    for (const nb::object& object : given) {
      const OperandArray& stack = stacks_.emplace_back(object, "an expert");
      executor.require_on_device({&stack.array()});
      const Extents shape = stack.shape();
      if (shape.size() != 2 && shape.size() != 3) {
        refuse("experts", "have shape " + text_of(shape) + ", expected (N, K) or (E, N, K)");
      }
      const std::size_t dims = shape.size() - 2;
      for (std::size_t index = 0; index < product_of(shape, 0, dims); ++index)
        experts_.push_back({&stack, {dims, index}});
    }
    if (stacks_.empty()) throw std::invalid_argument("mxq: the list of experts is empty, expected a matrix or a stack");
    const auto differs = [&](const OperandArray& stack) {
      return stack.format() != format() || stack.array().type() != stacks_[0].array().type();
    };
    if (std::ranges::any_of(stacks_, differs)) refuse("the experts", "must have one format or dtype");
  }

  [[nodiscard]] std::size_t size() const noexcept { return experts_.size(); }
  [[nodiscard]] const FormatInfo* format() const noexcept { return stacks_[0].format(); }

  /// Calls `visitor` with a vector of the experts' views.
  template <class Visitor>
  void visit_on_host(const Visitor& visitor) const {
    const auto collect = [&]<class View>(const View& /*first*/) {
      std::vector<View> views;
      views.reserve(size());
      for (const auto& [stack, item] : experts_) views.push_back(std::get<View>(stack->on_host(item)));
      visitor(views);
    };
    std::visit(collect, experts_.empty() ? HostOperand() : experts_[0].stack->on_host(experts_[0].item));
  }

  [[nodiscard]] std::vector<DynamicViewIn<Device>> quantized_on_device() const {
    std::vector<DynamicViewIn<Device>> views;
    views.reserve(size());
    for (const auto& [stack, item] : experts_) views.push_back(stack->quantized_on_device(item));
    return views;
  }

 private:
  struct Expert {
    const OperandArray* stack;
    BatchItem item;
  };

  std::vector<OperandArray> stacks_;
  std::vector<Expert> experts_;
};

template <class Memory>
IndexView<Memory> index_view(const Array& indices) {
  if (indices.type() == ScalarType::int32) return indices.view<const std::int32_t, Memory>();
  return indices.view<const std::int64_t, Memory>();
}

void grouped_gemm(nb::handle a_object, const std::vector<nb::object>& expert_objects, nb::handle indices_object,
                  nb::handle out, nb::handle bias_object, nb::handle weights_object, bool accumulates, bool is_fast,
                  nb::handle target) {
  const Executor executor(target);
  const OperandArray a(a_object, "a");
  const ExpertArrays experts(expert_objects, executor);
  const Array indices(indices_object, "indices", {{ScalarType::int32, ScalarType::int64}, "int32 or int64"});
  const Array output(out, "out", any_float, Usage::write);
  for (const Array* const array : {&a.array(), &indices, &output}) array->require_rank(2, 2);
  const auto bias = optional_bias(bias_object, {experts.size(), output.extent(1)}, executor);
  const auto route_weights = optional_floats(weights_object, "route_weights", indices.shape());
  executor.require_on_device(
      {&a.array(), &indices, &output, bias ? &*bias : nullptr, route_weights ? &*route_weights : nullptr});
  const Output output_mode = accumulates ? Output::accumulate : Output::overwrite;

  executor.run([&] {
    if (executor.is_gpu()) {
      const DeviceOperand tokens = a.on_device();
      if (experts.format() == nullptr) throw std::invalid_argument("mxq: on a GPU, the experts must be quantized");
      return gpu->ops_for(*experts.format())
          .grouped_gemm_nt(tokens, experts.quantized_on_device(), index_view<Device>(indices), output.floats<Device>(),
                           view_or_empty<Device>(route_weights), gpu_settings(bias, output_mode, is_fast),
                           executor.stream());
    }
    const GroupedOptions options{view_or_empty<Host>(bias), view_or_empty<Host>(route_weights), output_mode,
                                 thread_scratch()};
    experts.visit_on_host([&](const auto& views) {
      const auto multiply = [&](const auto& tokens, auto routes, auto y) {
        mxq::grouped_gemm_nt(tokens, views, routes, y, options, executor.context());
      };
      std::visit(multiply, a.on_host(), index_view<Host>(indices), output.floats());
    });
  });
}

}  // namespace

void add_gemm(nb::module_& module) {
  for (const auto& [name, model] : {std::pair{"hopper_fp8", hopper_fp8}, {"hopper_16_bit", hopper_16_bit}}) {
    module.attr(name) =
        nb::make_tuple(model.products_per_step, model.alignment_bits, model.result_bits, name_of(model.rounding));
  }
  define(module, "gemm", &gemm);
  define(module, "gemm_with_accumulator", &gemm_with_accumulator);
  define(module, "grouped_gemm", &grouped_gemm);
}

}  // namespace mxq::python
