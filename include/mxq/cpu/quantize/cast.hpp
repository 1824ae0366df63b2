// Unscaled casts, implemented as quantizing and dequantizing under a single scale of 1.
#pragma once

#include "dequantize.hpp"
#include "random_bits.hpp"
#include "scale_sources.hpp"
#include "tile_sinks.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline constexpr float no_scale = 1.0F;

inline void check_cast(const char* call, const RawMatrix& source, const RawMatrix& destination,
                       const Context& context) {
  require_same_shape(call, "the destination", destination.shape(), "the source", source.shape());
  check_copy(call, {"the source", source}, {"the destination", destination});
  check_context(call, context);
}

inline PackedMemory unscaled_codes(const RawMatrix& codes, Isa isa) noexcept {
  return {codes, uniform_scales(&no_scale, sizeof(no_scale)), byte_copier(isa)};
}

inline void run_encode_cast(const Values& values, const RawMatrix& codes, const QuantizeKernels& kernels,
                            const CastOptions& options, bool has_subnormals, const Context& context) {
  const char* const call = "encode_into";
  check_cast(call, values.raw, codes, context);
  const RoundingSettings rounding = rounding_of(options);
  if (needs_check(rounding)) check_rounding(call, rounding, has_subnormals, codes.shape());
  require_apart(call, {"the destination", codes}, {"random_bits", rounding.random_bits});
  const PackedMemory stored = unscaled_codes(codes, context.isa);
  Encoder encoder{unscaled_geometry, ScaleRule::floor, {}, kernels, rounding};
  if (rounding.mode == Rounding::stochastic) encoder.read_random_bits = &read_random_bits;
  EncodeJob{values, encoder, GivenScales(stored.scales), ElementWriter(stored, codes.cols)}.run(context);
}

inline void run_decode_cast(const RawMatrix& codes, const Values& values, const DecodeKernels& kernels,
                            const Context& context) {
  check_cast("decode_into", codes, values.raw, context);
  run_decode(unscaled_codes(codes, context.isa), {unscaled_geometry, {}, &kernels}, values, context);
}

}  // namespace mxq::detail::inline MXQ_ABI
