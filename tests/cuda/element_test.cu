// The element traits in device code.
#include <mxq/cuda/quantize/steps.cuh>

#include "mirror.cuh"

namespace test::element_test {

template <class Visitor>
void for_each_element(Visitor visitor) {
  using mxq::Minifloat;
  for_each_type<mxq::E4M3, mxq::E5M2, mxq::E2M3, mxq::E3M2, mxq::E2M1, mxq::E4M3FNUZ, mxq::E5M2FNUZ, mxq::Fixed8,
                mxq::Int8, mxq::Fixed4, mxq::FixedPoint<0, 2>, mxq::FixedPoint<3, 6>,
                Minifloat<2, 1, mxq::Specials::none, -2>, Minifloat<4, 3, mxq::Specials::fnuz, 11>, Minifloat<3, 0>,
                Minifloat<2, 2>, Minifloat<3, 4, mxq::Specials::ieee>>([&]<class E>(E tag) {
    SCOPED_TRACE(mxq::MX<E>::name);
    visitor(tag);
  });
}

/// What a user's own kernel may do with the traits, scale rules and layout formulas.
template <class E>
__host__ __device__ float round_trip(std::size_t index) {
  const float value = mxq::BFloat16::from_bits(static_cast<std::uint16_t>(index));
  const std::uint8_t scale = mxq::mx_scale<E>(value, mxq::ScaleRule::rceil);
  const std::size_t offset = mxq::swizzled_offset(index, scale, 256);
  return offset / 4 % 2 == 0 ? mxq::decode<E>(mxq::encode<E>(value)) : mxq::decode<mxq::E8M0>(scale);
}

template <class E>
__global__ void store_round_trips(mxq::cuda::MatrixView<float> results) {
  results(blockIdx.x, threadIdx.x) = round_trip<E>(blockIdx.x * blockDim.x + threadIdx.x);
}

/// A user's own quantizer: it encodes a row of values under one scale, sets their codes, and decodes those again.
template <class F, class Memory>
__host__ __device__ void scale_one(mxq::MatrixView<std::uint8_t, Memory> codes, mxq::MatrixView<float, Memory> values,
                                   std::size_t row) {
  typename F::scale_type scale{};
  const auto byte = static_cast<std::uint8_t>(row);
  if constexpr (sizeof(scale) == 1) {
    scale = byte;
  } else {
    scale = mxq::decode<mxq::E5M2>(byte);
  }
  const float global_scale = F::global_scale != mxq::GlobalScale::none ? 0.003F : 1.0F;
  const mxq::QuantizedView<mxq::PerRow<typename F::element_type>, Memory> matrix(codes, values.slice_cols(0, 1),
                                                                                 values.cols());
  for (std::size_t col = 0; col < values.cols(); ++col) {
    const auto value = mxq::BFloat16::from_bits(static_cast<std::uint16_t>(col * 128 + col % 97));
    matrix.set_code(row, col, mxq::encode_scaled<F>(value, scale, global_scale));
    values(row, col) = mxq::decode_scaled<F>(matrix.code(row, col), scale, global_scale);
  }
}

template <class F>
__global__ void scale_each_row(mxq::cuda::MatrixView<std::uint8_t> codes, mxq::cuda::MatrixView<float> values) {
  scale_one<F>(codes, values, threadIdx.x);
}

/// Computes with Scalar and Block on a row of values, and stores the results in their place.
template <class F, class Memory>
__host__ __device__ void use_values(mxq::MatrixView<float, Memory> values, std::size_t row) {
  const mxq::Block<F> block = mxq::quantize_block<F>(&values(row, 0));
  mxq::Scalar<mxq::E4M3> sum(values(row, 0));
  for (std::size_t i = 0; i < block.size(); ++i) {
    sum *= mxq::Scalar<mxq::UE5M3>(0.7F);
    sum += values(row, i);
    values(row, i) = block[i];
  }
  values(row, block.size()) = sum;
  values(row, block.size() + 1) = static_cast<float>(mxq::dot(block, block));
  values(row, block.size() + 2) = std::numeric_limits<mxq::Scalar<typename F::element_type>>::max();
}

template <class F>
__global__ void use_each_row(mxq::cuda::MatrixView<float> values) {
  use_values<F>(values, threadIdx.x);
}

/// Flags any float or code on which the kernels' conversions differ from mxq::encode and mxq::decode.
template <class E>
__global__ void flag_differences(unsigned* differences) {
  namespace detail = mxq::detail;
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  for (unsigned low = 0; low < 256; low += 4) {
    float values[4];
    for (unsigned i = 0; i < 4; ++i) values[i] = detail::float_of(thread << 8 | (low + i));
    const std::uint32_t codes = detail::gpu::encode_four<E, true>(values);
    const bool has_nan = detail::is_nan(values[3]);
    if (!has_nan && detail::gpu::encode_four<E, false>(values) != codes) atomicOr(differences, 1U);
    for (unsigned i = 0; i < 4; ++i) {
      if ((codes >> 8 * i & 0xFF) != mxq::encode<E>(values[i])) atomicOr(differences, 1U);
    }
  }
  const float found = detail::gpu::decode_top<E>(thread << 8);
  const float expected = mxq::decode<E>(static_cast<std::uint8_t>(thread >> (24 - E::bits)));
  if (detail::is_nan(expected) ? !detail::is_nan(found) : detail::bits_of(found) != detail::bits_of(expected)) {
    atomicOr(differences, 2U);
  }
}

/// Divides every significand by 16,384 divisors: the 4096 on each side of a power of two, and others from all of the
/// range.
__global__ void flag_wrong_quotients(unsigned* differences) {
  namespace detail = mxq::detail;
  const float value = detail::float_of(detail::bits_of(1.0F) + blockIdx.x * blockDim.x + threadIdx.x);
  for (unsigned i = 0; i < 16384; ++i) {
    const float divisor = detail::float_of(i < 8192 ? detail::bits_of(2.0F) - 4096 + i
                                                    : detail::bits_of(0x1p-60F) + i * 2654435761U % (120U << 23));
    if (detail::gpu::divide_by_reciprocal(value, divisor, __frcp_rn(divisor)) != detail::exact_divide(value, divisor)) {
      atomicOr(differences, 1U);
    }
  }
}

TEST_F(Cuda, UserKernelsGetTheHostsResults) {
  for_each_element([]<class E>(E /*tag*/) {
    Mirror<float> results({256, 256}, Order::dense);
    for (std::size_t i = 0; i < 65536; ++i) results.host().data()[i] = round_trip<E>(i);
    store_round_trips<E><<<256, 256>>>(results.device());
    check(cudaGetLastError());
    results.check_same("results");
  });
}

TEST_F(Cuda, UserKernelsEncodeUnderScalesAsTheHostDoes) {
  for_each_type<mxq::MXFP6_E2M3, mxq::MXFP8_E5M2, mxq::NVFP4, mxq::PerRow<mxq::E4M3>>([]<class F>(F) {
    SCOPED_TRACE(F::name);
    Mirror<std::uint8_t> codes({256, mxq::row_bytes<F>(512)}, Order::dense);
    Mirror<float> values({256, 512}, Order::dense);
    for (std::size_t row = 0; row < 256; ++row) scale_one<F>(codes.host(), values.host(), row);
    scale_each_row<F><<<1, 256>>>(codes.device(), values.device());
    check(cudaGetLastError());
    codes.check_same("codes");
    values.check_same("values");
  });
}

TEST_F(Cuda, ScalarsAndBlocksBehaveAsOnTheHost) {
  for_each_type<mxq::MXFP6_E2M3, mxq::NVFP4_UE5M3>([]<class F>(F) {
    SCOPED_TRACE(F::name);
    Mirror<float> values({256, F::block_cols + 3}, Order::dense);
    values.fill([](std::size_t row, std::size_t) { return std::ldexp(float(below(2001)) - 1000, int(row % 32) - 28); });
    for (std::size_t row = 0; row < 256; ++row) use_values<F>(values.host(), row);
    use_each_row<F><<<1, 256>>>(values.device());
    check(cudaGetLastError());
    values.check_same("values");
  });
}

TEST_F(CudaLarge, EveryFloatAndCodeConvertsAsOnTheHost) {
  for_each_element([]<class E>(E /*tag*/) {
    Mirror<unsigned> differences({1, 1}, Order::dense);
    differences.fill([](std::size_t, std::size_t) { return 0; });
    flag_differences<E><<<65536, 256>>>(differences.device().data());
    check(cudaGetLastError());
    differences.check_same("flags (1: encode, 2: decode)");
  });
}

TEST_F(CudaLarge, DividingByTheReciprocalIsExact) {
  Mirror<unsigned> differences({1, 1}, Order::dense);
  differences.fill([](std::size_t, std::size_t) { return 0; });
  flag_wrong_quotients<<<32768, 256>>>(differences.device().data());
  check(cudaGetLastError());
  differences.check_same("flags");
}

}  // namespace test::element_test
