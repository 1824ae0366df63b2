// GEMMs of two FP8 matrices.
#include <mxq/cuda/gemm.cuh>

#include "cublas.cuh"

namespace bench {

void fp8_rows() {
  const cuda::BlasHandle blas;
  constexpr std::size_t size = 8192;
  Matrix a = gaussian(size, size), b = gaussian(size, size), y(size, size), expected(size, size);
  cuda::QuantizedMatrix<mxq::PerRow<mxq::E4M3>> left(size, size), right(size, size);
  cuda::quantize_into(a.view(), left);
  cuda::quantize_into(b.view(), right);
  const cuda::Buffer workspace(cuda::gemm_workspace_size(left, right, y.view()));
  const double time =
      time_interleaved({[&] { cuda::gemm_nt(left, right, y.view(), {.workspace = workspace, .blas = blas}); }})[0];
  cuda::dequantize(left, a.view());
  cuda::dequantize(right, b.view());
  cublas_gemm_nt(a.view(), b.view(), expected.view());
  require_close("fp8_row x fp8_row", y.view(), expected.view(), 0.005);
  std::printf("\nfp8_row x fp8_row, %zu cubed: %.0f TFLOP/s\n", size, 2e-6 * size * size * size / time);
  report_against_baseline("fp8_row x fp8_row", time, "torch_scaled_mm", 0.95);
}

void fp8_blocks() {
  using RowBlocks = mxq::PerTile<mxq::E4M3, 1, 128>;
  constexpr std::size_t size = 4096;
  const cuda::BlasHandle blas;
  Matrix b = gaussian(size, size);
  const auto copies = quantized_copies<mxq::PerTile<mxq::E4M3, 128, 128>>(b);
  std::printf("\nFP8 in blocks of 1 x 128 by 128 x 128, N = K = %zu\n", size);
  for (const std::size_t m : {1, 128, 4096}) {
    Matrix a = gaussian(m, size), y(m, size), expected(m, size);
    auto left = std::move(quantized_copies<RowBlocks>(a, 1)[0]);
    cublas_gemm_nt(a.view(), b.view(), expected.view());
    // cuBLASLt and PyTorch take the activations' scales column by column.
    cuda::Matrix<float> columns(size / 128, m);
    const cuda::QuantizedView<RowBlocks> by_columns(left.view().elements(), columns.view().transposed(), size);
    const auto measure = [&](const std::string& job, const auto& operand) {
      const cuda::Buffer workspace(cuda::gemm_workspace_size(operand, copies[0], y.view()));
      const double time = time_graph(copies.size(), [&](std::size_t call, cudaStream_t stream) {
        cuda::gemm_nt(operand, copies[call], y.view(), cuda::GemmOptions{.workspace = workspace, .blas = blas},
                      overlapping(stream));
      });
      require_close(job, y.view(), expected.view(), 0.005);
      report_against_baseline(job + ", M = " + std::to_string(m), time, "torch_blocks_" + std::to_string(m), 0.95);
    };
    measure("scales by rows", left);
    cuda::quantize_into(a.view(), by_columns);
    measure("scales by columns", by_columns);
  }
}

}  // namespace bench
