// Seeded shapes and options, and a fixture that tries them in every format on every instruction set.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "support/support.hpp"

#define MXQ_SKIP_UNLESS_SUPPORTED(isa) \
  if (!mxq::is_supported(isa)) GTEST_SKIP() << "this machine cannot run " << mxq::isa_name(isa)

#define MXQ_INSTANTIATE_FORMATS_ON_ISAS(suite)                                                              \
  INSTANTIATE_TEST_SUITE_P(                                                                                 \
      All, suite,                                                                                           \
      testing::Combine(testing::Range(std::size_t{0}, all_formats().size()), testing::ValuesIn(base_isas)), \
      FormatOnIsa::name_of)

namespace mxq::test {

/// The other instruction sets differ from these only in the int8 GEMM.
inline constexpr Isa base_isas[] = {Isa::portable, Isa::avx2, Isa::avx512, Isa::neon};

struct Case {
  std::size_t rows, cols;
  Order values, elements, scales;
  Data data;
  bool has_default_options = true;  ///< Whether rounding, shared rows and recipes keep their defaults.
};

Case random_case(Random& random);
std::string describe(const Case& c, std::size_t value_size, const Context& context);

/// Any options that the format can use. `scales` keeps supplied scales alive.
QuantizeOptions random_options(const Entry& format, const Case& c, std::vector<float>& scales, Random& random);

/// The names of its tests end in "_on_" and the instruction set, by which CTest groups them. They skip on a machine
/// that lacks the instruction set.
class FormatOnIsa : public testing::TestWithParam<std::tuple<std::size_t, Isa>> {
 public:
  static std::string name_of(const testing::TestParamInfo<ParamType>& test);

 protected:
  void SetUp() override { MXQ_SKIP_UNLESS_SUPPORTED(context.isa); }

  const Entry& format = all_formats()[std::get<0>(GetParam())];
  const Context context{.isa = std::get<1>(GetParam())};
  Random random{std::get<0>(GetParam())};
};

}  // namespace mxq::test
