// Single values, bulk casts and packing: every code, every midpoint and both its neighbours.
#include <bit>
#include <cmath>
#include <limits>

#include <mxq/ops/cast.hpp>
#include <mxq/ops/pack.hpp>
#include <mxq/reference.hpp>

#include "support/support.hpp"

namespace mxq::test {
namespace {

static_assert(E4M3::max == 448 && E4M3::max_code == 0x7E && E4M3::max_exponent == 8 && E4M3::min_subnormal == 0x1p-9F);
static_assert(E5M2::max == 57344 && E5M2::max_code == 0x7B && E5M2::max_exponent == 15 && E5M2::min_normal == 0x1p-14F);
static_assert(E2M3::max == 7.5F && E3M2::max == 28 && E2M1::max == 6 && E2M1::min_subnormal == 0.5F);
static_assert(E4M3FNUZ::max == 240 && E4M3FNUZ::bias == 8 && E5M2FNUZ::max == 57344 && E5M2FNUZ::bias == 16);
static_assert(Fixed8::max == 127.0F / 64 && Fixed8::max_exponent == 0 && Int8::max == 127);
static_assert(decode<Fixed8>(0x80) == -2 && encode<Fixed8>(-2.0F) == 0x81 && encode<Int8>(nan) == 0);
static_assert(decode<E8M0>(0) == 0x1p-127F && decode<E8M0>(254) == 0x1p127F && encode<E8M0>(0x1.8p3F) == 130);
static_assert(std::bit_cast<std::uint32_t>(decode<E8M0>(255)) == 0x7FC00000);
static_assert(encode<E2M1>(0.25000006F) == 1 && encode<E4M3>(0x1p-10F) == 0 && encode<E4M3>(0x1p-10F + 0x1p-20F) == 1);
static_assert(encode<E4M3>(431.99999999999994) == 0x7D && encode<E4M3>(1e300) == 0x7E && encode<E4M3>(-1e-300) == 0x80);
static_assert(encode<E4M3>(464.0F) == 0x7E && encode<E4M3>(465.0F) == 0x7E && encode<E5M2>(-infinity) == 0xFB);
static_assert(encode<E4M3, Overflow::non_finite>(464.0F) == 0x7E &&
              encode<E4M3, Overflow::non_finite>(-465.0F) == 0xFF);
static_assert(encode<E5M2, Overflow::non_finite>(61439.0F) == 0x7B &&
              encode<E5M2, Overflow::non_finite>(61440.0F) == 0x7C);
static_assert(encode<E4M3>(-nan) == 0x7F && encode<E5M2>(nan) == 0x7F && encode<E2M1>(-nan) == 7);
static_assert(encode<E4M3FNUZ>(-0.0F) == 0 && encode<E4M3FNUZ>(-1e-9F) == 0 && encode<E4M3FNUZ>(nan) == 0x80);
static_assert(encode<E5M2FNUZ, Overflow::non_finite>(1e6F) == 0x80);

/// An element's functions, so that one test body works for all elements.
struct Codec {
  const char* name;
  bool is_integer, has_negative_zero;
  int bits;
  std::size_t slot_bits;
  std::uint8_t max_code;
  float (*decode)(std::uint8_t);
  std::uint8_t (*encode)(float);
  std::uint8_t (*encode_double)(double);
  std::uint8_t (*encode_overflowing)(float);  ///< Null if it always saturates.
  void (*encode_all)(MatrixView<const float>, MatrixView<std::uint8_t>, CastOptions, const Context&);
  void (*decode_all)(MatrixView<const std::uint8_t>, MatrixView<float>, const Context&);
};

template <class E>
Codec codec(const char* name) {
  Codec result{name,
               E::is_integer,
               !E::is_integer && E::specials != Specials::fnuz,
               E::bits,
               storage_bits<E>,
               E::max_code,
               &decode<E>,
               &encode<E, Overflow::saturate, float>,
               &encode<E, Overflow::saturate, double>,
               nullptr,
               [](MatrixView<const float> values, MatrixView<std::uint8_t> codes, CastOptions options,
                  const Context& context) { encode_into<E>(values, codes, options, context); },
               [](MatrixView<const std::uint8_t> codes, MatrixView<float> values, const Context& context) {
                 decode_into<E>(codes, values, {}, context);
               }};
  if constexpr (E::specials != Specials::none) result.encode_overflowing = &encode<E, Overflow::non_finite, float>;
  return result;
}

class Elements : public testing::TestWithParam<Codec> {
 protected:
  const Codec& e = GetParam();

