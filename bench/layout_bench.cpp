// Pack, unpack and swizzle, against memcpy of the unpacked bytes.
#include <cstring>

#include <mxq/mxq.hpp>

#include "harness.hpp"

namespace mxq::bench {
namespace {

using Bytes = std::vector<std::uint8_t>;

Baseline memcpy_baseline(const Bytes& bytes) {
  return {"memcpy", [from = bytes, to = bytes]() mutable { std::memcpy(to.data(), from.data(), from.size()); }};
}

template <class E>
void compare_packing(benchmark::State& state, bool unpacks) {
  constexpr std::size_t count = 8192 * 8192;
  const Bytes codes = random_codes(count, E::bits);
  Bytes packed(packed_size<E>(count));
  Bytes unpacked(count);
  const std::function<void()> run_pack = [&] { pack<E>(codes, packed, {}, context()); };
  const std::function<void()> run_unpack = [&] { unpack<E>(packed, unpacked, {}, context()); };
  run_pack();
  compare_speed(state, {count, "Gvalues/s", unpacks ? run_unpack : run_pack, {memcpy_baseline(codes)}});
  if (!unpacks) run_unpack();
  if (unpacked != codes) fail(state, "the codes did not come back");
}

/// Packs each 16 FP6 codes into the first 12 of 16 bytes, as Blackwell's tensor cores read them from shared memory.
void compare_padded_packing(benchmark::State& state) {
  constexpr std::size_t groups = 8192 * 512;
  const Bytes codes = random_codes(16 * groups, 6);
  Bytes bytes(codes.size());
  const auto packed = view(bytes.data(), groups, 12, 16);
  compare_speed(state, {16 * groups,
                        "Gvalues/s",
                        [&] { pack<E2M3>(view(codes, groups, 16), packed, {}, context()); },
                        {memcpy_baseline(codes)}});
  Bytes unpacked(codes.size());
  unpack<E2M3>(packed, view(unpacked, groups, 16));
  if (unpacked != codes) fail(state, "the codes did not come back");
}

void compare_swizzle(benchmark::State& state, Swizzle layout, bool column_wise) {
  constexpr std::size_t rows = 4096;
  constexpr std::size_t cols = 128;
  constexpr std::size_t size = rows * cols;
  const Bytes scales = random_codes(8 * size, 8);
  Bytes tiled(scales.size());
  std::vector<ScaleMatrix> list;
  std::vector<std::span<std::uint8_t>> buffers;
  for (std::size_t first = 0; first < scales.size(); first += size) {
    list.push_back(column_wise ? view(&scales[first], cols, rows).transposed() : view(&scales[first], rows, cols));
    buffers.emplace_back(&tiled[first], size);
  }
  compare_speed(state, {8 * size,
                        "Gvalues/s",
                        [&] { swizzle_many_into(list, buffers, {layout}, context()); },
                        {memcpy_baseline(scales)}});
  for (std::size_t i = 0; i < size; ++i) {
    if (buffers[7][swizzled_offset(i / cols, i % cols, cols, layout)] != list[7](i / cols, i % cols)) {
      return fail(state, "the result differs from the formula");
    }
  }
}

}  // namespace

void add_layout_benchmarks() {
  add("pack/fp4", 15, [](benchmark::State& state) { compare_packing<E2M1>(state, false); });
  add("pack/fp6", 15, [](benchmark::State& state) { compare_packing<E2M3>(state, false); });
  add("pack/fp6_padded", 15, compare_padded_packing);
  add("unpack/fp4", 15, [](benchmark::State& state) { compare_packing<E2M1>(state, true); });
  add("unpack/fp6", 15, [](benchmark::State& state) { compare_packing<E2M3>(state, true); });
  add("swizzle/128x4", 201, [](benchmark::State& state) { compare_swizzle(state, Swizzle::tile_128x4, false); });
  add("swizzle/128x4_column_wise", 201,
      [](benchmark::State& state) { compare_swizzle(state, Swizzle::tile_128x4, true); });
  add("swizzle/cdna4", 201, [](benchmark::State& state) { compare_swizzle(state, Swizzle::cdna4, false); });
  add("swizzle/cdna4_column_wise", 201, [](benchmark::State& state) { compare_swizzle(state, Swizzle::cdna4, true); });
}

}  // namespace mxq::bench
