// ScalePolicy defines a kind of scale. The reference, the CPU code, the CUDA code and the converter all use it.
#pragma once

#include "../../base/config.hpp"
#include "../scale_kind.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// Whether a value is multiplied or divided by its block's encode factor.
enum class Scaling { multiply, divide };

/// What the choice of a scale depends on, besides the block's values.
struct ScaleSettings {
  ScaleRule rule;
  float global_scale;  ///< 1 if the format has none.
};

/// Each kind specializes this with all of the following, so a kind that lacks anything does not compile. The functions
/// also run in device code, and on the host inside an ExactEnvironment.
///
///   Scale                      What is stored: one or two bytes, or a float that is its own factor.
///   scaling                    A Scaling.
///   takes_rule                 Whether `choose` reads ScaleSettings::rule.
///   is_power_of_two            Whether a value is the exact product of element and factor, even beyond float's range.
///                              Otherwise it is that product as one float operation.
///   global_scale<E>(amax)      With HasGlobalScale: the global scale of a matrix or a row.
///   choose<E>(amax, settings)  The scale of a block. If amax is not finite, a scale whose factors are NaN.
///   encode_factor(scale, global_scale)
///                              What values are multiplied or divided by before encoding. NaN makes every code 0. Any
///                              other result must keep a zero a zero: no infinite multiplier, and no zero divisor.
///   decode_factor(scale, global_scale)
///                              What decoded elements are multiplied by.
template <ScaleKind Kind, bool HasGlobalScale = false>
struct ScalePolicy;

}  // namespace mxq::detail::inline MXQ_ABI
