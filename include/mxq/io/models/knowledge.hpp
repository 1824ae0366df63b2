// What mxq knows about each type of model, by the model_type of its config. A type that is not listed needs no special
// treatment.
#pragma once

#include <string>
#include <string_view>

#include "../containers/json.hpp"
#include "../containers/names.hpp"

namespace mxq::io::detail {

enum class ModelTrait {
  /// The model's matrices are in Conv1D layers, as [in, out].
  conv1d,
  /// Loaders want a stack of experts as [experts, in, out].
  experts_in_out,
  /// Under compressed-tensors, loaders want each expert as three Linear layers.
  splits_experts,
  /// Loaders take unquantized experts only as stacks.
  stacks_plain_experts,
  /// Under compressed-tensors, transformers keeps the experts' layers apart. Without this trait it stacks them while
  /// loading.
  keeps_expert_layers,
  /// Loaders read the experts in the gpt-oss convention.
  gpt_oss,
  /// transformers reads or initializes `.weight` of some Linear layers, and a packed layer has no `.weight`.
  reads_weights,
  /// transformers renames the model's layers, so a config cannot give different formats to different layers.
  renames_layers,
  /// transformers cuts, joins, ties or reads layers in ways that compressed-tensors does not follow.
  reshapes_layers,
};

struct TypesWith {
  ModelTrait trait;
  std::string_view types;  ///< Each type stands between spaces. TYPE also covers TYPE_text.
};

/// As of transformers 5.27 and vLLM 0.35.
inline constexpr TypesWith model_types[] = {
    {ModelTrait::conv1d, " clvp clvp_decoder decision_transformer gpt2 imagegpt openai-gpt "},
    {ModelTrait::experts_in_out, " aria gpt_oss llama4 openai_privacy_filter "},
    {ModelTrait::splits_experts,
     " gemma4 granitemoe granitemoehybrid granitemoeshared llama4 qwen2_moe qwen3_5_moe qwen3_moe qwen3_next "
     "qwen3_vl_moe "},
    {ModelTrait::stacks_plain_experts, " gemma4 granitemoe granitemoehybrid granitemoeshared llama4 qwen3_vl_moe "},
    {ModelTrait::keeps_expert_layers, " llama4 "},
    {ModelTrait::gpt_oss, " gpt_oss "},
    {ModelTrait::reads_weights,
     " afmoe align altclip blt bridgetower chinese_clip chinese_clip_vision_model clap clip clip_text_model"
     " clip_vision_model clipseg cvt data2vec-audio falcon falcon_mamba fastspeech2_conformer"
     " fastspeech2_conformer_with_hifigan gpt_bigcode grounding-dino groupvit ijepa kosmos-2 longcat_flash longt5"
     " lw_detr mamba mamba2 mask2former metaclip_2 mgp-str mlcd mlcd_vision_model mm-grounding-dino modernbert"
     " modernbert-decoder modernvbert mt5 nanochat neomme neucodec oneformer owlv2 owlvit pe_audio phi4_multimodal"
     " pi05 pix2struct pop2piano pvt pvt_v2 recurrent_gemma rwkv sam3 sam3_lite sam3_lite_text_text_model"
     " sam3_video seggpt siglip siglip2 siglip2_vision_model siglip_vision_model speecht5 swiftformer"
     " switch_transformers t5 timesformer udop ultravbert umt5 unispeech unispeech-sat video_llava videoprism"
     " videoprism_vision_model vjepa2 wav2vec2 wav2vec2-bert wav2vec2-conformer wavlm xclip xcodec xcodec2 xlstm "},
    {ModelTrait::renames_layers,
     " audio-spectrogram-transformer cosmos3_omni deepseek_ocr2 deit exaone ijepa"
     " lw_detr pixio segformer swin timesfm2_5 vit vit_mae vit_msn vivit "},
    {ModelTrait::reshapes_layers,
     " axk2 bailing_hybrid cohere_asr cohere_asr_v2 cosmos3_edge ctrl d_fine deepseek_v4 deimv2 dots3_note ergo"
     " ernie4_5_vl_moe gradium_phonon_tts granite_speech5_ctc gte hrm hy_v4 hy_v4_vl inkling2 inkling2_loop"
     " inkling_mm_model jina_embeddings_v3 kimi_k25 kimi_linear lara_mini lfm3_vl_vision liquid_codec"
     " llava_onevision1_5_vision minimax_m3_vl mistral_large4 molmo2 molmo3 nemo_speechlm nemotron_h_omni"
     " nomic_bert ovis2_5 param2moe pp_doclayout_v3 pp_doclayout_v4 qianfan_ocr radio rf_detr rt_detr rt_detr_v2"
     " sapiens2 sarvam_moe step3p7 tipsv2 tipsv2_text_model tipsv2_vision_model ultrabert unlimited_ocr"
     " vision-text-dual-encoder wavtokenizer zamba zamba2 "},
};

inline std::string_view model_type(const Json& config) { return text_of(member(config, "model_type")); }

inline bool type_has(std::string_view type, ModelTrait trait) {
  const std::string word = join({" ", type.ends_with("_text") ? with_ending(type, "_text", "") : type, " "});
  return std::ranges::any_of(model_types, [&](const TypesWith& row) {
    return row.trait == trait && row.types.find(word) != std::string_view::npos;
  });
}

/// Whether this key of a multimodal model's config describes its vision or audio encoder.
inline bool describes_tower(std::string_view key) {
  return key.ends_with("_config") && contains_any(key, {"vision", "visual", "audio"});
}

enum class Towers { count, skip };

/// Returns the type of the model, or of a model nested in its config, that has `trait`. Returns "" if none has it.
inline std::string_view type_with(const Json& config, ModelTrait trait, Towers towers = Towers::count) {
  if (!config.is_object()) return {};
  if (type_has(model_type(config), trait)) return model_type(config);
  for (const auto& [key, inner] : config.get_ref<const Json::object_t&>()) {
    if (towers == Towers::skip && describes_tower(key)) continue;
    if (const std::string_view type = type_with(inner, trait, towers); !type.empty()) return type;
  }
  return {};
}

}  // namespace mxq::io::detail
