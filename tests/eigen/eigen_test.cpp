#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>
#include <sstream>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include <mxq/check.hpp>
#include <mxq/dynamic.hpp>
#include <mxq/eigen.hpp>

namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::MatrixXf;
using Format = mxq::MXFP6_E2M3;
template <class Scalar>
using RowMajor = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

MatrixXf random_matrix(Index rows, Index cols) {
  std::mt19937 engine(static_cast<unsigned>(rows * 1000 + cols));
  std::normal_distribution<float> normal;
  return MatrixXf::NullaryExpr(rows, cols, [&] { return normal(engine); });
}

/// Coefficients in row-major order, read one by one without the adapter. A vector is one row.
struct Values {
  std::size_t rows, cols;
  std::vector<double> elements;

  bool operator==(const Values&) const = default;
};

template <class M>
Values values_of(const M& matrix) {
  Values values{static_cast<std::size_t>(M::IsVectorAtCompileTime ? 1 : matrix.rows()),
                static_cast<std::size_t>(M::IsVectorAtCompileTime ? matrix.size() : matrix.cols()),
                {}};
  for (Index row = 0; row < matrix.rows(); ++row) {
    for (Index col = 0; col < matrix.cols(); ++col) values.elements.push_back(static_cast<double>(matrix(row, col)));
  }
  return values;
}

Values round_trip(Values values, const mxq::QuantizeOptions& options = {}) {
  const auto view = mxq::view(values.elements, values.rows, values.cols);
  mxq::reference::fake_quantize<Format>(view, view, options);
  return values;
}

Values decoded(mxq::QuantizedView<const Format> matrix) {
  Values values{matrix.rows(), matrix.cols(), std::vector<double>(matrix.rows() * matrix.cols())};
  mxq::reference::dequantize(matrix, mxq::view(values.elements, values.rows, values.cols));
  return values;
}

template <class M>
bool quantizes_as_its_values(const M& matrix) {
  const auto quantized = mxq::quantize<Format>(matrix);
  return decoded(quantized) == round_trip(values_of(matrix));
}

template <class Call>
void expect_refused(const Call& call, const char* words) {
  EXPECT_THAT(call, testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(words)));
}

TEST(EigenTest, QuantizesEveryKindOfDenseObject) {
  const MatrixXf m = random_matrix(37, 70);
  const RowMajor<float> by_row = m;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  EXPECT_TRUE(quantizes_as_its_values(m));
  EXPECT_TRUE(quantizes_as_its_values(by_row));
  EXPECT_TRUE(quantizes_as_its_values(m.transpose()));
  EXPECT_TRUE(quantizes_as_its_values(m.array()));
  EXPECT_TRUE(quantizes_as_its_values(by_row.block(1, 3, 5, 41)));
  EXPECT_TRUE(quantizes_as_its_values(Eigen::Ref<const MatrixXf>(m.bottomRows(4))));
  EXPECT_TRUE(quantizes_as_its_values(Eigen::Map<const MatrixXf, 0, Strides>(m.data(), 5, 40, Strides(30, 3))));
  EXPECT_TRUE(quantizes_as_its_values(Eigen::Matrix<float, 2, 3>(m.topLeftCorner<2, 3>())));
  EXPECT_TRUE(quantizes_as_its_values(MatrixXf(0, 5)));
}

TEST(EigenTest, EvaluatesExpressions) {
  const MatrixXf m = random_matrix(9, 40);
  EXPECT_TRUE(quantizes_as_its_values(m * 3.0F));
  EXPECT_TRUE(quantizes_as_its_values(m.rowwise().reverse()));
  EXPECT_TRUE(quantizes_as_its_values((m + m).row(2)));
}

TEST(EigenTest, AppliesAndInvertsTheHadamardTransform) {
  const MatrixXf m = random_matrix(5, 32);
  MatrixXf transformed(5, 32);
  mxq::hadamard(m * 2.0F, transformed, {.size = 32});
  EXPECT_NEAR(transformed(3, 0), 2 * m.row(3).sum() / std::sqrt(32.0F), 1e-5);
  mxq::inverse_hadamard(transformed, transformed, {.size = 32});
  EXPECT_TRUE(transformed.isApprox(m * 2.0F));
}

