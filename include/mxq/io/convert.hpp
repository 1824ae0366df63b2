// Whole checkpoints: what `mxq quantize`, `mxq dequantize`, `mxq report` and `mxq compare` do.
//
// Weights pass through memory in chunks, so the size of a model does not matter. An output is one file if its name ends
// in .safetensors or .gguf, and otherwise a folder. A GGUF output needs a GGUF model. It appears only when it is
// complete. A problem with a file throws Error, and a wrong argument throws std::invalid_argument. A file that calls
// these functions compiles the converter and the kernels of all formats, unless it is linked with mxq::io_compiled.
#pragma once

#include <filesystem>
#include <vector>

#include "../core/context.hpp"
#include "checkpoint.hpp"
#include "convert/conversion.hpp"
#include "convert/selection.hpp"
#include "linkage.hpp"
#include "writer.hpp"

namespace mxq::io {

/// Writes `model` with each weight as `choose` says. A weight that the chosen format or the convention cannot take is
/// left and listed. Throws Error if that leaves nothing to quantize, if a chosen weight holds a NaN or an infinity, or
/// if a loader would load the output wrongly.
MXQ_IO_API Conversion quantize_checkpoint(const Checkpoint& model, const std::filesystem::path& output,
                                          const Chooser& choose, const QuantizeCheckpointOptions& options = {},
                                          const Context& context = {});

/// Returns a convention for quantize_checkpoint that transformers and vLLM load, if one can store every weight as
/// `choose` says and is not refused for a loader. Otherwise returns Convention::mxq, or Convention::gguf for a GGUF
/// output. It plans the conversion for each candidate, so it calls `choose` several times for a weight. It ignores
/// `options.write.convention`, and writes nothing.
[[nodiscard]] MXQ_IO_API ConventionChoice best_convention(const Checkpoint& model, const std::filesystem::path& output,
                                                          const Chooser& choose,
                                                          const QuantizeCheckpointOptions& options = {});

/// Writes `model` with its quantized weights and FP8 casts as ordinary tensors, under the names and shapes that loaders
/// want in an unquantized model.
MXQ_IO_API Conversion dequantize_checkpoint(const Checkpoint& model, const std::filesystem::path& output,
                                            const DequantizeCheckpointOptions& options = {},
                                            const Context& context = {});

/// Measures the error and the size that each of `choosers` would give, and writes nothing. Each weight is read once for
/// all choosers. A weight that is already quantized is measured by its dequantized values. Convolution kernels are
/// left. Throws Error if no weight is chosen.
[[nodiscard]] MXQ_IO_API Report measure_checkpoint(const Checkpoint& model, const std::vector<Chooser>& choosers,
                                                   const MeasureCheckpointOptions& options = {},
                                                   const Context& context = {});

/// Measures each weight of `other` against the weight of that name in `original`, whatever their formats and
/// conventions. Throws Error if the checkpoints have no weight in common.
[[nodiscard]] MXQ_IO_API Comparison compare_checkpoints(const Checkpoint& original, const Checkpoint& other,
                                                        const CompareCheckpointsOptions& options = {},
                                                        const Context& context = {});

}  // namespace mxq::io

#ifdef MXQ_IO_DEFINITIONS
#include "convert/convert.inl"
#endif
