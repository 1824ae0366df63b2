// The kinds of scale that formats have, and the ways to choose one.
#pragma once

#include "../base/config.hpp"

namespace mxq {

enum class ScaleKind {
  e8m0,     ///< A power of two per block.
  e4m3,     ///< An E4M3 code per block.
  float32,  ///< A float per block.
  ue5m3,    ///< A UE5M3 code per block.
};

/// Whether floats multiply the block scales as a second level of scaling.
enum class GlobalScale { none, per_tensor, per_row };

/// How an MX block's amax becomes a power of two. Blocks decode the same way under every rule.
enum class ScaleRule {
  floor,  ///< The OCP recommendation: amax lands in the element's top binade, and may clip.
  ceil,   ///< As floor, with amax first rounded up to a power of two.
  even,   ///< As floor, with amax first rounded to the element's mantissa width, halves up.
  rceil,  ///< The smallest scale that does not clip.
  /// OCP MX v1.1's adjustment. As even, except that E4M3 also goes up where amax would round to the code of NaN.
  mx_v1_1,
};

/// Whether a block's scale follows from its amax alone. Blocks decode the same way with or without a search.
enum class ScaleSearch {
  none,
  /// Tries scales near the default, and takes the least sum of squared errors under rounding to nearest.
  squared_error,
};

/// How NVFP4's scales and codes are computed. Blocks decode the same way under every recipe.
enum class Nvfp4Recipe {
  standard,            ///< torchao's order of operations; no block scale is below 2^-6.
  transformer_engine,  ///< TransformerEngine's order; a block scale may be subnormal or 0.
  four_over_six_mae,   ///< Each block scales its amax to 6 or to 4, whichever has the smaller sum of absolute errors.
  four_over_six_mse,   ///< As four_over_six_mae, with squared errors.
};

}  // namespace mxq
