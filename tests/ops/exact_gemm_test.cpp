// GEMMs of small integers, compared exactly. For a long K the error bound is so wide that it would miss a dropped
// block.
#include <algorithm>

#include <mxq/dynamic.hpp>

#include "support/small_integers.hpp"
#include "support/sweep.hpp"

namespace mxq::test {
namespace {

struct ExactSizes {
  std::size_t m, n, k;
};

/// Together these shapes reach every GEMM method, and exceed its largest block along M, N and K.
constexpr ExactSizes exact_sizes[] = {
    {1, 5, 17000},
    {2, 3, 17001},
    {3, 7, 40000},
    {5, 14, 17000},
    {19, 35, 4133},
    {520, 3, 300},
    {1, 4200, 70},
    {5, 4200, 33},
    {4100, 2, 40},
    // These split K, or take the int8 kernels for one to four rows on several row tiles.
    {2, 40, 17001},
    {20, 9, 9000},
    {1, 67, 2900},
    {4, 35, 4133}};

struct IntegerOperand {
  TestQuantized quantized;
  TestMatrix<double> exact;

  IntegerOperand(const Entry& format, std::size_t rows, std::size_t cols, Random& random)
      : quantized(format, rows, cols), exact(rows, cols) {
    format.fill_with_small_integers(quantized.view(), random);
    format.reference_dequantize(quantized.view(), exact.view());
  }
};

TestMatrix<float> small_integers(std::size_t rows, std::size_t cols, Random& random) {
  TestMatrix<float> values(rows, cols);
  for (std::size_t i = 0; i < rows * cols; ++i) values.view().data()[i] = small_integer(random);
  return values;
}

/// `multiply` must give exactly a * transpose(b), on one thread and on several.
template <class A, class Multiply>
void expect_exact(MatrixView<A> a, MatrixView<double> b, Isa isa, const Multiply& multiply) {
  const TestMatrix<float> expected(a.rows(), b.rows());
  for (std::size_t i = 0; i < a.rows(); ++i) {
    for (std::size_t j = 0; j < b.rows(); ++j) {
      double sum = 0;
      for (std::size_t k = 0; k < a.cols(); ++k) sum += a(i, k) * b(j, k);
      expected.view()(i, j) = static_cast<float>(sum);
    }
  }
  for (const Context& context : {Context{.isa = isa}, threaded(3, isa)}) {
    const TestMatrix<float> found(a.rows(), b.rows());
    multiply(found.view(), context);
    const float* const first = found.view().data();
    EXPECT_TRUE(std::equal(first, first + found.view().size(), expected.view().data()))
        << a.rows() << " x " << b.rows() << " x " << a.cols() << ", " << context.threads << " threads";
  }
}

using ExactGemm = FormatOnIsa;

TEST_P(ExactGemm, OfFloatsAndTransposedWeights) {
  for (const auto& [m, n, k] : exact_sizes) {
    const TestMatrix<float> a = small_integers(m, k, random);
    const IntegerOperand b(format, n, k, random);
    expect_exact(a.view(), b.exact.view(), context.isa, [&](MatrixView<float> y, const Context& on) {
      format.gemm_nt(a.view(), b.quantized.view(), y, {}, on);
    });
  }
}

TEST_P(ExactGemm, OfFloatsAndWeights) {
  for (const auto& [m, n, k] : exact_sizes) {
    if (format.row_bytes(n) * k > 4'000'000) continue;  // A format with very long blocks pads narrow rows.
    const TestMatrix<float> a = small_integers(m, k, random);
    const IntegerOperand b(format, k, n, random);
    expect_exact(a.view(), b.exact.view().transposed(), context.isa, [&](MatrixView<float> y, const Context& on) {
      format.gemm_nn(a.view(), b.quantized.view(), y, {}, on);
    });
  }
}

MXQ_INSTANTIATE_FORMATS_ON_ISAS(ExactGemm);

class ExactQuantizedGemm : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override { MXQ_SKIP_UNLESS_SUPPORTED(GetParam()); }
};

TEST_P(ExactQuantizedGemm, OfEveryNamedFormat) {
  Random random(1);
  for (const std::string_view left : {PerTile<Int8, 1, 32>::name, MXINT8::name, MXFP8_E4M3::name}) {
    for (const FormatInfo& right : named_formats()) {
      SCOPED_TRACE(testing::Message() << left << " x " << right.name);
      for (const auto& [m, n, k] : exact_sizes) {
        const IntegerOperand a(entry_named(left), m, k, random);
        const IntegerOperand b(entry_named(right.name), n, k, random);
        expect_exact(a.exact.view(), b.exact.view(), GetParam(), [&](MatrixView<float> y, const Context& on) {
          gemm_nt(a.quantized.view(), b.quantized.view(), y, {}, on);
        });
      }
    }
  }
}

TEST_P(ExactQuantizedGemm, OfPreparedWeights) {
  Random random(2);
  for (const std::string_view right : {MXFP4::name, NVFP4::name, MXINT8::name}) {
    for (const auto& [m, n, k] : exact_sizes) {
      const IntegerOperand a(entry_named(MXINT8::name), m, k, random);
      const IntegerOperand b(entry_named(right), n, k, random);
      const PreparedMatrix prepared(b.quantized.view());
      expect_exact(a.exact.view(), b.exact.view(), GetParam(),
                   [&](MatrixView<float> y, const Context& on) { gemm_nt(a.quantized.view(), prepared, y, {}, on); });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, ExactQuantizedGemm, testing::ValuesIn(all_isas),
                         [](const auto& test) { return std::string("run_on_") + isa_name(test.param); });

}  // namespace
}  // namespace mxq::test
