// What all conversions check first, and the plan of dequantizing.
#pragma once

#include <string>

#include "../writing/gguf_model_writer.hpp"
#include "architecture.hpp"
#include "experts.hpp"
#include "step.hpp"

namespace mxq::io::detail {

/// Fails unless every weight would mean the same in a new checkpoint.
inline void check_convertible(const Checkpoint& model) {
  require_understood(model);
  for (const Weight& weight : model.weights()) {
    if (weight.is_plain() || is_decodable(stored_of(weight))) continue;
    fail(model.name(), {"weight ", quote(weight.name()), " is in ggml's format ", weight.format(),
                        "; mxq decodes only its mxfp4, nvfp4 and q8_0"});
  }
  if (model.is_raw() && (without_quantization(model.metadata()) != model.metadata() ||
                         !find_settings(model.config(), config_name).empty())) {
    fail(model.name(), {"says that it is quantized, so its raw tensors would lose their meaning in a new checkpoint"});
  }
}

inline void check_value_type(DType dtype) {
  if (!io::is_value_type(dtype)) misuse({"dtype is ", io::dtype_name(dtype), ", expected F16, BF16, F32 or F64"});
}

inline ConversionPlan plan_dequantizing(const Checkpoint& model, const fs::path& output,
                                        const DequantizeCheckpointOptions& options) {
  const DType dtype = options.dtype;
  ConversionPlan plan;
  plan.is_gguf = is_gguf_output(output, options.write);
  if (plan.is_gguf) check_gguf_output(model, options.write);
  check_value_type(dtype);
  check_convertible(model);
  for (const Weight& weight : model.weights()) {
    if (stored_of(weight).depends_on_settings) {
      plan.result.dropped.push_back(weight.name());
      continue;
    }
    const bool has_codes = is_decodable(stored_of(weight));
    plan.steps.push_back(has_codes ? dequantized(weight, dtype) : unchanged(weight));
    (has_codes ? plan.result.converted : plan.result.left["not quantized"]).push_back(weight.name());
  }
  if (!plan.is_gguf) arrange_plain_experts(plan.steps, Architecture(model));
  return plan;
}

}  // namespace mxq::io::detail
