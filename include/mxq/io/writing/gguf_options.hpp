// What a GgufWriter is told beside its keys.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "../containers/tensor.hpp"
#include "existing.hpp"

namespace mxq::io {

/// A tensor to be written.
struct GgufTensorSpec {
  std::string name;
  /// In values, the outermost axis first.
  Shape shape;
  /// ggml's name for the type, such as "bf16", "mxfp4" or "q8_0".
  std::string type;
};

struct GgufWriteOptions {
  Existing existing = Existing::refuse;
  /// The files that the output is made from. They are never overwritten, and a user who cannot read all of them gets no
  /// access to the output.
  std::vector<std::filesystem::path> inputs = {};
};

}  // namespace mxq::io
