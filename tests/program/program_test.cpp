// What the commands compute and write.
#include <cmath>

#include <mxq/io/checkpoint.hpp>

#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Commands : public Models {
 protected:
  std::vector<float> put_weight(const io::Shape& shape) const {
    std::vector<float> values = random_values(io::detail::extent_product(shape));
    folder.put("in.safetensors", safetensors_bytes({{"w.weight", "F32", shape, f32(values)}}));
    return values;
  }

  /// `model` must dequantize to `expected`, bit for bit.
  void expect_values(const std::string& model, const std::vector<float>& expected) const {
    succeed("dequantize " + model + " -o back.safetensors --force");
    EXPECT_TRUE(tensor_bytes(folder / "back.safetensors", "w.weight") == f32(expected));
  }

  void expect_round_trip(const std::vector<float>& values, const io::Shape& shape, const FormatInfo& format,
                         int axis) const {
    const std::string command = join({"quantize in.safetensors --force --format ", format.name, " --axis ", axis});
    SCOPED_TRACE(command);
    const std::vector<float> expected = rounded(values, shape, format, axis);
    succeed(command + " -o out");
    expect_values("out", expected);
    succeed(command + " -o fake.safetensors --fake");
    EXPECT_TRUE(tensor_bytes(folder / "fake.safetensors", "w.weight") == f32(expected));
  }
};

TEST_F(Commands, EveryFormatAndAxisRoundTripsARaggedStack) {
  const io::Shape shape = {2, 131, 45};
  const std::vector<float> values = put_weight(shape);
  for (const FormatInfo& format : named_formats()) {
    for (const int axis : {-1, -2}) expect_round_trip(values, shape, format, axis);
  }
  succeed("quantize in.safetensors -o even --format mxfp4 --scale-rule even");
  expect_values("even", rounded(values, shape, format_named("mxfp4"), -1, {.scale_rule = ScaleRule::even}));
}

TEST_F(Commands, ChunksGiveWhatTheWholeMatrixWould) {
  const io::Shape tall = {1100, 1000};
  const std::vector<float> few = put_weight(tall);
  for (const char* format : {"mxfp6_e2m3", "nvfp4", "fp8_tensor", "fp8_tile"})
    expect_round_trip(few, tall, format_named(format), -1);

  const io::Shape large = {4200, 4001};  // More than one chunk across the rows, too.
  const std::vector<float> many = put_weight(large);
  expect_round_trip(many, large, format_named("fp8_tile"), -2);
  succeed("quantize out -o again --format nvfp4 --requantize --threads 2");
  expect_values("again", rounded(rounded(many, large, format_named("fp8_tile"), -2), large, format_named("nvfp4"), -1));
}

TEST_F(Commands, ReportCountsNonFiniteValues) {
  std::vector<float> values = random_values(4 * 64);
  values[70] = INFINITY;
  folder.put("in.safetensors", safetensors_bytes({{"w.weight", "F32", {4, 64}, f32(values)}}));
  const Json totals = Json::parse(succeed("report in.safetensors --json"))["totals"];
  EXPECT_EQ(totals["mxfp4"]["non_finite"], 32);
  EXPECT_TRUE(totals["nvfp4"]["relative_squared_error"].is_null());
}

TEST_F(Commands, ReportSumsErrorsOverTheSelectedTensors) {
  const std::vector<float> values = random_values(96 * 64);
  const std::vector<float> other(values.rbegin(), values.rbegin() + 64 * 64);
  folder.put("in.safetensors", safetensors_bytes({{"a", "F32", {96, 64}, f32(values)},
                                                  {"b", "F32", {64, 64}, f32(other)},
                                                  {"skipped", "F32", {8, 8}, f32({7})},
                                                  {"norm", "F32", {64}, f32({7})}}));
  for (const int axis : {-1, -2}) {
    const Json report = Json::parse(succeed(join({"report in.safetensors --json --exclude kip --axis ", axis})));
    EXPECT_EQ(report["isa"], isa_name(best_isa()));
    EXPECT_EQ(report["tensors"].size(), 2U);
    for (const FormatInfo& format : named_formats()) {
      double error = 0;
      double squares = 0;
      for (const std::vector<float>& exact : {values, other}) {
        const std::vector<float> found = rounded(exact, {exact.size() / 64, 64}, format, axis);
        for (std::size_t i = 0; i < exact.size(); ++i) {
          error += std::pow(double{found[i]} - exact[i], 2);
          squares += std::pow(exact[i], 2);
        }
      }
      const Json& total = report["totals"][std::string(format.name)];
      EXPECT_NEAR(total["relative_squared_error"].get<double>() / (error / squares), 1, 1e-9) << format.name;
    }
    EXPECT_EQ(report["totals"]["mxfp4"]["bits_per_weight"], 4.25);
  }
  EXPECT_THAT(succeed("report --format mxfp4 --format mxint8 in.safetensors"),
              AllOf(HasSubstr("  a\n"), HasSubstr("mxint8")));
}