  [[nodiscard]] unsigned negated(unsigned code) const {
    if (e.is_integer) return (0U - code) % (1U << e.bits);
    return code == 0 && !e.has_negative_zero ? 0 : code | 1U << (e.bits - 1);
  }

  void expect_bulk_equals_scalar(const std::vector<float>& values, const std::vector<Context>& contexts) const {
    std::vector<std::uint8_t> expected(values.size());
    std::vector<std::uint8_t> found(values.size());
    for (const Overflow overflow : {Overflow::saturate, Overflow::non_finite}) {
      const auto scalar = overflow == Overflow::saturate ? e.encode : e.encode_overflowing;
      if (scalar == nullptr) continue;
      std::transform(values.begin(), values.end(), expected.begin(), scalar);
      for (const Context& context : contexts) {
        e.encode_all(view(values, 1, values.size()), view(found, 1, found.size()), {.overflow = overflow}, context);
        ASSERT_TRUE(same_bytes(found, expected)) << isa_name(context.isa) << ", from " << values[0];
      }
    }
  }
};

TEST_P(Elements, EveryCodeRoundTripsAndValuesRise) {
  for (unsigned code = 0; code <= e.max_code; ++code) {
    const float value = e.decode(static_cast<std::uint8_t>(code));
    EXPECT_EQ(e.encode(value), code);
    EXPECT_EQ(e.encode(-value), negated(code));
    EXPECT_EQ(e.decode(static_cast<std::uint8_t>(negated(code))), -value);
    EXPECT_TRUE(code == 0 ? value == 0 : value > e.decode(static_cast<std::uint8_t>(code - 1)));
  }
}

TEST_P(Elements, TiesGoToTheEvenCodeAndTheirNeighboursToTheNearest) {
  std::vector<float> probes;
  for (unsigned below = 0; below < e.max_code; ++below) {
    const float tie = (e.decode(static_cast<std::uint8_t>(below)) + e.decode(static_cast<std::uint8_t>(below + 1))) / 2;
    const std::pair<float, unsigned> cases[] = {
        {std::nextafter(tie, 0.0F), below}, {tie, below + below % 2}, {std::nextafter(tie, infinity), below + 1}};
    for (const auto& [value, code] : cases) {
      EXPECT_EQ(e.encode(value), code) << value;
      EXPECT_EQ(e.encode(-value), negated(code)) << -value;
      probes.insert(probes.end(), {value, -value});
    }
    EXPECT_EQ(e.encode_double(std::nextafter(double{tie}, 0.0)), below);
    EXPECT_EQ(e.encode_double(std::nextafter(double{tie}, 1e9)), below + 1);
  }
  expect_bulk_equals_scalar(probes, all_contexts());
}

TEST_P(Elements, BulkEncodeEqualsScalarOnEveryBFloat16AndItsNeighbours) {
  std::vector<float> values;
  for (std::uint32_t upper = 0; upper < 0x10000; ++upper) {
    for (const std::uint32_t offset : {~0U, 0U, 1U}) values.push_back(std::bit_cast<float>((upper << 16) + offset));
  }
  expect_bulk_equals_scalar(values, all_contexts());
}

// Takes minutes: run it with --gtest_also_run_disabled_tests.
TEST_P(Elements, DISABLED_BulkEncodeEqualsScalarOnEveryFloat) {
  std::vector<Context> vector_contexts = all_contexts();
  if (vector_contexts.size() > 1) vector_contexts.erase(vector_contexts.begin());
  std::vector<float> values(1U << 16);
  for (std::uint32_t upper = 0; upper < 0x10000 && !HasFailure(); ++upper) {
    for (std::uint32_t lower = 0; lower < 0x10000; ++lower) values[lower] = std::bit_cast<float>(upper << 16 | lower);
    expect_bulk_equals_scalar(values, vector_contexts);
  }
}

TEST_P(Elements, BulkDecodeEqualsScalarOnEveryByte) {
  const TestMatrix<std::uint8_t> codes(3, 257, Order::column_major);
  std::vector<float> expected;
  for (std::size_t i = 0; i < codes.view().size(); ++i) {
    codes.view()(i / 257, i % 257) = static_cast<std::uint8_t>(i);
    expected.push_back(e.decode(static_cast<std::uint8_t>(i)));
  }
  for (const Context& context : all_contexts()) {
    const TestMatrix<float> found(3, 257);
    e.decode_all(codes.view(), found.view(), context);
    EXPECT_TRUE(same_bytes(found.bytes(), bytes_of(expected))) << isa_name(context.isa);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Elements,
                         testing::Values(codec<E4M3>("e4m3"), codec<E5M2>("e5m2"), codec<E2M3>("e2m3"),
                                         codec<E3M2>("e3m2"), codec<E2M1>("e2m1"), codec<Fixed8>("fixed8"),
                                         codec<Int8>("int8"), codec<Fixed4>("fixed4"), codec<Int4>("int4"),
                                         codec<E4M3FNUZ>("e4m3fnuz"), codec<E5M2FNUZ>("e5m2fnuz"),
                                         codec<Minifloat<5, 1, Specials::nan_only>>("user_e5m1"),
                                         codec<Minifloat<4, 0, Specials::nan_only>>("user_e4m0"),
                                         codec<Minifloat<1, 2>>("user_e1m2")),
                         [](const auto& test) { return test.param.name; });

TEST(Cast, TakesRangesAndRefusesMisuse) {
  const std::vector<double> values = {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5};
  std::vector<std::uint8_t> codes(7);
  std::vector<double> decoded(7);
  encode_into<E2M1>(values, codes);
  decode_into<E2M1>(codes, decoded);
  EXPECT_THAT(decoded, testing::ElementsAre(0, 1, 1, 2, 2, 4, 4));
  EXPECT_REFUSED(encode_into<E2M1>(values, codes, {.overflow = Overflow::non_finite}), "no infinity or NaN");
  EXPECT_REFUSED(encode_into<E2M1>(values, std::span(codes).first(6)), "has shape [1, 6], expected [1, 7]");
}

TEST(Cast, SubnormalsAndNanReachFloat16) {
  const std::vector<std::uint8_t> codes = {0x01, 0x80, 0x7F, 0xFF};
  for (const Context& context : all_contexts()) {
    std::vector<Float16> halves(4);
    decode_into<E4M3>(codes, halves, {}, context);
    EXPECT_TRUE(same_bytes(bytes_of(halves), bytes_of(std::vector<std::uint16_t>{0x1800, 0x8000, 0x7E00, 0x7E00})));
  }
}

template <class Half>
void check_every_half(float one_past_max) {
  for (std::uint16_t bits = 0; bits < Half::infinity_bits; ++bits) {
    const auto next = static_cast<std::uint16_t>(bits + 1);
    const double value = Half::from_bits(bits);
    const double tie = (value + (next == Half::infinity_bits ? 2.0 * one_past_max : double{Half::from_bits(next)})) / 2;
    ASSERT_EQ(Half(-value).bits, bits | 0x8000);
    ASSERT_EQ(Half(static_cast<float>(tie)).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(tie, 0.0)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(tie, 1e300)).bits, next);
  }
  EXPECT_EQ(Half(-nan).bits, Half::quiet_nan_bits);
  EXPECT_EQ(float{Half(1e300)}, infinity);
}

TEST(Half, RoundsOnceToNearestEven) {
  static_assert(Float16(1).bits == 0x3C00 && BFloat16(1).bits == 0x3F80 && Float16::from_bits(1) == 0x1p-24F);
  check_every_half<Float16>(0x1p15F);
  check_every_half<BFloat16>(0x1p127F);
}

template <class E>
void check_packing() {
  constexpr std::size_t bits = storage_bits<E>;
  Random random(bits);
  std::vector<Context> contexts = all_contexts();
  contexts.push_back(threaded(3));
  for (const std::size_t count : {0U, 1U, 2U, 3U, 5U, 31U, 63U, 64U, 65U, 130U, 1000U, 500001U}) {
    const GuardedBytes codes(count);
    std::vector<std::uint8_t> expected((count * bits + 7) / 8);
    std::vector<std::uint8_t> low_bits;
    for (std::size_t i = 0; i < count; ++i) {
      const auto code = codes.span()[i] = static_cast<std::uint8_t>(random());
      low_bits.push_back(static_cast<std::uint8_t>(code % (1U << bits)));
      for (std::size_t bit = i * bits; bit < (i + 1) * bits; ++bit) {
        expected[bit / 8] |= static_cast<std::uint8_t>((code >> bit % bits & 1) << bit % 8);
      }
    }
    std::vector<std::uint8_t> by_reference(expected.size(), 0xFF);
    reference::pack<E>(codes.span(), by_reference);
    EXPECT_TRUE(same_bytes(by_reference, expected)) << count << " codes";
    by_reference.resize(count);
    reference::unpack<E>(expected, by_reference);
    EXPECT_TRUE(same_bytes(by_reference, low_bits)) << count << " codes";
    for (const Context& context : contexts) {
      const GuardedBytes packed(packed_size<E>(count));
      const GuardedBytes unpacked(count);
      pack<E>(codes.span(), packed.span(), {}, context);
      unpack<E>(packed.span(), unpacked.span(), {}, context);
      EXPECT_TRUE(same_bytes(packed.span(), expected)) << count << " codes, " << isa_name(context.isa);
      EXPECT_TRUE(same_bytes(unpacked.span(), low_bits)) << count << " codes, " << isa_name(context.isa);
    }
  }
}

TEST(Pack, IsALittleEndianBitStream) {
  check_packing<E2M1>();
  check_packing<E3M2>();
  check_packing<E4M3>();
}

TEST(Pack, TakesMatricesOfAnyStridesRowByRow) {
  Random random(1);
  for (int order = 0; order < order_count; ++order) {
    const TestMatrix<std::uint8_t> codes(5, 150, static_cast<Order>(order));
    for (std::size_t i = 0; i < 5 * 150; ++i) codes.view()(i / 150, i % 150) = static_cast<std::uint8_t>(random() % 64);
    const TestMatrix<std::uint8_t> packed(5, 113, static_cast<Order>((order + 1) % order_count));
    const TestMatrix<std::uint8_t> unpacked(5, 150, static_cast<Order>(order));
    pack<E2M3>(codes.view(), packed.view());
    unpack<E2M3>(packed.view(), unpacked.view());
    EXPECT_EQ(packed.view()(4, 111), codes.view()(4, 148) | codes.view()(4, 149) % 4 << 6);
    EXPECT_EQ(packed.view()(4, 112), codes.view()(4, 149) / 4);
    EXPECT_TRUE(same_bytes(unpacked.bytes(), codes.bytes()));
  }
}

TEST(Pack, TakesADenseMatrixAsItsRowsOneAfterTheOther) {
  std::vector<std::uint8_t> codes(7 * 40);
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint8_t>(i * 37 % 64);
  std::vector<std::uint8_t> expected(7 * 30);
  std::vector<std::uint8_t> found(expected.size());
  reference::pack<E2M3>(codes, expected);
  pack<E2M3>(view(codes, 7, 40), view(found, 7, 30));
  EXPECT_TRUE(same_bytes(found, expected));
}

TEST(Pack, RefusesWrongSizesAndOverlap) {
  std::vector<std::uint8_t> bytes(64);
  const std::span<std::uint8_t> all(bytes);
  EXPECT_REFUSED(pack<E2M3>(all.first(32), all.last(25)), "packed has shape [1, 25], expected [1, 24]");
  EXPECT_REFUSED(unpack<E2M1>(all.first(16), all.subspan(8, 32)), "overlaps");
  EXPECT_REFUSED(reference::pack<E2M3>(all.first(32), all.last(25)), "reference::pack: packed has shape [1, 25]");
  EXPECT_REFUSED(reference::unpack<E2M1>(all.first(16), all.subspan(8, 32)), "overlaps");
}

/// The expected values are those of numpy.finfo and ml_dtypes.finfo.
TEST(Halves, HaveNumericLimits) {
  using Half = std::numeric_limits<Float16>;
  static_assert(Half::max() == 65504.0F && Half::lowest() == -65504.0F && Half::min() == 0x1p-14F);
  static_assert(Half::denorm_min() == 0x1p-24F && Half::epsilon() == 0x1p-10F && Half::round_error() == 0.5F);
  static_assert(Half::digits == 11 && Half::digits10 == 3 && Half::max_digits10 == 5);
  static_assert(Half::min_exponent == -13 && Half::max_exponent == 16 && Half::min_exponent10 == -4 &&
                Half::max_exponent10 == 4);
  using Brain = std::numeric_limits<BFloat16>;
  static_assert(Brain::max() == 0x1.FEp127F && Brain::min() == 0x1p-126F && Brain::epsilon() == 0x1p-7F);
  static_assert(Brain::digits == 8 && Brain::digits10 == 2 && Brain::max_digits10 == 4);
  static_assert(Brain::min_exponent == -125 && Brain::max_exponent == 128 && Brain::min_exponent10 == -37 &&
                Brain::max_exponent10 == 38);
  EXPECT_EQ(Brain::denorm_min(), 0x1p-133F);
  EXPECT_TRUE(std::isinf(Half::infinity()) && std::isinf(Brain::infinity()));
  EXPECT_TRUE(std::isnan(Half::quiet_NaN()) && std::isnan(Brain::signaling_NaN()));
}

}  // namespace
}  // namespace mxq::test
