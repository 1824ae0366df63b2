// Scalar, Float16 and BFloat16 as numbers. tests/outside compares their codes and limits with ml_dtypes.
#include <cmath>
#include <sstream>
#include <unordered_set>

#include <mxq/mxq.hpp>

#include "support/support.hpp"

namespace mxq::test {
namespace {

using Fp8 = Scalar<E4M3>;

static_assert(sizeof(Fp8) == 1 && std::is_trivially_copyable_v<Fp8> && std::is_trivially_default_constructible_v<Fp8>);
static_assert(!std::is_convertible_v<float, Fp8> && std::is_convertible_v<Fp8, float>);
static_assert(Fp8(0.3F).code == 0x2A && Fp8(0.3) == 0.3125F && Fp8(1000) == 448 && Fp8{} == 0);
static_assert(Scalar<E2M1>::from_code(0xF7) == 6 && Scalar<E2M1>(Fp8(2.75F)) == 3 && Scalar<Int4>(-9) == -7);
static_assert(Scalar<E8M0>(7.9F) == 4 && Scalar<UE5M3>(1e9F) == 114688 && Scalar<Fixed4>::from_code(8) == -2);
static_assert(std::is_same_v<decltype(Fp8() * BFloat16()), float> && Fp8(448) + Fp8(448) == 896 && -Fp8(2) < Fp8(1));
static_assert([] {
  Fp8 number(3);
  return (((number += 1) *= Float16(3)) /= 2.0) -= Scalar<E2M1>(0.5F);
}() == 5.5F);
static_assert(std::numeric_limits<Scalar<E5M2>>::infinity().code == 0x7C && !std::numeric_limits<Fp8>::has_infinity);
static_assert(std::numeric_limits<const Scalar<Int4>>::is_integer && !std::numeric_limits<Scalar<UE5M3>>::is_signed);

/// A double holds the sums and products of these types exactly, and a quotient closely enough to round as it does.
template <class E>
void expect_every_pair_rounds_once() {
  for (unsigned pair = 0; pair < 1U << 2 * E::bits; ++pair) {
    const auto a = Scalar<E>::from_code(static_cast<std::uint8_t>(pair >> E::bits));
    const auto b = Scalar<E>::from_code(static_cast<std::uint8_t>(pair));
    Scalar<E> found[] = {a, a, a, a};
    found[0] += b, found[1] -= b, found[2] *= b, found[3] /= b;
    const double exact[] = {double{a} + b, double{a} - b, double{a} * b, double{a} / b};
    for (std::size_t op = 0; op < 4; ++op) ASSERT_EQ(found[op].code, encode<E>(exact[op])) << a << "+-*/"[op] << b;
  }
}

TEST(Scalar, CompoundAssignmentRoundsOnce) {
  expect_every_pair_rounds_once<E5M2>();
  expect_every_pair_rounds_once<UE5M3>();
  expect_every_pair_rounds_once<E2M1>();
  expect_every_pair_rounds_once<Fixed4>();

  // Each exact result lies just above a tie, and in float or double it would be the tie.
  Fp8 one(1);
  EXPECT_EQ(one += 0x1p-4F + 0x1p-27F, 1.125F);
  BFloat16 tiny(0x1p-100F);
  EXPECT_EQ(tiny += 1 + 0x1p-8, 1 + 0x1p-7F);
  Float16 three(3);
  EXPECT_EQ(three *= std::nextafter((3 + 0x1p-10) / 3, 2.0), 3 + 0x1p-9F);
}

TEST(Scalar, ComparesHashesAndPrintsAsAFloat) {
  const Fp8 not_a_number(nan);
  EXPECT_TRUE(not_a_number != not_a_number && Fp8(0.0F) == Fp8(-0.0F) && Fp8(-0.0F).code == 0x80);
  std::unordered_set<Fp8> finite;
  for (unsigned code = 0; code < 255; ++code) {
    if (code != E4M3::nan_code) finite.insert(Fp8::from_code(static_cast<std::uint8_t>(code)));
  }
  EXPECT_EQ(finite.size(), 253U);
  EXPECT_EQ(std::hash<BFloat16>()(BFloat16(0.0F)), std::hash<BFloat16>()(BFloat16(-0.0F)));
  EXPECT_NE(std::hash<Float16>()(Float16(1)), std::hash<Float16>()(Float16(1 + 0x1p-10F)));
  std::ostringstream text;
  text << Fp8(2.25F) << ' ' << Scalar<Int4>(-3) << ' ' << Scalar<E8M0>(0.5F) << ' ' << BFloat16(1.5F);
  EXPECT_EQ(text.str(), "2.25 -3 0.5 1.5");
}

TEST(Scalar, BulkCastsTakeItsViews) {
  const std::vector<float> values = gaussian(3 * 70);
  std::vector<Fp8> numbers(values.size());
  std::vector<Scalar<UE5M3>> scales(values.size());
  encode_into(values, numbers);
  encode_into(view(values, 3, 70), view(scales, 3, 70));
  std::vector<float> decoded(values.size()), magnitudes(values.size());
  decode_into(numbers, decoded);
  decode_into(scales, magnitudes);
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(decoded[i], Fp8(values[i]));
    ASSERT_EQ(magnitudes[i], Scalar<UE5M3>(values[i]));
  }
  EXPECT_REFUSED(encode_into(values, scales, {.rounding = Rounding::upward}), "expected none for a scale type");
}

}  // namespace
}  // namespace mxq::test
