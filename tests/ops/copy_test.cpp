// Copying the rows of quantized matrices.
#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "support/sweep.hpp"

namespace mxq::test {
namespace {

TEST(CopyRows, GivesTheBytesOfQuantizingInPlace) {
  Random random(1);
  for (const FormatInfo& format : named_formats()) {
    for (int trial = 0; trial < 12; ++trial) {
      const Case c = random_case(random);
      SCOPED_TRACE(testing::Message() << format.name << ", " << describe(c, sizeof(float), {}));
      const TestMatrix<float> values(c.rows + 1, c.cols);
      fill(values.view(), c.data, random);
      const TestQuantized expected(format, c.rows + 1, c.cols, c.elements, c.scales);
      const TestQuantized found(format, c.rows + 1, c.cols, c.elements, c.scales);
      quantize_into(values.view(), expected.view());
      copy_rows(quantize(values.view(), format), found.view());
      ASSERT_TRUE(found.equals(expected));
    }
  }
}

TEST(CopyRows, MovesRowsBetweenSlicesAndScaleLayouts) {
  const std::vector<float> values = gaussian(4 * 48);
  const DynamicMatrix source = quantize(view(values, 4, 48), format_info<NVFP4_ROW>);
  QuantizedMatrix<NVFP4_ROW> cache(3, 48);
  copy_rows(source.slice_rows(3, 1), cache.slice_rows(0, 1));
  copy_rows(cache.slice_rows(0, 1), cache.slice_rows(2, 1));
  EXPECT_TRUE(cache.slice_rows(2, 1) == source.slice_rows(3, 1).as<NVFP4_ROW>());
  EXPECT_EQ(cache.global_scale(1), QuantizedMatrix<NVFP4_ROW>(3, 48).global_scale(1));

  SwizzledMatrix<NVFP4_ROW> swizzled(4, 48);
  DynamicMatrix back(format_info<NVFP4_ROW>, 4, 48);
  copy_rows(source, swizzled);
  copy_rows(swizzled, back);
  EXPECT_TRUE(back == source);
}

TEST(CopyRows, RefusesToChangeOtherRows) {
  const std::vector<float> values = gaussian(4 * 32);
  const std::vector<float> smaller(32, 0.25F);
  for (const std::string_view name : {"nvfp4", "fp8_tensor", "fp8_tile"}) {
    DynamicMatrix matrix = quantize(view(values, 4, 32), format_named(name));
    const DynamicMatrix before = matrix;
    const DynamicMatrix other = quantize(view(smaller, 1, 32), format_named(name));
    EXPECT_REFUSED(copy_rows(other, matrix.slice_rows(1, 1)), "which values outside the destination use");
    EXPECT_TRUE(matrix == before) << name;
    copy_rows(before.slice_rows(0, 1), matrix.slice_rows(1, 1));
    EXPECT_TRUE(matrix.slice_rows(1, 1) == before.slice_rows(0, 1)) << name;
  }
  DynamicMatrix matrix(format_info<MXFP4>, 3, 32);
  EXPECT_REFUSED(copy_rows(matrix.slice_rows(0, 2), matrix.slice_rows(1, 2)), "overlap");
  EXPECT_REFUSED(copy_rows(DynamicMatrix(format_info<MXINT4>, 3, 32), matrix),
                 "the destination is mxfp4, expected mxint4");
  EXPECT_REFUSED(copy_rows(DynamicMatrix(format_info<MXFP4>, 2, 32), matrix), "the destination has shape");
}

}  // namespace
}  // namespace mxq::test
