#include "mxq_model.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <exception>

#include <mxq/reference.hpp>

// No exception may reach a caller in C.
int mxq_quantize_mxfp4(const unsigned int* values, int rounding, const unsigned short* random_bits,
                       unsigned char* scale, unsigned char* codes) try {
  std::array<float, 32> block{};
  std::memcpy(block.data(), values, sizeof(block));
  mxq::QuantizeOptions options{.rounding = static_cast<mxq::Rounding>(rounding)};
  if (rounding == mxq_stochastic) options.random_bits = mxq::view(random_bits, 1, block.size());
  const auto quantized = mxq::reference::quantize<mxq::MXFP4>(mxq::view(block, 1, block.size()), options);
  *scale = quantized.scales()(0, 0);
  for (std::size_t i = 0; i < block.size(); ++i) codes[i] = quantized.code(0, i);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