TEST_F(Commands, ReportSkipsConvolutionKernels) {
  put_model({random_tensor("a.weight", {4, 32}), random_tensor("b.weight", {16, 16, 3, 3})});
  const Json report = Json::parse(succeed("report in --json"));
  EXPECT_EQ(report["tensors"].size(), 1U);
  EXPECT_THAT(report["skipped"].dump(), AllOf(HasSubstr("convolution"), HasSubstr("b.weight")));
}

TEST_F(Commands, FakeRoundsASecondTimeOnlyToTheAskedType) {
  put_model({{"w.weight", "BF16", {1, 16}, bytes_of<BFloat16>({BFloat16(1.0F), BFloat16(0.3125F)})}});
  quantize_model("--format nvfp4 --fake --dtype f32");
  EXPECT_EQ(values_in("out", "w.weight")[1], rounded({1, 0.3125}, {1, 2}, format_named("nvfp4"), -1)[1]);
}

TEST_F(Commands, PatternsAreMatchedInLinearTimeAndUnusedOnesGetAWarning) {
  put_model({random_tensor("model.layers.0.self_attention.query_key_value_projection.weight", {4, 32})});
  EXPECT_THAT(quantize_model(R"(--format mxfp4 --exclude '(\w+\.?)+bias')"),
              AllOf(HasSubstr("warning"), HasSubstr("matches no tensor")));
  expect_failure(2, "report in --include '^(?!visual)'", "combine --include and --exclude");
  expect_failure(2, "report in --include '*.mlp.*'", "not a glob");
}

TEST_F(Commands, QuantizeLeavesSensitiveTensorsAndCarriesOverTheRest) {
  const std::vector<std::string> left = {"l.0.relative_position_bias_table",
                                         "l.0.hc_attn_fn",
                                         "model.embed_tokens.weight",
                                         "wte.weight",
                                         "lm_head.weight",
                                         "l.0.mlp.gate.weight",
                                         "l.0.mlp.router.weight",
                                         "l.0.experts.down_proj_bias"};
  std::vector<RawTensor> tensors = {{"l.0.mlp.gate_proj.weight", "BF16", {4, 32}, "aB"},
                                    {"l.0.odd.weight", "BF16", {4, 33}, "ab"},
                                    {"norm.weight", "BF16", {32}, "cd"}};
  for (const std::string& name : left) tensors.push_back({name, "BF16", {4, 32}, "cd"});
  folder.put("in/model.safetensors", safetensors_bytes(tensors));
  folder.put("in/config.json", "\xEF\xBB\xBF{\"model_type\": \"llama\",\r\n\"limit\": [Infinity, \"NaN\"]}");
  folder.put("in/tokenizer.json", "tokens");
  folder.put("in/pytorch_model.bin", "PK");

  const std::string said = succeed("quantize in -o out --format mxfp4 --layout compressed-tensors");
  const Json formats = formats_in("out");
  EXPECT_EQ(formats["l.0.mlp.gate_proj.weight"], "mxfp4");
  for (const RawTensor& tensor : std::span(tensors).subspan(1)) {
    EXPECT_THAT(said, HasSubstr(tensor.name));
    EXPECT_EQ(tensor_bytes(folder / "out/model.safetensors", tensor.name),
              tensor_bytes(folder / "in/model.safetensors", tensor.name));
  }
  EXPECT_THAT(names_in(folder / "out"), ElementsAre("config.json", "model.safetensors", "tokenizer.json"));
  EXPECT_THAT(read_file(folder / "out/config.json"),
              AllOf(HasSubstr(" Infinity,"), HasSubstr("\"NaN\""), HasSubstr("llama")));
  const Json settings = io::Checkpoint(folder / "out").config()["quantization_config"];
  EXPECT_EQ(settings["format"], "mxfp4-pack-quantized");
  std::vector<std::string> ignored = settings["ignore"];
  std::erase_if(ignored, [](const std::string& name) { return name.starts_with("re:"); });  // See loader_config_test.
  EXPECT_THAT(ignored,
              ElementsAre("l.0.mlp.gate", "l.0.mlp.router", "l.0.odd", "lm_head", "model.embed_tokens", "wte"));

  succeed("dequantize out -o plain --dtype f16");
  EXPECT_EQ(formats_in("plain")["l.0.mlp.gate_proj.weight"], "F16");
  EXPECT_FALSE(io::Checkpoint(folder / "plain").config().contains("quantization_config"));
  succeed("quantize in -o fake --format mxfp4 --fake");
  EXPECT_EQ(formats_in("fake"), formats_in("in"));
  succeed("quantize in -o head --format mxfp4 --include lm_head --shard-size 1KB");
  EXPECT_EQ(formats_in("head/model.safetensors.index.json")["lm_head.weight"], "mxfp4");
}

TEST_F(Commands, RepackingLosesNothingAndRequantizingNeedsItsFlag) {
  put_weight({130, 160});
  for (const std::string format : {"mxfp4", "mxfp6_e2m3", "mxfp8_e4m3", "nvfp4", "fp8_row", "fp8_tensor", "fp8_tile"}) {
    const std::string flags = " --force --format " + format;
    succeed("quantize in.safetensors -o direct --layout compressed-tensors" + flags);
    succeed("quantize direct -o own" + flags);
    EXPECT_THAT(succeed("quantize own -o back --layout compressed-tensors" + flags), HasSubstr("Repacked 1"));
    EXPECT_EQ(formats_in("back")["w.weight"], format);
    EXPECT_TRUE(read_file(folder / "back/model.safetensors") == read_file(folder / "direct/model.safetensors"))
        << format;
  }
  expect_failure(1, "quantize own -o other --format mxfp4", "--requantize");
  expect_failure(1, "quantize own -o other --format fp8_tile --axis -2", "other axis");
}

