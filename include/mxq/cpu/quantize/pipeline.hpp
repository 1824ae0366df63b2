// Takes a matrix through the stages of quantizing, tile by tile:
//
//   read, transform    choose               encode, write
//   TileReader ------> ScaleSource -------> TileSink
//                      (scale_sources.hpp)  (tile_sinks.hpp)
//
// Every stage gets the same TileStep, which gives it the tile's values and where the tile lies in the matrix.
#pragma once

#include <cstddef>

#include "../../core/context.hpp"
#include "../parallel.hpp"
#include "../tiles/operands.hpp"
#include "../tiles/tile_io.hpp"
#include "../tiles/tiling.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// A tile's values or codes, in rows of Tile::pitch elements. If `is_flat`, the rows form one contiguous array of
/// Tile::count() elements.
template <class T>
struct TileRows {
  T* data;
  std::ptrdiff_t stride;  ///< In bytes.
  bool is_flat;

  [[nodiscard]] T* row(std::size_t index) const noexcept { return data + as_signed(index) * stride; }
};

struct TileValues : TileRows<const std::uint8_t> {
  /// Only for the stages that make Encoder::needs_floats() true.
  [[nodiscard]] const float* floats(std::size_t index) const noexcept {
    return reinterpret_cast<const float*>(row(index));
  }
};

/// Reads tiles, as the type of values that `kernels` take. It caches the last tile, since more than one stage may ask
/// for it.
class TileReader {
 public:
  TileReader(const Values& source, const ValueKernels& value_kernels, TileBuffers& buffers) noexcept
      : kernels(value_kernels), source_(source), buffer_(buffers.values) {}

  const TileValues& read(const Tile& tile) noexcept {
    if (values_.data == nullptr || tile.row != row_ || tile.col != col_) {
      const std::size_t size = kernels.value_size;
      const RawMatrix part = source_.raw.part(tile);
      if (tile.has_long_rows() && has_contiguous_rows(part, size) && !part.is_dense()) {
        values_ = {{part.data, part.row_stride, false}};
      } else {
        const auto* const flat = static_cast<const std::uint8_t*>(read_values(source_, tile, buffer_, size));
        values_ = {{flat, as_signed(tile.pitch * size), true}};
      }
      row_ = tile.row;
      col_ = tile.col;
    }
    return values_;
  }

  [[nodiscard]] Prefetcher prefetcher(const Region& next) const noexcept { return values_prefetcher(source_, next); }

  const ValueKernels& kernels;

 private:
  const Values& source_;
  float* buffer_;
  TileValues values_ = {};
  std::size_t row_ = 0, col_ = 0;
};

/// One tile on its way through the stages. The buffers keep their contents from one tile of a work item to the next.
struct TileStep {
  const Encoder& encoder;
  const TileIterator& tiles;
  Tile tile;
  TileReader& reader;
  TileBuffers& buffers;
  /// For the values of the next tile. Every stage that reads the tile advances it, so that memory is never idle.
  Prefetcher& ahead;

  [[nodiscard]] const TileValues& values() const noexcept { return reader.read(tile); }

  /// The global scales of `count` blocks from the tile's first on. They may lie in buffers.encode_factors.
  [[nodiscard]] BlockGlobals globals(std::size_t count) const noexcept {
    return block_globals(encoder.global_scales, tile, count, buffers.encode_factors);
  }
};

/// The stage that decides scales.
class ScaleSource {
 public:
  [[nodiscard]] virtual WorkItem work_item() const noexcept { return WorkItem::tile; }
  /// Whether choose() reads each tile once, and advances TileStep::ahead meanwhile.
  [[nodiscard]] virtual bool reads_tile() const noexcept { return false; }
  /// Writes the scales of every row of the tile to step.buffers.scales.
  virtual void choose(const TileStep& step) const noexcept = 0;

 protected:
  ~ScaleSource() = default;
};

/// The stages that use a tile's scales: they encode its values, write a result, or both.
class TileSink {
 public:
  virtual void take(const TileStep& step) const noexcept = 0;
  /// The most values that a tile may have.
  [[nodiscard]] virtual std::size_t capacity() const noexcept { return max_tile_values; }

 protected:
  ~TileSink() = default;
};

/// A matrix and the stages that it goes through.
struct EncodeJob {
  const Values& source;
  const Encoder& encoder;
  const ScaleSource& scales;
  const TileSink& sink;

  void run(const Context& context) const { run({0, 0, source.raw.rows, source.raw.cols}, context); }

  /// `rows` starts a row of blocks, and has all columns.
  MXQ_NOINLINE void run(const Region& rows, const Context& context) const {
    if (source.raw.empty()) return;
    Tiling tiling = tiling_of(source.raw.part(rows));
    tiling.move_to(rows.row, 0);
    tiling.share(context, [&](ThreadRange range) {
      TileBuffers buffers;
      run_tiles(tiling, range, buffers);
    });
  }

  /// Does one region of whole blocks on the calling thread, which must be in an ExactEnvironment.
  void run_region(const Region& region, TileBuffers& buffers) const noexcept {
    Tiling tiling = tiling_of(source.raw.part(region));
    tiling.move_to(region.row, region.col);
    run_tiles(tiling, {0, 0, tiling.work_items()}, buffers);
  }

 private:
  [[nodiscard]] const ValueKernels& value_kernels() const noexcept {
    const bool keeps_type = source.halves != nullptr && source.raw.is_row_contiguous() && !encoder.needs_floats();
    return keeps_type ? *source.halves : encoder.kernels.floats;
  }

  [[nodiscard]] Tiling tiling_of(const RawMatrix& values) const noexcept {
    return {values, encoder.geometry, scales.work_item(),
            smaller(sink.capacity(), tile_capacity * sizeof(float) / value_kernels().value_size)};
  }

  MXQ_NOINLINE void run_tiles(const Tiling& tiling, const ThreadRange& range, TileBuffers& buffers) const noexcept {
    TileReader reader(source, value_kernels(), buffers);
    const bool reads_twice = scales.reads_tile();
    for (TileIterator tiles(tiling, range); tiles.advance();) {
      const Region& next = tiles.prefetch_region();
      const std::size_t count = next.rows * next.cols;
      Prefetcher ahead =
          Prefetcher::of(source.raw.part(next), count + (reads_twice ? count / maxima_speedup : 0), Cache::first);
      const TileStep step{encoder, tiles, Tile(tiles.tile(), encoder.geometry), reader, buffers, ahead};
      scales.choose(step);
      sink.take(step);
    }
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