TEST(EigenTest, ACompileTimeVectorIsOneRow) {
  const MatrixXf m = random_matrix(40, 50);
  EXPECT_TRUE(quantizes_as_its_values(Eigen::VectorXf(m.col(1))));
  EXPECT_TRUE(quantizes_as_its_values(m.row(3)));
  EXPECT_TRUE(quantizes_as_its_values(m.diagonal()));
  EXPECT_EQ(mxq::quantize<Format>(m.col(1)).rows(), 1);
  EXPECT_EQ(mxq::quantize<Format>(m.leftCols(1)).rows(), 40);
}

TEST(EigenTest, ViewsCopyNothing) {
  MatrixXf m = random_matrix(6, 8);
  auto block = m.block(1, 2, 3, 4);
  auto row = m.row(4);
  EXPECT_EQ(&mxq::view(block)(2, 3), &m(3, 5));
  EXPECT_EQ(&mxq::view(row)(0, 7), &m(4, 7));
  static_assert(std::is_same_v<decltype(mxq::view(std::as_const(m))), mxq::MatrixView<const float>>);
  // The overlap error shows that the ops also use the matrix's own memory, and not a copy.
  expect_refused([&] { mxq::fake_quantize<Format>(m.leftCols(4), m.middleCols(1, 4)); }, "overlaps");
}

template <class Scalar>
void expect_works_on() {
  const RowMajor<Scalar> m = random_matrix(3, 45).cast<Scalar>();
  const auto quantized = mxq::quantize<Format>(m);
  const Values expected = round_trip(values_of(m));
  EXPECT_EQ(decoded(quantized), expected);
  EXPECT_EQ(values_of(mxq::dequantize<Scalar>(quantized)), expected);
  EXPECT_EQ(values_of(mxq::fake_quantize<Format>(m)), expected);
}

TEST(EigenTest, TakesAndReturnsEveryValueType) {
  expect_works_on<float>();
  expect_works_on<double>();
  expect_works_on<Eigen::half>();
  expect_works_on<Eigen::bfloat16>();
}

[[gnu::noinline]] void store_two(mxq::MatrixView<mxq::Float16> view) { view(0, 0) = mxq::Float16::from_bits(0x4000); }

[[gnu::noinline]] Eigen::half overwritten(Eigen::Matrix<Eigen::half, 1, 1>& matrix) {
  matrix(0, 0) = Eigen::half(1.0F);
  store_two(mxq::view(matrix));
  return matrix(0, 0);
}

TEST(EigenTest, TheOptimizerSeesStoresThroughAViewOfHalves) {
  Eigen::Matrix<Eigen::half, 1, 1> matrix;
  EXPECT_EQ(static_cast<float>(overwritten(matrix)), 2.0F);
}

TEST(EigenTest, WritesOnlyTheBlockThatItIsGiven) {
  const MatrixXf m = random_matrix(4, 35);
  MatrixXf frame = MatrixXf::Zero(6, 40);
  mxq::dequantize(mxq::quantize<Format>(m), frame.block(1, 2, 4, 35));
  EXPECT_EQ(values_of(frame.block(1, 2, 4, 35)), round_trip(values_of(m)));
  frame.block(1, 2, 4, 35).setZero();
  EXPECT_TRUE(frame.isZero(0));
  expect_refused([&] { mxq::dequantize(mxq::quantize<Format>(m), frame); }, "has shape [6, 40], expected [4, 35]");
}

TEST(EigenTest, FakeQuantizesInPlaceAndKeepsTheSourcesType) {
  const mxq::QuantizeOptions options{.scale_rule = mxq::ScaleRule::ceil};
  MatrixXf m = random_matrix(5, 64);
  const Values expected = round_trip(values_of(m), options);
  ASSERT_NE(expected, round_trip(values_of(m)));
  EXPECT_EQ(values_of(mxq::fake_quantize<Format>(m * 1.0F, options)), expected);
  static_assert(std::is_same_v<decltype(mxq::fake_quantize<Format>(m.col(0))), Eigen::VectorXf>);
  mxq::fake_quantize<Format>(m, m, options);
  EXPECT_EQ(values_of(m), expected);
}

TEST(EigenTest, ChoosesScalesAndEncodesInSeparateCalls) {
  const MatrixXf source = random_matrix(5, 70);
  mxq::QuantizedMatrix<Format> matrix(5, 70);
  mxq::choose_scales_into(source, matrix);
  mxq::quantize_with_scales_into(source, matrix);
  EXPECT_EQ(decoded(matrix), round_trip(values_of(source)));
}

