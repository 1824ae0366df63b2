// mxq vectors.
#include <cmath>
#include <set>
#include <sstream>

#include <mxq/compare.hpp>
#include <mxq/dynamic.hpp>
#include <mxq/io/safetensors.hpp>

#include "program/shell.hpp"

namespace mxq::test {
namespace {

using Vectors = Program;

TEST_F(Vectors, HoldWhatTheLibraryGivesAndReachEveryCase) {
  for (const FormatInfo& format : named_formats()) {
    SCOPED_TRACE(format.name);
    succeed("vectors --blocks 1 --force -o v.safetensors --format " + std::string(format.name));
    const io::SafetensorsFile file(folder / "v.safetensors");
    const MatrixView<const float> input = file.at("input").matrix<float>();
    QuantizeOptions options;
    if (format.has_global_scale) options.global_scale = file.at("global_scale").values<float>()[0];
    if (format.is_per_tensor()) options.scale = file.at("scales").values<float>()[0];
    const DynamicMatrix expected = quantize(input, format, options);
    EXPECT_EQ(file.at("elements").matrix<std::uint8_t>(), expected.view().elements());
    if (format.has_float_scales()) {
      EXPECT_EQ(file.at("scales").matrix<float>(), expected.view().scales<float>());
    } else {
      EXPECT_EQ(file.at("scales").matrix<std::uint8_t>(), expected.view().scales<std::uint8_t>());
    }

    // Rounding away from zero changes one tie for each even code, in both signs.
    options.rounding = Rounding::nearest_away;
    const DynamicMatrix away = quantize(input, format, options);
    const MatrixView<const std::uint8_t> codes = file.at("codes").matrix<std::uint8_t>();
    std::set<int> all, ties, kinds;
    for (std::size_t i = 0; i < input.size(); ++i) {
      const std::uint8_t code = codes.data()[i];
      all.insert(code);
      if (code != away.view().code(i / input.cols(), i % input.cols())) ties.insert(code);
      kinds.insert(std::fpclassify(input.data()[i]));
    }
    const std::size_t steps =
        visit_format(format.name, []<class F>(F) -> std::size_t { return F::element_type::max_code; });
    const std::size_t missing_zero = format.has_integer_elements ? 1 : 0;
    EXPECT_GE(all.size(), 2 * (steps + 1) - missing_zero);
    EXPECT_EQ(ties.size(), (steps + 1) / 2 * 2 - missing_zero);
    EXPECT_EQ(kinds, (std::set{FP_NAN, FP_INFINITE, FP_ZERO, FP_SUBNORMAL, FP_NORMAL}));
    if (format.takes_scale_rule || format.has_global_scale || format.is_per_tensor()) {
      EXPECT_GT(error_stats(input, expected).clipped, 0);
    }
  }
}

TEST_F(Vectors, InHexAreThoseOfSafetensorsAndFollowTheSeed) {
  const std::string command =
      "vectors --format nvfp4 --rounding stochastic --recipe four_over_six_mae --shared-rows 16 ";
  succeed(command + "--seed 5 -o v.safetensors");
  succeed(command + "--seed 5 -o hex");
  const io::SafetensorsFile file(folder / "v.safetensors");
  EXPECT_EQ(file.metadata().at("recipe"), "four_over_six_mae");
  ASSERT_EQ(file.tensors().size(), 7);
  for (const io::Tensor& tensor : file.tensors()) {
    std::istringstream text(read_file(folder / "hex" / (tensor.name() + ".hex")));
    text.ignore(1000, '\n');
    std::vector<std::uint8_t> bytes;
    for (std::uint32_t word = 0; text >> std::hex >> word;) {
      for (std::size_t bit = 0; bit < io::dtype_bits(tensor.dtype()); bit += 8)
        bytes.push_back(static_cast<std::uint8_t>(word >> bit));
    }
    EXPECT_TRUE(std::ranges::equal(bytes, tensor.bytes())) << tensor.name();
  }
  const QuantizeOptions with_bits{.global_scale = file.at("global_scale").values<float>()[0],
                                  .rounding = Rounding::stochastic,
                                  .random_bits = file.at("random_bits").matrix<std::uint16_t>(),
                                  .shared_rows = 16,
                                  .recipe = Nvfp4Recipe::four_over_six_mae};
  const DynamicMatrix expected = quantize(file.at("input").matrix<float>(), format_info<NVFP4>, with_bits);
  EXPECT_EQ(file.at("elements").matrix<std::uint8_t>(), expected.view().elements());

  succeed(command + "--seed 6 -o other.safetensors");
  const io::SafetensorsFile other(folder / "other.safetensors");
  EXPECT_NE(other.at("input").matrix<float>(), file.at("input").matrix<float>());
}

TEST_F(Vectors, ReplaceEarlierOnesOnlyWhenForcedAndRefuseMisuse) {
  succeed("vectors --format mxfp4 --rounding stochastic -o hex");
  folder.put("hex/notes.txt", "mine");
  expect_failure(1, "vectors --format mxfp4 -o hex", "--force");
  succeed("vectors --format mxfp4 -o hex --force");
  EXPECT_THAT(names_in(folder / "hex"),
              testing::ElementsAre("codes.hex", "elements.hex", "input.hex", "notes.txt", "scales.hex", "values.hex"));
  expect_failure(1, "vectors --format mxfp4 -o hex/notes.txt --force", "notes.txt");
  expect_failure(2, "vectors --format mxfp4 -o v --recipe transformer_engine", "only with nvfp4");
  expect_failure(2, "vectors --format mxint8 -o v --flush-subnormals", "integer elements have none");
  expect_failure(2, "vectors --format mxfp4 --format nvfp4 -o v", "--format is given more than once");
  expect_failure(2, "vectors --format mxfp4 -o v --seed -1", "--seed");
  expect_failure(2, "vectors --format mxfp4 -o ''", "--output is empty");
}

using HexFolder = Program;

TEST_F(HexFolder, ForceReplacesNoFileOfTheUsers) {
  folder.put("out/input.hex", "mine");
  expect_failure(1, "vectors --format mxfp4 -o out --force", "did not write it");
  EXPECT_EQ(read_file(folder / "out/input.hex"), "mine");
}

}  // namespace
}  // namespace mxq::test
