// Tests the config that compressed-tensors output gives its loaders, and the program's warnings about loaders.
#include <regex>

#include <mxq/mxq.hpp>

#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

const std::string packed = "--layout compressed-tensors --format ";

class LoaderConfig : public Models {
 protected:
  /// Each layer's values are twice as large as those of the layer before.
  std::vector<RawTensor> put_layers(const std::vector<std::string>& modules,  // NOLINT(modernize-use-nodiscard)
                                    const std::string& config = R"({"model_type":"llama"})") const {
    std::vector<RawTensor> tensors;
    tensors.reserve(modules.size());
    for (const std::string& module : modules)
      tensors.push_back(random_tensor(module + ".weight", {8, 64}, static_cast<float>(1 << tensors.size())));
    put_model(tensors, config);
    return tensors;
  }

  /// Returns the bit width that the config in "out" gives a Linear module by compressed-tensors' rules, or 0.
  [[nodiscard]] int claimed_bits(const std::string& module) const {
    const auto matches = [](const Json& patterns, const std::string& name) {
      return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
        if (!pattern.starts_with("re:")) return pattern == name;
        return std::regex_search(name, std::regex(pattern.substr(3)), std::regex_constants::match_continuous);
      });
    };
    const Json settings = config_in("out")["quantization_config"];
    if (matches(settings["ignore"], module)) return 0;
    for (const std::string& name : {module, std::string("Linear")}) {
      for (const Json& group : settings["config_groups"]) {
        if (matches(group["targets"], name)) return group["weights"]["num_bits"];
      }
    }
    return 0;
  }

  [[nodiscard]] float global_scale(const std::string& module) const {
    return values_in("out", module + ".weight_global_scale").at(0);
  }
};

TEST_F(LoaderConfig, FusedLayersShareTheGlobalScaleOfTheirLargestValue) {
  const std::vector<std::vector<std::string>> groups = {{"l.0.attn.q_proj", "l.0.attn.k_proj", "l.0.attn.v_proj"},
                                                        {"l.0.attn.o_proj"},
                                                        {"l.0.mlp.gate_proj", "l.0.mlp.up_proj"},
                                                        {"l.1.mlp.gate_proj", "l.1.mlp.up_proj"},
                                                        {"l.1.experts.0.w1", "l.1.experts.0.w3"},
                                                        {"l.1.experts.0.w2"},
                                                        {"l.1.attn.q_a_proj", "l.1.attn.kv_a_proj_with_mqa"}};
  std::vector<std::string> modules;
  for (const auto& group : groups) modules.insert(modules.end(), group.begin(), group.end());
  put_layers(modules);
  quantize_model(packed + "nvfp4 --loader vllm");
  for (const auto& group : groups) {
    float largest = 0;
    for (const float value : values_in("in", group.back() + ".weight")) largest = std::max(largest, std::abs(value));
    for (const std::string& module : group) EXPECT_EQ(global_scale(module), 1536 / largest) << module;
  }
  succeed("dequantize out -o plain");
  succeed("quantize in -o fake --fake " + packed + "nvfp4");
  EXPECT_TRUE(read_file(file_of("fake")) == read_file(file_of("plain")));
}

TEST_F(LoaderConfig, RepackingFusedLayersWithTwoScalesRoundsThemAgain) {
  put_layers({"l.0.gate_proj", "l.0.up_proj", "l.0.down_proj"});
  succeed("quantize in -o own --format nvfp4 --layout mxq");
  expect_failure(1, "quantize own -o out " + packed + "nvfp4", "--requantize");
  EXPECT_THAT(succeed("quantize own -o out --requantize " + packed + "nvfp4"),
              AllOf(HasSubstr("Quantized 2"), HasSubstr("Repacked 1")));
  EXPECT_EQ(global_scale("l.0.gate_proj"), global_scale("l.0.up_proj"));
  EXPECT_THAT(succeed("quantize out -o again " + packed + "nvfp4"), HasSubstr("Repacked 3"));
}