TEST(EigenTest, TheOtherOpsTakeEigenToo) {
  const MatrixXf m = random_matrix(33, 40);
  EXPECT_EQ(mxq::amax(m), m.cwiseAbs().maxCoeff());

  const auto both = mxq::quantize_both<Format>(m);
  EXPECT_EQ(decoded(both.columnwise), round_trip(values_of(m.transpose())));
  const RowMajor<float> restored = mxq::dequantize(mxq::quantize_swizzled<Format>(m));
  EXPECT_EQ(values_of(restored), decoded(both.rowwise));
  EXPECT_NEAR(mxq::error_stats(m, both.rowwise).squared_error, (m - restored).cast<double>().squaredNorm(), 1e-12);

  mxq::QuantizedMatrix<Format> cache(3, 40);
  mxq::quantize_into(m.row(7), cache.slice_rows(1, 1));
  EXPECT_EQ(decoded(cache.slice_rows(1, 1)), round_trip(values_of(m.row(7))));
}

/// Expects `y` within the documented bound of Eigen's a * b in double. `ulp` is that of the output type.
template <class Y>
void expect_gemm(const Y& y, const MatrixXd& a, const MatrixXd& b, double ulp = 0x1p-23) {
  const MatrixXd exact = a.lazyProduct(b);
  const MatrixXd magnitudes = a.cwiseAbs().lazyProduct(b.cwiseAbs());
  const auto k_size = static_cast<double>(a.cols());
  const MatrixXd found = y.template cast<double>();
  ASSERT_EQ(found.rows(), exact.rows());
  ASSERT_EQ(found.cols(), exact.cols());
  const Eigen::ArrayXXd bound =
      (k_size + 8) * 0x1p-23 * magnitudes.array() + k_size * 0x1p-126 + ulp * exact.array().abs();
  EXPECT_TRUE(((found - exact).array().abs() <= bound).all())
      << "[" << a.rows() << ", " << b.cols() << ", " << k_size << "]";
}

TEST(EigenTest, GemmsInEveryFormatAreWithinTheBoundOfEigenInDouble) {
  for (const mxq::FormatInfo& format : mxq::named_formats()) {
    SCOPED_TRACE(format.name);
    // The extreme scales of the weights are paired with opposite scales in the activations, so that the sums stay in
    // range.
    for (const float scale : {1.0F, 0x1p-124F, 0x1p124F}) {
      for (const auto& [m, n, k] : {std::array<Index, 3>{1, 1, 1}, {1, 35, 257}, {3, 130, 46}, {19, 33, 131}}) {
        const MatrixXf source = random_matrix(n, k) * scale;
        const mxq::DynamicMatrix weights = mxq::quantize(mxq::view(source), format);
        MatrixXd w(n, k);
        mxq::dequantize(weights, mxq::view(w));

        const MatrixXf x = random_matrix(m, k) / std::sqrt(scale);
        MatrixXf y(m, n);
        mxq::gemm_nt(mxq::view(x), weights, mxq::view(y));
        expect_gemm(y, x.cast<double>(), w.transpose());
        const MatrixXf v = random_matrix(m, n) / std::sqrt(scale);
        MatrixXf z(m, k);
        mxq::gemm_nn(mxq::view(v), weights, mxq::view(z));
        expect_gemm(z, v.cast<double>(), w);
      }
    }
  }
}

class EigenGemmTest : public testing::Test {
 protected:
  const MatrixXf x = random_matrix(5, 70);
  const mxq::QuantizedMatrix<Format> weights = mxq::quantize<Format>(random_matrix(9, 70));
  const MatrixXd w = mxq::dequantize<double>(weights);
};

TEST_F(EigenGemmTest, TakesAndReturnsMatrices) {
  expect_gemm(mxq::gemm_nt(x, weights), x.cast<double>(), w.transpose());
  expect_gemm(mxq::gemm_nn(-x.leftCols(9), weights), -x.leftCols(9).cast<double>(), w);

  const auto activations = mxq::quantize<mxq::MXINT8>(x);
  expect_gemm(mxq::gemm_nt(activations, weights), mxq::dequantize<double>(activations), w.transpose());

  const RowMajor<Eigen::half> halves = x.cast<Eigen::half>();
  static_assert(std::is_same_v<decltype(mxq::gemm_nt(halves, weights)), RowMajor<Eigen::half>>);
  expect_gemm(mxq::gemm_nt(halves, weights), halves.cast<double>(), w.transpose(), 0x1p-10);
  expect_gemm(mxq::gemm_nt<float>(halves, weights), halves.cast<double>(), w.transpose());
}

