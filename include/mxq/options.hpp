// What a call may be told. An option that the format cannot use is an error.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <type_traits>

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

namespace detail {

/// An adapter specializes this with `static std::span<const float> span_of(const Vector&)`.
template <class Vector>
struct BiasAdapter {};

}  // namespace detail

/// A std::span<const float> that can also be made from the vectors of an adapter, such as Eigen's.
struct Bias : std::span<const float> {
  using Span = std::span<const float>;

  MXQ_HOST_MEMBER constexpr Bias() noexcept {}

  template <class Range, class = std::enable_if_t<std::is_convertible_v<Range, Span>>>
  MXQ_HOST_MEMBER constexpr Bias(Range&& values)
      : Span(static_cast<Range&&>(values)) {}  // NOLINT(bugprone-forwarding-reference-overload)

  template <std::contiguous_iterator Iterator>
  MXQ_HOST_MEMBER constexpr Bias(Iterator first, std::size_t count) : Span(first, count) {}

  template <std::contiguous_iterator Iterator, std::sized_sentinel_for<Iterator> End>
  MXQ_HOST_MEMBER constexpr Bias(Iterator first, End last) : Span(first, last) {}

  template <class Vector, class = decltype(&detail::BiasAdapter<Vector>::span_of),
            class = std::enable_if_t<!std::is_convertible_v<const Vector&, Span>>>
  MXQ_HOST_MEMBER Bias(const Vector& values) : Span(detail::BiasAdapter<Vector>::span_of(values)) {}
};

struct GemmOptions {
  /// One value per output column, added to every row; or empty.
  Bias bias = {};
  Output output = Output::overwrite;
  /// Working memory to reuse from call to call. Without it a call allocates its own.
  GemmScratch* scratch = nullptr;
};

struct GroupedOptions {
  /// [E, N]: a row for each expert, added to its products; or empty.
  MatrixView<const float> bias = {};
  /// In the shape of the indices: what each route's product, with its bias, is multiplied by; or empty.
  MatrixView<const float> route_weights = {};
  Output output = Output::overwrite;
  /// As in GemmOptions. It grows to what the call needs.
  GemmScratch* scratch = nullptr;
};

}  // namespace mxq
