// A user's kernels, beside all of the host's library.
#include <array>
#include <mxq/cuda/view.hpp>
#include <mxq/format/named_formats.hpp>
#include <mxq/mxq.hpp>

__global__ void encode_one(const float* value, std::uint8_t* code) { *code = mxq::encode<mxq::E4M3>(*value); }

__global__ void round_one(const float* value, mxq::Rounding rounding, std::uint64_t seed, std::uint8_t* code) {
  *code = mxq::encode_rounded<mxq::E2M1>(*value, rounding, mxq::seeded_bits(seed, blockIdx.x, threadIdx.x));
}

__global__ void decode_one(const std::uint8_t* code, float* value) { *value = mxq::decode<mxq::E2M3>(*code); }

__global__ void round_trip(const float* in, float* out) {
  const std::uint8_t scale = mxq::mx_scale<mxq::E2M1>(in[0]);
  *out = mxq::decode_scaled<mxq::MXFP4>(mxq::encode_scaled<mxq::MXFP4>(in[1], scale), scale);
}

__global__ void set_one(const float* value, mxq::cuda::QuantizedView<mxq::NVFP4> matrix) {
  matrix.set_code(0, 1, mxq::encode_scaled<mxq::NVFP4>(*value, matrix.scales()(0, 0), matrix.global_scale()));
}

__global__ void use_values(const std::array<float, 32>* values, mxq::cuda::QuantizedView<mxq::MXFP4> matrix,
                           mxq::Scalar<mxq::E4M3>* sum) {
  const mxq::Block<mxq::MXFP4> block = mxq::quantize_block<mxq::MXFP4>(*values);
  *sum += mxq::dot(block, matrix.block(0, 1));
  if (*sum < std::numeric_limits<mxq::Scalar<mxq::E2M1>>::max() * block[0]) matrix.set_block(0, 0, block);
}

void multiply_on_the_host(mxq::MatrixView<float> x, mxq::MatrixView<float> y) {
  mxq::hadamard(x, x);
  mxq::gemm_nt(x, mxq::quantize<mxq::MXFP4>(x), y);
}
