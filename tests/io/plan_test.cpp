// QuantizePlan, with solvers that only pretend.
#include <gmock/gmock.h>

#include <mxq/io/plan.hpp>
#include <mxq/io/values.hpp>

#include "io/files.hpp"

namespace mxq::test {
namespace {

using testing::ElementsAre;

auto is_refused_for(const char* cause) {
  return testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(cause));
}

class Plan : public testing::Test {
 protected:
  Plan() {
    const auto ramp = [](const std::string& name, const io::Shape& shape, float top) {
      std::vector<float> values(io::detail::extent_product(shape));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = top / static_cast<float>(1 + i % 37);
      return RawTensor{name, "F32", shape, f32(values)};
    };
    folder.put("in/config.json", R"({"model_type": "qwen3_moe"})");
    folder.put("in/model.safetensors", safetensors_bytes({ramp("l.0.attn.k_proj.weight", {4, 32}, 1),
                                                          ramp("l.0.attn.q_proj.weight", {4, 32}, 21),
                                                          ramp("l.0.mlp.experts.down_proj", {2, 32, 16}, 1),
                                                          ramp("l.0.mlp.experts.gate_up_proj", {2, 32, 32}, 1)}));
    model.emplace(folder / "in");
  }

  [[nodiscard]] float scalar(const std::string& name) const {
    float value = 0;
    const io::Checkpoint written(folder / "out");
    io::read_values(written.at(name), {&value, 1});
    return value;
  }

  const TempFolder folder;
  std::optional<io::Checkpoint> model;
  const io::Chooser nvfp4 = [](const io::Weight& /*weight*/) { return io::Choice{"nvfp4"}; };
  io::QuantizeCheckpointOptions options{.write = {.convention = io::Convention::compressed_tensors},
                                        .loader = io::Loader::vllm};
};

TEST_F(Plan, ListsTheMatricesAndWritesThoseThatAreSolved) {
  io::QuantizePlan plan(*model, folder / "out", nvfp4, options);
  std::vector<std::string> listed;
  for (const io::PlannedMatrix& one : plan.matrices())
    listed.push_back(io::detail::join({one.group, " ", one.matrix, " ", one.first_row, "+", one.rows}));
  EXPECT_THAT(listed, ElementsAre("l.0.attn.qkv_proj 0 0+4", "l.0.attn.qkv_proj 0 0+4", "l.0.mlp.experts 0 0+32",
                                  "l.0.mlp.experts 1 0+32", "l.0.mlp.experts 0 0+16", "l.0.mlp.experts 0 16+16",
                                  "l.0.mlp.experts 1 0+16", "l.0.mlp.experts 1 16+16"));
  EXPECT_EQ(plan.scale_of(0), nvfp4_global_scale(21));
  plan.check_output();
  EXPECT_THAT(names_in(folder.path()), ElementsAre("in"));

  const std::vector<float> ones(std::size_t{16} * 32, 1);
  DynamicMatrix solved = quantize(view(ones, 16, 32), format_info<NVFP4>, {.global_scale = 0.5F});
  const io::Solution solution{
      [&](std::size_t index) { return index == 7 ? std::optional<ConstDynamicView>(solved.view()) : std::nullopt; }};
  EXPECT_THAT([&] { plan.write(solution); }, is_refused_for("the solution has its own scale"));
  solved = quantize(view(ones.data(), 8, 32), format_info<NVFP4>);
  EXPECT_THAT([&] { plan.write(solution); }, is_refused_for("the solution is nvfp4 [8, 32], expected nvfp4 [16, 32]"));
  solved = quantize(view(ones, 16, 32), format_info<NVFP4>, {.global_scale = plan.scale_of(7)});
  EXPECT_EQ(plan.write(solution).uncalibrated.size(), 6U);
  const io::Checkpoint written(folder / "out");
  const ConstDynamicView found = written.at("l.0.mlp.experts.1.up_proj.weight").view();
  EXPECT_EQ(found.code(15, 31), solved.view().code(15, 31));
  EXPECT_THROW(plan.check_output(), io::Error);
}

TEST_F(Plan, GivesFusedLayersAndAllExpertsOneScaleForTheirInput) {
  options.write.activations = io::Activations::static_scales;
  options.write.kv_cache = io::KvCache::fp8;
  EXPECT_THAT([&] { io::quantize_checkpoint(*model, folder / "out", nvfp4, options); },
              is_refused_for("expected a QuantizePlan"));
  const io::QuantizePlan plan(*model, folder / "out", nvfp4, options);
  io::Solution solution{.input_amax = {{0, 2.0F}, {1, 4.0F}, {4, 6.0F}}, .cache_amax = {{"l.0.attn", {112, 0}}}};
  EXPECT_THROW(plan.write(solution), io::Error);  // No down_proj has a range.
  solution.input_amax[3] = 8;
  plan.write(solution);
  EXPECT_EQ(scalar("l.0.attn.k_proj.input_global_scale"), 2688 / 4);
  EXPECT_EQ(scalar("l.0.mlp.experts.1.up_proj.input_global_scale"), 2688 / 6);
  EXPECT_EQ(scalar("l.0.mlp.experts.0.down_proj.input_global_scale"), 2688 / 8);
  EXPECT_EQ(scalar("l.0.attn.k_scale"), 0.25F);
  EXPECT_EQ(scalar("l.0.attn.v_scale"), 1);
}

}  // namespace
}  // namespace mxq::test
