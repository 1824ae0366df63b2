// <mxq/calibrated.hpp> against a textbook GPTQ in double, and on Hessians like those of real layers.
#include <cmath>

#include <mxq/calibrated.hpp>
#include <mxq/compare.hpp>

#include "support/support.hpp"

namespace mxq::test {
namespace {

Eigen::MatrixXf normal_matrix(Eigen::Index rows, Eigen::Index cols, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Eigen::MatrixXf matrix(rows, cols);
  std::generate_n(matrix.data(), matrix.size(), [&] { return normal(random); });
  return matrix;
}

/// Neighbouring channels are correlated, and of very different sizes.
Eigen::MatrixXf activations(Eigen::Index samples, Eigen::Index cols) {
  Eigen::MatrixXf x = normal_matrix(samples, cols, 1);
  for (Eigen::Index col = 1; col < cols; ++col) x.col(col) = 0.95F * x.col(col - 1) + 0.3F * x.col(col);
  for (Eigen::Index col = 0; col < cols; ++col) x.col(col) *= 1 + static_cast<float>(col * 7 % 11) / 4;
  return x;
}

Eigen::MatrixXf hessian_of(const Eigen::MatrixXf& x) {
  HessianAccumulator accumulator(static_cast<std::size_t>(x.cols()));
  accumulator.add(x);
  return accumulator.hessian();
}

template <class H>
DynamicMatrix calibrated(const Eigen::MatrixXf& w, const H& hessian, const FormatInfo& format,
                         const CalibratedOptions& options = {}, const Context& context = {}) {
  DynamicMatrix result(format, static_cast<std::size_t>(w.rows()), static_cast<std::size_t>(w.cols()));
  quantize_calibrated_into(w, result, hessian, options, context);
  return result;
}

Eigen::MatrixXf values_of(const DynamicMatrix& matrix) {
  Eigen::MatrixXf values(matrix.rows(), matrix.cols());
  dequantize(matrix, view(values));
  return values;
}

/// The loss e^T H e, summed over the first 12 rows only to keep the test fast.
float loss_of(const Eigen::MatrixXf& w, const DynamicMatrix& matrix, const Eigen::MatrixXf& hessian) {
  const Eigen::MatrixXf errors = (w - values_of(matrix)).topRows(std::min<Eigen::Index>(w.rows(), 12));
  return errors.lazyProduct(hessian).cwiseProduct(errors).sum();
}

TEST(HessianAccumulator, GivesTheMeanOverBatchesOfAnySizeAndType) {
  const Eigen::MatrixXf x = activations(130, 101).cast<Eigen::bfloat16>().cast<float>();
  for (const Context& context : all_contexts()) {
    HessianAccumulator accumulator(101);
    EXPECT_TRUE(accumulator.hessian().isZero(0));
    accumulator.add(x.topRows(100), context);
    accumulator.add(x.row(100), context);
    accumulator.add(x.topRows(0), context);
    accumulator.add(x.bottomRows(29).cast<Eigen::bfloat16>(), context);
    EXPECT_EQ(accumulator.samples(), 130U);
    EXPECT_TRUE(accumulator.hessian().isApprox(x.transpose().lazyProduct(x) / 130, 1e-6F)) << isa_name(context.isa);
    EXPECT_REFUSED(accumulator.add(x.leftCols(100)), "[130, 101]");
  }
}

TEST(Calibrated, LosesFarLessThanRoundingToNearestInEveryFormat) {
  const Eigen::MatrixXf w = normal_matrix(12, 109, 2);
  const Eigen::MatrixXf hessian = hessian_of(activations(400, 109));
  const FactoredHessian factored[] = {{hessian, format_info<MXFP4>}, {hessian, format_info<NVFP4>}};
  for (const FormatInfo& format : named_formats()) {
    const FactoredHessian& own = factored[factored[0].serves(format) ? 0 : 1];
    const float nearest = loss_of(w, quantize(view(w), format), hessian);
    for (const Context& context : all_contexts()) {
      EXPECT_LT(loss_of(w, calibrated(w, own, format, {}, context), hessian), 0.3F * nearest)
          << format.name << " on " << isa_name(context.isa);
    }
  }
}

/// GPTQ with the inverse Hessian, as in the paper, followed by coordinate descent. The row's scale is 1.
Eigen::VectorXd textbook_gptq(const Eigen::VectorXd& weights, const Eigen::MatrixXd& damped, int refinements) {
  const auto nearest = [](double value) { return double{decode<E4M3>(encode<E4M3>(value))}; };
  std::vector<Eigen::Index> order(static_cast<std::size_t>(weights.size()));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](Eigen::Index col) { return damped(col, col); });
  Eigen::MatrixXd inverse = damped.llt().solve(Eigen::MatrixXd::Identity(damped.rows(), damped.cols()));
  Eigen::VectorXd rounded = weights;
  for (const Eigen::Index col : order) {
    const Eigen::VectorXd feedback = inverse.col(col) / inverse(col, col);
    rounded -= (rounded[col] - nearest(rounded[col])) * feedback;
    inverse -= feedback.lazyProduct(inverse.row(col)).eval();
  }
  for (int pass = 0; pass < refinements; ++pass) {
    for (const Eigen::Index col : order) {
      rounded[col] = nearest(rounded[col] + damped.col(col).dot(weights - rounded) / damped(col, col));
    }
    std::rotate(order.begin(), order.begin() + 96, order.end());  // The next pass takes the blocks in reverse.
  }
  return rounded.unaryExpr(nearest);
}

