// Includes the kernels of each instruction set that this build supports, and selects among them at run time.
#pragma once

#include "../base/config.hpp"
#include "../base/errors.hpp"
#include "../core/context.hpp"
#include "simd/portable.hpp"

#if MXQ_X86
#include "simd/avx2.hpp"
#include "simd/avx512.hpp"
#elif MXQ_ARM
#include "simd/neon.hpp"
#endif

/// The table of that name in kernels/tables.inl or kernels/gemm_tables.inl, as compiled for `isa`. For example,
/// MXQ_DISPATCH(isa, decode_kernels<MXFP4>). It is a macro because a namespace cannot be a template argument.
#if MXQ_X86
#define MXQ_DISPATCH(isa, ...)                \
  ((isa) == Isa::avx512 ? avx512::__VA_ARGS__ \
                        : ((isa) == Isa::avx2 ? avx2::__VA_ARGS__ : MXQ_PORTABLE(isa, __VA_ARGS__)))
#elif MXQ_ARM
#define MXQ_DISPATCH(isa, ...) ((isa) == Isa::neon ? neon::__VA_ARGS__ : MXQ_PORTABLE(isa, __VA_ARGS__))
#else
#define MXQ_DISPATCH(isa, ...) MXQ_PORTABLE(isa, __VA_ARGS__)
#endif

/// The address of a table of kernels/vector_only.inl, or null for the portable instruction set.
#if MXQ_X86
#define MXQ_DISPATCH_VECTOR(isa, ...) \
  ((isa) == Isa::avx512 ? &avx512::__VA_ARGS__ : ((isa) == Isa::avx2 ? &avx2::__VA_ARGS__ : nullptr))
#elif MXQ_ARM
#define MXQ_DISPATCH_VECTOR(isa, ...) ((isa) == Isa::neon ? &neon::__VA_ARGS__ : nullptr)
#else
#define MXQ_DISPATCH_VECTOR(isa, ...) (static_cast<void>(isa), nullptr)
#endif

#define MXQ_PORTABLE(isa, ...) (static_cast<void>(isa), portable::__VA_ARGS__)

namespace mxq::detail::inline MXQ_ABI {

MXQ_NOINLINE inline void check_context(const char* call, const Context& context) {
  require(mxq::is_supported(context.isa), call, ": context.isa is ", mxq::isa_name(context.isa),
          ", which this CPU or compiler cannot run; expected a supported one, such as ",
          mxq::isa_name(mxq::best_isa()));
  require(context.threads > 0, call, ": context.threads is ", context.threads, ", expected at least 1");
  require(context.threads == 1 || !context.parallel_for.empty(), call, ": context.threads is ", context.threads,
          ", but the context has no parallel_for to run them on; expected mxq::openmp(threads) or a pool of your own");
}

}  // namespace mxq::detail::inline MXQ_ABI
