// The work of mxq quantize and mxq dequantize, which the Python functions of the same names share.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include <mxq/io/convert.hpp>

#include "commands.hpp"

namespace mxq::program {

/// Writes the output, and reports its progress.
using Writing = std::function<io::Conversion(const io::ProgressCallback& progress)>;
/// Calls `write` with a callback that shows the progress, or that can cancel.
using Supervisor = std::function<io::Conversion(const Writing& write)>;

struct QuantizedModel {
  io::Conversion result;
  io::ConventionChoice layout;
};

/// Returns nothing in a process of torchrun that does not write the output.
std::optional<QuantizedModel> quantize_model(const Arguments& arguments, const Supervisor& supervise);

io::Conversion dequantize_model(const io::Checkpoint& model, const Arguments& arguments, const Supervisor& supervise);

}  // namespace mxq::program