TEST_F(LoaderConfig, ClaimsExactlyTheQuantizedLayersUnderALoadersNames) {
  put_layers({"visual.blocks.0.mlp.up_proj", "model.layers.0.mlp.up_proj", "model.layers.1.mlp.up_proj",
              "model.layers.10.mlp.up_proj", "model.layers.1.block_sparse_moe.gate", "model.embed_tokens",
              "embed_out"});
  quantize_model(packed + R"(mxfp4 --exclude 'visual|layers\.1\.mlp')");
  for (const std::string start : {"model.", "model.language_model.", "language_model.model."}) {
    EXPECT_EQ(claimed_bits(start + "layers.0.mlp.up_proj"), 4);
    EXPECT_EQ(claimed_bits(start + "layers.10.mlp.up_proj"), 4);
    EXPECT_EQ(claimed_bits(start + "layers.1.mlp.up_proj"), 0);
  }
  // The last four are heads, tied or renamed.
  for (const char* const left :
       {"model.visual.blocks.0.mlp.up_proj", "model.layers.1.mlp.gate", "model.layers.1.mlp.router", "lm_head",
        "proj_out", "cls.predictions.decoder", "language_model.lm_head"}) {
    EXPECT_EQ(claimed_bits(left), 0) << left;
  }
  quantize_model(packed + "mxfp4 --include embed_out --include up_proj");
  EXPECT_EQ(formats_in("out")["embed_out.weight"], "mxfp4");
  EXPECT_EQ(claimed_bits("lm_head"), 4);
}

TEST_F(LoaderConfig, LeavesWhatLoadersWouldNotTakeQuantized) {
  put_layers({"model.layers.0.up_proj", "vision_tower.layers.0.fc1", "model.layers.1.eh_proj",
              "model.layers.1.shared_head.head"},
             R"({"model_type":"gemma3","vision_config":{}})");
  quantize_model(packed + "fp8_row");
  const Json formats = formats_in("out");
  EXPECT_EQ(std::count(formats.begin(), formats.end(), "F32"), 3);
  EXPECT_EQ(formats["model.layers.0.up_proj.weight"], "fp8_row");
  quantize_model(packed + "fp8_row --include vision");
  EXPECT_EQ(claimed_bits("model.vision_tower.layers.0.fc1"), 8);
}

TEST_F(LoaderConfig, PatternsGiveTensorsTheirOwnFormats) {
  const std::vector<RawTensor> tensors = put_layers({"embed", "l.0.o_proj", "l.0.down_proj", "l.0.a", "l.0.b"});
  quantize_model("--format mxfp4 --format-for embed=mxint8 --format-for o_proj=fp8_row --format-for proj=mxfp6_e2m3");
  succeed("dequantize out -o plain");
  const char* const formats[] = {"mxint8", "fp8_row", "mxfp6_e2m3", "mxfp4", "mxfp4"};
  for (std::size_t i = 0; i < tensors.size(); ++i)
    EXPECT_EQ(values_in("plain", tensors[i].name), rounded(tensors[i], formats[i]));

  quantize_model(packed + "mxfp4 --format-for o_proj=fp8_row --format-for proj=mxfp6_e2m3");
  EXPECT_EQ(config_in("out")["quantization_config"]["format"], "mixed-precision");
  EXPECT_EQ(claimed_bits("model.l.0.o_proj"), 8);
  EXPECT_EQ(claimed_bits("model.l.0.down_proj"), 6);
  EXPECT_EQ(claimed_bits("model.l.0.a"), 4);
  succeed("dequantize out -o again");
  for (const RawTensor& tensor : std::span(tensors).subspan(1))
    EXPECT_EQ(values_in("again", tensor.name), values_in("plain", tensor.name));
  expect_failure(2, "quantize in -o other --format mxfp4 --format-for embed", "REGEX=F");
}

TEST_F(LoaderConfig, DeclaresActivationsOnlyIfAsked) {
  put_layers({"l.0.a"});
  const auto declared = [&](const std::string& flags) {
    quantize_model(packed + flags);
    return config_in("out")["quantization_config"]["config_groups"]["group_0"]["input_activations"];
  };
  EXPECT_TRUE(declared("fp8_row").is_null());
  EXPECT_EQ(declared("fp8_row --activations dynamic"),
            Json::parse(R"({"num_bits":8,"type":"float","symmetric":true,"dynamic":true,"strategy":"token"})"));
  EXPECT_EQ(declared("fp8_tile --activations dynamic")["group_size"], 128);
  EXPECT_EQ(declared("mxfp4 --activations dynamic")["num_bits"], 4);
  expect_failure(2, "quantize in -o other --activations dynamic " + packed + "nvfp4", "calibrated");
  expect_failure(2, "quantize in -o other --activations dynamic --format fp8_row --layout mxq", "compressed-tensors");
}

