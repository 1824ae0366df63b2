#include "device.hpp"

const mxq::python::Gpu* const mxq::python::gpu = nullptr;