TEST_F(Commands, CompressedTensorsStoresTheReciprocalOfTheGlobalScale) {
  folder.put("in.safetensors", safetensors_bytes({{"w.weight", "F32", {1, 16}, f32({0.75})}}));
  succeed("quantize in.safetensors -o out --format nvfp4 --layout compressed-tensors --scale-rule floor");
  EXPECT_EQ(tensor_bytes(folder / "out/model.safetensors", "w.weight_global_scale"), f32({3584}));
  succeed("quantize in.safetensors -o out --force --format nvfp4 --layout compressed-tensors");
  EXPECT_EQ(tensor_bytes(folder / "out/model.safetensors", "w.weight_global_scale"), f32({2048}));
}

TEST_F(Commands, TheRuleFloorGivesEveryFormatItsSpecification) {
  const RawTensor weight = random_tensor("w.weight", {4, 64});
  put_model({weight});
  for (const char* const format : {"mxfp4", "nvfp4"}) {
    quantize_model(join({"--fake --scale-rule floor --format ", format}));
    EXPECT_EQ(values_in("out", weight.name),
              rounded(floats_in(weight.pattern), weight.shape, format_named(format), -1, {}));
    EXPECT_NE(values_in("out", weight.name), rounded(weight, format));
  }
}

TEST_F(Commands, FusedLayersOnSeparateGridsAreRoundedAgainOnlyOnRequest) {
  std::vector<RawTensor> layers = {random_tensor("l.0.q_proj.weight", {8, 64}),
                                   random_tensor("l.0.k_proj.weight", {8, 64}, 0.77F)};
  for (RawTensor& layer : layers) layer.pattern = f32(rounded(layer, "nvfp4"));
  put_model(layers, R"({"model_type": "llama"})");
  EXPECT_THAT(succeed("quantize in -o own --format nvfp4"), HasSubstr("rounds them again; use --requantize"));
  EXPECT_LT(Json::parse(succeed("compare in own --json"))["total"]["relative_squared_error"], 1e-12);
  EXPECT_THAT(quantize_model("--format nvfp4 --layout compressed-tensors"), HasSubstr("rounds them again"));
  EXPECT_THAT(succeed("quantize in -o shared --format nvfp4 --requantize"), HasSubstr("is compressed-tensors"));
  succeed("dequantize shared -o values");
  EXPECT_THAT(succeed("quantize values -o again --format nvfp4"), HasSubstr("is compressed-tensors"));
  EXPECT_LT(Json::parse(succeed("compare values again --json"))["total"]["relative_squared_error"], 1e-12);
}

TEST_F(Commands, Nvfp4ValuesStayAsTheyAreWhateverTheirGlobalScaleWas) {
  RawTensor weight = random_tensor("w.weight", {9, 64});
  const std::vector<float> original = floats_in(weight.pattern);
  for (const std::optional<float> global_scale : {std::optional<float>(), {0.7F}, {1.3F}, {4.1F}}) {
    const std::vector<float> values =
        rounded(original, weight.shape, format_info<NVFP4>, -1, {.global_scale = global_scale});
    weight.pattern = f32(values);
    put_model({weight});
    quantize_model("--format nvfp4");
    EXPECT_LT(Json::parse(succeed("compare in out --json"))["total"]["relative_squared_error"], 1e-12);
  }
}

TEST_F(Commands, AgreesWithRealWritersFiles) {
  fs::create_directory_symlink(reference_files, folder / "files");
  succeed("quantize files/ct_source.safetensors -o ct --format mxfp4 --scale-rule even --layout compressed-tensors");
  const io::SafetensorsFile ours(folder / "ct/model.safetensors");
  EXPECT_EQ(ours.tensors().size(), 14U);
  for (const io::Tensor& tensor : ours.tensors()) {
    EXPECT_EQ(io::detail::as_text(tensor.bytes()),
              tensor_bytes(folder / "files/ct_mxfp4/model.safetensors", tensor.name()));
  }

  succeed("quantize files/gptoss_hf -o repacked --format mxfp4");
  for (const auto& [model, name] : {std::pair("repacked", "gptoss_hf"), std::pair("files/ct_fp8", "ct_fp8")}) {
    succeed(join({"dequantize ", model, " -o plain.safetensors --dtype bf16 --force"}));
    const io::SafetensorsFile expected(reference_files / join({name, ".expected.safetensors"}));
    for (const io::Tensor& tensor : expected.tensors()) {
      EXPECT_EQ(io::detail::as_text(tensor.bytes()), tensor_bytes(folder / "plain.safetensors", tensor.name()));
    }
  }
}

}  // namespace
}  // namespace mxq::test