TEST_F(LoaderConfig, WarnsOfALoadersOwnFaultsWithTheWayAround) {
  const std::vector<std::string> dense = {"l.0.q_proj", "l.0.k_proj", "l.0.v_proj"};
  put_layers(dense);
  EXPECT_EQ(quantize_model(packed + "nvfp4"), "");
  EXPECT_THAT(quantize_model(packed + "mxfp4 --exclude k_proj"),
              AllOf(HasSubstr("warning: vLLM"), HasSubstr("qkv_proj")));
  EXPECT_THAT(succeed("quantize in -o own --format mxfp4 --layout mxq"), HasSubstr("Only mxq can load"));

  put_layers(dense, R"({"model_type":"t5"})");
  EXPECT_THAT(quantize_model(packed + "mxfp4"),
              AllOf(HasSubstr("warning: transformers"), HasSubstr("dequantize=True")));
  EXPECT_EQ(quantize_model(packed + "fp8_row"), "");
  put_layers(dense, R"({"model_type":"vit"})");
  EXPECT_EQ(quantize_model(packed + "fp8_row"), "");

  put_layers({"l.0.experts.0.gate_proj", "l.0.experts.0.up_proj", "l.0.experts.0.down_proj"},
             R"({"model_type":"qwen3_moe"})");
  EXPECT_EQ(quantize_model(packed + "mxfp6_e2m3"), "");
  EXPECT_THAT(quantize_model(packed + "fp8_row"),
              AllOf(HasSubstr("warning: vLLM"), HasSubstr("--activations dynamic")));
  EXPECT_EQ(quantize_model(packed + "fp8_row --activations dynamic"), "");
}

TEST_F(LoaderConfig, AnOutputThatALoaderWouldMisreadIsRefusedUnlessItIsForTheOther) {
  const auto expect_only_for = [&](const std::string& loader, const std::string& flags, const std::string& cause) {
    const std::string command = "quantize in -o other " + packed + flags;
    expect_failure(1, command, cause);
    expect_failure(1, command, "--loader " + loader);
    expect_failure(1, command + " --loader " + (loader == "vllm" ? "transformers" : "vllm"), cause);
    EXPECT_FALSE(fs::exists(folder / "other"));
    EXPECT_THAT(quantize_model(packed + flags + " --loader " + loader), HasSubstr(cause));
    EXPECT_THAT(succeed("quantize in -o out --force --format " + flags),
                AllOf(HasSubstr(cause), HasSubstr("Only mxq can load")));
  };
  const std::vector<std::string> dense = {"l.0.q_proj", "l.0.k_proj", "l.0.v_proj", "l.0.o_proj"};
  put_layers(dense, R"({"model_type":"vit"})");
  expect_only_for("vllm", "fp8_row --exclude o_proj", "transformers renames");
  put_layers(dense, R"({"model_type":"nomic_bert"})");
  expect_only_for("vllm", "fp8_row", "as they are stored");
  put_layers({"l.0.experts.0.gate_proj", "l.0.experts.0.up_proj", "l.0.experts.0.down_proj"},
             R"({"model_type":"qwen3_moe"})");
  expect_only_for("vllm", "nvfp4", "without their global scales");
  put_layers(dense);
  expect_only_for("transformers", "fp8_tile", "8 rows are no multiple of 128");
  put_model({random_tensor("l.0.q_proj.weight", {128, 64}), random_tensor("l.0.k_proj.weight", {8, 64})},
            R"({"model_type":"llama"})");
  EXPECT_EQ(quantize_model(packed + "fp8_tile"), "");
}

