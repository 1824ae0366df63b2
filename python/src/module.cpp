// The module mxq._native, with the version, the formats and the shapes that they are stored in.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <mxq/mxq.hpp>

#include "bindings.hpp"
#include "device.hpp"
#include "quantized_array.hpp"

namespace mxq::python {
namespace {

nb::list describe_formats() {
  const auto extent = [](std::size_t count) { return count == whole_axis ? std::nullopt : std::optional(count); };
  nb::list formats;
  for (const FormatInfo& format : named_formats()) {
    formats.append(nb::make_tuple(format.name, format.bits_per_value, format.storage_bits, format.element_max,
                                  extent(format.block_rows), extent(format.block_cols),
                                  format.has_float_scales() ? "float32" : "uint8", format.has_global_scale,
                                  format.has_row_scales()));
  }
  return formats;
}

std::pair<Extents, Extents> stored_shapes(std::string_view name, const Extents& shape) {
  const FormatInfo& format = format_named(name);
  return {elements_shape(format, shape), scales_shape(format, shape)};
}

/// Returns a NumPy view of any host array, or None if `object` is not one. The view keeps the array alive. NumPy has no
/// bfloat16, so such an array is viewed as uint16, and the second result is true.
std::pair<nb::object, bool> borrow_for_numpy(nb::handle object) {
  using Any = nb::ndarray<nb::ro, nb::device::cpu>;
  Any array;
  if (!nb::try_cast(object, array, false)) return {nb::none(), false};
  const bool holds_bfloats = array.dtype().code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat);
  const Extents shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const nb::capsule owner(new Any(array), [](void* held) noexcept { delete static_cast<Any*>(held); });
  return {nb::ndarray<nb::numpy, nb::ro>(array.data(), shape.size(), shape.data(), owner, array.stride_ptr(),
                                         holds_bfloats ? nb::dtype<std::uint16_t>() : array.dtype())
              .cast(),
          holds_bfloats};
}

}  // namespace
}  // namespace mxq::python

NB_MODULE(_native, module) {
  using namespace mxq::python;
  module.attr("version") = std::to_string(MXQ_VERSION_MAJOR) + "." + std::to_string(MXQ_VERSION_MINOR) + "." +
                           std::to_string(MXQ_VERSION_PATCH);
  module.attr("isa") = mxq::isa_name(mxq::best_isa());
  module.attr("has_cuda") = gpu != nullptr;
  module.def("stop_threads", &stop_threads);
  module.def("forget_threads", &forget_threads);
  module.def("describe_formats", &describe_formats);
  define(module, "stored_shapes", &stored_shapes);
  define(module, "borrow_for_numpy", &borrow_for_numpy);
  module.def("check_tensor", [](const nb::tuple& fields) { static_cast<void>(QuantizedArray(fields)); });
  add_quantize(module);
  add_calibration(module);
  add_layouts(module);
  add_gemm(module);
  add_grouped_gemm(module);
  add_checks(module);
  add_checkpoints(module);
  add_program(module);
}
