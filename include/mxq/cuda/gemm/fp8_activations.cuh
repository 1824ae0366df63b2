// Activations for the FP8 tensor cores: E4M3 codes with one scale for each row.
//
// MX activations get there by folding, which may round them, and so needs Accumulation::fast.
#pragma once

#include "../method.hpp"
#include "fold_kernel.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu {

template <class F>
inline constexpr bool has_e4m3_rows = is_e4m3<F>&& scales_whole_rows<F>;

/// Whether a left operand of type A may be able to use the FP8 tensor cores.
template <class A>
inline constexpr bool may_be_fp8 = [] {
  if constexpr (AnyQuantized<A> && !Dynamic<A>) {
    return has_e4m3_rows<format_of<A>> || folds_to_rows<format_of<A>>;
  } else {
    return Dynamic<A>;
  }
}();

enum class Fp8Source {
  none,
  in_place,
  staged,  ///< A kernel must first write the codes to the workspace.
};

template <class A>
Fp8Source fp8_source_of(const char* call, const A& a, cuda::Accumulation accumulation) {
  return detail::visit_format_of(call, a, [&]<class Typed>(const Typed& typed) {
    if (has_e4m3_rows<format_of<Typed>>) {
      return has_aligned_rows(detail::raw_matrix_of(typed.elements())) ? Fp8Source::in_place : Fp8Source::staged;
    }
    return folds_to_rows<format_of<Typed>> && accumulation == cuda::Accumulation::fast ? Fp8Source::staged
                                                                                       : Fp8Source::none;
  });
}

/// For an operand whose Fp8Source is not `none`. One of mxq's kernels must follow.
template <class A>
Fp8Rows stage_fp8(GemmLauncher& launcher, const A& a) {
  return detail::visit_format_of(launcher.call, a, [&]<class Typed>(const Typed& typed) {
    using F = format_of<Typed>;
    const DeviceQuantized source = gpu::quantized_of<fold_codes>(typed);
    if constexpr (folds_to_rows<F>) {
      return gpu::fold_into_workspace<F>(launcher, launcher.before_own_kernel(), source, a.cols());
    } else {
      return Fp8Rows{launcher.stage_rows(source.elements), gpu::row_factors<F>(source)};
    }
  });
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu
