// Converts between ggml's MXFP4 and NVFP4 blocks and mxq's layout. Only nibbles move: no code or scale changes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "../core/quantized_view.hpp"
#include "../core/validate.hpp"
#include "../format/format.hpp"

namespace mxq::io {
namespace detail {

/// A ggml block holds `scales` scale bytes, then as many groups. Byte j of a group of n codes is
/// code[j] | code[j + n / 2] << 4.
template <class F>
struct GgmlBlock {
  static_assert(std::is_same_v<F, MXFP4> || std::is_same_v<F, NVFP4> || std::is_same_v<F, NVFP4_E4M3>,
                "mxq: ggml has blocks for MXFP4 and NVFP4 only");
  static constexpr std::size_t scales = std::is_same_v<F, MXFP4> ? 1 : 4;
  static constexpr std::size_t group_bytes = F::block_cols / 2;
  static constexpr std::size_t values = scales * F::block_cols;
  static constexpr std::size_t bytes = scales * (1 + group_bytes);
};

/// Calls visit(row, group, scale, codes) with each group's place in `blocks`.
template <class F, class Byte, class Visit>
void for_each_ggml_group(Byte* blocks, std::size_t rows, std::size_t cols, Visit visit) {
  using Block = GgmlBlock<F>;
  for (std::size_t row = 0; cols != 0 && row < rows; ++row) {
    for (std::size_t block = 0; block < cols / Block::values; ++block, blocks += Block::bytes) {
      for (std::size_t group = 0; group < Block::scales; ++group) {
        visit(row, block * Block::scales + group, blocks[group], blocks + Block::scales + group * Block::group_bytes);
      }
    }
  }
}

inline void require_unit_global_scale(const char* call, float global_scale) {
  mxq::detail::require(mxq::detail::bits_of(global_scale) == mxq::detail::bits_of(1.0F), call, ": the global scale is ",
                       global_scale, ", expected 1, since ggml's blocks have none");
}

}  // namespace detail

/// The bytes of a [rows, cols] matrix as ggml blocks. Throws std::invalid_argument unless `cols` is a multiple of
/// ggml's block length: 32 for MXFP4, 64 for NVFP4.
template <Format F>
[[nodiscard]] constexpr std::size_t ggml_size(std::size_t rows, std::size_t cols) {
  using Block = detail::GgmlBlock<std::remove_const_t<F>>;
  mxq::detail::require(cols % Block::values == 0, "ggml_size: cols is ", cols, ", expected a multiple of ",
                       Block::values);
  return mxq::detail::checked_area("ggml_size", rows, cols) / Block::values * Block::bytes;
}

/// Fills `destination` from ggml_size<F>(rows, cols) bytes of blocks. NVFP4's global scale becomes 1.
template <Quantized Q>
void from_ggml(std::span<const std::uint8_t> blocks, Q&& destination) {
  using F = format_of<Q>;
  const QuantizedView<F> out = mxq::detail::host_view(destination);
  mxq::detail::require_size("from_ggml", "blocks", blocks.size(), io::ggml_size<F>(out.rows(), out.cols()));
  const auto in = mxq::view(blocks.data(), 1, blocks.size());
  for (const auto part : {out.elements(), out.scales()}) {
    const mxq::detail::Argument output{"the destination", mxq::detail::raw_matrix_of(part)};
    mxq::detail::require_writable("from_ggml", output);
    mxq::detail::check_input("from_ggml", "blocks", mxq::detail::footprint_of(in), output);
  }
  if (out.global_scale_data() != nullptr && (out.sharing() == Sharing::nothing || out.global_scale() == 0)) {
    *out.global_scale_data() = 1.0F;
  }
  detail::require_unit_global_scale("from_ggml", out.global_scale());

  constexpr std::size_t width = detail::GgmlBlock<F>::group_bytes;
  detail::for_each_ggml_group<F>(
      blocks.data(), out.rows(), out.cols(),
      [elements = out.elements(), scales = out.scales()](std::size_t row, std::size_t group, std::uint8_t scale,
                                                         const std::uint8_t* codes) {
        scales(row, group) = scale;
        for (std::size_t pair = 0; pair < width / 2; ++pair) {
          const unsigned even = codes[2 * pair];
          const unsigned odd = codes[2 * pair + 1];
          elements(row, group * width + pair) = static_cast<std::uint8_t>((even & 15) | odd << 4);
          elements(row, group * width + width / 2 + pair) = static_cast<std::uint8_t>(even >> 4 | (odd & 0xF0));
        }
      });
}

/// Writes `source` as ggml_size<F>(rows, cols) bytes of blocks. NVFP4's global scale must be 1: to keep another
/// apart from the blocks, pass a view of the same elements and scales with a global scale of 1.
template <Quantized Q>
void to_ggml(const Q& source, std::span<std::uint8_t> blocks) {
  using F = format_of<Q>;
  const auto in = mxq::detail::host_view(source);
  mxq::detail::require_size("to_ggml", "blocks", blocks.size(), io::ggml_size<F>(in.rows(), in.cols()));
  mxq::detail::check_input("to_ggml", "the source", mxq::detail::footprint_of(in),
                           {"blocks", mxq::detail::raw_matrix_of(mxq::view(blocks.data(), 1, blocks.size()))});
  detail::require_unit_global_scale("to_ggml", in.global_scale());

  constexpr std::size_t width = detail::GgmlBlock<F>::group_bytes;
  detail::for_each_ggml_group<F>(blocks.data(), in.rows(), in.cols(),
                                 [elements = in.elements(), scales = in.scales()](
                                     std::size_t row, std::size_t group, std::uint8_t& scale, std::uint8_t* codes) {
                                   scale = scales(row, group);
                                   for (std::size_t pair = 0; pair < width / 2; ++pair) {
                                     const unsigned early = elements(row, group * width + pair);
                                     const unsigned late = elements(row, group * width + width / 2 + pair);
                                     codes[2 * pair] = static_cast<std::uint8_t>((early & 15) | late << 4);
                                     codes[2 * pair + 1] = static_cast<std::uint8_t>(early >> 4 | (late & 0xF0));
                                   }
                                 });
}

}  // namespace mxq::io
