// What a call may be told. An option that the format cannot use is an error.
#pragma once

#include <optional>
#include <span>

#include "element.hpp"
#include "layout.hpp"
#include "scale.hpp"
#include "view.hpp"

namespace mxq {

/// Supplied scales must be finite and positive.
template <class Memory>
struct BasicQuantizeOptions {
  /// MX formats: how amax becomes a power of two.
  ScaleRule scale_rule = ScaleRule::floor;
  /// Float-scaled formats: one scale for every block, in place of those from amax.
  std::optional<float> scale = {};
  /// Float-scaled formats: each block's scale, in the shape of the destination's scales().
  MatrixView<const float, Memory> scales = {};
  /// NVFP4: the global scale, at least 2^-120, in place of the one from the matrix's amax.
  std::optional<float> global_scale = {};
};

using QuantizeOptions = BasicQuantizeOptions<Host>;

/// Dequantizing, packing and measuring have no options yet; the argument keeps every call in one form.
struct NoOptions {};

struct CastOptions {
  Overflow overflow = Overflow::saturate;
};

struct SwizzleOptions {
  Swizzle layout = Swizzle::tile_128x4;
};

/// What a product does with the values that its output already holds.
enum class Output { overwrite, accumulate };

class GemmScratch;

struct GemmOptions {
  /// One value per output column, added to every row; or empty.
  std::span<const float> bias = {};
  Output output = Output::overwrite;
  /// Working memory to reuse from call to call. Without it a call allocates its own.
  GemmScratch* scratch = nullptr;
};

}  // namespace mxq
