// mxq quantize and mxq dequantize from GGUF to GGUF, without calibration and with an imatrix.
#include <cmath>
#include <map>

#include <mxq/io/checkpoint.hpp>
#include <mxq/io/gguf_writer.hpp>
#include <mxq/io/values.hpp>

#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Types = std::map<std::string, std::string>;

class GgufOutput : public Models {
 protected:
  /// Values of up to 0.05, as trained weights have.
  static RawTensor weight(const std::string& name, const io::Shape& shape = {4, 64}, float size = 0.05F) {
    return random_tensor(name, shape, size / 1000);
  }

  void put_gguf(const std::string& file, const std::vector<RawTensor>& tensors,
                const std::vector<io::GgufKey>& keys = {{"general.architecture", "llama"}}) const {
    std::vector<io::GgufTensorSpec> specs;
    specs.reserve(tensors.size());
    for (const RawTensor& one : tensors) specs.push_back({one.name, one.shape, one.dtype == "F32" ? "f32" : one.dtype});
    io::GgufWriter writer(folder / file, keys, specs, {io::Existing::replace});
    for (const RawTensor& one : tensors) writer.write_bytes(one.name, io::detail::as_bytes(one.pattern));
    writer.commit();
  }

  std::string quantize(const std::string& flags) const {  // NOLINT(modernize-use-nodiscard)
    return succeed("quantize in.gguf -o out.gguf --force " + flags);
  }

  [[nodiscard]] Types types(const std::string& file = "out.gguf") const {
    Types found;
    for (const io::GgufTensor& tensor : io::GgufFile(folder / file).tensors()) found[tensor.name()] = tensor.type;
    return found;
  }

  [[nodiscard]] std::string stored(const std::string& name, const std::string& file = "out.gguf") const {
    const io::GgufFile opened(folder / file);
    return std::string(io::detail::as_text(opened.at(name).data.bytes()));
  }

  [[nodiscard]] std::vector<float> values(const std::string& name, const std::string& file = "out.gguf") const {
    const io::Checkpoint model(folder / file);
    std::vector<float> found(model.at(name).size());
    io::read_values(model.at(name), found);
    return found;
  }

  [[nodiscard]] std::vector<io::GgufKey> keys(const std::string& file = "out.gguf") const {
    return io::GgufFile(folder / file).keys();
  }

  static std::vector<float> searched(const RawTensor& tensor, std::string_view format) {
    return rounded(floats_in(tensor.pattern), tensor.shape, format_named(format), -1,
                   {.scale_search = ScaleSearch::squared_error});
  }

  const RawTensor query = weight("blk.0.attn_q.weight", {6, 128});
  const RawTensor experts = weight("blk.0.ffn_up_exps.weight", {3, 4, 64});
};

TEST_F(GgufOutput, KeepsKeysAndOtherTensorsInTheirOrder) {
  const std::vector<io::GgufKey> own = {{"z", std::int8_t{-3}},
                                        {"general.file_type", std::uint32_t{0}},
                                        {"general.alignment", std::uint32_t{64}},
                                        {"tokens", std::vector<std::string>{"\xFF", std::string(1, '\0')}},
                                        {"nested", std::vector<std::vector<float>>{{std::nanf("")}, {}}}};
  const std::vector<RawTensor> kept = {weight("output_norm.weight", {64}),
                                       weight("position_embd.weight"),
                                       weight("blk.0.ssm_conv1d.weight"),
                                       weight("blk.0.ssm_a"),
                                       weight("blk.0.ffn_gate_inp.weight"),
                                       {"blk.0.ffn_gate_tid2eid.weight", "i32", {2, 64}, std::string(512, 'i')},
                                       {"blk.0.ffn_down.weight", "q4_0", {1, 32}, std::string(18, 'q')}};
  std::vector<RawTensor> all = kept;
  all.insert(all.begin() + 1, {query, experts});
  put_gguf("in.gguf", all, own);
  quantize("--format mxfp4");

  std::vector<io::GgufKey> expected = own;
  expected[1] = {"general.file_type", std::uint32_t{38}};
  expected.insert(expected.end(), {{"general.quantization_version", std::uint32_t{2}},
                                   {"general.tensor_extra.name", std::vector{query.name, experts.name}},
                                   {"general.tensor_extra.prec_a4", std::vector{false, false}}});
  EXPECT_EQ(keys(), expected);
  const io::GgufFile output(folder / "out.gguf");
  ASSERT_EQ(output.tensors().size(), all.size());
  for (std::size_t index = 0; index < all.size(); ++index) EXPECT_EQ(output.at(all[index].name).position, index);
  for (const RawTensor& tensor : kept) EXPECT_EQ(stored(tensor.name), tensor.pattern) << tensor.name;
  for (const RawTensor& tensor : {query, experts}) EXPECT_EQ(values(tensor.name), rounded(tensor, "mxfp4"));

  quantize("--format mxfp4 --activations dynamic");
  EXPECT_EQ(keys().back(), io::GgufKey("general.tensor_extra.prec_a4", std::vector{true, true}));
}

