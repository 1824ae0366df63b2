#include "support/sweep.hpp"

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

QuantizeOptions random_options(const Entry& format, const Case& c, std::vector<float>& scales, Random& random) {
  const auto random_scale = [&] {
    return std::ldexp(std::uniform_real_distribution<float>(1, 2)(random), static_cast<int>(random() % 200) - 110);
  };
  if (format.takes_scale_rule) return {.scale_rule = static_cast<ScaleRule>(random() % 4)};
  if (random() % 2 == 0) return {};
  if (format.has_global_scale) return {.global_scale = random() % 2 == 0 ? 0.003F : random_scale()};
  if (!format.has_float_scales()) return {};
  if (random() % 2 == 0) return {.scale = random() % 2 == 0 ? 1.0F : random_scale()};
  scales.resize(format.scale_rows(c.rows) * format.scale_cols(c.cols));
  for (float& scale : scales) scale = random_scale();
  return {.scales = view(scales, format.scale_cols(c.cols), format.scale_rows(c.rows)).transposed()};
}

std::string FormatOnIsa::name_of(const testing::TestParamInfo<ParamType>& test) {
  return std::string(all_formats()[std::get<0>(test.param)].name) + "_on_" + isa_name(std::get<1>(test.param));
}

}  // namespace mxq::test
