// The tiles in which a column-major matrix of values is quantized and dequantized, without transposing its values.
//
// Blocks lie along the rows, so in such a matrix they lie across the order of memory. A vector of adjacent values then
// has one row in each lane: the maxima need no shuffles, and each lane has its own factor. Only the codes, which are a
// quarter of the bytes or less, are transposed.
//
//             band    band                         A tile is tall, so that memory is read in long pieces. It is
//           +-------+-------+-- --+                encoded one band at a time, and a band is one block wide. The
//    memory | | | | | | | | |     |  512 rows      tile's codes collect in a ColumnCodes, so that each row of the
//     order | | | | | | | | |     |                quantized matrix is then written in whole cache lines.
//           v v v v v v v v v     |
//           +-------+-------+-- --+
//                 128 columns
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../tiles/scale_io.hpp"
#include "../tiles/tile_io.hpp"

namespace mxq::detail::inline MXQ_ABI {

inline constexpr Shape2D column_tile{column_tile_rows, column_tile_cols};

/// Whether the column tiles serve for these values. With few rows, most lanes would be padding.
inline bool suits_column_tiles(const RawMatrix& values) noexcept {
  return values.is_column_major() && values.rows >= kernel_step && !values.empty();
}

/// The columns of a band. A block of whole_axis has the same scales in every band.
inline std::size_t band_cols(const Geometry& geometry) noexcept {
  return geometry.has_short_blocks() ? geometry.short_block : 32;
}

/// The codes of one tile, in the words that ColumnBand describes.
class ColumnCodes {
 public:
  /// The word of the tile's row `row` that starts at column `col`.
  [[nodiscard]] std::uint32_t* words(std::size_t row, std::size_t col) noexcept {
    return words_ + col / 4 * column_word_pitch + row;
  }

  /// Writes the codes to the tile's place in `stored`. With `non_temporal`, each row of a tile starts on a cache line.
  MXQ_NOINLINE void store(const Region& tile, const PackedMemory& stored, const Geometry& geometry,
                          const ColumnEncodeKernels& kernels, bool non_temporal) noexcept {
    const std::size_t used = ceil_div(tile.cols, 4) * column_word_pitch;
    std::memset(words_ + used, 0, sizeof(words_) - used * sizeof(words_[0]));
    const RawMatrix all = codes_part(stored.elements, geometry, tile);
    for (std::size_t top = 0; top < tile.rows; top += max_lanes) {
      const RawMatrix part = all.part({top, 0, smaller(max_lanes, tile.rows - top), all.cols});
      if (!non_temporal && is_whole(part, geometry)) {
        kernels.pack(words_ + top, part.data, part.row_stride);
        continue;
      }
      kernels.pack(words_ + top, rows_, column_tile_cols);
      (non_temporal && part.cols % cache_line == 0 ? kernels.stream_rows : stored.copy_bytes)(buffer_for(part), part);
    }
  }

  /// The inverse of store. The codes past the tile's last row and column are unspecified.
  MXQ_NOINLINE void load(const Region& tile, const PackedMemory& stored, const Geometry& geometry,
                         const ColumnDecodeKernels& kernels) noexcept {
    const RawMatrix all = codes_part(stored.elements, geometry, tile);
    for (std::size_t top = 0; top < tile.rows; top += max_lanes) {
      RawMatrix part = all.part({top, 0, smaller(max_lanes, tile.rows - top), all.cols});
      if (!is_whole(part, geometry)) {
        stored.copy_bytes(part, buffer_for(part));
        part = buffer_for(part);
      }
      kernels.unpack(words_ + top, part.data, part.row_stride);
    }
  }

 private:
  static bool is_whole(const RawMatrix& rows, const Geometry& geometry) noexcept {
    return rows.rows == max_lanes && rows.cols == geometry.bytes(column_tile_cols) && rows.is_row_contiguous();
  }
  [[nodiscard]] RawMatrix buffer_for(const RawMatrix& rows) noexcept {
    return detail::raw_matrix_of(rows_, rows.rows, rows.cols, column_tile_cols);
  }

  alignas(cache_line) std::uint32_t words_[column_tile_cols / 4 * column_word_pitch];
  alignas(cache_line) std::uint8_t rows_[max_lanes * column_tile_cols] = {};
};

/// The scales of one tile of up to `rows` rows, block after block. Each block has a scale for every row.
class ColumnScales {
 public:
  ColumnScales(const PackedMemory& stored, const Geometry& geometry, std::size_t rows) noexcept
      : stored_(stored), geometry_(geometry), pitch_(rows * stored.scales.raw.element_size) {}

  [[nodiscard]] std::uint8_t* of_block(std::size_t block) noexcept { return by_block_ + block * pitch_; }

