// Tests checkpoints from other projects. Each decodes to the values that its writer meant, or is refused with the
// cause.
#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Reading : public Models {
 protected:
  [[nodiscard]] std::vector<float> decoded(const std::string& name = "p.weight") const {
    succeed("dequantize in -o plain --force");
    return values_in("plain", name);
  }

  /// Expects every command to refuse the model "in" with `cause`, except inspect, which lists the cause.
  void expect_refusal(const std::string& cause) const {
    for (const std::string command : {"dequantize -o out", "quantize -o out --format mxint8 --requantize", "report"})
      expect_failure(1, command + " in", cause);
    EXPECT_FALSE(fs::exists(folder / "out"));
    EXPECT_THAT(Json::parse(succeed("inspect --json in"))["faults"].dump(), HasSubstr(cause));
    EXPECT_THAT(succeed("inspect in"), HasSubstr(cause));
  }
};

std::string settings(const std::string& method, const std::string& more = "") {
  return join({R"({"quantization_config":{"quant_method":")", method, "\"", more.empty() ? "" : ",", more, "}}"});
}

// Codes that decode to 1.
const std::string e2m1_ones(1, '\x22');
const std::string e4m3_one(1, '\x38');
const std::string e5m2_one(1, '\x3C');

const RawTensor fp8_ones{"p.weight", "F8_E4M3", {4, 64}, e4m3_one};
const std::vector<RawTensor> nvfp4_fours = {{"p.weight_packed", "U8", {4, 32}, e2m1_ones},
                                            {"p.weight_scale", "F8_E4M3", {4, 4}, e4m3_one},
                                            {"p.weight_global_scale", "F32", {1}, f32({0.25})}};

std::vector<RawTensor> with(std::vector<RawTensor> tensors, const std::vector<RawTensor>& more) {
  tensors.insert(tensors.end(), more.begin(), more.end());
  return tensors;
}

TEST_F(Reading, GivesTheValuesThatEachWriterDecodes) {
  std::size_t models = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(MXQ_TEST_DATA_DIR "/writers")) {
    if (!entry.is_directory()) continue;
    ++models;
    const io::SafetensorsFile expected(entry.path().native() + ".expected.safetensors");
    const std::string dtype(io::dtype_name(expected.tensors().at(0).dtype()));
    succeed(join({"dequantize '", entry.path().native(), "' -o plain --force --dtype ", dtype}));
    for (const io::Tensor& tensor : expected.tensors()) {
      const io::SafetensorsFile plain(file_of("plain"));
      const io::Tensor& found = plain.at(tensor.name());
      EXPECT_EQ(found.shape(), tensor.shape());
      io::visit_value_type(tensor.dtype(), [&]<class T>(T /*type*/) {
        const auto same = [](T a, T b) { return static_cast<double>(a) == static_cast<double>(b); };
        EXPECT_TRUE(std::ranges::equal(found.values<T>(), tensor.values<T>(), same)) << entry << tensor.name();
      });
    }
    EXPECT_THAT(tensors_in("plain"), Each(testing::Not(testing::ContainsRegex("scale|quant|biases")))) << entry;
  }
  EXPECT_EQ(models, 22U);
}

TEST_F(Reading, TakesScalesAsUe5m3OnlyWhereTheSettingsSaySo) {
  const auto write_with = [&](std::size_t block, const std::string& method, const std::string& more) {
    put_model({{"p.weight_packed", "U8", {4, 32}, e2m1_ones}, {"p.weight_scale", "U8", {4, 64 / block}, "\x88"}},
              settings(method, more));
  };
  const std::string mixed = R"("data_type":"mx_fp","group_size":32,"extra_config":{"p":{"data_type":"nvfp4_v2")";
  write_with(16, "auto-round", mixed + R"(,"group_size":16}})");
  EXPECT_THAT(decoded(), Each(4));
  write_with(32, "auto-round", mixed + "}}");
  expect_failure(1, "dequantize in -o out", "with a group_size other than 16");
  write_with(16, "auto-round", R"("data_type":"mx_fp","group_size":16)");
  expect_failure(1, "dequantize in -o out", "fit no format");

  const std::string groups = R"("config_groups":{"a":{"weights":{"num_bits":4,"type":"float","group_size":)";
  write_with(16, "compressed-tensors", groups + "16}}}");
  expect_failure(1, "dequantize in -o out", "fit no format");
  write_with(32, "compressed-tensors", R"("format":"nvfp4-e5m3-pack-quantized",)" + groups + "32}}}");
  expect_failure(1, "dequantize in -o out", "for groups of other than 16 values");
}

