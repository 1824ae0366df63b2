// Other libraries' versions of our jobs. Each adds nothing where CMake did not find its library.
#pragma once

#include <vector>

#include "harness.hpp"

namespace mxq::bench {

/// ggml's MXFP4, from and to as many floats as `values` has.
void add_ggml_quantize(std::vector<Rival>& rivals, const std::vector<float>& values);
void add_ggml_dequantize(std::vector<Rival>& rivals, const std::vector<float>& values);

}  // namespace mxq::bench
