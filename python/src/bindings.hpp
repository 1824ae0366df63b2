// Each adds its functions to the module. They write into arrays that the Python side has made; _native.pyi lists them.
#pragma once

#include <nanobind/nanobind.h>

#include <type_traits>

namespace mxq::python {

/// Lets None through as any argument, so that the function's own error names it.
template <class Result, class... Arguments>
void define(nanobind::module_& module, const char* name, Result (*function)(Arguments...)) {
  module.def(name, function, (static_cast<void>(std::type_identity<Arguments>()), nanobind::arg().none())...);
}

void add_quantizing(nanobind::module_& module);
void add_calibrating(nanobind::module_& module);
void add_layouts(nanobind::module_& module);
void add_products(nanobind::module_& module);
void add_checks(nanobind::module_& module);
void add_checkpoints(nanobind::module_& module);

}  // namespace mxq::python