TEST_F(Reading, KnowsScalesUnderEachProjectsNames) {
  const auto four = [](const char* name, const io::Shape& shape) { return RawTensor{name, "F32", shape, f32({4})}; };
  const std::pair<std::string, std::vector<RawTensor>> models[] = {
      {"{}", {fp8_ones, four("p.scale_weight", {}), four("p.scale_input", {}), {"scaled_fp8", "F8_E4M3", {2}}}},
      {"{}", {fp8_ones, four("p.qscale_weight", {}), four("p.qscale_act", {})}},
      {"{}", {{"p.weight", "F8_E5M2", {4, 64}, e5m2_one}, four("p.weight_scale", {})}},
      {settings("fp8"), {fp8_ones, four("p.weight_scale_inv", {})}},
      {settings("fp8"), {fp8_ones, {"p.scale", "F8_E8M0", {1, 1}, e8m0_four}}},
      {settings("fp8"), {{"p.weight", "I8", {4, 32}, e2m1_ones}, {"p.scale", "F8_E8M0", {4, 2}, e8m0_four}}},
      {settings("mxfp8"), {fp8_ones, {"p.weight_scale_inv", "U8", {4, 2}, e8m0_four}}},
      {settings("modelopt"), {fp8_ones, four("p.weight_scale", {1, 1, 1, 1})}},
      {settings("fbgemm_fp8"), {fp8_ones, four("p.weight_scale", {4, 1}), four("p.input_scale_ub", {1})}},
      {settings("auto-round"), nvfp4_fours},
  };
  for (const auto& [config, tensors] : models) {
    SCOPED_TRACE(config + tensors[1].name);
    put_model(tensors, config);
    EXPECT_EQ(decoded(), std::vector<float>(256, 4));
    EXPECT_THAT(tensors_in("plain"), ElementsAre("p.weight"));
  }
}

TEST_F(Reading, TilesHaveTheDeclaredSize) {
  const std::vector<RawTensor> tensors = {{"p.weight", "F8_E4M3", {3, 4}, e4m3_one},
                                          {"p.weight_scale_inv", "F32", {2, 2}, f32({1, 2, 3, 4})}};
  put_model(tensors, settings("fp8", R"("weight_block_size":[2,3])"));
  EXPECT_THAT(decoded(), ElementsAre(1, 1, 1, 2, 1, 1, 1, 2, 3, 3, 3, 4));
  put_model(tensors, settings("fp8", R"("weight_block_size":[2,2])"));
  EXPECT_THAT(decoded(), ElementsAre(1, 1, 2, 2, 1, 1, 2, 2, 3, 3, 4, 4));
}

TEST_F(Reading, APlainFp8CastStandsForItsValues) {
  put_model({fp8_ones});
  EXPECT_EQ(decoded(), std::vector<float>(256, 1));
  EXPECT_EQ(Json::parse(succeed("report in --json"))["totals"]["mxfp4"]["max_error"], 0);
  quantize_model("--format mxfp4");
  EXPECT_EQ(formats_in("out")["p.weight"], "mxfp4");
}

TEST_F(Reading, GgufKeepsAGlobalScaleForEachExpertBesideTheBlocks) {
  std::string data;
  for (int expert = 0; expert < 2; ++expert) data += std::string(4, e4m3_one[0]) + std::string(32, e2m1_ones[0]);
  data.resize(96);
  folder.put("in/model.gguf",
             gguf_bytes({}, {gguf_tensor("p.weight", {2, 1, 64}, 40, 0), gguf_tensor("p.scale", {2}, 0, 96)},
                        data + f32({3, 5})));
  std::vector<float> expected(64, 3);
  expected.resize(128, 5);
  EXPECT_EQ(decoded(), expected);
  EXPECT_THAT(tensors_in("plain"), ElementsAre("p.weight"));
}

