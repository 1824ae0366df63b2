// When the kernel that follows a call may start.
#include <mxq/cuda/grouped_gemm.cuh>
#include <mxq/cuda/quantize.cuh>

#include "gemm_support.cuh"

namespace test::stream_test {

struct OwnedStream {
  operator cudaStream_t() const { return nullptr; }
};

static_assert(std::is_convertible_v<OwnedStream, mxq::cuda::Stream> &&
              std::is_convertible_v<std::nullptr_t, mxq::cuda::Stream>);

/// Like some published kernels, it reads its input without griddepcontrol.wait.
template <class T>
__global__ void read_at_once(const volatile T* from, T* to) {
  *to = *from;
}

/// Clears the last value of `output`, runs `call`, and returns what such a kernel then finds there.
template <class Call>
float value_seen_after(mxq::cuda::MatrixView<float> output, Call call) {
  float* const last = output.data() + output.size() - 1;
  Mirror<float> seen({1, 1}, Order::dense);
  run_as_graph([&](cudaStream_t stream) {
    check(cudaMemsetAsync(last, 0, sizeof(float), stream));
    call(stream);
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{1, 1, 0, stream, &overlap, 1};
    check(cudaLaunchKernelEx(&config, read_at_once<float>, last, seen.device().data()));
  });
  seen.download();
  return seen.host()(0, 0);
}

// compute-sanitizer runs one kernel after the other, so that nothing overlaps.
TEST_F(CudaLarge, TheNextKernelStartsEarlyOnlyIfAsked) {
  if (!runs_sm_90a() || CUDART_VERSION < 12030) GTEST_SKIP() << "it needs programmatic dependent launch";
  constexpr std::size_t n = 64, k = 1 << 17;
  mxq::cuda::QuantizedMatrix<mxq::MXFP4> w(n, k);
  Mirror<BFloat16> ones({200, k}, Order::dense);
  ones.fill([](std::size_t, std::size_t) { return 1; });
  mxq::cuda::quantize_into(ones.device().slice_rows(0, n), w);
  for (const std::size_t m : {1, 200}) {
    SCOPED_TRACE(text("m ", m));
    const auto x = ones.device().slice_rows(0, m);
    mxq::cuda::Matrix<float> y(m, n);
    ASSERT_EQ(value_seen_after(y.view(), [&](cudaStream_t stream) { mxq::cuda::gemm_nt(x, w, y.view(), {}, stream); }),
              k);
    ASSERT_EQ(value_seen_after(y.view(),
                               [&](cudaStream_t stream) {
                                 mxq::cuda::gemm_nt(x, w, y.view(), {}, {stream, mxq::cuda::NextKernel::overlaps});
                               }),
              0);

    const std::vector experts{w.view()};
    const mxq::cuda::Matrix<int> indices(m, 2);
    mxq::cuda::GroupedOptions options;
    const mxq::cuda::Buffer workspace(mxq::cuda::grouped_gemm_workspace_size(x, experts, indices.view(), y.view()));
    options.workspace = workspace;
    ASSERT_EQ(value_seen_after(y.view(),
                               [&](cudaStream_t stream) {
                                 mxq::cuda::grouped_gemm_nt(x, experts, indices.view(), y.view(), options, stream);
                               }),
              2 * k);
  }
  // One CTA takes the whole row.
  mxq::cuda::Matrix<float> values(1, k);
  ASSERT_EQ(value_seen_after(values.view(),
                             [&](cudaStream_t stream) {
                               mxq::cuda::fake_quantize<mxq::PerRow<mxq::E4M3>>(ones.device().slice_rows(0, 1),
                                                                                values.view(), {}, stream);
                             }),
            1);
}

}  // namespace test::stream_test
