// --scale-search and --calibration, on statistics that are written here as docs/gptq.md describes them.
#include <cmath>

#include <mxq/mxq.hpp>

#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Calibrating : public Models {
 protected:
  static constexpr std::size_t width = 64;

  void SetUp() override {
    put_model({key, query, gate_up, down}, R"({"model_type":"qwen3_moe"})");
    for (std::size_t i = 0; i < width * width; ++i) {
      const std::size_t apart = std::max(i / width, i % width) - std::min(i / width, i % width);
      hessian.push_back(std::pow(0.95F, static_cast<float>(apart)));
    }
    describe(key, {"attention"});
    describe(query, {"attention"});
    describe(gate_up, {"expert", nullptr});
    describe(down, {"expert", nullptr});
    put_statistics();
  }

  void describe(const RawTensor& weight, const std::vector<Json>& inputs) {
    const std::vector<float> values = floats_in(weight.pattern);
    std::uint32_t checksum = 0;
    for (std::uint32_t i = 0; i < 2 * width; ++i) {
      checksum += (i + 1) * BFloat16(values[i < width ? i : values.size() - 2 * width + i]).bits;
    }
    description["weights"][weight.name] = {
        {"shape", weight.shape}, {"axis", -1}, {"checksum", checksum}, {"inputs", inputs}};
  }

  void put_statistics(const io::Shape& shape = {width, width}) const {
    const Json metadata = {{"mxq.calibration", description.dump()}};
    folder.put("stats.safetensors",
               safetensors_bytes({{"attention", "F32", shape, f32(hessian)}, {"expert", "F32", shape, f32(hessian)}},
                                 metadata.dump()));
  }

  /// Returns the error of the layer's output over its first `rows` rows.
  [[nodiscard]] double output_error(const RawTensor& weight, const std::vector<float>& found, std::size_t rows) const {
    const std::vector<float> exact = floats_in(weight.pattern);
    double error = 0;
    double squares = 0;
    for (std::size_t i = 0; i < rows * width; ++i) {
      for (std::size_t col = 0, j = i - i % width; col < width; ++col, ++j) {
        error += double{found[i] - exact[i]} * hessian[i % width * width + col] * (found[j] - exact[j]);
        squares += double{exact[i]} * hessian[i % width * width + col] * exact[j];
      }
    }
    return error / squares;
  }

  static std::vector<float> searched(const RawTensor& weight, const char* format) {
    return rounded(floats_in(weight.pattern), weight.shape, format_named(format), -1,
                   {.scale_search = ScaleSearch::squared_error});
  }

  /// A calibrated conversion searches under the global scale of rounding to nearest.
  static std::vector<float> searched_in_calibration(std::vector<float> matrix, const char* format,
                                                    Bias importance = {}) {
    const io::Shape shape = {matrix.size() / width, width};
    QuantizeOptions options{.scale_search = ScaleSearch::squared_error, .importance = importance};
    if (format_named(format).has_global_scale)
      options.global_scale = nvfp4_global_scale(amax(view(matrix, shape[0], width)));
    return rounded(std::move(matrix), shape, format_named(format), -1, options);
  }

  const RawTensor key = random_tensor("model.layers.0.self_attn.k_proj.weight", {16, width});
  const RawTensor query = random_tensor("model.layers.0.self_attn.q_proj.weight", {16, width}, 3);
  const RawTensor gate_up = random_tensor("model.layers.0.mlp.experts.gate_up_proj", {2, 2 * width, width});
  const RawTensor down = random_tensor("model.layers.0.mlp.experts.down_proj", {2, width, width});
  std::vector<float> hessian;
  Json description = {{"version", 1}, {"tokens", {{"attention", 1000}, {"expert", 1000}}}};
};

TEST_F(Calibrating, ASearchGivesTheValuesOfTheLibrary) {
  for (const char* format : {"mxfp4", "nvfp4"}) {
    quantize_model(join({"--fake --scale-search --format ", format}));
    EXPECT_TRUE(values_in("out", key.name) == searched(key, format)) << format;
    const Json report = Json::parse(succeed(join({"report in --json --scale-search --format ", format})));
    const Json compared = Json::parse(succeed("compare in out --json"));
    EXPECT_NEAR(report["totals"][format]["snr_db"].get<double>(), compared["total"]["snr_db"].get<double>(), 1e-4);
  }
  expect_failure(2, "quantize in -o new --format fp8_row --scale-search", "only to MX and NVFP4 formats");
  expect_failure(2, "report in --scale-search --scale-rule even", "does not go with");
}

TEST_F(Calibrating, LowersTheOutputErrorAndListsTheExpertThatNoTokenReached) {
  for (const char* format : {"mxfp4", "nvfp4", "fp8_row", "fp8_tensor", "int8_tile_1x32"}) {
    const std::string said = succeed(
        join({"quantize in -o out --force --fake --layout mxq --calibration stats.safetensors --format ", format}));
    EXPECT_THAT(said, AllOf(HasSubstr("experts.down_proj.1\n"), Not(HasSubstr("experts.down_proj.0"))));
    for (const RawTensor& weight : {key, down}) {
      EXPECT_LT(output_error(weight, values_in("out", weight.name), 16),
                0.4 * output_error(weight, rounded(weight, format), 16))
          << format << " " << weight.name;
    }
    const auto second = [](const std::vector<float>& stack) {
      return std::vector(stack.begin() + width * width, stack.end());
    };
    EXPECT_TRUE(second(values_in("out", down.name)) ==
                (format_named(format).takes_scale_search()
                     ? searched_in_calibration(second(floats_in(down.pattern)), format)
                     : second(rounded(down, format))));

    const Json report = Json::parse(
        succeed(join({"report in --json --calibration stats.safetensors --include k_proj --format ", format})));
    const double reported = report["tensors"][0]["formats"][format]["output_relative_squared_error"];
    EXPECT_NEAR(reported / output_error(key, values_in("out", key.name), 16), 1, 1e-3) << format;
  }
}

