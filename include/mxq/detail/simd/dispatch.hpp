// The instruction sets of this build, and the choice among them.
#pragma once

#include "../../context.hpp"
#include "../base/check.hpp"
#include "../base/config.hpp"
#include "portable.hpp"

/// MXQ_KERNEL(isa, name) is the address of the kernel or constant `name` as compiled for `isa`.
#if MXQ_X86
#include "avx2.hpp"
#include "avx512.hpp"
#define MXQ_KERNEL(isa, ...) \
  ((isa) == Isa::avx512 ? &avx512::__VA_ARGS__ : ((isa) == Isa::avx2 ? &avx2::__VA_ARGS__ : &portable::__VA_ARGS__))
#define MXQ_MINOR_KERNEL(isa, ...) ((isa) != Isa::portable ? &avx2::__VA_ARGS__ : &portable::__VA_ARGS__)
#elif MXQ_ARM
#include "neon.hpp"
#define MXQ_KERNEL(isa, ...) ((isa) == Isa::neon ? &neon::__VA_ARGS__ : &portable::__VA_ARGS__)
#else
#define MXQ_KERNEL(isa, ...) ((isa) == Isa::portable ? &portable::__VA_ARGS__ : &portable::__VA_ARGS__)
#endif

/// The same for kernels that wider vectors would not speed up, and that are therefore compiled once less.
#if !MXQ_X86
#define MXQ_MINOR_KERNEL MXQ_KERNEL
#endif

namespace mxq::detail::inline MXQ_ABI {

MXQ_NOINLINE inline void check_context(const char* call, const Context& context) {
  require(mxq::is_supported(context.isa), call, ": context.isa is ", mxq::isa_name(context.isa),
          ", which this CPU or compiler cannot run; expected one like ", mxq::isa_name(mxq::best_isa()));
  require(context.threads > 0, call, ": context.threads is ", context.threads, ", expected at least 1");
}

}  // namespace mxq::detail::inline MXQ_ABI
