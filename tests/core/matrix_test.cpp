// Views, owning matrices, slices, contexts, and the arguments that the ops refuse.
#include <sys/mman.h>

#include <cfenv>
#include <cmath>
#include <limits>
#include <numeric>

#include <mxq/mxq.hpp>
#include <mxq/openmp.hpp>

#include "support/allocations.hpp"
#include "support/support.hpp"

namespace mxq::test {
namespace {

using testing::Each;

static_assert(row_bytes<MXFP4>(32) + 1 == 17 && row_bytes<MXFP6_E3M2>(32) + 1 == 25 && row_bytes<MXINT8>(32) + 1 == 33);
static_assert(row_bytes<MXFP4>(33) == 32 && row_bytes<PerRow<E4M3>>(33) == 33 && scale_cols<NVFP4>(33) == 3);
static_assert(MXFP4::bits_per_value == 4.25 && NVFP4::bits_per_value == 4.5 && PerRow<E4M3>::bits_per_value == 8);
static_assert(MX<E2M1, 16>::name == "mxfp4_b16" && PerTile<E4M3, 1, 128>::name == "fp8_tile_1x128");
static_assert(PerTensor<E4M3FNUZ>::name == "fp8_e4m3fnuz_tensor" && PerRow<Int8>::name == "int8_row");
static_assert(std::is_convertible_v<MatrixView<float>, MatrixView<const float>>);
static_assert(!std::is_convertible_v<MatrixView<const float>, MatrixView<float>>);
static_assert(std::is_convertible_v<QuantizedView<MXFP4>, QuantizedView<const MXFP4>>);
static_assert(!std::is_convertible_v<const QuantizedMatrix<MXFP4>&, QuantizedView<MXFP4>>);
static_assert(!std::is_convertible_v<QuantizedMatrix<MXFP4>, QuantizedView<const MXFP4>>);

template <class Q>
std::vector<float> values_of(const Q& matrix) {
  std::vector<float> values(matrix.rows() * matrix.cols());
  dequantize(matrix, view(values, matrix.rows(), matrix.cols()));
  return values;
}

TEST(View, IndexesTransposesAndSlices) {
  std::vector<float> values(12);
  std::iota(values.begin(), values.end(), 0.0F);
  const MatrixView<float> matrix = view(values, 3, 4);
  EXPECT_EQ(matrix.transposed()(3, 1), 7);
  EXPECT_EQ(matrix.slice_rows(1, 2).slice_cols(2, 2)(1, 0), 10);
  EXPECT_REFUSED(view(values, 3, 5), "the range has size 12, expected 15");
  EXPECT_REFUSED(view(values, (std::size_t{1} << 63) + 6, 2), "too large");
  EXPECT_REFUSED(matrix.slice_cols(3, 2), "slice_cols: first is 3 and count is 2, expected a sum of at most 4");
}

TEST(Formats, AreFoundByName) {
  std::vector<std::string_view> names;
  for_each_format([&]<class F>(F) { names.push_back(F::name); });
  EXPECT_THAT(names, testing::ElementsAre("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8",
                                          "nvfp4", "fp8_row", "fp8_tensor", "fp8_tile", "int8_tile_1x32", "mxint4",
                                          "nvfp4_row", "nvfp4_ue5m3", "fp8_tile_1x128", "nvfp4_e4m3"));
  const auto bits = []<class F>(F) { return F::bits_per_value; };
  EXPECT_EQ(visit_format("mxfp6_e3m2", bits), 6.25);
  EXPECT_REFUSED(visit_format("mxfp5", bits), "unknown format \"mxfp5\", expected one of: mxfp8_e4m3");
}

TEST(Owner, CopiesDeeplyAndMovesItsMemory) {
  const std::vector<float> values = gaussian(4 * 40);
  QuantizedMatrix<NVFP4> first = quantize<NVFP4>(view(values, 4, 40));
  const std::vector<float> expected = values_of(first);
  const QuantizedView<const NVFP4> borrowed = first;
  QuantizedMatrix<NVFP4> copy = first;
  copy.set_global_scale(2 * first.global_scale());
  const QuantizedMatrix<NVFP4> moved = std::move(first);
  EXPECT_EQ(values_of(borrowed), expected);
  EXPECT_EQ(values_of(moved), expected);
  EXPECT_EQ(values_of(copy)[7], 2 * expected[7]);
  EXPECT_TRUE(values_of(first).empty());  // NOLINT(bugprone-use-after-move): that state is promised.
  EXPECT_THAT(values_of(QuantizedMatrix<NVFP4>(3, 40)), Each(0));
  EXPECT_REFUSED(QuantizedMatrix<MXFP4>(std::size_t{1} << 40, std::size_t{1} << 40), "too large");
}

TEST(Owner, StartsOnACacheLine) {
  std::vector<QuantizedMatrix<MXFP8_E4M3>> matrices;  // All are kept alive, so that each gets a different address.
  for (std::size_t rows = 1; rows <= 32; ++rows) {
    const auto elements = matrices.emplace_back(rows, 32).elements();
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(elements.data()) % 64, 0U) << rows;
  }
}

TEST(Owner, ThatWasMovedFromActsAsAnEmptyOne) {
  for_each_format([]<class F>(F) {
    QuantizedMatrix<F> matrix(3, 40);
    const QuantizedMatrix<F> moved = std::move(matrix);
    // NOLINTBEGIN(bugprone-use-after-move): that state is promised.
    const QuantizedMatrix<F> copy = matrix;
    EXPECT_EQ(copy.rows() + copy.cols() + matrix.elements().size(), 0U);
    EXPECT_EQ(matrix.global_scale(), QuantizedMatrix<F>().global_scale());
    const Entry& format = entry_named(F::name);
    format.quantize_into(MatrixView<float>(), matrix.view(), {}, {});
    format.reference_quantize_into(MatrixView<float>(), matrix.view(), {});
    format.dequantize(matrix.view(), MatrixView<float>(), {});
    // NOLINTEND(bugprone-use-after-move)
  });
}

TEST(QuantizedViews, IsEmptyByDefault) {
  for_each_format([]<class F>(F) {
    const QuantizedView<F> none;
    EXPECT_EQ(none.rows() + none.cols(), 0U);
    entry_named(F::name).quantize_into(MatrixView<float>(), none, {}, {});
    entry_named(F::name).dequantize(none, MatrixView<float>(), {});
  });
  EXPECT_TRUE(values_of(SwizzledView<const MXFP4>()).empty());
}

TEST(Slice, OfOneRowOfATileCanBeReadButNotRescaled) {
  const std::vector<float> values = gaussian(300 * 200);
  auto table = quantize<PerTile<E4M3, 128, 128>>(view(values, 300, 200));
  const std::vector<float> all = values_of(table);
  EXPECT_THAT(values_of(table.slice_rows(131, 1)), testing::ElementsAreArray(&all[131 * 200], 200));
  EXPECT_REFUSED(quantize_into(view(values.data(), 1, 200), table.slice_rows(131, 1)), "shares a scale");
}

TEST(QuantizedViews, ChecksItsShapesAndMayInterleave) {
  std::vector<std::uint8_t> records(3 * 17);
  const MatrixView<std::uint8_t> all = view(records, 3, 17);
  const std::vector<float> values = gaussian(3 * 32);
  const QuantizedView<MXFP4> interleaved(all.slice_cols(1, 16), all.slice_cols(0, 1), 32);
  quantize_into(view(values, 3, 32), interleaved);
  EXPECT_EQ(values_of(interleaved), values_of(quantize<MXFP4>(view(values, 3, 32))));
  EXPECT_REFUSED(QuantizedView<MXFP4>(all, all.slice_cols(0, 1), 32), "elements has shape [3, 17], expected [3, 16]");
  EXPECT_REFUSED(QuantizedView<MXFP4>(all.slice_cols(1, 16), all, 32), "scales has shape [3, 17], expected [3, 1]");
  const QuantizedView<MXFP4> overlapping(all.slice_cols(1, 16), all.slice_cols(16, 1), 32);
  EXPECT_REFUSED(quantize_into(view(values, 3, 32), overlapping), "overlaps");
}

TEST(Slice, WritesChangeNothingOutside) {
  const std::vector<float> values = gaussian(6 * 100);
  const MatrixView<const float> source = view(values, 6, 100);
  QuantizedMatrix<MXFP4> pieces(6, 100);
  quantize_into(source.slice_rows(2, 4).slice_cols(32, 68), pieces.slice_rows(2, 4).slice_cols(32, 68));
  EXPECT_THAT(values_of(pieces.slice_rows(0, 2)), Each(0));
  EXPECT_THAT(values_of(pieces.slice_cols(0, 32)), Each(0));
  quantize_into(source.slice_cols(0, 32), pieces.slice_cols(0, 32));
  quantize_into(source.slice_rows(0, 2), pieces.slice_rows(0, 2));
  EXPECT_EQ(values_of(pieces), values_of(quantize<MXFP4>(source)));

  EXPECT_EQ(values_of(pieces.slice_cols(0, 40))[39], values_of(pieces)[39]);
  EXPECT_REFUSED(quantize_into(source.slice_cols(0, 40), pieces.slice_cols(0, 40)), "ends inside a block");
  EXPECT_REFUSED(pieces.slice_cols(16, 16), "first is 16, expected a multiple of 32");
  QuantizedMatrix<PerTile<E4M3, 128, 128>> tiles(256, 8);
  EXPECT_REFUSED(tiles.slice_rows(64, 64), "a multiple of 128");
}

template <class F>
void check_shared_scale(const QuantizeOptions& right, const QuantizeOptions& other) {
  const std::vector<float> values = gaussian(6 * 100);
  const MatrixView<const float> source = view(values, 6, 100);
  QuantizedMatrix<F> cache(6, 100);
  EXPECT_REFUSED(quantize_into(source.slice_rows(0, 2), cache.slice_rows(0, 2)), "shares a scale");
  quantize_into(source.slice_rows(0, 2), cache.slice_rows(0, 2), right);
  EXPECT_REFUSED(quantize_into(source.slice_rows(2, 4), cache.slice_rows(2, 4), other), "which values outside");
  quantize_into(source.slice_rows(2, 4), cache.slice_rows(2, 4), right);
  EXPECT_EQ(values_of(cache), values_of(quantize<F>(source)));
}

TEST(Slice, ASharedScaleMustBeSuppliedAndKept) {
  const std::vector<float> values = gaussian(6 * 100);
  const float largest = amax(view(values, 6, 100));
  check_shared_scale<NVFP4>({.global_scale = nvfp4_global_scale(largest)}, {.global_scale = 1.0F});
  check_shared_scale<PerTensor<E4M3>>({.scale = float_scale<E4M3>(largest)}, {.scale = 1.0F});
}

TEST(Options, AreCheckedBeforeAnythingIsWritten) {
  const std::vector<float> values = gaussian(2 * 32);
  const MatrixView<const float> source = view(values, 2, 32);
  QuantizedMatrix<MXFP4> mx(2, 32);
  QuantizedMatrix<NVFP4> nv(2, 32);
  QuantizedMatrix<PerRow<E4M3>> rows(2, 32);
  for (const float bad : {0.0F, -0.0F, -1.0F, std::numeric_limits<float>::infinity(), std::nanf("")}) {
    const std::vector<float> scales = {1, bad};
    EXPECT_REFUSED(quantize_into(source, nv, {.global_scale = bad}), "global_scale is");
    EXPECT_REFUSED(quantize_into(source, rows, {.scale = bad}), "scale is");
    EXPECT_REFUSED(quantize_into(source, rows, {.scales = view(scales, 2, 1)}), "scales(1, 0) is");
  }
  EXPECT_REFUSED(quantize_into(source, nv, {.global_scale = 0x1p-121F}), "at least 2^-120");
  EXPECT_REFUSED(quantize_into(source, nv, {.scale_rule = ScaleRule::ceil}), "scale_rule is set, but nvfp4 cannot");
  EXPECT_REFUSED(quantize_into(source, mx, {.scale = 1.0F}), "scale is set, but mxfp4 cannot");
  EXPECT_REFUSED(quantize_into(source, rows, {.global_scale = 1.0F}), "global_scale is set");
  EXPECT_REFUSED(quantize_into(source, rows, {.scales = source}), "scales has shape [2, 32], expected [2, 1]");
  EXPECT_REFUSED(quantize_into(source.transposed(), mx), "has shape [2, 32], expected [32, 2]");
  EXPECT_REFUSED(quantize_into(MatrixView<float>(nullptr, 2, 32, 32), mx), "the source is null");
  const Isa missing = is_supported(Isa::neon) ? Isa::avx2 : Isa::neon;
  EXPECT_REFUSED(quantize_into(source, mx, {}, {.isa = missing}), "cannot run");
  EXPECT_REFUSED(quantize_into(source, mx, {}, {.threads = 0}), "threads is 0");
  EXPECT_THAT(values_of(mx), Each(0));
  EXPECT_THAT(values_of(nv), Each(0));
  EXPECT_THAT(values_of(rows), Each(0));
}

TEST(Outputs, MayNotOverlapThemselvesOrTheInput) {
  std::vector<float> values = gaussian(4 * 64);
  const MatrixView<float> all = view(values, 4, 64);
  EXPECT_REFUSED(fake_quantize<MXFP4>(all.slice_rows(0, 3), all.slice_rows(1, 3)), "overlaps the source");
  EXPECT_REFUSED(dequantize(QuantizedMatrix<MXFP4>(4, 32), view(values.data(), 4, 32, 16)), "overlaps itself");
  auto* const bytes = reinterpret_cast<std::uint8_t*>(values.data());
  for (const auto& [elements, scales] : {std::pair{255, 400}, {400, 255}, {400, 431}}) {
    const QuantizedView<MXFP4> row(view(bytes + elements, 1, 32), view(bytes + scales, 1, 2), 64);
    EXPECT_REFUSED(quantize_into(all.slice_rows(0, 1), row), "overlaps");
  }
  fake_quantize<MXFP4>(all.slice_cols(0, 32), all.slice_cols(32, 32));
  EXPECT_EQ(all(3, 40), values_of(quantize<MXFP4>(all.slice_cols(0, 32)))[3 * 32 + 8]);
}

TEST(Ops, AllocateNothing) {
  std::vector<float> values = gaussian(300 * 300);
  for (const Entry& format : all_formats()) {
    DynamicMatrix matrix(format, 300, 300);
    for (const MatrixView<float> source : {view(values, 300, 300), view(values, 300, 300).transposed()}) {
      const std::size_t before = allocated_bytes();
      format.quantize_into(source, matrix.view(), {}, {});
      format.dequantize(matrix.view(), source, {});
      format.fake_quantize(source, source, {}, {});
      EXPECT_EQ(allocated_bytes(), before) << format.name;
    }
  }
  const std::size_t before = allocated_bytes();
  EXPECT_EQ(quantize<MXFP4>(view(values, 300, 300)).rows(), 300U);
  EXPECT_GT(allocated_bytes(), before) << "the counter must see the library's allocations";
}

TEST(Ops, IgnoreAndRestoreTheRoundingMode) {
  const std::vector<float> values = gaussian(64 * 64);
  const std::vector<float> expected = values_of(quantize<NVFP4>(view(values, 64, 64)));
  std::fesetround(FE_UPWARD);
  const std::vector<float> found = values_of(quantize<NVFP4>(view(values, 64, 64)));
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(found, expected);
  EXPECT_EQ(mode, FE_UPWARD);
}

TEST(Statistics, RaiseNoFloatingPointException) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const volatile double zero = 0;
  std::feclearexcept(FE_ALL_EXCEPT);
  const double without_error = ErrorStats{.squares = 1, .squared_error = zero}.snr_db();
  const double without_values = ErrorStats{.squares = zero, .squared_error = zero}.snr_db();
  const double without_signal = ErrorStats{.squares = zero, .squared_error = 1}.snr_db();
  EXPECT_EQ(std::fetestexcept(FE_DIVBYZERO | FE_INVALID), 0);
  EXPECT_EQ(without_error, infinity);
  EXPECT_EQ(without_values, infinity);
  EXPECT_EQ(without_signal, -infinity);
}