TEST_F(GgufOutput, TensorsThatStayKeepTheirActivations) {
  const auto packed = [](const char* name) { return RawTensor{name, "mxfp4", {1, 32}, std::string(17, 'x')}; };
  put_gguf("in.gguf", {query, packed("a.weight"), packed("b.weight"), weight("b.input_scale", {1}), packed("c.weight")},
           {{"general.tensor_extra.name", std::vector<std::string>{"c.weight", query.name}},
            {"general.tensor_extra.prec_a4", std::vector{true, true}}});
  quantize("--format mxfp4");
  const std::vector<std::string> names = {"c.weight", query.name, "a.weight", "b.weight"};
  EXPECT_EQ(keys()[0], io::GgufKey("general.tensor_extra.name", names));
  EXPECT_EQ(keys()[1], io::GgufKey("general.tensor_extra.prec_a4", std::vector{true, false, false, true}));
}

TEST_F(GgufOutput, WritesAGlobalScaleOnlyWhereLlamaCppAppliesIt) {
  const std::vector<RawTensor> others = {weight("blk.0.attn_q.bias", {6}), weight("blk.0.attn_k_b.weight", {2, 4, 64}),
                                         weight("blk.0.ffn_down.weight"),  weight("blk.0.ffn_down.bias", {4}),
                                         weight("blk.1.attn_q.weight"),    weight("token_embd.weight")};
  const auto scales_in = [&](const std::string& architecture) {
    std::vector<RawTensor> all = others;
    all.insert(all.end(), {query, experts});
    put_gguf("in.gguf", all,
             {{"general.architecture", architecture},
              {architecture + ".block_count", 2U},
              {architecture + ".nextn_predict_layers", 1U}});
    quantize("--format nvfp4 --format-for token=nvfp4");
    std::vector<std::string> names;
    for (const RawTensor& tensor : all) {
      if (tensor.shape.size() < 2) continue;
      const bool has_scale = types().contains(io::detail::with_ending(tensor.name, "weight", "scale"));
      EXPECT_EQ(values(tensor.name), searched(tensor, has_scale ? "nvfp4" : "nvfp4_e4m3")) << tensor.name;
      if (has_scale) names.push_back(tensor.name);
    }
    return names;
  };
  EXPECT_THAT(scales_in("unknown"), ElementsAre());
  EXPECT_THAT(scales_in("granitemoe"), ElementsAre(query.name));
  EXPECT_THAT(scales_in("llama"), ElementsAre(query.name, experts.name));
  EXPECT_EQ(stored("blk.0.ffn_up_exps.scale").size(), 3 * sizeof(float));
  EXPECT_THAT(keys(), testing::Contains(io::GgufKey("general.file_type", std::uint32_t{39})));
}

TEST_F(GgufOutput, AScaleOfTheModelStaysApartFromItsWeight) {
  const RawTensor scale = weight("blk.0.ffn_up_exps.scale", {3});
  put_gguf("in.gguf", {experts, scale});
  for (const std::string format : {"nvfp4", "mxfp4"}) {
    quantize("--scale-search --format " + format);
    succeed("dequantize out.gguf -o plain.gguf --force");
    EXPECT_EQ(stored(scale.name, "plain.gguf"), scale.pattern);
    EXPECT_EQ(values(experts.name, "plain.gguf"), searched(experts, format == "nvfp4" ? "nvfp4_e4m3" : format));
  }
}

