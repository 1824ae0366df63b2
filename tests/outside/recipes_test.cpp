// Roundings against gfloat, and training recipes against TransformerEngine and torchao.
#include "outside_values.hpp"

namespace outside {
namespace {

using mxq::Nvfp4Recipe;
using mxq::Rounding;

template <class E>
void expect_roundings(File& file, const std::string& element) {
  const std::string stem = "round." + element + ".";
  const Floats values = file.floats(stem + "input");
  const Floats wide_bits = file.floats(stem + "bits");
  const std::vector<std::uint16_t> bits(wide_bits.begin(), wide_bits.end());
  const std::pair<const char*, mxq::CastOptions> modes[] = {
      {"ties_away", {.rounding = Rounding::nearest_away}},
      {"toward_zero", {.rounding = Rounding::toward_zero}},
      {"upward", {.rounding = Rounding::upward}},
      {"downward", {.rounding = Rounding::downward}},
      {"stochastic", {.rounding = Rounding::stochastic, .random_bits = mxq::view(bits, 1, bits.size())}}};
  for (const auto& [name, options] : modes) {
    for (const Path& path : paths()) {
      Bytes codes(values.size());
      for (std::size_t i = 0; !path && i < values.size(); ++i)
        codes[i] = mxq::encode_rounded<E>(values[i], options.rounding, bits[i]);
      if (path) mxq::encode_into<E>(values, codes, options, *path);
      Floats rounded(values.size());
      std::transform(codes.begin(), codes.end(), rounded.begin(), mxq::decode<E>);
      EXPECT_EQ(count_differences(rounded, file.floats(stem + name), same_bits), 0)
          << stem << name << " " << name_of(path);
    }
  }
}

void expect_recipe(File& file, const std::string& stem, const Input& input, const mxq::QuantizeOptions& options) {
  SCOPED_TRACE(stem);
  Stored expected = read_stored(file, stem, entry_named("nvfp4"), input);
  const auto values = std::get<mxq::MatrixView<const mxq::BFloat16>>(input);
  expected.global_scale = mxq::amax(values) / (options.recipe == Nvfp4Recipe::transformer_engine ? 2688.0F : 1536.0F);
  expect_quantizes(input, options, expected);
}

void expect_rotation(File& file, const std::string& set) {
  const auto transpose = file[set + ".input"].matrix<mxq::BFloat16>().transposed();
  for (const Path& path : paths()) {
    std::vector<mxq::BFloat16> rotated(transpose.size());
    const auto output = mxq::view(rotated, transpose.rows(), transpose.cols());
    if (path) mxq::hadamard(transpose, output, {16, 0xD7E8}, *path);
    if (!path) mxq::reference::hadamard(transpose, output, {16, 0xD7E8});
    EXPECT_EQ(count_differences({rotated.begin(), rotated.end()}, file.floats(set + ".te.hadamard.rotated"), same_bits),
              0)
        << set << " " << name_of(path);
  }
}

/// torchao stores a tile's scale once.
void expect_tiles(File& file, const std::string& set) {
  const Input input = file.input(set + ".input");
  Stored expected = read_stored(file, set + ".tile32", entry_named("mxfp8_e4m3"), input);
  const std::size_t across = expected.cols / 32;
  const Bytes once = std::exchange(expected.byte_scales, Bytes(expected.rows * across));
  for (std::size_t i = 0; i < expected.byte_scales.size(); ++i)
    expected.byte_scales[i] = once[i / across / 32 * across + i % across];
  expect_quantizes(input, {.shared_rows = 32}, expected);
}

TEST(Outside, RoundingsAndTrainingRecipesGiveTheSameBytes) {
  File file(MXQ_TEST_DATA_DIR "/collected/recipes.safetensors");
  expect_roundings<mxq::E4M3>(file, "e4m3");
  expect_roundings<mxq::E5M2>(file, "e5m2");
  expect_roundings<mxq::E2M3>(file, "e2m3");
  expect_roundings<mxq::E3M2>(file, "e3m2");
  expect_roundings<mxq::E2M1>(file, "e2m1");
  for (const std::string& set : file.stems(".te.plain.scales")) {
    const Input input = file.input(set + ".input");
    expect_recipe(file, set + ".te.plain", input, {.recipe = Nvfp4Recipe::transformer_engine});
    expect_recipe(file, set + ".te.tile16", input, {.shared_rows = 16, .recipe = Nvfp4Recipe::transformer_engine});
    expect_recipe(file, set + ".te.four_six_mae", input, {.recipe = Nvfp4Recipe::four_over_six_mae});
    expect_recipe(file, set + ".te.four_six_mse", input, {.recipe = Nvfp4Recipe::four_over_six_mse});
    expect_recipe(file, set + ".te.four_six_mae_tile16", input,
                  {.shared_rows = 16, .recipe = Nvfp4Recipe::four_over_six_mae});
    expect_rotation(file, set);
    expect_recipe(file, set + ".te.hadamard", file.input(set + ".te.hadamard.rotated"),
                  {.recipe = Nvfp4Recipe::transformer_engine});
    expect_tiles(file, set);
  }
}

}  // namespace
}  // namespace outside
