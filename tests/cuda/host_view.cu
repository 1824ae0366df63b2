// Must not compile: the source is in host memory.
#include <mxq/cuda/quantize.cuh>

void misuse(mxq::MatrixView<float> source, mxq::cuda::QuantizedView<mxq::MXFP4> destination) {
  mxq::cuda::quantize_into(source, destination);
}
