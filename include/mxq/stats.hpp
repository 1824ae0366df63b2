// How much a quantization changed its values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "context.hpp"
#include "detail/arguments/validate.hpp"
#include "detail/engine/decode_job.hpp"
#include "error_stats.hpp"
#include "options.hpp"
#include "quantized_view.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// Compares tiles in double. A value's limit is what the largest code decodes to in its place.
struct StatsJob {
  Values original;  ///< Converts to double.
  Packed quantized;
  Decoder decoder;
  std::uint8_t max_code;
  Isa isa;

  /// Keeps the three arrays of doubles small enough for any thread's stack.
  static constexpr std::size_t capacity = 2048;

  void add_share(const Tiling& tiling, Share share, ErrorSums& sums) const noexcept {
    const Geometry& geometry = decoder.geometry;
    // A float scale is a rounded quotient, which can put the limit an ulp or two below the amax that it came from.
    const double slack = geometry.scale_kind == ScaleKind::e8m0 ? 1 : 1 + 0x1p-21;
    std::uint8_t max_codes[capacity];
    for (std::size_t i = 0; i < capacity; ++i) append_code(max_codes, 1, i, geometry.bits, max_code);
    TileBuffers buffers;
    alignas(cache_line) double exact[capacity];
    alignas(cache_line) double decoded[capacity];
    alignas(cache_line) double limits[capacity];

    for (TileWalk walk(tiling, share); walk.advance();) {
      const Tile tile(walk.tile(), geometry);
      const Region& next = walk.ahead();
      const auto decode = [&](const std::uint8_t* codes, double* values) {
        const Values flat = detail::output_values(mxq::view(values, tile.rows, tile.cols), isa);
        ValueSink(flat, decoder, ValueSink::Caching::keep, isa)
            .write(Tile({0, 0, tile.rows, tile.cols}, geometry), codes, buffers,
                   {values_lookahead(original, next), codes_lookahead(quantized, geometry, next)});
      };
      move_scales(Direction::load, quantized.scales, geometry, tile, buffers.scale_bytes());
      decode(read_codes(quantized, geometry, tile, buffers.codes), decoded);
      decode(max_codes, limits);
      original.convert(original.grid.part(tile), detail::grid_of(exact, tile.rows, tile.cols, tile.cols));
      const std::size_t count = round_up(tile.rows * tile.cols, kernel_step);
      for (std::size_t i = tile.rows * tile.cols; i < count; ++i) exact[i] = decoded[i] = limits[i] = 0;
      MXQ_KERNEL(isa, sum_errors)(exact, decoded, limits, slack, count, sums);
    }
  }

  /// The partial sums are cut by the shape alone, so that the result does not depend on the threads.
  [[nodiscard]] ErrorStats run(const Context& context) const {
    ErrorStats total{.count = original.grid.rows * original.grid.cols};
    if (total.count == 0) return total;
    const Tiling tiling(original.grid, decoder.geometry, Blocks::separable, capacity);
    const std::size_t units_per_part = larger<std::size_t>(ceil_div(tiling.units(), max_tasks), 16);
    const std::size_t parts = ceil_div(tiling.units(), units_per_part);
    ErrorSums sums[max_tasks] = {};
    run_shares(context, smaller(tiling.tasks(context), parts), parts, [&](Share share) {
      for (std::size_t part = share.first; part < share.last; ++part) {
        add_share(tiling, {0, part * units_per_part, smaller((part + 1) * units_per_part, tiling.units())}, sums[part]);
      }
    });
    const ExactEnvironment environment;
    for (std::size_t part = 0; part < parts; ++part) {
      const ErrorSums& sum = sums[part];
      total += {0, sum.non_finite, sum.clipped, sum.flushed, sum.squares, sum.squared_error, sum.max_error};
    }
    return total;
  }
};

}  // namespace detail::inline MXQ_ABI

inline namespace MXQ_ABI {

/// Compares `quantized` with the values of the same shape that it came from. Sums are in double; their last bits may
/// differ between instruction sets, but not between thread counts.
template <class T, Quantized Q>
[[nodiscard]] ErrorStats error_stats(MatrixView<T> original, const Q& quantized, NoOptions /*options*/ = {},
                                     const Context& context = {}) {
  using namespace detail;
  using F = format_of<Q>;
  assert_input_type<T>();
  const auto in = detail::host_view(quantized);
  require_shape("error_stats", "quantized", detail::shape_of(in), detail::shape_of(original));
  detail::check_input("error_stats", "original", original, {});
  detail::check_input("error_stats", "quantized", in, {});
  check_context("error_stats", context);
  return StatsJob{{detail::grid_of(original), MXQ_KERNEL(context.isa, convert_grid<std::remove_const_t<T>, double>)},
                  detail::packed_of(in, context.isa),
                  decoder_of<F>(in.global_scale(), context.isa),
                  F::element_type::max_code,
                  context.isa}
      .run(context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
