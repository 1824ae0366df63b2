#include "support/sweep.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace mxq::test {

Case random_case(Random& random) {
  constexpr std::size_t widths[] = {0, 1, 15, 16, 31, 32, 33, 46, 64, 96, 128, 129, 256, 500, 768, 2048, 2100, 5130};
  constexpr std::size_t heights[] = {0, 1, 1, 2, 3, 7, 16, 17, 35, 64, 131, 270};
  const std::size_t cols = widths[random() % std::size(widths)];
  std::size_t rows = heights[random() % std::size(heights)];
  if (rows * cols > 40000) rows = 1 + rows % 19;
  return {
      rows, cols, random_order(random), random_order(random), random_order(random), static_cast<Data>(random() % 3)};
}

std::string describe(const Case& c, std::size_t value_size, const Context& context) {
  char text[200];
  std::snprintf(text, sizeof(text), "%zu x %zu, %zu-byte values, orders %d %d %d, data %d, %s, %zu threads", c.rows,
                c.cols, value_size, static_cast<int>(c.values), static_cast<int>(c.elements),
                static_cast<int>(c.scales), static_cast<int>(c.data), isa_name(context.isa), context.threads);
  return text;
}

namespace {

QuantizeOptions scale_options(const Entry& format, const Case& c, std::vector<float>& scales, Random& random) {
  const auto random_scale = [&] {
    return std::ldexp(std::uniform_real_distribution<float>(1, 2)(random), static_cast<int>(random() % 200) - 110);
  };
  if (format.takes_scale_rule) return {.scale_rule = static_cast<ScaleRule>(random() % 5)};
  if (random() % 2 == 0) return {};
  if (format.has_global_scale) return {.global_scale = random() % 2 == 0 ? 0.003F : random_scale()};
  if (!format.has_float_scales()) return {};
  if (random() % 2 == 0) return {.scale = random() % 2 == 0 ? 1.0F : random_scale()};
  scales.resize(format.scale_rows(c.rows) * format.scale_cols(c.cols));
  for (float& scale : scales) scale = random_scale();
  return {.scales = view(scales, format.scale_cols(c.cols), format.scale_rows(c.rows)).transposed()};
}

/// The rows are overlapping windows into one pool.
MatrixView<const std::uint16_t> random_bits(const Case& c, Random& random) {
  static const std::vector<std::uint16_t> pool = [] {
    std::vector<std::uint16_t> bits(1 << 15);
    std::generate(bits.begin(), bits.end(), Random(1));
    return bits;
  }();
  return view(pool.data(), c.rows, c.cols, 7, random() % 2 == 0 ? 1 : 3);
}

}  // namespace

QuantizeOptions random_options(const Entry& format, const Case& c, std::vector<float>& scales, Random& random) {
  QuantizeOptions options = scale_options(format, c, scales, random);
  if (c.has_default_options) return options;
  options.rounding = static_cast<Rounding>(std::min<std::uint64_t>(random() % 8, 5));
  if (!format.has_integer_elements && random() % 3 == 0) options.subnormals = Subnormals::flush;
  if (detail::is_nvfp4(format.name)) options.recipe = static_cast<Nvfp4Recipe>(random() % 4);
  if (options.recipe != Nvfp4Recipe::standard && !options.global_scale && random() % 3 == 0) options.matrix_amax = 3.3F;
  if (format.block_rows == 1 && !format.has_float_scales() && !format.has_row_scales() && random() % 2 == 0) {
    constexpr std::size_t heights[] = {2, 3, 16, 32, 32, 100, whole_axis};
    options.shared_rows =
        options.recipe > Nvfp4Recipe::transformer_engine ? 16 : heights[random() % std::size(heights)];
  }
  if (options.rounding == Rounding::stochastic && random() % 3 == 0) {
    options.random_bits = random_bits(c, random);
  } else if (options.rounding == Rounding::stochastic) {
    options.seed = random();
    // The counter's low words overflow within the matrix.
    options.origin = {options.shared_rows == 1 ? 0xFFFFFFFEU : 0,
                      (std::uint64_t{1} << 35) - 40 + random() % 2 * (random() % 8)};
  }
  return options;
}

std::string FormatOnIsa::name_of(const testing::TestParamInfo<ParamType>& test) {
  return std::string(all_formats()[std::get<0>(test.param)].name) + "_on_" + isa_name(std::get<1>(test.param));
}

}  // namespace mxq::test
