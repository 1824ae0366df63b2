// mxq compare, and what the program shows on a terminal.
#include <algorithm>
#include <sstream>

#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

using Comparing = Models;

TEST_F(Comparing, GivesEachTensorsErrorAndListsWhatHasNoTwin) {
  folder.put("a.safetensors", safetensors_bytes({{"w", "F32", {2, 2}, f32({3, 4, 0.5F, std::nanf("")})},
                                                 {"bias", "F32", {2}, f32({1})},
                                                 {"ids", "I64", {2}},
                                                 {"old", "F32", {1}},
                                                 {"grown", "F32", {2}}}));
  folder.put("b.safetensors", safetensors_bytes({{"w", "F64", {2, 2}, bytes_of<double>({3, 2, 0, 1})},
                                                 {"bias", "F32", {2}, f32({1})},
                                                 {"ids", "I64", {2}},
                                                 {"new", "F32", {1}},
                                                 {"grown", "F32", {1, 2}}}));
  const Json compared = Json::parse(succeed("compare a.safetensors b.safetensors --json"));
  const Json& w = compared["tensors"][1];
  EXPECT_EQ(w["relative_squared_error"], 4.25 / 25.25);
  EXPECT_EQ(w["max_error"], 2);
  EXPECT_EQ(w["non_finite"], 1);
  EXPECT_EQ(w["flushed_share"], 0.25);
  EXPECT_EQ(compared["total"]["relative_squared_error"], 4.25 / 27.25);
  EXPECT_EQ(compared["skipped"], Json::parse(R"({"not floats that mxq decodes": ["ids"], "of another shape": ["grown"],
                                                 "only in the first": ["old"], "only in the second": ["new"]})"));
  folder.put("c.safetensors", safetensors_bytes({{"other", "F32", {1}}}));
  expect_failure(1, "compare a.safetensors c.safetensors", "no weight of the same name");
}

TEST_F(Comparing, MatchesExpertsThatALayoutTurnsOrSplits) {
  const std::string experts = "model.layers.0.mlp.experts";
  for (const auto& [type, layout] : {std::pair("gpt_oss", "gpt-oss"), std::pair("llama4_text", "compressed-tensors"),
                                     std::pair("llama4_text", "mxq")}) {
    put_model(
        {random_tensor(experts + ".gate_up_proj", {2, 64, 128}), random_tensor(experts + ".down_proj", {2, 64, 64})},
        join({R"({"model_type":")", type, "\"}"}));
    quantize_model(join({"--format mxfp4 --layout ", layout}));
    const double reported = Json::parse(succeed("report in --format mxfp4 --json"))["totals"]["mxfp4"]["snr_db"];
    const Json compared = Json::parse(succeed("compare in out --json"));
    EXPECT_NEAR(compared["total"]["snr_db"].get<double>(), reported, 1e-6) << layout;
    EXPECT_TRUE(compared["skipped"].empty()) << layout;
    EXPECT_EQ(Json::parse(succeed("compare out in --json"))["total"]["max_error"], compared["total"]["max_error"]);
  }
}

std::size_t longest_line(const std::string& text) {
  std::istringstream lines(text);
  std::size_t longest = 0;
  for (std::string line; std::getline(lines, line);) longest = std::max(longest, line.size() - line.ends_with('\r'));
  return longest;
}

TEST_F(Comparing, ATerminalGetsTheWorstFewInNaturalOrderWithinItsWidth) {
  std::vector<RawTensor> tensors = {random_tensor(std::string(150, 'b'), {3})};
  for (int layer = 0; layer < 30; ++layer) {
    const std::string name = join({"model.language_model.layers.", layer, ".self_attn.a_projection.weight"});
    tensors.push_back(layer == 9 || layer == 10 ? random_tensor(name, {4, 32})
                                                : RawTensor{name, "F32", {4, 32}, f32({1})});
  }
  put_model(tensors);
  quantize_model("--format mxfp4");
  for (const char* command : {"report in", "compare in out"}) {
    for (const int columns : {50, 80, 200}) {
      for (const char* flag : {"", " --all"}) {
        const std::string shown = shell(join({"script -qec 'stty cols ", columns, "; ", MXQ_PROGRAM, " ", command, flag,
                                              " 2>err' /dev/null </dev/null"}))
                                      .out;
        EXPECT_LE(longest_line(shown), static_cast<std::size_t>(columns)) << shown;
        EXPECT_THAT(shown, HasSubstr("total"));
        if (columns < 200) continue;
        EXPECT_LT(shown.find("layers.9."), shown.find("layers.10.")) << shown;
        EXPECT_THAT(shown, HasSubstr("layers.10."));
        EXPECT_EQ(shown.find("layers.29.") != std::string::npos, *flag != '\0') << shown;
      }
    }
    EXPECT_THAT(succeed(command), AllOf(HasSubstr("layers.29."), Not(HasSubstr("--all"))));
  }
}

TEST_F(Comparing, HelpFitsEightyColumns) {
  for (const char* command : {"", "inspect", "report", "compare", "quantize", "dequantize", "vectors"}) {
    EXPECT_LE(longest_line(succeed(join({command, " --help"}))), 80U) << command;
  }
}

}  // namespace
}  // namespace mxq::test