TEST_F(Reading, ModelOptHasAGlobalScaleForEachHalfOfAStack) {
  put_model({{"experts.gate_up_proj", "U8", {2, 2, 8}, e2m1_ones},
             {"experts.gate_up_proj_weight_scale", "F8_E4M3", {2, 2, 1}, e4m3_one},
             {"experts.gate_up_proj_weight_scale_2", "F32", {2, 2}, f32({1, 2, 3, 4})}});
  std::vector<float> expected;
  for (const float scale : {1.0F, 2.0F, 3.0F, 4.0F}) expected.resize(expected.size() + 16, scale);
  EXPECT_EQ(decoded("experts.gate_up_proj"), expected);
}

TEST_F(Reading, AnUnusedExpertWithAGlobalScaleOfZeroIsZeros) {
  put_model({{"p.weight_packed", "U8", {4, 32}}, nvfp4_fours[1], {"p.weight_global_scale", "F32", {1}}});
  EXPECT_THAT(decoded(), Each(0));
}

TEST_F(Reading, TheIndexSaysWhichCopyOfATensorCounts) {
  folder.put("in/a.safetensors", safetensors_bytes({{"p", "F32", {1}, f32({1})}, {"q", "F32", {1}, f32({2})}}));
  folder.put("in/b.safetensors", safetensors_bytes({{"p", "F32", {1}, f32({3})}}));
  folder.put("in/model.safetensors.index.json", R"({"weight_map":{"p":"b.safetensors","q":"a.safetensors"}})");
  EXPECT_THAT(decoded("p"), ElementsAre(3));
}

TEST_F(Reading, ScalesOfActivationsGoWithTheirSettings) {
  const RawTensor bias{"p.bias", "F32", {4}};
  const std::string config = settings("compressed-tensors", R"("kv_cache_scheme":{"num_bits":8})");
  put_model(with(nvfp4_fours, {bias, {"p.input_global_scale", "F32", {1}}, {"attn.k_scale", "F32", {1}}}), config);
  EXPECT_THAT(succeed("dequantize in -o plain"), HasSubstr("Dropped 2"));
  EXPECT_THAT(tensors_in("plain"), ElementsAre("p.bias", "p.weight"));
  quantize_model("--format mxfp4 --layout compressed-tensors --requantize");
  EXPECT_THAT(tensors_in("out"), ElementsAre("p.bias", "p.weight_packed", "p.weight_scale"));
  quantize_model("--format nvfp4 --layout compressed-tensors");
  EXPECT_EQ(tensors_in("out"), tensors_in("in"));
  EXPECT_EQ(config_in("out"), Json::parse(config));
}

TEST_F(Reading, SettingsAreReadAndRemovedAtAnyDepth) {
  put_model({fp8_ones, {"p.weight_scale_inv", "F32", {}, f32({4})}}, R"({"llm_config":)" + settings("fp8") + "}");
  EXPECT_THAT(decoded(), Each(4));
  EXPECT_EQ(config_in("plain").dump(), R"({"llm_config":{}})");
}

TEST_F(Reading, AnUnknownNeighbourStopsEveryConversion) {
  for (const std::string name : {"p.smooth", "p.weight_g_idx", "p.weight_zero_point", "p.lora.down"}) {
    put_model(with(nvfp4_fours, {{name, "F32", {64}}}));
    expect_refusal(name);
    put_model({fp8_ones, {name, "F32", {64}}});
    expect_refusal(name);
  }
}

TEST_F(Reading, CodesWithoutAMeaningAreNeverCopied) {
  for (const RawTensor& codes : std::vector<RawTensor>{{"q.weight", "U8", {4, 32}},
                                                       {"q.weight", "I8", {4, 32}},
                                                       {"q.qweight", "I32", {4, 32}},
                                                       {"table", "U8", {64, 64}},
                                                       {"exponents", "F8_E8M0", {4, 2}}}) {
    put_model({random_tensor("p.weight", {4, 32}), codes});
    expect_refusal(codes.name);
  }
  put_model({random_tensor("p.weight", {4, 32}), {"attn.mask", "U8", {64, 64}}, {"position_ids", "I64", {1, 512}}});
  EXPECT_EQ(quantize_model("--format mxfp4"), "");
}

