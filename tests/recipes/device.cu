// Must compile once the recipes have added their formats.
#include <mxq/cuda/cuda.cuh>

template <class F>
void use(mxq::cuda::MatrixView<__nv_bfloat16> values) {
  mxq::cuda::QuantizedMatrix<F> matrix(values.rows(), values.cols());
  mxq::cuda::quantize_into(values, matrix);
  mxq::cuda::dequantize(matrix, values);
}

template void use<mxq::Int8Half>(mxq::cuda::MatrixView<__nv_bfloat16>);