TEST(Calibrated, MatchesTextbookGptq) {
  const Eigen::MatrixXf w = 20 * normal_matrix(1, 120, 3);
  const Eigen::MatrixXf hessian = hessian_of(activations(300, 120));
  std::vector<float> diagonal(hessian.diagonal().begin(), hessian.diagonal().end());
  std::ranges::sort(diagonal);
  Eigen::MatrixXd damped = hessian.cast<double>();
  damped.diagonal() = 1.1 * damped.diagonal().array() + 0.01 * diagonal[60];
  for (const int refinements : {0, 2}) {
    const CalibratedOptions options{.scale = 1.0F, .refinements = static_cast<std::size_t>(refinements)};
    const Eigen::VectorXd found =
        values_of(calibrated(w, hessian, format_info<PerRow<E4M3>>, options)).transpose().cast<double>();
    EXPECT_EQ(found, textbook_gptq(w.transpose().cast<double>(), damped, refinements)) << refinements;
  }
}

TEST(Calibrated, EqualsTheScaleSearchIfChannelsAreIndependentOrAllZero) {
  const Eigen::MatrixXf w = normal_matrix(5, 70, 4);
  for (const FormatInfo& format : {format_info<MXFP4>, format_info<NVFP4>}) {
    QuantizeOptions options{.scale_search = ScaleSearch::squared_error};
    if (format.has_global_scale) options.global_scale = nvfp4_global_scale(amax(w));
    const DynamicMatrix searched = quantize(view(w), format, options);
    for (const float energy : {0.0F, 1e-30F, 1e30F}) {
      const Eigen::MatrixXf hessian = energy * Eigen::MatrixXf::Identity(70, 70);
      EXPECT_EQ(calibrated(w, hessian, format), searched) << format.name << " " << energy;
    }
  }
}

TEST(Calibrated, TakesDeadChannelsOutliersAndFewSamples) {
  const Eigen::MatrixXf w = normal_matrix(12, 75, 5);
  Eigen::MatrixXf x = activations(9, 75);
  x.leftCols(40).setZero();
  x.col(50) *= 1e-15F;
  x.col(60) *= 10;
  const Eigen::MatrixXf hessian = hessian_of(x);
  for (const FormatInfo& format : {format_info<MXFP4>, format_info<NVFP4>}) {
    const DynamicMatrix found = calibrated(w, hessian, format);
    EXPECT_LT(loss_of(w, found, hessian), 0.5F * loss_of(w, quantize(view(w), format), hessian)) << format.name;
    EXPECT_LT((w - values_of(found)).norm(), 0.3F * w.norm()) << format.name;
  }
}

