// The options of the ops. Setting an option that the format cannot use is an error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "../base/type_list.hpp"
#include "../format/element.hpp"
#include "../format/layout.hpp"
#include "../format/rounding.hpp"
#include "../format/scale.hpp"
#include "context.hpp"
#include "vector_view.hpp"
#include "view.hpp"

namespace mxq {

/// How quantize_both stores its two matrices.
enum class PairLayout {
  dense,
  /// Scales are zero-padded to multiples of [128, 4]. Column-wise 8-bit elements and their scales are stored
  /// transposed, so the elements lie as [M, K]. For formats with byte scales.
  transformer_engine,
};

namespace detail {

/// Which options the compiled code of a call must support. A call that is written without options compiles none of the
/// kernels for other rounding modes, recipes and the scale search.
enum class OptionSet { defaults, all };

/// mxq::cuda::Workspace.
struct DeviceWorkspace {
  void* data = nullptr;
  std::size_t size = 0;
};

/// Takes the place of a workspace in the host's options, so that passing a workspace there does not compile.
struct NoWorkspace {};

}  // namespace detail

/// The fields that say how values are rounded to codes. They are a macro because designated initializers cannot reach
/// the fields of a base class.
///
/// Stochastic rounding needs `random_bits`, with 16 bits for each value in the shape of the source, or a `seed` to
/// generate them from. There is no default seed, since it would give every training step the same noise. `origin` is
/// the position of the source within a larger matrix: with it, a seed gives a slice the bits that it gets as a part of
/// that matrix.
#define MXQ_ROUNDING_OPTIONS(Memory)                        \
  Rounding rounding = Rounding::nearest_even;               \
  MatrixView<const std::uint16_t, Memory> random_bits = {}; \
  std::optional<std::uint64_t> seed = {};                   \
  Origin origin = {};                                       \
  Subnormals subnormals = Subnormals::keep;

/// The options of every op that quantizes. An op refuses any option that it or the format cannot honour.
/// Supplied scales must be finite and positive.
template <class Memory>
struct BasicQuantizeOptions {
  /// MX formats: how amax becomes a power of two.
  ScaleRule scale_rule = ScaleRule::floor;
  /// Float-scaled formats: a single scale for all blocks, instead of scales computed from amax.
  std::optional<float> scale = {};
  /// Float-scaled formats: each block's scale, in the shape of the destination's scales().
  MatrixView<const float, Memory> scales = {};
  /// Formats with a global scale: that scale for all rows, instead of computing it from an amax. At least 2^-120, or
  /// 2^-112 over UE5M3 scales.
  std::optional<float> global_scale = {};

  /// Only on a GPU: at least cuda::quantize_workspace_size() bytes.
  std::conditional_t<std::is_same_v<Memory, Device>, detail::DeviceWorkspace, detail::NoWorkspace> workspace = {};

  /// Only for quantize_both.
  PairLayout layout = PairLayout::dense;

  MXQ_ROUNDING_OPTIONS(Memory)

  /// Byte scales, unless each row has a global scale: this many vertically adjacent blocks share one scale, which is
  /// stored for each of them.
  std::size_t shared_rows = 1;
  Nvfp4Recipe recipe = Nvfp4Recipe::standard;
  /// Recipes other than the standard one: the amax to derive the scales from, instead of the source's own.
  std::optional<float> matrix_amax = {};

  /// Byte scales, on the host, with the default scale_rule, shared_rows and recipe.
  ScaleSearch scale_search = ScaleSearch::none;
  /// For the scale search: the weight of each column's squared errors, finite and not negative; or empty.
  VectorView importance = {};
};

using QuantizeOptions = BasicQuantizeOptions<Host>;
using PairOptions = QuantizeOptions;  ///< The options of quantize_both.

/// The options of encode_into.
struct CastOptions {
  Overflow overflow = Overflow::saturate;
  MXQ_ROUNDING_OPTIONS(Host)
};
#undef MXQ_ROUNDING_OPTIONS

/// The options of ops that have none, such as dequantize, pack and error_stats. It keeps the argument order of all ops
/// the same.
struct NoOptions {};

/// Bit i flips the sign of value i of each block. Bits 64 to 127 are in `high`.
struct HadamardSigns {
  std::uint64_t low, high;

  MXQ_MEMBER constexpr HadamardSigns(std::uint64_t low_bits = 0, std::uint64_t high_bits = 0) noexcept
      : low(low_bits), high(high_bits) {}
};

struct HadamardOptions {
  /// 16, 32, 64 or 128.
  std::size_t size = 16;
  HadamardSigns signs = {};
};

struct SwizzleOptions {
  Swizzle layout = Swizzle::tile_128x4;
};

/// What a GEMM does with the values that its output already holds.
enum class Output { overwrite, accumulate };

class GemmScratch;

/// One float for each column of a GEMM's output.
using Bias = VectorView;

struct GemmOptions {
  /// Added to every row of the output; or empty.
  Bias bias = {};
  Output output = Output::overwrite;
  /// Working memory to reuse from call to call. Without it a call allocates its own.
  GemmScratch* scratch = nullptr;
};

struct GroupedOptions {
  /// [E, N]: a row for each expert, added to its outputs; or empty.
  MatrixView<const float> bias = {};
  /// In the shape of the indices: what each (token, expert) pair's output, bias included, is multiplied by; or empty.
  MatrixView<const float> route_weights = {};
  Output output = Output::overwrite;
  /// As in GemmOptions. It grows to what the call needs.
  GemmScratch* scratch = nullptr;
};

namespace detail {

template <class T>
inline constexpr bool
    is_options<T, std::enable_if_t<TypeList<QuantizeOptions, CastOptions, NoOptions, HadamardOptions, SwizzleOptions,
                                            GemmOptions, GroupedOptions>::contains<T>>> = true;

/// The type of the options where a call is written without any, or with `{}`. For `{}`, overload resolution prefers an
/// enumeration to a struct, and so picks the overload that compiles only OptionSet::defaults.
enum class DefaultOptions {};

}  // namespace detail
}  // namespace mxq
