// The functions of the module mxq._native, by source file. _native.pyi has their Python signatures. The Python side
// allocates every result, and these functions write into it.
#pragma once

#include <nanobind/nanobind.h>

#include <type_traits>

namespace mxq::python {

/// Adds `function` to the module. Every argument accepts None, so that the function can raise an error that names the
/// argument, in place of nanobind's list of signatures.
template <class Result, class... Arguments>
void define(nanobind::module_& module, const char* name, Result (*function)(Arguments...)) {
  module.def(name, function, (static_cast<void>(std::type_identity<Arguments>()), nanobind::arg().none())...);
}

void add_quantize(nanobind::module_& module);
void add_calibration(nanobind::module_& module);
void add_layouts(nanobind::module_& module);
void add_gemm(nanobind::module_& module);
void add_grouped_gemm(nanobind::module_& module);
void add_checks(nanobind::module_& module);
void add_checkpoints(nanobind::module_& module);
void add_program(nanobind::module_& module);

}  // namespace mxq::python
