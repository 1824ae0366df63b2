// No conversion turns a finite weight into a NaN or an infinity.
#include <cmath>

#include "program/models.hpp"

namespace mxq::test {
namespace {

using testing::Each;
using testing::HasSubstr;

using Finite = Models;

TEST_F(Finite, AWeightWithANanOrAnInfinityIsRefusedByName) {
  for (const float bad : {std::nanf(""), -HUGE_VALF}) {
    std::vector<float> values(128, 1);
    values[70] = bad;
    put_model({random_tensor("l.0.q_proj.weight", {2, 64}), {"l.0.k_proj.weight", "F32", {2, 64}, f32(values)}},
              R"({"model_type":"llama"})");
    for (const FormatInfo& format : named_formats())
      expect_failure(1, join({"quantize in -o new --format ", format.name}),
                     "\"l.0.k_proj.weight\" holds a NaN or an infinity");
    expect_failure(1, "quantize in -o new --format mxfp4 --fake", "\"l.0.k_proj.weight\" holds");
    EXPECT_FALSE(fs::exists(folder / "new"));
    quantize_model("--format nvfp4 --exclude k_proj");
  }
}

TEST_F(Finite, TheLargestValueOfATypeStaysInIt) {
  const struct {
    const char* dtype;
    std::string pattern;
    float largest;
  } types[] = {{"F16", "\xFF\x7B\xFF\xFB", 65504},
               {"BF16", "\x7F\x7F\x7F\xFF", 0x1.FEp127F},
               {"F32", f32({0x1.FFFFFEp127F, -0x1.FFFFFEp127F}), 0x1.FFFFFEp127F}};
  for (const auto& [dtype, pattern, largest] : types) {
    put_model({{"w", dtype, {2, 32}, pattern}});
    for (const char* const flags : {"mxfp4 --scale-rule ceil", "mxfp4 --scale-search", "mxfp8_e5m2 --scale-rule even",
                                    "mxint8 --scale-rule rceil", "nvfp4", "fp8_row"}) {
      quantize_model(join({"--format ", flags}));
      succeed("dequantize out -o plain --force");
      const std::vector<float> values = values_in("plain", "w");
      EXPECT_NEAR(values[0] / largest, 0.87, 0.130001) << dtype << " " << flags;
      EXPECT_EQ(values[1], -values[0]);
      succeed(join({"dequantize out -o plain --force --dtype ", dtype}));
    }
  }
}

TEST_F(Finite, ATypeThatIsTooNarrowIsRefused) {
  put_model({{"w", "F32", {2, 32}, f32({0x1p20F})}});
  expect_failure(1, "quantize in -o new --format mxfp4 --fake --dtype f16",
                 "\"w\" has values that are too large for F16");
  quantize_model("--format mxfp4");
  expect_failure(1, "dequantize out -o new --dtype f16", "too large for F16");
  put_model({{"w", "F8_E5M2", {2, 32}, "\x7B"}, {"w_scale_inv", "F32", {1, 1}, f32({4})}});
  expect_failure(1, "dequantize in -o new --dtype f16", "too large for F16");
}

TEST_F(Finite, DequantizingPassesOnANanThatWasThere) {
  put_model({{"p.weight_packed", "U8", {2, 16}}, {"p.weight_scale", "U8", {2, 1}, "\xFF"}});
  EXPECT_THAT(mxq("dequantize in -o plain").err, HasSubstr("as it did in the input"));
  EXPECT_THAT(values_in("plain", "p.weight"), Each(testing::IsNan()));
}

}  // namespace
}  // namespace mxq::test
