// The grouped GEMM of a mixture of experts.
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.hpp"
#include "gemm_operands.hpp"

namespace mxq::python {
namespace {

/// The experts of a grouped GEMM. Each given operand is a matrix [N, K] or a stack [E, N, K], and all have the same
/// format or dtype. A stack may be empty.
class ExpertArrays {
 public:
  ExpertArrays(const std::vector<nb::object>& given, const Executor& executor) {
    stacks_.reserve(given.size());  // So that the pointers in experts_ stay valid.
    for (const nb::object& object : given) {
      const OperandArray& stack = stacks_.emplace_back(object, "an expert", StackScales::may_differ);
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

void grouped_gemm(nb::handle a_object, nb::handle activations, const std::vector<nb::object>& expert_objects,
                  nb::handle indices_object, nb::handle out, nb::handle bias_object, nb::handle weights_object,
                  bool accumulates, bool is_fast, nb::handle target) {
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
  const FormatInfo* const format = activation_format(activations, executor);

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
    const HostActivations input(a, format, executor.context());
    experts.visit_on_host([&](const auto& views) {
      const auto multiply = [&](const auto& tokens, auto routes, auto y) {
        mxq::grouped_gemm_nt(tokens, views, routes, y, options, executor.context());
      };
      std::visit(multiply, input.view(), index_view<Host>(indices), output.floats());
    });
  });
}

}  // namespace

void add_grouped_gemm(nb::module_& module) { define(module, "grouped_gemm", &grouped_gemm); }

}  // namespace mxq::python