TEST_F(EigenGemmTest, TakesUnquantizedWeights) {
  const RowMajor<Eigen::bfloat16> head = w.cast<Eigen::bfloat16>();
  MatrixXf y(5, 9);
  mxq::gemm_nt(mxq::view(x), mxq::view(head), mxq::view(y));
  expect_gemm(y, x.cast<double>(), head.cast<double>().transpose());
}

TEST_F(EigenGemmTest, AVectorGivesAVectorOfTheSameOrientation) {
  const Eigen::VectorXf column = x.row(2);
  expect_gemm(mxq::gemm_nt(column, weights), w, column.cast<double>());
  expect_gemm(mxq::gemm_nt(x.row(2), weights), x.row(2).cast<double>(), w.transpose());
}

TEST_F(EigenGemmTest, AddsABiasAndAccumulatesIntoABlock) {
  const Eigen::VectorXf bias = random_matrix(9, 1);
  MatrixXf frame = MatrixXf::Ones(7, 9);
  mxq::gemm_nt(x, weights, frame.topRows(5), {.bias = {bias.data(), 9}, .output = mxq::Output::accumulate});
  MatrixXd a(5, 72);
  MatrixXd b(72, 9);
  a << x.cast<double>(), MatrixXd::Ones(5, 2);
  b << w.transpose(), bias.cast<double>().transpose(), MatrixXd::Ones(1, 9);
  expect_gemm(frame.topRows(5), a, b);
  EXPECT_TRUE(frame.bottomRows(2).isOnes(0));
}

TEST_F(EigenGemmTest, TheOperatorMultipliesAsEigensDoes) {
  const Eigen::VectorXf column = x.row(2);
  static_assert(std::is_same_v<decltype(weights * column), Eigen::VectorXf>);
  expect_gemm(weights * column, w, column.cast<double>());
  expect_gemm(weights * x.transpose(), w, x.transpose().cast<double>());
  expect_gemm(weights.view() * (2 * column), w, 2 * column.cast<double>());
  expect_refused([&] { return weights * x; },
                 "has shape [5, 70], expected [70, 70] for a left operand of shape [9, 70]");
}

TEST_F(EigenGemmTest, ABiasMayBeAnyContiguousVector) {
  const MatrixXf biases = random_matrix(9, 3);
  const Eigen::VectorXf bias = biases.col(1);
  const Eigen::RowVectorXf row = bias;
  const MatrixXf expected = mxq::gemm_nt(x, weights, {.bias = {bias.data(), 9}});
  EXPECT_EQ(MatrixXf(mxq::gemm_nt(x, weights, {.bias = bias})), expected);
  EXPECT_EQ(MatrixXf(mxq::gemm_nt(x, weights, {.bias = row})), expected);
  const auto column = biases.col(1);
  EXPECT_EQ(MatrixXf(mxq::gemm_nt(x, weights, {.bias = column})), expected);
  const MatrixXf across = biases.transpose();
  const auto spread = across.row(1);
  expect_refused([&] { return mxq::gemm_nt(x, weights, {.bias = spread}); }, "expected a contiguous vector");
}

TEST_F(EigenGemmTest, ARunTimeFormatGivesWhatItsTypeGives) {
  const mxq::FormatInfo& format = mxq::format_named(Format::name);
  const MatrixXf source = random_matrix(9, 70);
  const auto typed = mxq::quantize<Format>(source);
  const mxq::DynamicMatrix dynamic = mxq::quantize(source * 1.0F, format);
  EXPECT_EQ(mxq::dequantize(dynamic), mxq::dequantize(typed));
  EXPECT_EQ(mxq::fake_quantize(source, format, {}), mxq::fake_quantize<Format>(source));
  EXPECT_EQ(mxq::gemm_nt(x, dynamic), mxq::gemm_nt(x, typed));
  EXPECT_EQ(dynamic * x.transpose(), typed * x.transpose());
  EXPECT_EQ(mxq::error_stats(source, dynamic).squared_error, mxq::error_stats(source, typed).squared_error);
}