TEST_F(LoaderConfig, TheDefaultLayoutIsOneThatLoadersReadIfItStoresEveryWeight) {
  const auto method_for = [&](const std::string& flags) {
    quantize_model("--format " + flags);
    return config_in("out")["quantization_config"]["quant_method"];
  };
  put_layers({"embed", "l.0.q_proj", "l.0.k_proj"});
  EXPECT_EQ(method_for("nvfp4"), "compressed-tensors");
  succeed("dequantize out -o plain");
  succeed("quantize in -o fake --fake --format nvfp4");
  EXPECT_TRUE(read_file(file_of("fake")) == read_file(file_of("plain")));
  EXPECT_EQ(method_for("fp8_row --activations dynamic"), "compressed-tensors");
  for (const char* const flags :
       {"mxint8", "mxfp4 --axis -2", "mxfp4 --include .", "mxfp4 --format-for q_proj=mxfp6_e3m2"})
    EXPECT_EQ(method_for(flags), "mxq") << flags;
  EXPECT_THAT(succeed("quantize in -o one.safetensors --format mxfp4"), HasSubstr("need a folder"));
  EXPECT_THAT(succeed("quantize in -o integers --format mxint8"),
              HasSubstr("would stay unquantized: compressed-tensors does not store mxint8"));

  put_model({random_tensor("l.0.a.weight", {8, 64}), random_tensor("l.0.b.weight", {8, 40})},
            R"({"model_type":"llama"})");
  EXPECT_EQ(method_for("mxfp4"), "mxq");
  EXPECT_EQ(method_for("mxfp4 --exclude b.weight"), "compressed-tensors");
  put_layers({"h.0.attn.c_attn"}, R"({"model_type":"gpt2"})");
  EXPECT_EQ(method_for("mxfp4"), "mxq");
  put_model(
      {random_tensor("l.0.experts.gate_up_proj", {2, 32, 128}), random_tensor("l.0.experts.down_proj", {2, 64, 32})},
      R"({"model_type":"gpt_oss"})");
  EXPECT_EQ(method_for("mxfp4"), "mxfp4");
}

TEST_F(LoaderConfig, FusedFp8LayersShareTheScaleOfTheirLargestValue) {
  const std::vector<RawTensor> tensors = put_layers({"l.0.gate_proj", "l.0.up_proj", "l.0.down_proj"});
  quantize_model(packed + "fp8_tensor");
  const auto scale_for = [&](std::size_t index) {
    return std::vector{amax(view(floats_in(tensors[index].pattern).data(), 8, 64)) / 448};
  };
  EXPECT_EQ(values_in("out", "l.0.gate_proj.weight_scale"), scale_for(1));
  EXPECT_EQ(values_in("out", "l.0.up_proj.weight_scale"), scale_for(1));
  EXPECT_EQ(values_in("out", "l.0.down_proj.weight_scale"), scale_for(2));

  succeed("quantize in -o own --format fp8_tensor --layout mxq");
  EXPECT_THAT(succeed("quantize own -o weights_only " + packed + "fp8_tensor"), HasSubstr("Repacked 3"));
  expect_failure(1, "quantize own -o other --activations dynamic " + packed + "fp8_tensor", "--requantize");
}

TEST_F(LoaderConfig, Conv1dLayersAreQuantizedAlongTheirInputs) {
  for (const char* const config :
       {R"({"model_type":"gpt2"})", R"({"model_type":"x","decoder":{"model_type":"gpt2"}})"}) {
    const std::vector<RawTensor> tensors = put_layers({"h.0.attn.c_attn", "encoder.0.dense"}, config);
    quantize_model("--format mxfp4 --fake");
    EXPECT_EQ(values_in("out", tensors[0].name), rounded(tensors[0], "mxfp4", -2));
    EXPECT_EQ(values_in("out", tensors[1].name), rounded(tensors[1], "mxfp4", -1));
    EXPECT_EQ(Json::parse(succeed("report in --json --include c_attn"))["tensors"][0]["axis"], -2);
    quantize_model("--format mxfp4 --fake --axis -1");
    EXPECT_EQ(values_in("out", tensors[0].name), rounded(tensors[0], "mxfp4", -1));
    expect_failure(1, "quantize in -o other " + packed + "fp8_row", "no Linear layers");
  }
}

}  // namespace
}  // namespace mxq::test