TEST_F(Calibrating, EachGroupOfRowsHasItsOwnHessian) {
  // Neighbours are correlated in the first input, and anticorrelated in the second.
  std::vector<float> opposite = hessian;
  for (std::size_t i = 0; i < opposite.size(); ++i) opposite[i] *= (i / width + i % width) % 2 == 0 ? 1.0F : -1.0F;
  const auto quantize_under = [&](const Json& inputs, const std::string& command) {
    description["version"] = 2;
    description["weights"][key.name]["inputs"] = Json::array({inputs});
    folder.put("stats.safetensors", safetensors_bytes({{"attention", "F32", {width, width}, f32(hessian)},
                                                       {"expert", "F32", {width, width}, f32(opposite)}},
                                                      Json{{"mxq.calibration", description.dump()}}.dump()));
    return mxq(command + " in --calibration stats.safetensors --include k_proj --format mxfp4");
  };
  const auto values_under = [&](const Json& inputs) {
    EXPECT_EQ(quantize_under(inputs, "quantize -o out --force --fake").code, 0);
    return values_in("out", key.name);
  };
  std::vector<float> expected = values_under("attention");
  const std::vector<float> second = values_under("expert");
  EXPECT_FALSE(expected == second);
  std::copy(second.begin() + 5 * width, second.end(), expected.begin() + 5 * width);
  const Json groups = Json::parse(R"([[5,"attention"],[11,"expert"]])");
  EXPECT_TRUE(values_under(groups) == expected);
  const auto reported = [&](const Json& inputs) {
    return Json::parse(quantize_under(inputs, "report --json").out)["totals"]["mxfp4"]["output_relative_squared_error"]
        .get<double>();
  };
  EXPECT_LT(reported(groups), 2 * std::max(reported("attention"), reported("expert")));

  EXPECT_THAT(quantize_under(Json::parse(R"([[5,"attention"],[11,null]])"), "quantize -o out --force").out,
              HasSubstr("Not calibrated"));
  EXPECT_THAT(quantize_under(Json::parse(R"([[5,"attention"]])"), "report").err, HasSubstr("cover its 16 rows"));
}

TEST_F(Calibrating, TheStatisticsAreNeverTheOutput) {
  expect_failure(1, "quantize in -o stats.safetensors --force --format mxfp4 --calibration stats.safetensors",
                 "is the input");
}

TEST_F(Calibrating, WritesWhatItsFakeHoldsOnAnyThreadsAndSharesTheGlobalScaleOfFusedLayers) {
  const std::string flags = " --format nvfp4 --layout compressed-tensors --loader vllm --calibration stats.safetensors";
  succeed("quantize in -o packed" + flags);
  succeed("quantize in -o fake --fake --threads 2" + flags);
  const Json compared = Json::parse(succeed("compare packed fake --json"));
  EXPECT_EQ(compared["total"]["max_error"], 0);
  EXPECT_EQ(compared["tensors"].size(), 8U);
  const std::string shared = tensor_bytes(file_of("packed"), key.name + "_global_scale");
  EXPECT_EQ(shared, tensor_bytes(file_of("packed"), query.name + "_global_scale"));
  const std::vector<float> largest = floats_in(query.pattern);
  EXPECT_EQ(floats_in(shared)[0], 2688 / amax(view(largest, 16, width)));
}

TEST_F(Calibrating, DiagonalsWeighASearch) {
  hessian.assign(width, 1);
  for (std::size_t col = 0; col < width; col += 5) hessian[col] = 1024;
  put_statistics({width});
  quantize_model("--format nvfp4 --fake --calibration stats.safetensors");
  for (float& importance : hessian) importance += 1e-4F;
  EXPECT_TRUE(values_in("out", key.name) == searched_in_calibration(floats_in(key.pattern), "nvfp4", hessian));
  EXPECT_FALSE(values_in("out", key.name) == searched_in_calibration(floats_in(key.pattern), "nvfp4"));
  expect_failure(1, "quantize in -o new --format fp8_row --calibration stats.safetensors", "Diagonals serve only");
}

TEST_F(Calibrating, RefusesOtherModelsAndDamagedStatistics) {
  const std::string command = "quantize in -o new --format mxfp4 --calibration ";
  const Json intact = description;
  const auto expect_refused = [&](const char* path, const Json& value, const char* cause) {
    description = intact;
    description[Json::json_pointer(path)] = value;
    put_statistics();
    expect_failure(1, command + "stats.safetensors", cause);
  };
  const std::string entry = "/weights/" + key.name;
  expect_refused("/version", 3, "version 3");
  expect_refused("/tokens/expert", 0, "number of tokens");
  expect_refused("/weights", Json::object(), "no weight in common");
  expect_refused((entry + "/checksum").c_str(), 1, "another model");
  expect_refused((entry + "/shape/0").c_str(), 17, "was [17, 64], and is [16, 64]");
  expect_refused((entry + "/shape/1").c_str(), 32, "k_proj.weight\" sums over 32 values");
  expect_refused((entry + "/inputs/0").c_str(), "other", "no tensor for its input");
  expect_refused((entry + "/inputs/1").c_str(), "expert", "an input for each matrix");
  hessian[70] = std::nanf("");
  expect_refused("/version", 1, "(expert): the Hessian has nan");
  expect_failure(1, command + "in/model.safetensors", "holds no statistics");
  EXPECT_FALSE(fs::exists(folder / "new"));
}

}  // namespace
}  // namespace mxq::test