TEST(Calibrated, NoRowLosesMoreThanRoundingToNearest) {
  const Eigen::MatrixXf w = normal_matrix(100, 100, 10);
  Eigen::MatrixXf x = normal_matrix(3, 100, 11);  // With so few samples, rounding errors often cancel by luck.
  x.col(17) *= 1e4F;
  const Eigen::MatrixXf hessian = hessian_of(x);
  const auto losses = [&](const DynamicMatrix& matrix) -> Eigen::ArrayXd {
    return (w - values_of(matrix)).cast<double>().lazyProduct(x.cast<double>().transpose()).rowwise().squaredNorm();
  };
  for (const FormatInfo& format : named_formats()) {
    const Eigen::ArrayXd ratios = losses(calibrated(w, hessian, format)) / (losses(quantize(view(w), format)) + 1e-30);
    EXPECT_LE(ratios.maxCoeff(), 1.001) << format.name;
    EXPECT_LT(ratios.minCoeff(), 0.9) << format.name;
  }
}

TEST(Calibrated, KeepsWeightsThatAreOnTheGrid) {
  const Eigen::MatrixXf hessian = hessian_of(activations(100, 64));
  const Eigen::MatrixXf original = normal_matrix(20, 64, 12);
  const auto expect_kept = [&](const FormatInfo& format, const QuantizeOptions& options) {
    const Eigen::MatrixXf w = values_of(quantize(view(original), format, options));
    EXPECT_TRUE(values_of(calibrated(w, hessian, format)).isApprox(w, 1e-6F)) << format.name;
  };
  for (const FormatInfo& format : named_formats()) expect_kept(format, {});
  expect_kept(format_info<MXFP4>, {.scale_search = ScaleSearch::squared_error});
  for (const float global_scale : {0.003F, 0.0037F, 0.005F, 0.02F})
    expect_kept(format_info<NVFP4>, {.global_scale = global_scale, .scale_search = ScaleSearch::squared_error});
}

TEST(Calibrated, DependsOnNeitherThreadsNorOtherRowsNorTheFormOfItsArguments) {
  const Eigen::MatrixXf w = normal_matrix(700, 100, 6);
  const Eigen::MatrixXf hessian = hessian_of(activations(100, 100));
  const CalibratedOptions once{.refinements = 0};
  const DynamicMatrix expected = calibrated(w, hessian, format_info<NVFP4>, once);
  EXPECT_EQ(calibrated(w, hessian, format_info<NVFP4>, once, threaded(3)), expected);

  const FactoredHessian shared(view(hessian), format_info<NVFP4>);
  const float global_scale = nvfp4_global_scale(amax(w));
  const auto part = quantize_calibrated<NVFP4>(w.middleRows(90, 11).cast<double>(), shared,
                                               {.global_scale = global_scale, .refinements = 0});
  EXPECT_EQ(part, expected.view().as<NVFP4>().slice_rows(90, 11));
}

TEST(Calibrated, KeepsANonFiniteWeightToItsBlock) {
  Eigen::MatrixXf w = normal_matrix(3, 64, 7);
  w(1, 40) = infinity;
  const Eigen::MatrixXf hessian = hessian_of(activations(100, 64));
  const Eigen::MatrixXf mx = values_of(calibrated(w, hessian, format_info<MXFP4>));
  EXPECT_TRUE(mx.row(1).tail(32).array().isNaN().all());
  EXPECT_EQ(((mx - w).array().abs() < 1.5F).count(), 3 * 64 - 32);
  const Eigen::MatrixXf nv = values_of(calibrated(w, hessian, format_info<NVFP4>, {.global_scale = 0.003F}));
  EXPECT_EQ(((nv - w).array().abs() < 1.5F).count(), 3 * 64 - 16);
  EXPECT_TRUE(values_of(calibrated(w, hessian, format_info<NVFP4>)).array().isNaN().all());
}

