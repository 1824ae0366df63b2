// The GEMM, the GEMM for several layers with one input, and the reference GEMM that models a hardware accumulator.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <type_traits>

#include "bindings.hpp"
#include "gemm_operands.hpp"
#include "options.hpp"

namespace mxq::python {
namespace {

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

/// Returns `upper` above `lower` as one matrix, if the arrays of `lower` start where those of `upper` end.
template <class T, class Memory>
std::optional<MatrixView<T, Memory>> joined(MatrixView<T, Memory> upper, MatrixView<T, Memory> lower) {
  const auto is_dense = [](auto view) {
    return (view.col_stride() == 1 || view.cols() == 1) &&
           view.row_stride() == static_cast<std::ptrdiff_t>(view.cols());
  };
  if (!is_dense(upper) || !is_dense(lower) || upper.data() + upper.size() != lower.data()) return {};
  return MatrixView<T, Memory>(upper.data(), upper.rows() + lower.rows(), upper.cols(), upper.row_stride());
}

/// The same for quantized matrices of one format and width. No scale may span several rows.
template <class Memory>
std::optional<DynamicViewIn<Memory>> joined(const DynamicViewIn<Memory>& upper, const DynamicViewIn<Memory>& lower) {
  const FormatInfo& format = format_named(upper.format().name);
  const auto codes = joined(upper.elements(), lower.elements());
  if (!codes || format.block_rows != 1 || format.global_scale == GlobalScale::per_tensor) return {};
  if (format.has_float_scales()) {
    const auto scales = joined(upper.template scales<float>(), lower.template scales<float>());
    return scales ? std::optional(DynamicViewIn<Memory>(format, *codes, *scales, upper.cols())) : std::nullopt;
  }
  const auto scales = joined(upper.template scales<std::uint8_t>(), lower.template scales<std::uint8_t>());
  if (!scales) return {};
  if (!format.has_row_scales()) return DynamicViewIn<Memory>(format, *codes, *scales, upper.cols());
  const auto factors = joined(upper.global_scales(), lower.global_scales());
  return factors ? std::optional(DynamicViewIn<Memory>(format, *codes, *scales, upper.cols(), *factors)) : std::nullopt;
}

/// Calls `multiply(matrix, first_row, is_last)` for each run of `weights` that lie one after another in memory.
template <class Memory, class Multiply>
void for_each_run(const std::vector<QuantizedArray>& weights, const Multiply& multiply) {
  std::size_t first_row = 0;
  DynamicViewIn<Memory> run = weights[0].view<Memory>();
  for (std::size_t index = 1; index < weights.size(); ++index) {
    const DynamicViewIn<Memory> next = weights[index].view<Memory>();
    if (const auto longer = joined<Memory>(run, next)) {
      run = *longer;
      continue;
    }
    multiply(run, first_row, false);
    first_row += run.rows();
    run = next;
  }
  multiply(run, first_row, true);
}

/// out[..., N] = a[..., K] * transpose(b) + bias, where b is the quantized matrices `parts`, one below the other. Parts
/// that are adjacent in memory take a single GEMM. The leading dimensions must fold into rows. On the host,
/// `activations` may name a format to quantize `a` to.
void merged_gemm(nb::handle a_object, nb::handle activations, const std::vector<nb::tuple>& parts, nb::handle out,
                 nb::handle bias_object, nb::handle target) {
  const Executor executor(target);
  const OperandArray a(a_object, "a");
  Extents shape = a.shape();
  const std::vector<QuantizedArray> weights(parts.begin(), parts.end());
  if (weights.empty()) refuse("b", "is an empty list");
  std::size_t rows = 0;
  for (const QuantizedArray& weight : weights) {
    if (weight.shape().size() != 2 || weight.shape()[1] != shape.back() || &weight.format() != &weights[0].format()) {
      refuse("b", "has shape " + text_of(weight.shape()) + ", expected (N, K) in one format for a of shape " +
                      text_of(shape));
    }
    executor.require_on_device({&weight.elements()});
    rows += weight.shape()[0];
  }
  const Array output(out, "out", any_float, Usage::write);
  shape.back() = rows;
  output.require_shape(shape);
  if (a.min_batch_dims() != 0 || output.min_batch_dims() != 0) refuse("a and out", "must have evenly spaced rows");
  const std::optional<Array> bias = optional_bias(bias_object, {rows}, executor);
  executor.require_on_device({&a.array(), &output, bias ? &*bias : nullptr});

  const auto on_gpu = [&](const DynamicViewIn<Device>& b, std::size_t first, bool is_last) {
    const auto columns = [&](auto view) { return FloatView<Device>(view.slice_cols(first, b.rows())); };
    GemmSettings settings = gpu_settings({}, Output::overwrite, false);
    if (bias) settings.bias = gpu_bias(std::visit(columns, bias->floats<Device>()));
    settings.may_overlap_next = !is_last;
    gpu->ops_for(weights[0].format())
        .gemm(true, a.on_device(), b, std::visit(columns, output.floats<Device>()), settings, executor.stream());
  };
  const FormatInfo* const format = activation_format(activations, executor);
  executor.run([&] {
    if (executor.is_gpu()) return for_each_run<Device>(weights, on_gpu);
    const HostActivations input(a, format, executor.context());
    for_each_run<Host>(weights, [&](const DynamicView& b, std::size_t first, bool /*is_last*/) {
      GemmOptions options{.scratch = thread_scratch()};
      if (bias) options.bias = {view_or_empty<Host>(bias).data() + first, b.rows()};
      const auto multiply = [&](const auto& left, auto y) {
        mxq::gemm_nt(left, b, y.slice_cols(first, b.rows()), options, executor.context());
      };
      std::visit(multiply, input.view(), output.floats());
    });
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

}  // namespace

void add_gemm(nb::module_& module) {
  for (const auto& [name, model] : {std::pair{"hopper_fp8", hopper_fp8}, {"hopper_16_bit", hopper_16_bit}}) {
    module.attr(name) =
        nb::make_tuple(model.products_per_step, model.alignment_bits, model.result_bits, name_of(model.rounding));
  }
  define(module, "gemm", &gemm);
  define(module, "gemm_with_accumulator", &gemm_with_accumulator);
  define(module, "merged_gemm", &merged_gemm);
}

}  // namespace mxq::python