TEST_F(GgufOutput, ListsTheWeightsThatGetAnotherFormat) {
  put_gguf("in.gguf", {query, weight("token_embd.weight"), weight("output.weight"), weight("a.weight", {4, 96}),
                       weight("b.weight", {4, 48}), weight("c.weight", {4, 64}, 1e-3F),
                       weight("d.weight", {4, 64}, 5e3F), weight("e.weight"), weight("f.weight")});
  EXPECT_THAT(quantize("--format nvfp4 --format-for ^e=Q8_0 --exclude ^f"),
              AllOf(HasSubstr("q8_0: embedding (1)\n    token_embd"), HasSubstr("q8_0: output head (1)"),
                    HasSubstr("q8_0: the width is not a multiple of 64 (1)\n    a.weight"),
                    HasSubstr("the width is not a multiple of 32 (1)\n    b.weight"),
                    HasSubstr("mxfp4: too small or too large"), HasSubstr("Quantized 4 tensors to q8_0")));
  EXPECT_EQ(types(), (Types{{query.name, "nvfp4"},
                            {"blk.0.attn_q.scale", "f32"},
                            {"token_embd.weight", "q8_0"},
                            {"output.weight", "q8_0"},
                            {"a.weight", "q8_0"},
                            {"b.weight", "f32"},
                            {"c.weight", "mxfp4"},
                            {"d.weight", "mxfp4"},
                            {"e.weight", "q8_0"},
                            {"f.weight", "f32"}}));
}

TEST_F(GgufOutput, Q8RoundsTiesAwayFromZero) {
  std::vector<float> row = {-254, 1, -1, 2.9F, 3, -5, 0.99F};
  row.resize(64);
  put_gguf("in.gguf", {query, {"token_embd.weight", "F32", {1, 64}, f32(row)}});
  quantize("--format mxfp4");
  std::string expected("\x00\x40\x81\x01\xFF\x01\x02\xFD", 8);  // The scale is 2.
  expected.resize(68);
  EXPECT_EQ(stored("token_embd.weight"), expected);

  for (const auto& [value, cause] : {std::pair(1e7F, "too large for q8_0"), std::pair(std::nanf(""), "holds a NaN")}) {
    row[40] = value;
    put_gguf("in.gguf", {query, {"token_embd.weight", "F32", {1, 64}, f32(row)}});
    expect_failure(1, "quantize in.gguf -o out.gguf --force --format mxfp4", cause);
    EXPECT_EQ(stored("token_embd.weight"), expected);
  }
}

TEST_F(GgufOutput, SplitInputsAndManyChunksGiveTheSameFile) {
  const RawTensor large = random_tensor("blk.0.ffn_down_exps.weight", {2, 1100, 1024}, 1e-5F);
  const RawTensor embedding = weight("token_embd.weight", {1100, 1024});
  put_gguf("in.gguf", {query, large, embedding});
  quantize("--format nvfp4 --threads 1");
  EXPECT_EQ(values(large.name), searched(large, "nvfp4"));
  const auto split = [](std::uint16_t number) -> std::vector<io::GgufKey> {
    return {{"split.no", number}, {"split.count", std::uint16_t{2}}, {"split.tensors.count", 3}};
  };
  std::vector<io::GgufKey> first = split(0);
  first.emplace_back("general.architecture", "llama");
  put_gguf("in-00001-of-00002.gguf", {query}, first);
  put_gguf("in-00002-of-00002.gguf", {large, embedding}, split(1));
  succeed("quantize in-00002-of-00002.gguf -o joined.gguf --format nvfp4 --threads 2");
  EXPECT_TRUE(read_file(folder / "joined.gguf") == read_file(folder / "out.gguf"));
  expect_failure(1, "quantize in-00001-of-00002.gguf -o in-00002-of-00002.gguf --format nvfp4 --force", "is the input");
}

TEST_F(GgufOutput, AQuantizedFileIsRepackedRequantizedOrDequantized) {
  put_gguf("in.gguf", {query, experts, weight("token_embd.weight")});
  quantize("--format nvfp4");
  succeed("quantize out.gguf -o again.gguf --format nvfp4");
  EXPECT_EQ(read_file(folder / "again.gguf"), read_file(folder / "out.gguf"));
  expect_failure(1, "quantize out.gguf -o mx.gguf --format mxfp4", "--requantize");
  succeed("quantize out.gguf -o mx.gguf --format mxfp4 --requantize");
  EXPECT_EQ(types("mx.gguf"), (Types{{query.name, "mxfp4"}, {experts.name, "mxfp4"}, {"token_embd.weight", "q8_0"}}));
  EXPECT_EQ(values(query.name, "mx.gguf"), rounded(values(query.name), query.shape, format_named("mxfp4"), -1));

  succeed("dequantize out.gguf -o plain.gguf");
  EXPECT_EQ(types("plain.gguf"), types("in.gguf"));
  EXPECT_THAT(keys("plain.gguf"), ElementsAre(keys()[0], keys()[1], io::GgufKey("general.file_type", 0U)));
  EXPECT_THAT(succeed("compare out.gguf plain.gguf"), HasSubstr("3 tensors, of which 3 equal"));
}

