// The tiled scale layouts, and quantizing into the layouts that GPU libraries take.
#include <algorithm>

#include <mxq/mxq.hpp>

#include "support/support.hpp"

namespace mxq::test {
namespace {

constexpr Swizzle layouts[] = {Swizzle::tile_128x4, Swizzle::cdna4};

static_assert(swizzled_size(1, 1) == 512 && swizzled_size(130, 5) == 2048 && swizzled_size(0, 9) == 0);
static_assert(swizzled_offset(32, 0, 4) == 4 && swizzled_offset(1, 2, 4) == 18 && swizzled_offset(128, 4, 5) == 1536);
static_assert(swizzled_size(1, 1, Swizzle::cdna4) == 2048 && swizzled_offset(16, 5, 8, Swizzle::cdna4) == 67);

TestMatrix<std::uint8_t> random_scales(std::size_t rows, std::size_t cols, Order order, Random& random) {
  TestMatrix<std::uint8_t> scales(rows, cols, order);
  for (std::size_t i = 0; i < rows * cols; ++i) scales.view()(i / cols, i % cols) = static_cast<std::uint8_t>(random());
  return scales;
}

std::vector<std::uint8_t> by_reference(ScaleMatrix scales, Swizzle layout = Swizzle::tile_128x4) {
  std::vector<std::uint8_t> tiled(swizzled_size(scales.rows(), scales.cols(), layout), 0xFF);
  reference::swizzle(scales, tiled, {layout});
  return tiled;
}

std::vector<std::uint8_t> dense_copy(ScaleMatrix bytes) {
  std::vector<std::uint8_t> copy;
  copy.reserve(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) copy.push_back(bytes(i / bytes.cols(), i % bytes.cols()));
  return copy;
}

TEST(Swizzle, EqualsTheReferenceAndInverts) {
  Random random(1);
  std::vector<Context> contexts = all_contexts();
  contexts.push_back(threaded(3));
  for (const std::size_t rows : {0U, 1U, 33U, 127U, 128U, 300U, 2100U}) {
    for (const std::size_t cols : {0U, 1U, 4U, 13U, 64U, 90U, 200U}) {
      // These sizes have whole panels, which the kernels for contiguous rows and for contiguous columns take in place.
      const Order order = rows == 300
                              ? Order::padded_columns
                              : (rows == 2100 ? Order::padded_rows : static_cast<Order>(random() % order_count));
      const TestMatrix<std::uint8_t> scales = random_scales(rows, cols, order, random);
      for (const Swizzle layout : layouts) {
        const std::vector<std::uint8_t> expected = by_reference(scales.view(), layout);
        const TestMatrix<std::uint8_t> inverted(rows, cols, order);
        reference::unswizzle(expected, inverted.view(), {layout});
        ASSERT_TRUE(same_bytes(inverted.bytes(), scales.bytes()));
        for (const Context& context : contexts) {
          SCOPED_TRACE(testing::Message() << rows << " x " << cols << ", " << isa_name(context.isa));
          const GuardedBytes tiled(expected.size());
          swizzle(scales.view(), tiled.span(), {layout}, context);
          ASSERT_TRUE(same_bytes(tiled.span(), expected));
          const TestMatrix<std::uint8_t> restored(rows, cols, order);
          unswizzle(tiled.span(), restored.view(), {layout}, context);
          ASSERT_TRUE(same_bytes(restored.bytes(), scales.bytes()));
        }
      }
    }
  }
}

template <class E>
void check_padded_groups(std::size_t rows, std::size_t cols, Random& random) {
  const TestMatrix<std::uint8_t> codes =
      random_scales(rows, cols, rows % 2 == 0 ? Order::dense : Order::padded_rows, random);
  const TestMatrix<std::uint8_t> expected(rows, packed_size<E>(cols), Order::padded_rows);
  const TestMatrix<std::uint8_t> expected_codes(rows, cols);
  reference::pack<E>(codes.view(), expected.view());
  reference::unpack<E>(expected.view(), expected_codes.view());
  for (const Context& context : all_contexts()) {
    const TestMatrix<std::uint8_t> packed(rows, packed_size<E>(cols), Order::padded_rows);
    const TestMatrix<std::uint8_t> unpacked(rows, cols);
    pack<E>(codes.view(), packed.view(), {}, threaded(2, context.isa));
    unpack<E>(packed.view(), unpacked.view(), {}, context);
    ASSERT_TRUE(same_bytes(packed.bytes(), expected.bytes())) << rows << " x " << cols << ", " << isa_name(context.isa);
    ASSERT_TRUE(same_bytes(unpacked.bytes(), expected_codes.bytes())) << rows << " x " << cols;
  }
}

TEST(Pack, ManyShortRowsEqualTheReferenceAndKeepTheGapsBetweenThem) {
  Random random(4);
  for (const std::size_t cols : {1U, 7U, 16U, 24U, 33U, 256U, 257U}) {
    for (const std::size_t rows : {301U, cols == 16 ? 17000U : 130U}) {
      check_padded_groups<E2M3>(rows, cols, random);
      check_padded_groups<E2M1>(rows, cols, random);
    }
  }
}

TEST(Swizzle, WritesItsPaddingAndReadsNone) {
  const std::vector<std::uint8_t> padded(128 * 4, 7);
  std::vector<std::uint8_t> tiled(512, 0xFF);
  swizzle(view(padded.data(), 1, 1, 4), tiled);
  EXPECT_EQ(tiled[0], 7);
  EXPECT_EQ(std::count(tiled.begin(), tiled.end(), 0), 511);
}

TEST(Swizzle, SwizzleManyEqualsSeparateCalls) {
  Random random(2);
  std::vector<TestMatrix<std::uint8_t>> owners;
  std::vector<ScaleMatrix> list;
  for (const auto& [rows, cols] : {std::pair{32U, 8U}, {0U, 8U}, {32U, 8U}, {4000U, 130U}, {5U, 0U}, {700U, 64U}}) {
    list.emplace_back(owners.emplace_back(random_scales(rows, cols, random_order(random), random)).view());
  }
  for (const Swizzle layout : layouts) {
    const SwizzledList together = swizzle_many(list, {layout}, threaded(4));
    std::vector<GuardedBytes> memory;
    std::vector<std::span<std::uint8_t>> buffers;
    buffers.reserve(list.size());
    for (std::size_t i = 0; i < list.size(); ++i) buffers.push_back(memory.emplace_back(together[i].size()).span());
    swizzle_many_into(list, buffers, {layout}, threaded(3));

    ASSERT_EQ(together.size(), list.size());
    std::vector<std::uint8_t> joined;
    for (std::size_t i = 0; i < list.size(); ++i) {
      const std::vector<std::uint8_t> expected = by_reference(list[i], layout);
      EXPECT_TRUE(same_bytes(together[i], expected)) << i;
      EXPECT_TRUE(same_bytes(buffers[i], expected)) << i;
      EXPECT_EQ(together.offset(i), joined.size());
      joined.insert(joined.end(), expected.begin(), expected.end());
    }
    EXPECT_TRUE(same_bytes(together.bytes(), joined));
  }
  EXPECT_EQ(swizzle_many({}).size(), 0U);
  const SwizzledList none = swizzle_many({});
  EXPECT_TRUE(none.bytes().empty());
}

TEST(Swizzle, AStackIsPaddedExpertByExpert) {
  Random random(3);
  const TestMatrix<std::uint8_t> scales = random_scales(3 * 40, 6, Order::dense, random);
  const SwizzledList experts = swizzle_stack(scales.view(), 3);
  for (std::size_t i = 0; i < 3; ++i)
    EXPECT_TRUE(same_bytes(experts[i], by_reference(scales.view().slice_rows(40 * i, 40))));
  EXPECT_REFUSED(swizzle_stack(scales.view(), 7), "120 rows, expected a multiple of experts, which is 7");
}

TEST(Swizzle, RefusesBadBuffersAndWritesNothing) {
  std::vector<std::uint8_t> memory(2048, 9);
  const std::span<std::uint8_t> all(memory);
  const ScaleMatrix scales = view(memory.data(), 2, 2);
  const std::vector<ScaleMatrix> two = {scales, scales};
  const auto many = [&](std::vector<std::span<std::uint8_t>> buffers) { swizzle_many_into(two, buffers); };
  EXPECT_REFUSED(swizzle(scales, all.last(511)), "has size 511, expected 512");
  EXPECT_REFUSED(swizzle(scales, all.first(512)), "overlaps");
  EXPECT_REFUSED(reference::swizzle(scales, all.last(511)), "reference::swizzle: the swizzled buffer has size 511");
  EXPECT_REFUSED(reference::unswizzle(all.first(512), view(memory.data(), 2, 2)), "overlaps");
  EXPECT_REFUSED(unswizzle(all.last(512), view(memory.data(), 2, 2), {Swizzle::cdna4}), "has size 512, expected 2048");
  EXPECT_REFUSED(many({all.last(512)}), "the list of buffers has size 1, expected 2");
  EXPECT_REFUSED(many({all.last(512), all.subspan(512, 500)}), "buffer 1 has size 500, expected 512");
  EXPECT_REFUSED(many({all.last(512), all.last(512)}), "buffer 1 overlaps buffer 0");
  EXPECT_REFUSED(many({all.last(512), all.subspan(3, 512)}), "buffer 1 overlaps scale matrix 0");
  EXPECT_THAT(memory, testing::Each(9));
}

template <class F>
void check_swizzled_quantize(MatrixView<const float> source, const Context& context) {
  SCOPED_TRACE(testing::Message() << F::name << ", " << source.rows() << " x " << source.cols());
  const QuantizedMatrix<F> plain = reference::quantize<F>(source);
  SwizzledMatrix<F> tiled(source.rows(), source.cols());
  const std::span<std::uint8_t> scales(tiled.scales().data(), tiled.scales().size());
  for (const bool uses_reference : {true, false}) {
    std::fill(scales.begin(), scales.end(), 0xFF);
    uses_reference ? reference::quantize_into(source, tiled) : quantize_into(source, tiled, {}, context);
    EXPECT_TRUE(same_bytes(scales, by_reference(plain.scales())));
    EXPECT_EQ(dense_copy(tiled.elements()), dense_copy(plain.elements()));
  }
  std::vector<float> expected(source.size());
  std::vector<float> found(source.size());
  reference::dequantize(plain, view(expected, source.rows(), source.cols()));
  dequantize(quantize_swizzled<F>(source), view(found, source.rows(), source.cols()), {}, context);
  EXPECT_TRUE(same_bytes(bytes_of(found), bytes_of(expected)));
}

TEST(Swizzle, QuantizeWritesAndDequantizeReadsSwizzledScales) {
  Random random(4);
  for (const auto& [rows, cols] : {std::pair{0U, 40U}, {3U, 0U}, {1U, 1U}, {128U, 128U}, {256U, 70U}, {130U, 2200U}}) {
    const TestMatrix<float> source(rows, cols, random_order(random));
    fill(source.view(), Data::gaussian, random);
    check_swizzled_quantize<MXFP8_E4M3>(source.view(), threaded(2));
    check_swizzled_quantize<NVFP4>(source.view(), {Isa::portable});
  }
}

template <class F>
QuantizedPair<F> checked_pair(MatrixView<const float> source, PairLayout layout) {
  QuantizedPair<F> pair = quantize_both<F>(source, {.layout = layout});
  for (const auto& [found, values] : {std::pair{&pair.rowwise, source}, {&pair.columnwise, source.transposed()}}) {
    const QuantizedMatrix<F> expected = reference::quantize<F>(values);
    EXPECT_EQ(dense_copy(found->elements()), dense_copy(expected.elements()));
    EXPECT_EQ(dense_copy(found->scales()), dense_copy(expected.scales()));
    EXPECT_EQ(found->global_scale(), expected.global_scale());
  }
  return pair;
}

TEST(BothDirections, EqualTwoQuantizationsInEitherLayout) {
  Random random(5);
  const TestMatrix<float> source(96, 200);
  fill(source.view(), Data::gaussian, random);
  checked_pair<MXFP8_E4M3>(source.view(), PairLayout::dense);
  const auto narrow = checked_pair<NVFP4>(source.view(), PairLayout::transformer_engine);
  EXPECT_EQ(narrow.columnwise.scales().row_stride(), 8);

  const auto pair = checked_pair<MXFP8_E4M3>(source.view(), PairLayout::transformer_engine);
  EXPECT_EQ(pair.rowwise.scales().row_stride(), 8);
  EXPECT_EQ(pair.columnwise.elements().data()[5 * 200 + 9], pair.columnwise.code(9, 5));
  const ScaleMatrix padded = view(pair.columnwise.scales().data(), 4, 256);
  EXPECT_EQ(padded(2, 199), pair.columnwise.scales()(199, 2));
  EXPECT_THAT(dense_copy(padded.slice_rows(3, 1)), testing::Each(0));
  EXPECT_THAT(dense_copy(padded.slice_cols(200, 56)), testing::Each(0));
}

TEST(BothDirections, ChecksBothBeforeWritingEither) {
  const std::vector<float> ones(64 * 32, 1);
  QuantizedMatrix<MXFP8_E4M3> rowwise(64, 32);
  QuantizedMatrix<MXFP8_E4M3> wrong(64, 32);
  EXPECT_REFUSED(quantize_both_into(view(ones, 64, 32), rowwise, wrong), "(columnwise)");
  EXPECT_THAT(dense_copy(rowwise.elements()), testing::Each(0));
  EXPECT_REFUSED(quantize_both<PerRow<E4M3>>(view(ones, 64, 32), {.layout = PairLayout::transformer_engine}),
                 "float scales");
}

}  // namespace
}  // namespace mxq::test
