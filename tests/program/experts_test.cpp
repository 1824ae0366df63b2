// Stacks of experts: the axis of their blocks, and the form that each loader wants.
#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::size_t expert_count = 3;
constexpr std::size_t hidden = 96;
constexpr std::size_t inner = 64;

class Experts : public Models {
 protected:
  /// If `k_axis` is -2, the stacks are [experts, in, out].
  void put_experts(const std::string& type, int k_axis) {
    const auto stack = [&](const char* name, std::size_t out, std::size_t in) {
      return random_tensor(module + name,
                           k_axis == -1 ? io::Shape{expert_count, out, in} : io::Shape{expert_count, in, out});
    };
    up = stack(".gate_up_proj", 2 * inner, hidden);
    down = stack(".down_proj", hidden, inner);
    put_model({up, down, attention}, join({R"({"model_type":")", type, "\"}"}));
  }

  /// Returns rows [first, first + rows) of one expert, oriented as in a Linear layer.
  static RawTensor layer_of(const RawTensor& stack, int k_axis, std::size_t expert, std::size_t first,
                            std::size_t rows) {
    const std::vector<float> values = floats_in(stack.pattern);
    const auto stored = view(&values[expert * values.size() / expert_count], stack.shape[1], stack.shape[2]);
    const auto matrix = k_axis == -1 ? stored : stored.transposed();
    std::vector<float> layer;
    for (std::size_t row = first; row < first + rows; ++row) {
      for (std::size_t col = 0; col < matrix.cols(); ++col) layer.push_back(matrix(row, col));
    }
    return {"", "F32", {rows, matrix.cols()}, f32(layer)};
  }

  void expect_stacks(const std::string& model, const char* format, int k_axis) const {
    for (const RawTensor& stack : {up, down}) {
      EXPECT_TRUE(values_in(model, stack.name) == rounded(stack, format, k_axis)) << model << " " << stack.name;
      const io::SafetensorsFile file(file_of(model));
      EXPECT_EQ(file.at(stack.name).shape(), stack.shape);
    }
  }

  const std::string module = "model.layers.0.mlp.experts";
  const RawTensor attention = random_tensor("model.layers.0.self_attn.o_proj.weight", {hidden, hidden});
  RawTensor up;
  RawTensor down;
};

TEST_F(Experts, BlocksRunAlongTheKAxisOfEachTensor) {
  // Qwen3-VL has been saved in both orders.
  for (const auto& [type, k_axis] :
       {std::pair("gpt_oss", -2), std::pair("llama4_text", -2), std::pair("qwen3_vl_moe", -2),
        std::pair("qwen3_vl_moe", -1), std::pair("newcomer", -1)}) {
    SCOPED_TRACE(type);
    put_experts(type, k_axis);
    quantize_model("--format mxfp4 --fake");
    expect_stacks("out", "mxfp4", k_axis);
    EXPECT_EQ(values_in("out", attention.name), rounded(attention, "mxfp4"));
    quantize_model("--format nvfp4 --layout mxq");
    succeed("dequantize out -o plain --force");
    expect_stacks("plain", "nvfp4", k_axis);
  }
}

TEST_F(Experts, CompressedTensorsGetsThreeLayersForEachExpert) {
  for (const auto& [type, k_axis] : {std::pair("llama4_text", -2), std::pair("qwen3_vl_moe", -1)}) {
    SCOPED_TRACE(type);
    put_experts(type, k_axis);
    quantize_model("--format mxfp4 --layout compressed-tensors --loader vllm");
    EXPECT_EQ(formats_in("out").size(), 3 * expert_count + 1);
    succeed("dequantize out -o plain --force");
    expect_stacks("plain", "mxfp4", k_axis);

    // If the config has no model_type, the layers stay as they are stored.
    folder.put("out/config.json", Json{{"quantization_config", config_in("out")["quantization_config"]}}.dump());
    succeed("dequantize out -o layers --force");
    fs::remove_all(folder / "out");
    for (std::size_t expert = 0; expert < expert_count; ++expert) {
      const auto found = [&](const char* layer) { return values_in("layers", join({module, ".", expert, layer})); };
      EXPECT_EQ(found(".gate_proj.weight"), rounded(layer_of(up, k_axis, expert, 0, inner), "mxfp4"));
      EXPECT_EQ(found(".up_proj.weight"), rounded(layer_of(up, k_axis, expert, inner, inner), "mxfp4"));
      EXPECT_EQ(found(".down_proj.weight"), rounded(layer_of(down, k_axis, expert, 0, hidden), "mxfp4"));
    }
  }
}

