// The block Hadamard transform, tile by tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../context.hpp"
#include "../arguments/rotation.hpp"
#include "operands.hpp"
#include "parallel.hpp"
#include "tile_io.hpp"
#include "tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline RotationTable table_of(const Rotation& rotation) noexcept {
  RotationTable table{};
  for (std::size_t i = 0; i < rotation.size; ++i) {
    const std::uint32_t sign = rotation.is_negative(i) ? sign_bit : 0;
    table.flips[i] = rotation.sense == Sense::forward ? sign : 0;
    table.gains[i] = float_of(bits_of(rotation.gain<float>()) | (sign ^ table.flips[i]));
  }
  return table;
}

/// Takes tiles from the source to the destination.
class RotationJob {
 public:
  RotationJob(const Values& source, const Values& destination, const Rotation& rotation,
              const RotationKernels& kernels) noexcept
      : table_(table_of(rotation)),
        source_(source),
        destination_(destination),
        geometry_{8, 1, rotation.size, 1, rotation.size},
        rotate_(kernels.for_size(rotation.size)),
        stream_bytes_(kernels.stream_bytes) {}

  void run(const Context& context) const {
    if (source_.grid.empty()) return;
    const Tiling tiling(source_.grid.is_column_major() ? source_.grid : destination_.grid, geometry_, Unit::tile);
    run_shares(context, tiling.tasks(context), tiling.units(), [&](Share share) {
      alignas(cache_line) float buffer[tile_capacity];
      for (TileWalk walk(tiling, share); walk.advance();) take(Tile(walk.tile(), geometry_), walk.ahead(), buffer);
    });
  }

 private:
  void take(const Tile& tile, const Region& next, float* buffer) const noexcept {
    const Grid& output = destination_.grid;
    const Grid part = output.part(tile);
    float* const flat = flat_floats(part, tile);
    const bool is_in_place = source_.grid.data == output.data;
    const bool streams =
        flat != nullptr && !is_in_place && output.rows * output.cols * output.item >= streaming_threshold;
    NextTile ahead{values_lookahead(source_, next),
                   is_in_place || streams ? no_lookahead : values_lookahead(destination_, next)};
    const float* const values = read_values(source_, tile, buffer);
    if (streams) return stream(values, tile.count(), buffer, part.data, ahead);
    rotate_(values, tile.count(), table_, flat != nullptr ? flat : buffer, ahead);
    if (flat == nullptr) destination_.convert(detail::grid_of(buffer, tile.rows, tile.cols, tile.pitch), part);
  }

  /// In short pieces, so that the stores overlap with the reading of the next tile. Each ends on a cache line.
  void stream(const float* values, std::size_t count, float* buffer, std::uint8_t* output,
              NextTile& ahead) const noexcept {
    constexpr std::size_t piece = max_rotation;
    const std::size_t into_line = reinterpret_cast<std::uintptr_t>(output) % cache_line;
    std::size_t stored = 0;
    for (std::size_t first = 0; first < count; first += piece) {
      const std::size_t end = smaller(first + piece, count);
      rotate_(values + first, end - first, table_, buffer + first, ahead);
      const std::size_t ready = end * sizeof(float) - (end == count ? 0 : into_line);
      stream_bytes_(output + stored, reinterpret_cast<const std::uint8_t*>(buffer) + stored, ready - stored);
      stored = ready;
    }
  }

  RotationTable table_;
  Values source_, destination_;
  Geometry geometry_;
  RotationKernels::Kernel rotate_;
  StreamKernel stream_bytes_;
};

}  // namespace mxq::detail::inline MXQ_ABI