TEST_F(Reading, AMarkerThatIsNotUnderstoodStopsEveryConversion) {
  const std::vector<RawTensor> tensors = with(nvfp4_fours, {random_tensor("embed.weight", {4, 32})});
  put_model(tensors, settings("compressed-tensors", R"("transform_config":{"type":"hadamard"})"));
  expect_refusal("transform_config");
  put_model(tensors, R"({"text_config":)" + settings("newcomer") + "}");
  expect_refusal("newcomer");
  put_model(nvfp4_fours, "{}", R"({"scales_swizzled":"true"})");
  expect_refusal("scales_swizzled");
  const std::string mark = R"({"format":"fp3"})";
  put_model({fp8_ones, {"p.weight_scale", "F32", {}}, {"p.comfy_quant", "U8", {mark.size()}, mark}});
  expect_refusal("fp3");
  put_model(nvfp4_fours, "{}", R"({"quantized_by":"someone"})");
  EXPECT_THAT(decoded(), AllOf(testing::SizeIs(256), Each(4)));
}

TEST_F(Reading, AnMxfp8TableBesideTilesOfAnotherSize) {
  put_model({fp8_ones,
             {"p.scale", "F8_E8M0", {4, 2}, "\x7F\x81\x80"},
             {"q.weight", "F8_E4M3", {32, 64}, e4m3_one},
             {"q.scale", "F8_E8M0", {1, 2}, e8m0_four}},
            settings("fp8", R"("weight_block_size":[32,32])"));
  EXPECT_EQ(formats_in("in"), (Json{{"p.weight", "mxfp8_e4m3"}, {"q.weight", "fp8_32x32"}}));
  const std::vector<float> values = decoded();
  EXPECT_THAT((std::vector{values[31], values[32], values[64], values[96]}), ElementsAre(1, 4, 2, 1));
}

TEST_F(Reading, ShardsOfATableUnderOneScale) {
  for (const std::string& config : {settings("fp8", R"("weight_block_size":[128,128])"), std::string("{}")}) {
    put_model({{"t.shard_0.weight", "F8_E4M3", {3, 40}, e4m3_one},
               {"t.shard_1.weight", "F8_E4M3", {2, 40}, "\x40"},
               {"t.weight_scale", "BF16", {1}, "\x80\x3E"}},
              config);
    EXPECT_THAT(decoded("t.shard_0.weight"), Each(0.25F));
    EXPECT_THAT(values_in("plain", "t.shard_1.weight"), Each(0.5F));
    EXPECT_THAT(tensors_in("plain"), ElementsAre("t.shard_0.weight", "t.shard_1.weight"));
  }
}

TEST_F(Reading, InklingsExperts) {
  const std::vector<RawTensor> experts = {{"e.w2_weight", "U8", {2, 4, 16}, e2m1_ones},
                                          {"e.w2_weight.scale", "F8_E4M3", {2, 4, 2}, "\x40"},
                                          {"e.w2_weight.scale2", "F32", {2}, f32({3, 5})},
                                          {"e.w2_weight.input_amax", "BF16", {1}}};
  folder.put("in/hf_quant_config.json", R"({"quantization":{"quant_algo":"NVFP4"}})");
  put_model(with(experts, {{"e.w2_weight.original_shape", "I64", {3}, u64(2) + u64(4) + u64(32)}}));
  const std::vector<float> values = decoded("e.w2_weight");
  EXPECT_THAT((std::vector{values[127], values[128]}), ElementsAre(6, 10));
  EXPECT_THAT(tensors_in("plain"), ElementsAre("e.w2_weight"));
  put_model(with(experts, {{"e.w2_weight.original_shape", "I64", {3}, u64(2) + u64(4) + u64(30)}}));
  expect_refusal("original_shape");
}

TEST_F(Reading, Fp8IsNoPlainCastBesideScalesThatBelongToNothing) {
  const RawTensor codes{"table.part_0.weight", "F8_E4M3", {4, 64}, e4m3_one};
  for (const std::string name : {"table.weight_scale", "table.scale", "scales.table", "other.w_scale"}) {
    put_model({codes, {name, "F32", {1}, f32({4})}});
    expect_refusal(name);
  }
  put_model({codes, {"table.norm.scale", "F32", {64}}, {"logit_scale", "F32", {1}}});
  EXPECT_THAT(decoded(codes.name), Each(1.0F));
}

}  // namespace
}  // namespace mxq::test
