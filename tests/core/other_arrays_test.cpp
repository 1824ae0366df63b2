// Arrays with the interface of std::mdspan, and the compiler's own 16-bit float.
#include <array>

#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "support/support.hpp"

namespace mxq::test {
namespace {

/// The members of std::mdspan that mxq needs.
template <class T, std::size_t Rank>
struct Span {
  T* first;
  std::array<int, Rank> extents, strides;

  static constexpr std::size_t rank() { return Rank; }
  [[nodiscard]] T* data_handle() const { return first; }
  [[nodiscard]] int extent(std::size_t axis) const { return extents.at(axis); }
  [[nodiscard]] int stride(std::size_t axis) const { return strides.at(axis); }
};

TEST(Mdspan, IsAMatrixForEveryOp) {
  const std::vector<float> values = gaussian(6 * 40);
  const FormatInfo& format = format_info<MXFP4>;
  const DynamicMatrix expected = quantize(view(values, 6, 40), format);
  EXPECT_TRUE(quantize(Span<const float, 2>{values.data(), {6, 40}, {40, 1}}, format) == expected);
  EXPECT_TRUE(quantize(Span<const float, 4>{values.data(), {2, 1, 3, 40}, {120, 7, 40, 1}}, format) == expected);
  EXPECT_TRUE(quantize(Span<const float, 1>{values.data(), {40}, {1}}, format) == expected.slice_rows(0, 1));
  EXPECT_REFUSED(quantize(Span<const float, 3>{values.data(), {2, 2, 40}, {120, 40, 1}}, format),
                 "dimension 0 of the mdspan has the stride 120, expected 80");

  std::vector<float> found(values.size()), wanted(values.size());
  dequantize(expected, Span<float, 2>{found.data(), {6, 40}, {1, 6}});
  dequantize(expected, view(wanted, 40, 6).transposed());
  EXPECT_EQ(found, wanted);
  const Span<const float, 1> bias{values.data(), {6}, {1}};
  gemm_nt(Span<const float, 2>{values.data(), {6, 40}, {40, 1}}, expected, Span<float, 2>{found.data(), {6, 6}, {6, 1}},
          {.bias = bias});
  gemm_nt(view(values, 6, 40), expected, view(wanted.data(), 6, 6), {.bias = std::span(values.data(), 6)});
  EXPECT_EQ(found, wanted);
}

TEST(BuiltInHalf, IsViewedAsFloat16) {
#ifdef __FLT16_MAX__
  __extension__ using Half = _Float16;
  const std::vector<float> values = gaussian(64);
  std::vector<Half> theirs(64);
  std::vector<Float16> ours(values.begin(), values.end());
  for (std::size_t i = 0; i < 64; ++i) theirs[i] = static_cast<Half>(values[i]);
  fake_quantize(view(theirs.data(), 2, 32), view(theirs, 2, 32), format_info<MXFP4>);
  fake_quantize(view(ours, 2, 32), view(ours, 2, 32), format_info<MXFP4>);
  EXPECT_TRUE(same_bytes(bytes_of(theirs), bytes_of(ours)));
#else
  GTEST_SKIP() << "this compiler has no _Float16";
#endif
}

}  // namespace
}  // namespace mxq::test
