// The GEMMs with formats that are chosen at run time.
#include <mxq/cuda/grouped_gemm.cuh>

#include "gemm_support.cuh"

namespace test::dynamic_gemm_test {

/// A quantized operand with a run-time format.
struct DynamicOperand {
  mxq::cuda::ConstDynamicView view;
  Doubles values;
};

/// Multiplies `a` by `b` through gemm_nt, and through grouped_gemm_nt with `b` as the only expert.
template <class A>
void check_run_time_format(const Case& test, A a, const Doubles& a_values, const DynamicOperand& b, Bound bound) {
  const Calls<float> plain{[&](auto... rest) { return mxq::cuda::gemm_workspace_size(a, b.view, rest...); },
                           [&](auto... rest) { mxq::cuda::gemm_nt(a, b.view, rest...); }};
  check_against(test, a_values, b.values, bound, plain);
  if constexpr (!mxq::Dynamic<A>) {
    const std::vector<mxq::cuda::ConstDynamicView> experts{b.view};
    const mxq::cuda::Matrix<int> zeros(test.m, 1);
    const Calls<float> grouped{[&](auto output, auto /*options*/) {
                                 return mxq::cuda::grouped_gemm_workspace_size(a, experts, zeros.view(), output);
                               },
                               [&](auto output, auto options, cudaStream_t stream) {
                                 mxq::cuda::grouped_gemm_nt(a, experts, zeros.view(), output,
                                                            mxq::cuda::GroupedOptions{.workspace = options.workspace},
                                                            stream);
                               }};
    check_against(test, a_values, b.values, bound, grouped);
  }
}

TEST_F(Cuda, RunTimeFormatsMultiplyWithinTheBound) {
  mxq::for_each_format([]<class F>(F /*format*/) {
    SCOPED_TRACE(F::name);
    for (const Case test : {Case{16, 64, 256}, Case{200, 48, 128}}) {
      auto a = activations<Float16>({test.m, test.k}, Order::dense);
      auto quantized_a = quantized<F>({test.m, test.k}, Order::dense);
      auto b = quantized<F>({test.n, test.k}, Order::dense);
      const DynamicOperand dynamic{b.device(), doubles_of(b)};
      const mxq::cuda::ConstDynamicView dynamic_a = quantized_a.device();
      check_run_time_format(test, a.device(), doubles_of(a), dynamic, weight_only_bound<Float16, F>());
      check_run_time_format(test, dynamic_a, doubles_of(quantized_a), dynamic,
                            {F::scale_kind == ScaleKind::e8m0 ? 0 : 0x1p-7});

      Mirror<float> y({test.m, test.n}, Order::dense);
      ASSERT_EQ(mxq::cuda::gemm_method(a.device(), dynamic.view, y.device()),
                mxq::cuda::gemm_method(a.device(), b.device(), y.device()));
      ASSERT_EQ(mxq::cuda::gemm_method(dynamic_a, dynamic.view, y.device()),
                mxq::cuda::gemm_method(quantized_a.device(), b.device(), y.device()));
    }
  });
}

TEST(CudaHost, ExpertsMustHaveOneRunTimeFormat) {
  alignas(16) static std::uint8_t memory[4096];
  const auto expert = [](const char* format, std::size_t offset) {
    return mxq::cuda::ConstDynamicView(mxq::format_named(format), mxq::cuda::view(memory + offset, 8, 32),
                                       mxq::cuda::view(memory + offset + 256, 8, 1), 32);
  };
  const std::vector experts{expert("mxfp8_e4m3", 0), expert("mxfp8_e5m2", 512)};
  const auto x = mxq::cuda::view(reinterpret_cast<Float16*>(memory + 1024), 3, 32);
  const auto indices = mxq::cuda::view(reinterpret_cast<const int*>(memory + 2048), 3, 1);
  const auto y = mxq::cuda::view(reinterpret_cast<float*>(memory + 3072), 3, 8);
  EXPECT_REFUSED(mxq::cuda::grouped_gemm_nt(x, experts, indices, y), "expert 1 is mxfp8_e5m2, expected mxfp8_e4m3");
}

}  // namespace test::dynamic_gemm_test