TEST(Calibrated, TakesBlocksOfSeveralRowsAtAnyHeight) {
  const Eigen::MatrixXf hessian = Eigen::MatrixXf::Identity(5, 5);
  for (const Eigen::Index rows : {100, 129, 400}) {
    const Eigen::MatrixXf w = normal_matrix(rows, 5, 9);
    for (const char* name : {"fp8_tile", "fp8_tensor"}) {
      const FormatInfo& format = format_named(name);
      EXPECT_EQ(calibrated(w, hessian, format, {.refinements = 0}), quantize(view(w), format)) << name << " " << rows;
    }
  }
}

TEST(Calibrated, TakesEmptyMatrices) {
  EXPECT_EQ(calibrated(Eigen::MatrixXf(0, 3), Eigen::MatrixXf::Identity(3, 3), format_info<NVFP4>).cols(), 3U);
  EXPECT_EQ(calibrated(Eigen::MatrixXf(3, 0), Eigen::MatrixXf(0, 0), format_info<MXFP4>).rows(), 3U);
}

TEST(Calibrated, RefusesAWrongHessianAndNamesTheLayer) {
  const Eigen::MatrixXf w = normal_matrix(2, 40, 8);
  const Eigen::MatrixXf good = hessian_of(activations(50, 40));
  const auto with = [&](const auto& hessian) { return calibrated(w, hessian, format_info<MXFP4>, {"layers.3.q"}); };
  const auto changed = [&](Eigen::Index row, Eigen::Index col, float value) {
    Eigen::MatrixXf hessian = good;
    hessian(row, col) = hessian(col, row) = value;
    return hessian;
  };
  EXPECT_REFUSED(with(good.topLeftCorner(39, 39).eval()),
                 "(layers.3.q): the Hessian has shape [39, 39], expected [40, 40]");
  EXPECT_REFUSED(with(changed(3, 7, std::nanf(""))), "(layers.3.q): the Hessian has nan at");
  EXPECT_REFUSED(with(changed(3, 3, -1)), "(layers.3.q): the Hessian has -1 at [3, 3]");
  EXPECT_REFUSED(with(changed(3, 7, 1e4F)), "(layers.3.q): the Hessian is not positive semidefinite");
  EXPECT_REFUSED(with(Eigen::MatrixXf(good.triangularView<Eigen::Upper>())), "not symmetric");
  EXPECT_REFUSED(with(FactoredHessian(good, format_info<NVFP4>)), "factored for nvfp4, expected one for mxfp4");
  EXPECT_REFUSED(FactoredHessian(good, format_info<NVFP4>, {.damping = -1}), "damping is -1");
  EXPECT_REFUSED(calibrated(w, good, format_info<MXFP4>, {.global_scale = 1.0F}), "global_scale is set");
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST(Calibrated, MovedFromObjectsAreEmpty) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Identity(64, 64);
  HessianAccumulator first(64);
  first.add(x);
  const HessianAccumulator second = std::move(first);
  EXPECT_EQ(second.hessian(), x / 64);
  EXPECT_EQ(first.hessian().size() + static_cast<Eigen::Index>(first.cols() + first.samples()), 0);
  EXPECT_REFUSED(first.add(x), "expected [64, 0]");

  FactoredHessian factored(x, format_info<MXFP4>);
  const FactoredHessian taken = std::move(factored);
  EXPECT_EQ(taken.cols(), 64);
  EXPECT_REFUSED(quantize_calibrated<MXFP4>(x, factored), "the Hessian has shape [0, 0]");
}
// NOLINTEND(bugprone-use-after-move)

}  // namespace
}  // namespace mxq::test
