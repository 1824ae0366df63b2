// Hessians and calibrated (GPTQ-style) quantization. These functions run on the host.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <mxq/calibrated.hpp>

#include "bindings.hpp"
#include "executor.hpp"
#include "options.hpp"
#include "quantized_array.hpp"

namespace mxq::python {
namespace {

Array float_matrix(nb::handle object, const char* name, const Executor& executor) {
  Array matrix(object, name, any_float);
  matrix.require_rank(2, 2);
  executor.require_on_device({&matrix});
  return matrix;
}

void add_samples(HessianAccumulator& accumulator, nb::handle x, nb::handle threads) {
  const Executor executor(threads);
  const Array values(x, "x", any_float);
  values.require_rank(1, whole_axis);
  executor.require_on_device({&values});
  executor.run(batch_of(values.shape(), values.min_batch_dims()), [&](BatchItem item) {
    std::visit([&](auto rows) { accumulator.add(rows, executor.context()); }, values.floats(item));
  });
}

nb::object mean_of(const HessianAccumulator& accumulator) {
  auto* const mean = new Eigen::MatrixXf(accumulator.hessian());
  const nb::capsule owner(mean, [](void* held) noexcept { delete static_cast<Eigen::MatrixXf*>(held); });
  static float nothing = 0;  // NumPy needs an address even for an empty array.
  const std::size_t cols = accumulator.cols();
  return nb::ndarray<nb::numpy, float>(cols == 0 ? &nothing : mean->data(), {cols, cols}, owner).cast();
}

FactoredHessian factor_hessian(nb::handle hessian, std::string_view format_name, const std::string& name, float damping,
                               nb::handle threads) {
  const Executor executor(threads);
  const Array moments = float_matrix(hessian, "hessian", executor);
  const FormatInfo& format = format_named(format_name);
  std::optional<FactoredHessian> factored;
  executor.run([&] {
    std::visit(
        [&](auto values) {
          factored.emplace(values, format, FactorOptions{name, damping}, executor.context());
        },
        moments.floats());
  });
  return std::move(*factored);
}

void quantize_calibrated(nb::handle w, const nb::tuple& out, const FactoredHessian& hessian, const std::string& name,
                         std::optional<float> global_scale, std::optional<float> scale, std::size_t refinements,
                         nb::handle threads) {
  const Executor executor(threads);
  const Array weights = float_matrix(w, "w", executor);
  const QuantizedArray result(out, Usage::write, Usage::write);
  weights.require_shape(result.shape());
  executor.require_on_device({&result.elements()});
  const CalibratedOptions options{name, global_scale, scale, refinements};
  executor.run([&] {
    std::visit([&](auto in) { quantize_calibrated_into(in, result.view(), hessian, options, executor.context()); },
               weights.floats());
  });
}

float global_scale_of(float amax, nb::handle search) {
  return nvfp4_global_scale(amax, parse_enum<ScaleSearch>(search, "scale_search"));
}

nb::tuple describe_rounding(std::string_view name) {
  const CalibratedRounding rules = visit_format(name, []<class F>(F /*format*/) { return calibrated_rounding<F>(); });
  return nb::make_tuple(rules.element_max, rules.element_min_normal, rules.dropped_bits, rules.scale_offsets,
                        rules.lowest_scale, rules.highest_scale, rules.scale_values,
                        rules.chooses_scales_while_rounding);
}

}  // namespace

void add_calibration(nb::module_& module) {
  nb::class_<HessianAccumulator>(module, "HessianAccumulator")
      .def(nb::init<std::size_t>())
      .def_prop_ro("samples", &HessianAccumulator::samples)
      .def("add", &add_samples, nb::arg().none(), nb::arg().none())
      .def("hessian", &mean_of);
  nb::class_<FactoredHessian>(module, "FactoredHessian").def_prop_ro("cols", &FactoredHessian::cols);
  define(module, "factor_hessian", &factor_hessian);
  define(module, "quantize_calibrated", &quantize_calibrated);
  define(module, "describe_rounding", &describe_rounding);
  define(module, "nvfp4_global_scale", &global_scale_of);
}

}  // namespace mxq::python
