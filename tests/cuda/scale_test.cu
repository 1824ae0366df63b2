// The kernels that decode weights in registers, with every scale byte.
#include "gemm_support.cuh"

namespace test::scale_test {

using mxq::cuda::GemmMethod;

/// Row r has scale byte r in one block. Its other blocks have zero codes and `ordinary` scales. Each token selects at
/// most one column of that block.
template <class T, class F>
void check_every_scale(GemmMethod method, std::size_t tokens, std::uint8_t ordinary) {
  using E = typename F::element_type;
  const Case test{tokens, 256, 640};
  QuantizedMirror<F> b({test.n, test.k}, Order::dense);
  b.elements.fill([](std::size_t, std::size_t) { return 0; });
  b.scales.fill([&](std::size_t, std::size_t) { return ordinary; });
  b.global_scale.fill([](std::size_t, std::size_t) { return 0.25F; });
  for (std::size_t row = 0; row < test.n; ++row) {
    double scale = F::scale_kind == ScaleKind::e8m0 ? std::ldexp(1.0, int(row) - 127) : 1;
    if (F::scale_kind == ScaleKind::ue5m3) scale = mxq::decode<mxq::UE5M3>(static_cast<std::uint8_t>(row));
    const bool is_in_range =
        scale * E::max <= (std::is_same_v<T, Float16> ? 65504 : 0x1p127) && scale * mxq::decode<E>(1) >= 0x1p-126;
    const std::size_t block = row * 7 % b.blocks.cols;
    if (is_in_range || row == 255 || scale < 1) b.host().scales()(row, block) = static_cast<std::uint8_t>(row);
    for (std::size_t i = 0; is_in_range && i < F::block_cols; ++i) {
      b.host().set_code(row, block * F::block_cols + i,
                        static_cast<std::uint8_t>(below(E::max_code + 1) | below(2) * E::sign_mask));
    }
  }
  b.upload();
  Mirror<T> a({test.m, test.k}, Order::dense);
  a.fill([&](std::size_t row, std::size_t col) {
    return col / 4 % tokens == row && col % 4 == col / 16 % 4 ? 1.0F : 0.0F;
  });
  Mirror<float> y({test.m, test.n}, Order::dense);
  ASSERT_EQ(mxq::cuda::gemm_method(a.device(), b.device(), y.device()), method);
  SCOPED_TRACE(text(F::name, std::is_same_v<T, Float16> ? " half" : " bfloat16"));
  check_gemm<float>(test, a, b, {0, weight_only_bound<T, F>().weight_floor});
}

void check_every_format(GemmMethod method, std::size_t tokens) {
  for_each_type<BFloat16, Float16>([&]<class T>(T) {
    for_each_type<mxq::MXFP4, mxq::MXFP6_E2M3, mxq::MXFP8_E4M3, mxq::MXINT8>(
        [&]<class F>(F) { check_every_scale<T, F>(method, tokens, 120); });
    check_every_scale<T, mxq::NVFP4>(method, tokens, 0x38);
  });
  check_every_scale<Float16, mxq::NVFP4_UE5M3>(method, tokens, 0x60);
}

TEST_F(Cuda, MmaTakesEveryScaleByte) { check_every_format(GemmMethod::mma, 8); }

TEST_F(CudaWgmma, WgmmaTakesEveryScaleByte) { check_every_format(GemmMethod::wgmma, 160); }

// All blocks have the same scale, so that no neighbouring scale can hide an error by forcing the slow path.
TEST_F(CudaWgmma, WgmmaIsRightOnBothSidesOfEachLimitOfScales) {
  for_each_type<BFloat16, Float16>([]<class T>(T) {
    auto a = small_activations<T>({160, 512});
    auto b = small_weights<mxq::MXFP4>({1, 512});
    for (int scale = std::is_same_v<T, Float16> ? 96 : 124; scale < 133; ++scale) {
      SCOPED_TRACE(text("scale ", scale));
      b.scales.fill([&](std::size_t, std::size_t) { return scale; });
      check_gemm<float>({160, 1, 512}, a, b, weight_only_bound<T, mxq::MXFP4>());
    }
  });
}

}  // namespace test::scale_test