TEST_F(EigenGemmTest, TheReferenceAndTheChecksTakeEigensMatrices) {
  const MatrixXf source = random_matrix(9, 70);
  EXPECT_TRUE(mxq::reference::quantize<Format>(source * 2.0F) == mxq::quantize<Format>(source * 2.0F));
  MatrixXd exact(x.rows(), 9);
  mxq::reference::gemm_nt(x, weights, exact);
  EXPECT_LT((exact - x.cast<double>().lazyProduct(w.transpose())).norm(), 1e-12);
  MatrixXf y = mxq::gemm_nt(x, weights);
  EXPECT_TRUE(mxq::check_gemm_nt(x, weights, y).passed());
  y(1, 2) += 1;
  EXPECT_EQ(mxq::check_gemm_nt(x, weights, y).failures, 1U);
}

TEST_F(EigenGemmTest, DoubleOperandsKeepDoublePrecision) {
  const MatrixXd fine = x.cast<double>() / 3;
  EXPECT_LT((mxq::gemm_nt(fine, weights) - fine.lazyProduct(w.transpose())).norm(), 1e-12);
  EXPECT_LT((mxq::gemm_nn(fine.leftCols(9), weights) - fine.leftCols(9).lazyProduct(w)).norm(), 1e-12);
}

TEST_F(EigenGemmTest, RefusesWrongShapesAndAccumulatingWithoutAnOutput) {
  expect_refused([&] { return mxq::gemm_nn(x, weights); }, "has shape [9, 70], expected [70, 70]");
  expect_refused([&] { return mxq::gemm_nt(x, weights, {.output = mxq::Output::accumulate}); }, "accumulate");
}

TEST(Eigen, MultipliesWithAQuantizedRightOperand) {
  const auto q = mxq::quantize<Format>(random_matrix(40, 70));
  const auto square = mxq::quantize<Format>(random_matrix(70, 3));
  const MatrixXf x = random_matrix(5, 40);
  const MatrixXf values = mxq::dequantize(q);
  EXPECT_TRUE((x * q).isApprox(x * values));
  const Eigen::RowVectorXf row = x.row(1) * q;
  EXPECT_TRUE(row.isApprox(x.row(1) * values));
  EXPECT_TRUE((x.col(0) * q.slice_rows(0, 1)).isApprox(x.col(0) * values.row(0)));
  EXPECT_TRUE((q * square).isApprox(values * mxq::dequantize(square)));
  EXPECT_THROW(static_cast<void>(x.transpose() * q), std::invalid_argument);
  EXPECT_THROW(static_cast<void>(q * q), std::invalid_argument);
}

TEST(Eigen, PointersToItsHalvesAreViewed) {
  RowMajor<Eigen::half> halves = random_matrix(2, 32).cast<Eigen::half>();
  const RowMajor<Eigen::bfloat16> bfloats = random_matrix(2, 32).cast<Eigen::bfloat16>();
  static_assert(std::is_same_v<decltype(mxq::view(halves.data(), 2, 32)), mxq::MatrixView<mxq::Float16>>);
  EXPECT_EQ(mxq::view(halves.data(), 2, 32)(1, 3), static_cast<float>(halves(1, 3)));
  EXPECT_EQ(mxq::view(bfloats.data(), 2, 32)(1, 3), static_cast<float>(bfloats(1, 3)));
}

TEST(Eigen, TakesScalarAsItsScalarType) {
  using Fp8 = mxq::Scalar<mxq::E4M3>;
  const Eigen::Matrix2f x{{1, 2.25F}, {-0.3F, 4}};
  const Eigen::Matrix2<Fp8> m = x.cast<Fp8>();
  const Eigen::Matrix2f rounded = m.cast<float>();
  EXPECT_EQ(rounded, (Eigen::Matrix2f{{1, 2.25F}, {-0.3125F, 4}}));
  EXPECT_EQ((m * Fp8(3) - m.cwiseAbs()).cast<float>().eval(), (Eigen::Matrix2f{{2, 5}, {-1.25F, 8}}));
  EXPECT_EQ(m * m, (rounded * rounded).cast<Fp8>().eval());
  EXPECT_EQ(m.maxCoeff(), 4);
  EXPECT_EQ(m.col(1).sum(), 6);  // 6.25 is a tie.
  EXPECT_EQ((std::ostringstream() << m.row(0)).str(), "   1 2.25");

  Eigen::Matrix2<Fp8> encoded;
  mxq::encode_into(x, encoded);
  EXPECT_EQ(encoded, m);
  const Eigen::Matrix2<mxq::BFloat16> bfloats = m.cast<mxq::BFloat16>();
  EXPECT_EQ(mxq::amax(-bfloats / mxq::BFloat16(8)), 0.5F);
}

}  // namespace
