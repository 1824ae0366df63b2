// The reference and every supported instruction set against other implementations. tests/data/README.md says where
// each file comes from.
#include <gtest/gtest.h>

#include <limits>
#include <map>

#include "outside_values.hpp"
#include "support/make_entry.hpp"

namespace outside {
namespace {

File open(const std::string& set, const std::string& name) {
  return File(std::filesystem::path(MXQ_TEST_DATA_DIR) / set / (name + ".safetensors"));
}

/// Tests of the files that both sets have.
using BothSets = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Set, BothSets, testing::Values("outside", "collected"),
                         [](const auto& test) { return test.param; });

const Entry& mx_format(const std::string& element) {
  static const std::map<std::string, std::string> names = {{"e4m3", "mxfp8_e4m3"}, {"e5m2", "mxfp8_e5m2"},
                                                           {"e2m3", "mxfp6_e2m3"}, {"e3m2", "mxfp6_e3m2"},
                                                           {"e2m1", "mxfp4"},      {"int8", "mxint8"}};
  return entry_named(names.at(element));
}

mxq::QuantizeOptions with_rule(const std::string& rule) {
  using enum mxq::ScaleRule;
  static const std::map<std::string, mxq::ScaleRule> rules = {
      {"floor", floor}, {"ceil", ceil}, {"even", even}, {"rceil", rceil}};
  return {.scale_rule = rules.at(rule)};
}

template <class Visitor>
void for_each_minifloat(const Visitor& visitor) {
  visitor(mxq::E4M3{}, "e4m3");
  visitor(mxq::E5M2{}, "e5m2");
  visitor(mxq::E2M3{}, "e2m3");
  visitor(mxq::E3M2{}, "e3m2");
  visitor(mxq::E2M1{}, "e2m1");
  visitor(mxq::E4M3FNUZ{}, "e4m3fnuz");
  visitor(mxq::E5M2FNUZ{}, "e5m2fnuz");
}

/// gfloat also emits -128, where mxq is symmetric.
void make_symmetric(Stored& stored) { std::replace(stored.elements.begin(), stored.elements.end(), 0x80, 0x81); }

/// Replaces rows [first, last] of a matrix with those of another.
template <class T>
void take_rows(std::vector<T>& to, const std::vector<T>& from, std::size_t rows, std::size_t first, std::size_t last) {
  const std::size_t width = to.size() / rows;
  std::copy_n(from.data() + first * width, (last + 1 - first) * width, to.data() + first * width);
}

/// ggml and microxcaling take their scale from a float logarithm, which rounds up there.
bool is_just_below_a_power_of_two(const Difference& at) {
  int exponent = 0;
  return std::frexp(at.block_amax, &exponent) >= 1 - 0x1p-22F;
}

bool is_tie_toward_zero(const Difference& at) {
  return double{at.ours} + at.theirs == 2.0 * at.input && std::abs(at.theirs) < std::abs(at.ours);
}

TEST(Outside, EveryCodeDecodes) {
  File file = open("outside", "decode");
  const auto check = [&]<class E>(E /*element*/, const std::string& name) {
    const Floats expected = file.floats(name);
    Bytes codes(std::size_t{1} << E::bits);
    for (std::size_t code = 0; code < codes.size(); ++code) codes[code] = static_cast<std::uint8_t>(code);
    for (const Path& path : paths()) {
      Floats values(codes.size());
      if (!path || !mxq::Element<E>) {
        std::transform(codes.begin(), codes.end(), values.begin(), mxq::decode<E>);
      } else if constexpr (mxq::Element<E>) {
        mxq::decode_into<E>(codes, values, {}, *path);
      }
      EXPECT_EQ(count_differences(values, expected, same_bits), 0) << name << " " << name_of(path);
    }
  };
  for_each_minifloat(check);
  check(mxq::Fixed8{}, "int8");
  check(mxq::E8M0{}, "e8m0");
}

template <class E, mxq::Overflow O>
void expect_encodes(File& file, const std::string& name) {
  if (!file.has(name)) return;
  Floats values;
  if (name.starts_with("f32")) {
    values = file.floats("f32." + field(name, 1) + ".input");
  } else {
    for (std::uint32_t bits = 0; bits < 65536; ++bits) values.push_back(std::bit_cast<float>(bits << 16));
  }
  for (const Path& path : paths()) {
    Bytes codes(values.size());
    if (path) {
      mxq::encode_into<E>(values, codes, {O}, *path);
    } else {
      std::transform(values.begin(), values.end(), codes.begin(), mxq::encode<E, O, float>);
    }
    EXPECT_EQ(codes, file.bytes(name)) << name << " " << name_of(path);
  }
}

TEST_P(BothSets, ValuesAndMidpointsEncode) {
  File file = open(GetParam(), "encode");
  for_each_minifloat([&]<class E>(E /*element*/, const std::string& element) {
    for (const std::string& name : {"f32." + element, "bf16." + element}) {
      expect_encodes<E, mxq::Overflow::saturate>(file, name);
      if constexpr (E::bits == 8) expect_encodes<E, mxq::Overflow::non_finite>(file, name + ".nosat");
    }
  });
}

void expect_packs_six_bits(const Bytes& codes, const Bytes& expected) {
  for (const Path& path : paths()) {
    if (!path) continue;
    Bytes dense(expected.size());
    Bytes loose(codes.size());
    mxq::pack<mxq::E2M3>(codes, dense, {}, *path);
    mxq::unpack<mxq::E2M3>(expected, loose, {}, *path);
    EXPECT_EQ(dense, expected) << name_of(path);
    EXPECT_EQ(loose, codes) << name_of(path);
  }
}

TEST_P(BothSets, MxBlocksMatchUnderEveryRule) {
  File file = open(GetParam(), "mx_blocks");
  for (const std::string& stem : file.stems(".scales")) {  // "<set>.<element>.<rule>"
    SCOPED_TRACE(stem);
    const auto input = file.input(field(stem, 0) + ".input");
    const Stored theirs = read_stored(file, stem, mx_format(field(stem, 1)), input);
    expect_quantizes(input, with_rule(field(stem, 2)), theirs);
    if (file.has(stem + ".dequant")) expect_dequantizes(theirs, file.floats(stem + ".dequant"));
    if (file.has(stem + ".packed6")) {
      EXPECT_EQ(theirs.elements, file.bytes(stem + ".packed6"));
      expect_packs_six_bits(file.bytes(stem + ".elements"), file.bytes(stem + ".packed6"));
    }
  }
}

TEST_P(BothSets, Mxint8Matches) {
  File file = open(GetParam(), "mxint8");
  for (const std::string& set : file.stems(".scales")) {
    SCOPED_TRACE(set);
    const auto input = file.input(set + ".input");
    Stored theirs = read_stored(file, set, mx_format("int8"), input);
    make_symmetric(theirs);
    expect_quantizes(input, {}, theirs);
    if (GetParam() == "outside") continue;
    expect_round_trip(mx_format("int8"), input, file.floats(set + ".dequant_microxcaling"), set == "edges" ? 127 : 0,
                      is_just_below_a_power_of_two);
  }
}

TEST(Outside, Nvfp4MatchesWithAndWithoutAGlobalScale) {
  File file = open("outside", "nvfp4");
  for (const std::string& stem : file.stems(".scales")) {  // "<set>.<levels>"
    SCOPED_TRACE(stem);
    const auto input = file.input(field(stem, 0) + ".input");
    Stored theirs = read_stored(file, stem, entry_named("nvfp4"), input);
    if (stem.ends_with("two_level")) {
      theirs.global_scale = file.floats(stem + ".global_scale").at(0);
      expect_quantizes(input, {}, theirs);
    }
    expect_quantizes(input, {.global_scale = theirs.global_scale}, theirs);
    expect_dequantizes(theirs, file.floats(stem + ".dequant"));
  }
}

/// torchao's training recipe multiplies by t where mxq divides by a scale. With 1 / t supplied, the codes agree away
/// from ties, and the values to within the two extra roundings.
void expect_matches_multiplied(const Input& input, Stored theirs, const Floats& values) {
  for (float& scale : theirs.float_scales) scale = 1 / scale;
  expect_quantizes(input, {.scales = theirs.view().scales<float>()}, theirs);
  expect_dequantizes(theirs, values, [](float a, float b) { return std::abs(a - b) <= 0x1.8p-23F * std::abs(b); });
}

TEST(Outside, Fp8WithFloatScalesMatches) {
  const std::map<std::string, Entry> formats = {{"e4m3.row", entry_named("fp8_row")},
                                                {"e4m3.tensor", entry_named("fp8_tensor")},
                                                {"e5m2.row", entry_named("fp8_e5m2_row")},
                                                {"e5m2.tensor", mxq::test::make_entry<mxq::PerTensor<mxq::E5M2>>()}};
  File file = open("outside", "fp8_scaled");
  const auto input = file.input("input");
  for (const std::string& stem : file.stems(".dequant")) {  // "<div or mul>.<element>.<extent>"
    SCOPED_TRACE(stem);
    Stored theirs = read_stored(file, stem, formats.at(stem.substr(4)), input);
    if (stem.starts_with("mul")) {
      expect_matches_multiplied(input, theirs, file.floats(stem + ".dequant"));
      continue;
    }
    expect_dequantizes(theirs, file.floats(stem + ".dequant"));
    for (std::size_t row = 0; row < theirs.float_scales.size(); ++row) {
      if (theirs.float_scales[row] != 0) continue;
      theirs.float_scales[row] = 1;  // torchao gives a row of zeros scale 0 and NaN elements.
      take_rows(theirs.elements, Bytes(theirs.elements.size()), theirs.rows, row, row);
    }
    expect_quantizes(input, {}, theirs);
  }
  const auto tiles = file.input("block.input");
  expect_quantizes(tiles, {}, read_stored(file, "block", entry_named("fp8_tile"), tiles));
}

TEST_P(BothSets, SwizzledScalesMatch) {
  File file = open(GetParam(), "swizzle");
  for (const std::string& stem : file.stems(".input")) {
    const auto layout = stem.starts_with("amd") ? mxq::Swizzle::cdna4 : mxq::Swizzle::tile_128x4;
    const auto oriented = [&](auto stored) { return stem.starts_with("col") ? stored.transposed() : stored; };
    const auto stored = file[stem + ".input"].matrix<std::uint8_t>();
    const auto scales = oriented(stored);
    const Bytes expected = file.bytes(stem + ".output");
    for (const Path& path : paths()) {
      SCOPED_TRACE(stem + " " + name_of(path));
      Bytes tiled(mxq::swizzled_size(scales.rows(), scales.cols(), layout), 0xFF);
      Bytes plain(scales.size());
      const auto restored = oriented(mxq::view(plain, stored.rows(), stored.cols()));
      if (path) {
        mxq::swizzle(scales, tiled, {layout}, *path);
        mxq::unswizzle(expected, restored, {layout}, *path);
      } else {
        mxq::reference::swizzle(scales, tiled, {layout});
        mxq::reference::unswizzle(expected, restored, {layout});
      }
      EXPECT_EQ(tiled, expected);
      EXPECT_EQ(plain, file.bytes(stem + ".input"));
    }
  }
}

/// Expects `found` within `roundings` float roundings of the sum of magnitudes from NumPy's float64 product.
template <class T>
void expect_product(File& file, const std::string& stem, const std::vector<T>& found, double roundings) {
  const auto product = file[stem + ".product"].values<double>();
  const auto magnitudes = file[stem + ".magnitudes"].values<double>();
  ASSERT_EQ(found.size(), product.size());
  for (std::size_t i = 0; i < found.size(); ++i) EXPECT_NEAR(found[i], product[i], roundings * 0x1p-23 * magnitudes[i]);
}

TEST(Outside, ProductsMatchFloat64) {
  File file = open("outside", "products");
  const auto a = file["a"].matrix<float>();
  const auto b = file["b"].matrix<float>();
  std::vector<double> exact(a.rows() * b.rows());
  Floats fast(exact.size());
  const auto check = [&](const std::string& stem, const auto& left, const auto& right) {
    SCOPED_TRACE(stem);
    mxq::reference::gemm_nt(left, right, mxq::view(exact, a.rows(), b.rows()));
    expect_product(file, stem, exact, 1e-7);
    for (const Path& path : paths()) {
      if (!path) continue;
      SCOPED_TRACE(name_of(path));
      mxq::gemm_nt(left, right, mxq::view(fast, a.rows(), b.rows()), {}, *path);
      expect_product(file, stem, fast, static_cast<double>(a.cols() + 8));
    }
    mxq::reference::abs_gemm_nt(left, right, mxq::view(exact, a.rows(), b.rows()));
    EXPECT_NEAR(exact.back(), file[stem + ".magnitudes"].values<double>().back(), 1e-11);
  };
  const auto check_format = [&]<class F>(F /*format*/, const std::string& name) {
    const auto weights = mxq::reference::quantize<F>(b);
    check("float." + name, a, weights);
    check(name + "." + name, mxq::reference::quantize<F>(a), weights);
  };
  check_format(mxq::MXFP8_E4M3{}, "e4m3");
  check_format(mxq::MXFP8_E5M2{}, "e5m2");
  check_format(mxq::MXFP6_E2M3{}, "e2m3");
  check_format(mxq::MXFP6_E3M2{}, "e3m2");
  check_format(mxq::MXFP4{}, "e2m1");
  check_format(mxq::NVFP4{}, "nvfp4");
  check_format(mxq::PerRow<mxq::E4M3>{}, "fp8_row");
  check("e4m3.e2m1", mxq::reference::quantize<mxq::MXFP8_E4M3>(a), mxq::reference::quantize<mxq::MXFP4>(b));
  check("e2m3.e3m2", mxq::reference::quantize<mxq::MXFP6_E2M3>(a), mxq::reference::quantize<mxq::MXFP6_E3M2>(b));
}

// The rows of mx_special where implementations part ways.
constexpr std::size_t special_rows = 28;
constexpr std::size_t first_non_finite = 3;
constexpr std::size_t last_non_finite = 7;
constexpr std::size_t first_float_max = 15;
constexpr std::size_t last_float_max = 16;

/// mxq's rule for a block with NaN or infinity: the NaN scale over zero codes.
void clear_non_finite(Stored& stored) {
  take_rows(stored.elements, Bytes(stored.elements.size()), special_rows, first_non_finite, last_non_finite);
  take_rows(stored.byte_scales, Bytes(special_rows, 255), special_rows, first_non_finite, last_non_finite);
}

void check_torchao_specials(File& file, const std::string& stem, const Entry& format, const Input& input) {
  Stored theirs = read_stored(file, stem, format, input);
  expect_dequantizes(theirs, file.floats(stem + ".dequant"));
  EXPECT_EQ(Bytes(&theirs.byte_scales[first_non_finite], &theirs.byte_scales[last_non_finite + 1]), Bytes(5, 255));
  clear_non_finite(theirs);
  if (stem.ends_with("even")) {  // torchao gives the largest float the NaN scale; mxq rounds it up as ceil does.
    const Stored ceil = read_stored(file, "torchao." + field(stem, 1) + ".ceil", format, input);
    take_rows(theirs.elements, ceil.elements, special_rows, first_float_max, last_float_max);
    take_rows(theirs.byte_scales, ceil.byte_scales, special_rows, first_float_max, last_float_max);
  }
  expect_quantizes(input, with_rule(field(stem, 2)), theirs);
}

void check_gfloat_specials(File& file, const std::string& stem, const Entry& format, const Input& input) {
  Stored theirs = read_stored(file, stem, format, input);
  Floats values = file.floats(stem + ".dequant");
  const Bytes succeeded = file.bytes(stem + ".ok");
  for (std::size_t row = 0; row < special_rows; ++row) {
    if (succeeded.at(row) != 0) continue;
    theirs.byte_scales[row] = 255;
    take_rows(values, Floats(values.size(), std::numeric_limits<float>::quiet_NaN()), special_rows, row, row);
  }
  expect_dequantizes(theirs, values);
  clear_non_finite(theirs);
  if (stem.ends_with("int8")) make_symmetric(theirs);
  expect_quantizes(input, {}, theirs);
}

TEST(Outside, SpecialBlocksMatchExceptWhereMxqDiffersOnPurpose) {
  File file = open("collected", "mx_special");
  const auto input = file.input("input");
  for (const std::string& stem : file.stems(".dequant")) {  // "<implementation>.<element>[.<rule>]"
    SCOPED_TRACE(stem);
    const Entry& format = mx_format(field(stem, 1));
    if (stem.starts_with("torchao")) {
      check_torchao_specials(file, stem, format, input);
    } else if (stem.starts_with("gfloat")) {
      check_gfloat_specials(file, stem, format, input);
    } else {  // microxcaling takes the largest float to infinity; there the other two have the say.
      Floats values = file.floats(stem + ".dequant");
      take_rows(values, quantized({}, format, input).dequantized({}), special_rows, first_float_max, last_float_max);
      // Its logarithm also rounds the largest subnormal up, which only MXINT8's scale is high enough to show.
      expect_round_trip(format, input, values, stem.ends_with("int8") ? 14 : 0, is_just_below_a_power_of_two);
    }
  }
}

TEST(Outside, GgmlDiffersOnlyAtTiesAndJustBelowPowersOfTwo) {
  File file = open("collected", "ggml_blocks");
  const std::map<std::string, std::size_t> differences = {{"gaussian", 0}, {"wide", 0}, {"ties", 22}, {"edges", 61}};
  for (const auto& [set, count] : differences) {
    SCOPED_TRACE(set);
    expect_round_trip(mx_format("e2m1"), file.input(set + ".input"), file.floats(set + ".mxfp4.dequant"), count,
                      set == "ties" ? is_tie_toward_zero : is_just_below_a_power_of_two);
  }
  // The tests of the GGUF reader decode ggml's blocks.
  for (const std::string& stem : file.stems(".blocks")) {
    for (const char* part : {".blocks", ".dequant"}) file[stem + part];
  }
}

}  // namespace
}  // namespace outside
