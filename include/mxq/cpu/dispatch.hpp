// Includes the kernels of each instruction set that this build supports, and selects among them at run time.
#pragma once

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "../core/context.hpp"
#include "simd/portable.hpp"

#if MXQ_X86 && MXQ_GNU
#include "simd/avx2.hpp"
#include "simd/avx512.hpp"
#elif MXQ_X86
#include "simd/avx2.hpp"
#elif MXQ_ARM
#include "simd/neon_dot.hpp"
#endif

// These select the table of a given name, as compiled for `isa`. They are macros because a namespace cannot be a
// template argument.
//
//   MXQ_DISPATCH(isa, decode_kernels<MXFP4>)     a table of kernels/tables.inl or kernels/gemm_tables.inl
//   MXQ_DISPATCH_VECTOR(isa, ...)                the address of one of kernels/vector_only.inl, or null for portable
//   MXQ_DISPATCH_INT8(isa, ...)                  one of kernels/int8_gemm.inl, which depends on the dot product too
#if MXQ_X86
#define MXQ_SELECT_AVX2(isa, prefix, otherwise, ...) \
  (detail::base_of(isa) == Isa::avx2 ? prefix avx2::__VA_ARGS__ : (otherwise))
#if MXQ_GNU
#define MXQ_SELECT(isa, prefix, otherwise, ...) \
  ((isa) == Isa::avx512 ? prefix avx512::__VA_ARGS__ : MXQ_SELECT_AVX2(isa, prefix, otherwise, __VA_ARGS__))
#else
#define MXQ_SELECT(isa, prefix, otherwise, ...) MXQ_SELECT_AVX2(isa, prefix, otherwise, __VA_ARGS__)
#endif
#define MXQ_DISPATCH_INT8(isa, ...) \
  ((isa) == Isa::avx_vnni ? avx2::int8_vnni::__VA_ARGS__ : MXQ_DISPATCH(isa, int8::__VA_ARGS__))
#elif MXQ_ARM
#define MXQ_SELECT(isa, prefix, otherwise, ...) \
  (detail::base_of(isa) == Isa::neon ? prefix neon::__VA_ARGS__ : (otherwise))
#define MXQ_DISPATCH_INT8(isa, ...)   \
  ((isa) == Isa::neon_i8mm            \
       ? neon::int8_i8mm::__VA_ARGS__ \
       : ((isa) == Isa::neon_dotprod ? neon::int8_dotprod::__VA_ARGS__ : MXQ_DISPATCH(isa, int8::__VA_ARGS__)))
#else
#define MXQ_SELECT(isa, prefix, otherwise, ...) (static_cast<void>(isa), (otherwise))
#define MXQ_DISPATCH_INT8(isa, ...) MXQ_DISPATCH(isa, int8::__VA_ARGS__)
#endif
#define MXQ_DISPATCH(isa, ...) MXQ_SELECT(isa, , MXQ_PORTABLE(isa, __VA_ARGS__), __VA_ARGS__)
#define MXQ_DISPATCH_VECTOR(isa, ...) MXQ_SELECT(isa, &, nullptr, __VA_ARGS__)
#define MXQ_PORTABLE(isa, ...) (static_cast<void>(isa), portable::__VA_ARGS__)

namespace mxq::detail::inline MXQ_ABI {

/// The instruction set whose kernels `isa` uses for everything but the int8 GEMM.
constexpr Isa base_of(Isa isa) noexcept {
  if (isa == Isa::avx_vnni) return Isa::avx2;
  return isa == Isa::neon_dotprod || isa == Isa::neon_i8mm ? Isa::neon : isa;
}

MXQ_NOINLINE inline void check_context(const char* call, const Context& context) {
  require(mxq::is_supported(context.isa), call, ": context.isa is ", mxq::isa_name(context.isa),
          ", which this CPU or compiler cannot run; expected a supported one, such as ",
          mxq::isa_name(mxq::best_isa()));
  require(context.threads > 0, call, ": context.threads is ", context.threads, ", expected at least 1");
  require(context.threads == 1 || !context.parallel_for.empty(), call, ": context.threads is ", context.threads,
          ", but the context has no parallel_for to run them on; expected the context() of a ThreadPool, or a "
          "parallel_for of your own");
}

}  // namespace mxq::detail::inline MXQ_ABI
