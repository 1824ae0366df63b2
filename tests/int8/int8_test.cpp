// The int8 GEMM in formats that have no name: scales for whole rows, blocks of 16 or of more than 32, and other
// elements.
#include <cmath>

#include "support/support.hpp"

namespace mxq::test {
namespace {

template <class A, class B, bool Prepares = false>
void check_pair() {
  static_assert(detail::int8_step_of<A>() != 0 && detail::Int8Gemm::takes_weights<B>(), "the float GEMM would run");
  struct Sizes {
    std::size_t m, n, k;
  };
  Random random(1);
  std::size_t trial = 0;
  for (const Sizes sizes : {Sizes{1, 19, 2090}, {2, 5, 4200}, {3, 18, 2049}, {4, 3, 3000}, {9, 35, 200}, {70, 2, 47}}) {
    for (const Data data : {Data::gaussian, trial++ % 2 == 0 ? Data::extreme : Data::non_finite}) {
      const TestMatrix<float> x(sizes.m, sizes.k);
      const TestMatrix<float> w(sizes.n, sizes.k);
      fill(x.view(), Data::gaussian, random);
      fill(w.view(), data, random);
      const auto a = reference::quantize<A>(x.view());
      const auto b = reference::quantize<B>(w.view());
      const TestMatrix<double> exact(sizes.m, sizes.n);
      const TestMatrix<double> magnitudes(sizes.m, sizes.n);
      reference::gemm_nt(a, b, exact.view());
      reference::abs_gemm_nt(a, b, magnitudes.view());
      for (const Context& context : all_contexts()) {
        SCOPED_TRACE(testing::Message() << sizes.m << " x " << sizes.n << " x " << sizes.k << ", "
                                        << isa_name(context.isa));
        const TestMatrix<float> y(sizes.m, sizes.n);
        if constexpr (Prepares) {
          gemm_nt(a, PreparedMatrix(b), y.view(), {}, context);
        } else {
          gemm_nt(a, b, y.view(), {}, context);
        }
        for (std::size_t i = 0; i < y.view().size(); ++i) {
          const double sum = magnitudes.view().data()[i];
          // The dot products of 16 values or more are exact, so there are that many times fewer roundings.
          const double terms = static_cast<double>(sizes.k) / 16 + 8;
          if (std::isnan(sum)) {
            ASSERT_TRUE(std::isnan(y.view().data()[i])) << "output " << i;
          } else if (sum < 0x1p127) {
            ASSERT_NEAR(y.view().data()[i], exact.view().data()[i], terms * (0x1p-23 * sum + 0x1p-122))
                << "output " << i;
          }
        }
      }
    }
  }
}

TEST(Int8Gemm, TakesScalesForWholeRows) { check_pair<PerRow<Int8>, PerRow<Int8>>(); }
TEST(Int8Gemm, TakesBlocksOf16) { check_pair<PerTile<Int8, 1, 16>, MX<Fixed8, 16>>(); }
TEST(Int8Gemm, TakesLongerBlocksAndTiles) { check_pair<PerTile<Int8, 2, 128>, MX<E2M1, 64>>(); }
TEST(Int8Gemm, Takes4BitCodesOfLargeIntegers) { check_pair<PerTile<Int8, 1, 32>, MX<Minifloat<3, 0>>>(); }

TEST(Int8Gemm, TakesActivationBlocksThatAreShorterThanThoseOfTheWeights) {
  check_pair<MX<Fixed8, 16>, MXFP4>();
  check_pair<MX<Fixed8, 16>, MXFP4, true>();
}

}  // namespace
}  // namespace mxq::test