TEST(Context, UsesTheCallersPool) {
  const std::vector<float> values = gaussian(512 * 512);
  const std::vector<float> expected = values_of(quantize<MXFP4>(view(values, 512, 512)));
  std::size_t tasks = 0;
  const Context counting{.threads = 3, .parallel_for = [&](std::size_t count, Task task) {
                           for (tasks = 0; tasks < count; ++tasks) task(tasks);
                         }};
  EXPECT_EQ(values_of(quantize<MXFP4>(view(values, 512, 512), {}, counting)), expected);
  EXPECT_EQ(tasks, 3U);
  EXPECT_EQ(values_of(quantize<MXFP4>(view(values, 512, 512), {}, openmp(2))), expected);
  EXPECT_REFUSED(openmp(0), "threads is 0");
}

// Needs 5 GB of memory: run it with --gtest_also_run_disabled_tests.
TEST(Ops, DISABLED_ReachPastTwoToThe32Elements) {
  const std::size_t cols = 4096;
  const std::size_t rows = (std::size_t{1} << 32) / cols + 3;
  // Pages that are never written read as zeros and take no memory.
  void* const memory = mmap(nullptr, rows * cols * sizeof(float), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);  // NOLINT(performance-no-int-to-ptr)
  const MatrixView<float> source = view(static_cast<float*>(memory), rows, cols);
  const std::vector<float> last = gaussian(cols);
  std::copy(last.begin(), last.end(), &source(rows - 1, 0));
  const QuantizedMatrix<MXFP8_E4M3> all = quantize<MXFP8_E4M3>(source, {}, openmp());
  const QuantizedMatrix<MXFP8_E4M3> expected = reference::quantize<MXFP8_E4M3>(view(last, 1, cols));
  EXPECT_EQ(values_of(all.slice_rows(rows - 1, 1)), values_of(expected));
  EXPECT_THAT(values_of(all.slice_rows(0, 4)), Each(0));
  const ErrorStats stats = error_stats(source, all, {}, openmp());
  EXPECT_EQ(stats.count, rows * cols);
  EXPECT_EQ(stats.max_error, error_stats(view(last, 1, cols), expected).max_error);
  munmap(memory, rows * cols * sizeof(float));
}

TEST(Context, SeveralThreadsNeedAParallelFor) {
  const std::vector<float> values(32);
  EXPECT_REFUSED(quantize<MXFP4>(view(values, 1, 32), {}, {.threads = 4}), "no parallel_for");
  EXPECT_REFUSED(amax(view(values, 1, 32), {}, {.threads = 4}), "no parallel_for");
}

}  // namespace
}  // namespace mxq::test