TEST_F(Experts, FakeGivesTheValuesOfTheSplitLayers) {
  put_experts("llama4_text", -2);
  for (const std::string format : {"fp8_tensor", "fp8_tile", "nvfp4"}) {
    const std::string flags = " --force --layout compressed-tensors --loader transformers --format " + format;
    succeed("quantize in -o out" + flags);
    succeed("quantize in -o fake --fake" + flags);
    succeed("dequantize out -o plain --force");
    for (const RawTensor& stack : {up, down})
      EXPECT_TRUE(values_in("fake", stack.name) == values_in("plain", stack.name)) << format;
  }
  const auto scale = [&](const char* layer) { return values_in("out", module + layer + ".weight_global_scale"); };
  EXPECT_EQ(scale(".2.gate_proj"), scale(".2.up_proj"));
  EXPECT_NE(scale(".2.gate_proj"), scale(".0.gate_proj"));
}

TEST_F(Experts, GranitesStacksBecomeLayersForVllmAndAreRefusedForTransformers) {
  const std::string mixture = "model.layers.0.block_sparse_moe.";
  const RawTensor input = random_tensor(mixture + "input_linear.weight", {2, 64, 64});
  put_model({input, random_tensor(mixture + "output_linear.weight", {2, 64, 32})}, R"({"model_type": "granitemoe"})");
  expect_failure(1, "quantize in -o out --format mxfp4 --layout compressed-tensors", "use --loader vllm");
  EXPECT_THAT(succeed("quantize in -o own --format mxfp4"), HasSubstr("Only mxq can load"));
  quantize_model("--format mxfp4 --loader vllm");
  EXPECT_EQ(formats_in("out")[mixture + "experts.1.up_proj.weight"], "mxfp4");
  succeed("dequantize out -o plain");
  EXPECT_EQ(values_in("plain", mixture + "experts.gate_up_proj"), rounded(input, "mxfp4"));
  for (const auto& [other, tensors] : {std::pair("out", 6U), std::pair("plain", 2U)})
    EXPECT_EQ(Json::parse(succeed(join({"compare in --json ", other})))["tensors"].size(), tensors);
}

TEST_F(Experts, StacksStayPlainOnlyOnRequestAndAreThenIgnored) {
  put_experts("gpt_oss", -2);
  expect_failure(1, "quantize in -o out --format nvfp4 --layout compressed-tensors",
                 "85% of the chosen weights would stay unquantized");
  EXPECT_THAT(quantize_model("--format nvfp4 --layout compressed-tensors --exclude experts"),
              AllOf(HasSubstr("warning"), HasSubstr("--layout gpt-oss")));
  EXPECT_EQ(formats_in("out")[up.name], "F32");
  EXPECT_THAT(config_in("out")["quantization_config"]["ignore"].get<std::vector<std::string>>(),
              AllOf(Contains(module), Contains(R"(re:(.*\.)?experts\.\d+\.down_proj$)")));
}

TEST_F(Experts, AGptOssModelGoesToItsBlocksAndBack) {
  put_experts("gpt_oss", -2);
  EXPECT_EQ(quantize_model("--format mxfp4 --layout gpt-oss"), "");
  EXPECT_THAT(tensors_in("out"), ElementsAre(down.name + "_blocks", down.name + "_scales", up.name + "_blocks",
                                             up.name + "_scales", attention.name));
  const io::SafetensorsFile blocks(file_of("out"));
  EXPECT_THAT(blocks.at(up.name + "_blocks").shape(), ElementsAre(expert_count, 2 * inner, hidden / 32, 16));
  EXPECT_EQ(config_in("out")["quantization_config"]["quant_method"], "mxfp4");

  succeed("dequantize out -o plain");
  expect_stacks("plain", "mxfp4", -2);
  succeed("quantize out -o fake --format mxfp4 --fake");
  expect_stacks("fake", "mxfp4", -2);
  succeed("quantize plain -o again --format mxfp4 --layout gpt-oss");
  EXPECT_TRUE(read_file(file_of("again")) == read_file(file_of("out")));
}

TEST_F(Experts, TheGptOssLayoutRefusesWhatItsLoadersWouldReject) {
  put_experts("gpt_oss", -2);
  expect_failure(2, "quantize in -o out --layout gpt-oss --format nvfp4", "does not store nvfp4");
  expect_failure(1, "quantize in -o out --layout gpt-oss --format mxfp4 --exclude down", "both or neither");
  put_experts("llama4_text", -2);
  expect_failure(1, "quantize in -o out --layout gpt-oss --format mxfp4", "only for gpt_oss");
}

}  // namespace
}  // namespace mxq::test
