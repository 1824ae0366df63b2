// gpt-oss's stacked MXFP4 experts, as OpenAI and transformers name them.
#pragma once

#include "rules.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

// clang-format off
inline constexpr Layout gpt_oss_layouts[] = {
    {Convention::gpt_oss, "mxfp4", {"", "_blocks", "_scales"}, DType::u8, DType::u8, Evidence::bytes, ElementAxes::blocks},
    {Convention::gpt_oss, "mxfp4", {"", ".blocks", ".scales"}, DType::u8, DType::u8, Evidence::bytes, ElementAxes::blocks},
};
// clang-format on

inline constexpr ConventionRules gpt_oss_rules{
    .convention = Convention::gpt_oss, .layouts = gpt_oss_layouts, .quant_method = "mxfp4"};

}  // namespace mxq::io::detail::inline MXQ_ABI
