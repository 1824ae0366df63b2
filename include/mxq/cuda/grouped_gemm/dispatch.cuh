// Checking the arguments of a grouped GEMM, and running it.
#pragma once

#include <cstddef>

#include "../../core/routing.hpp"
#include "launch.cuh"
#include "options.hpp"

namespace mxq::detail::inline MXQ_ABI::gpu {

inline void require_same_format(const char* call, std::size_t index, const FormatInfo& expert,
                                const FormatInfo& first) {
  require(is_same_format(expert, first), call, ": expert ", index, " is ", expert.name, ", expected ", first.name,
          ", as expert 0 is");
}

/// The kernels take one set of strides for all experts, and only the base addresses of each.
inline void require_same_layout(const char* call, std::size_t index, const DeviceQuantized& expert,
                                const DeviceQuantized& first) {
  const auto require_strides = [&](const char* name, const RawMatrix& found, const RawMatrix& expected) {
    require((found.rows <= 1 || found.row_stride == expected.row_stride) &&
                (found.cols <= 1 || found.col_stride == expected.col_stride),
            call, ": the ", name, " of expert ", index, " have strides of ", found.row_stride, " and ",
            found.col_stride, " bytes, expected those of expert 0: ", expected.row_stride, " and ",
            expected.col_stride);
  };
  require_strides("elements", expert.elements, first.elements);
  require_strides("scales", expert.scales.raw, first.scales.raw);
  require(first.elements.rows <= 1 || expert.global_scales.stride == first.global_scales.stride, call,
          ": the global scales of expert ", index, " have a stride of ", expert.global_scales.stride,
          ", expected that of expert 0: ", first.global_scales.stride);
}

/// The arguments of a grouped GEMM. The constructor checks all but the workspace, which run() checks.
template <class A, class Experts>
class GroupedCall {
 public:
  template <class Index, class IndexMemory, class T, class Memory>
  GroupedCall(const char* call, const A& a, const Experts& experts, MatrixView<Index, IndexMemory> indices,
              MatrixView<T, Memory> output, const cuda::GroupedOptions& options)
      : call_(call), a_(a), experts_(experts) {
    static_assert(AnyQuantized<ExpertOf<Experts>>, "mxq: experts on a GPU must be quantized");
    gpu::assert_on_device<IndexMemory>();
    assert_output_type<T>();
    const auto given = [](const RawMatrix& option) { return option.empty() ? RawMatrix{} : option; };
    const Routing routing{detail::raw_indices_of(indices), detail::raw_matrix_of(options.route_weights)};
    const std::size_t count = std::size(experts);
    check_routing(call, detail::footprint_of(left()), count, routing, detail::raw_matrix_of(output),
                  options.bias.values.raw);
    require(count <= max_experts, call, ": there are ", count, " experts, expected at most ", max_experts);
    constexpr std::size_t limit = std::size_t{1} << 24;
    require(routing.routes() < limit && output.cols() < limit && a.cols() < limit, call, ": there are ",
            routing.routes(), " routes to experts of shape ", Shape2D{output.cols(), a.cols()},
            ", expected each number below ", limit);
    arguments_ = {{routing.indices, given(routing.weights)},
                  static_cast<unsigned>(count),
                  {given(options.bias.values.raw), options.bias.values.type},
                  gpu::values_of(output),
                  options.output,
                  options.accumulation};
    for (std::size_t i = 0; i < count; ++i) {
      check_expert(call, i, detail::footprint_of(expert(i)), detail::shape_of(left()), arguments_.output.raw);
      if constexpr (Dynamic<ExpertOf<Experts>>) require_same_format(call, i, expert(i).format(), expert(0).format());
      require_same_layout(call, i, matrix(i), matrix(0));
    }
  }

  /// The size must not depend on the experts' addresses, which can rule out the FP8 tensor cores.
  [[nodiscard]] std::size_t workspace_size() const {
    const std::size_t size = launch(GemmLauncher::dry_run(call_), false);
    return may_be_fp8<decltype(left())> ? larger(size, launch(GemmLauncher::dry_run(call_), true)) : size;
  }

  void run(cuda::Workspace memory, cuda::Stream stream) const {
    if (const std::size_t size = workspace_size(); size != 0) {
      const Argument workspace = require_workspace(call_, memory, size);
      check_input(call_, "the left operand", detail::footprint_of(left()), workspace);
      check_input(call_, "the output", footprint_of(arguments_.output.raw), workspace);
      check_input(call_, "indices", footprint_of(arguments_.routing.indices), workspace);
      check_input(call_, "route_weights", footprint_of(arguments_.routing.weights), workspace);
      check_input(call_, "bias", footprint_of(arguments_.bias.raw), workspace);
      for (std::size_t i = 0; i < arguments_.experts; ++i) {
        check_input(call_, "an expert", detail::footprint_of(expert(i)), workspace);
      }
    }
    launch(GemmLauncher::real_run({call_, stream}, memory), true);
  }

 private:
  auto left() const { return gpu::device_operand(a_); }
  auto expert(std::size_t i) const { return gpu::device_operand(detail::expert_at(experts_, i)); }
  DeviceQuantized matrix(std::size_t i) const { return gpu::quantized_of<general_codes>(expert(i)); }

  std::size_t launch(GemmLauncher launcher, bool allows_fp8) const {
    const auto matrix_at = [&](std::size_t i) { return matrix(i); };
    // Without experts, any format serves.
    const auto first = arguments_.experts != 0 ? expert(0) : decltype(expert(0))();
    detail::visit_format_of(call_, first, [&]<class Typed>(const Typed& /*view*/) {
      gpu::launch_grouped_gemm<format_of<Typed>>(launcher, left(), matrix_at, arguments_, allows_fp8);
    });
    return launcher.arena.size();
  }

  const char* call_;
  const A& a_;
  const Experts& experts_;
  GroupedArguments arguments_{};
};

}  // namespace mxq::detail::inline MXQ_ABI::gpu