  /// `scratch` holds tile_capacity floats.
  MXQ_NOINLINE void move(Direction direction, const Tile& tile, float* scratch) noexcept {
    auto* const by_row = reinterpret_cast<std::uint8_t*>(scratch);
    const RawMatrix& scales = stored_.scales.raw;
    const std::size_t size = scales.element_size;
    if (size == 1 && geometry_.block_rows == 1 && !stored_.scales.is_swizzled) {
      // The copy kernel is fast only for a transpose of 16 x 32 bytes or more, so the few blocks are padded.
      const std::size_t blocks = sizeof(by_block_) / pitch_;
      const RawMatrix padded = detail::raw_matrix_of(by_row, tile.rows, blocks, blocks);
      const RawMatrix local = padded.part({0, 0, tile.rows, tile.blocks_per_row});
      const RawMatrix transposed = detail::raw_matrix_of(by_block_, blocks, tile.rows, pitch_).transposed();
      const RawMatrix part = scales.part({tile.row, tile.col / geometry_.block_cols, local.rows, local.cols});
      if (direction == Direction::store) {
        stored_.copy_bytes(transposed, padded);
        return stored_.copy_bytes(local, part);
      }
      std::memset(by_row, 0, tile.rows * blocks);
      stored_.copy_bytes(part, local);
      return stored_.copy_bytes(padded, transposed);
    }
    if (direction == Direction::load) move_scales(direction, stored_.scales, geometry_, tile, by_row);
    for (std::size_t block = 0; block < tile.blocks_per_row; ++block) {
      const RawMatrix column{by_row + block * size, 1, tile.rows, 0, as_signed(tile.blocks_per_row * size), size};
      move_scale_row(direction, {column, false}, 0, 0, tile.rows, of_block(block));
    }
    if (direction == Direction::store) move_scales(direction, stored_.scales, geometry_, tile, by_row);
  }

 private:
  const PackedMemory& stored_;
  const Geometry& geometry_;
  std::size_t pitch_;
  /// has_column_path limits the scales to a bit for each value.
  alignas(cache_line) std::uint8_t by_block_[column_tile_rows * column_tile_cols / 8] = {};
};

/// One band of a tile, and the band after it.
struct Band {
  RawMatrix values;
  Region in_tile;
  std::uintptr_t next;

  /// The band that starts at column `col` of `tile`. After the tile's last band comes `next_tile`.
  Band(const RawMatrix& matrix, const Region& tile, std::size_t col, const Region& next_tile,
       const Geometry& geometry) noexcept
      : values(matrix.part({tile.row, tile.col + col, tile.rows, smaller(band_cols(geometry), tile.cols - col)})),
        in_tile{0, col, values.rows, values.cols},
        next(reinterpret_cast<std::uintptr_t>(
            col + values.cols < tile.cols ? values.at(0, values.cols) : matrix.at(next_tile.row, next_tile.col))) {}

  /// Calls visit(part, arguments, in_place) for parts that together cover the band. Floats are used in place from row
  /// `first_row` on, as far as they fill the kernels' steps. The arguments of the other parts point into `buffer`,
  /// which holds tile_capacity floats.
  template <class Visit>
  void visit_parts(std::size_t first_row, const float* factors, ColumnCodes& codes, float* buffer,
                   const Visit& visit) const noexcept {
    const bool has_floats = has_contiguous_float_rows(values.transposed()) && first_row < values.rows;
    const Region whole =
        has_floats ? Region{first_row, 0, (values.rows - first_row) / max_lanes * max_lanes, values.cols / 4 * 4}
                   : Region{};
    const Region regions[] = {{0, 0, whole.row, whole.cols},
                              whole,
                              {whole.row + whole.rows, 0, values.rows - whole.row - whole.rows, whole.cols},
                              {0, whole.cols, values.rows, values.cols - whole.cols}};
    for (const Region& region : regions) {
      if (region.rows == 0) continue;
      const bool in_place = &region == regions + 1;
      const std::size_t rows = round_up(region.rows, max_lanes);
      const std::size_t width = in_place ? region.cols : tile_capacity / rows / 4 * 4;
      for (std::size_t col = region.col; col < region.col + region.cols; col += width) {
        const RawMatrix part =
            values.part({region.row, col, region.rows, smaller(width, region.col + region.cols - col)});
        const ColumnBand arguments{in_place ? part.data : reinterpret_cast<std::uint8_t*>(buffer),
                                   in_place ? part.col_stride : as_signed(rows * sizeof(float)),
                                   rows,
                                   round_up(part.cols, 4),
                                   factors + region.row,
                                   codes.words(region.row, in_tile.col + col),
                                   next + static_cast<std::uintptr_t>(part.data - values.data),
                                   values.col_stride,
                                   values.element_size};
        visit(part, arguments, in_place);
      }
    }
  }
};

/// The floats of `arguments` that correspond to `part`.
inline RawMatrix floats_for(const RawMatrix& part, const ColumnBand& arguments) noexcept {
  return {arguments.values, part.rows, part.cols, sizeof(float), arguments.stride, sizeof(float)};
}

}  // namespace mxq::detail::inline MXQ_ABI