TEST_F(GgufOutput, AnImatrixWeighsTheScaleSearch) {
  std::vector<float> sums(std::size_t{3} * 64, 1);
  for (std::size_t index = 0; index < sums.size(); ++index) sums[index] += index % 16 == index / 64 ? 1000.0F : 0.0F;
  const auto put_imatrix = [&](const std::string& name, const io::Shape& shape) {
    put_gguf("imatrix.gguf",
             {{name + ".in_sum2", "F32", shape, f32(sums)}, {name + ".counts", "F32", {3, 1}, f32({5, 9, 0})}},
             {{"general.type", "imatrix"}});
  };
  put_gguf("in.gguf", {query, experts});
  put_imatrix(experts.name, {3, 64});
  EXPECT_THAT(quantize("--format nvfp4 --calibration imatrix.gguf"),
              HasSubstr("(2)\n    blk.0.attn_q.weight\n    blk.0.ffn_up_exps.weight.2\n"));
  const std::vector<float> exact = floats_in(experts.pattern);
  const auto error_of = [&](const std::vector<float>& found, std::size_t expert) {
    double error = 0;
    for (std::size_t i = expert * 256; i < (expert + 1) * 256; ++i)
      error += sums[expert * 64 + i % 64] * std::pow(found[i] - exact[i], 2);
    return error;
  };
  for (const std::size_t expert : {0U, 1U})
    EXPECT_LT(error_of(values(experts.name), expert), 0.5 * error_of(searched(experts, "nvfp4"), expert));
  EXPECT_THAT(succeed("report in.gguf --format nvfp4 --calibration imatrix.gguf"), HasSubstr("output error"));

  const std::string command = "quantize in.gguf --format nvfp4 --force --calibration ";
  expect_failure(1, command + "imatrix.gguf -o imatrix.gguf", "is the input");
  expect_failure(1, command + "out.gguf -o other.gguf", "no imatrix");
  folder.put("imatrix.dat", u32(1) + u32(19) + query.name);
  expect_failure(1, command + "imatrix.dat -o other.gguf", "old format");
  put_model({query});
  expect_failure(1, "quantize in -o other --format nvfp4 --calibration imatrix.gguf", "serves only a GGUF model");
  for (const std::string& name : {query.name, std::string("blk.1.ffn_up_exps.weight")}) {
    put_imatrix(name, {3, 64});
    expect_failure(1, command + "imatrix.gguf -o other.gguf", "another model");
  }
}

TEST_F(GgufOutput, RefusesWhatItCannotWrite) {
  put_model({query});
  expect_failure(1, "quantize in -o out.gguf --format mxfp4", "convert_hf_to_gguf.py");
  expect_failure(1, "dequantize in -o out.gguf", "convert_hf_to_gguf.py");
  put_gguf("in.gguf", {weight("a.weight", {4, 96})});
  for (const char* const flags : {"--layout mxq", "--loader vllm", "--fake", "--shard-size 1GB", "--axis -2"})
    expect_failure(2, join({"quantize in.gguf -o out.gguf --format mxfp4 ", flags}), "does not go with a GGUF output");
  expect_failure(2, "quantize in.gguf -o out.gguf --format mxfp4 --format-for a=mxint8", "GGUF has no mxint8");
  expect_failure(2, "quantize in.gguf -o out --format mxfp4 --format-for a=q8_0", "is not REGEX=F");
  expect_failure(1, "quantize in.gguf -o out.gguf --format nvfp4", "not a multiple of 64");
  put_gguf("in.gguf", {weight("a.weight", {1, 64}), {"b.weight", "q4_K", {1, 256}, std::string(144, 'q')}});
  expect_failure(1, "quantize in.gguf -o out.gguf --format mxfp4", "such as q4_K");
  EXPECT_THAT(names_in(folder.path()), ElementsAre("in", "in.gguf"));
}

}  // namespace
}  // namespace mxq::test
