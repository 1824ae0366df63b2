// Wrappers of the wgmma instructions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../../format/element.hpp"
#include "../../../format/half.hpp"
#include "../../common/codes.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

/// Returns the wgmma matrix descriptor for one MMA K step of the tokens, which starts `offset` bytes after `address`.
/// The tokens lie in 128-byte rows, which TMA has swizzled in groups of eight.
__device__ __forceinline__ std::uint64_t activation_descriptor(std::uint32_t address, unsigned offset) {
  constexpr std::uint64_t swizzle_128 = std::uint64_t{1} << 62;
  constexpr std::uint64_t group_pitch = std::uint64_t{8 * 128 / 16} << 32;
  const std::uint32_t start = address / 16 % (1U << 14);  // The higher bits are the rank in a cluster.
  return swizzle_128 | group_pitch | (start + offset / 16);
}

/// Must come between writing registers and the wgmma instructions that read them.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Commits the wgmma instructions since the last commit as one group.
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Running` committed groups are still in flight.
template <int Running>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory");
}

/// Keeps the compiler from moving a use of the accumulators across this point. It does not know that wgmma is
/// asynchronous.
template <int Count>
__device__ __forceinline__ void fence_accumulators(float (&acc)[Count]) {
#pragma unroll
  for (float& sum : acc) asm volatile("" : "+f"(sum)::"memory");
}

// The wgmma instruction lists every accumulator register, so macros generate the operand lists.
#define MXQ_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define MXQ_NAMES_16 MXQ_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MXQ_NAMES_32 MXQ_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MXQ_TEN(n) \
  ", %" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9"
#define MXQ_NAMES_64 \
  MXQ_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39" MXQ_TEN(4) MXQ_TEN(5) ", %60, %61, %62, %63"
#define MXQ_NAMES_96 \
  MXQ_NAMES_64 ", %64, %65, %66, %67, %68, %69" MXQ_TEN(7) MXQ_TEN(8) ", %90, %91, %92, %93, %94, %95"
#define MXQ_NAMES_128 \
  MXQ_NAMES_96 ", %96, %97, %98, %99" MXQ_TEN(10) MXQ_TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"
#define MXQ_ACC_4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define MXQ_ACC_8(i) MXQ_ACC_4(i), MXQ_ACC_4((i) + 4)
#define MXQ_ACC_16(i) MXQ_ACC_8(i), MXQ_ACC_8((i) + 8)
#define MXQ_ACC_32(i) MXQ_ACC_16(i), MXQ_ACC_16((i) + 16)
#define MXQ_ACC_64(i) MXQ_ACC_32(i), MXQ_ACC_32((i) + 32)
#define MXQ_ACC_96(i) MXQ_ACC_64(i), MXQ_ACC_32((i) + 64)
#define MXQ_ACC_128(i) MXQ_ACC_64(i), MXQ_ACC_64((i) + 64)
#define MXQ_WGMMA(tile_m, count, k_and_types, inputs, adds_name, flags)                                       \
  asm volatile("{ .reg .pred adds; setp.ne.u32 adds, " adds_name                                              \
               ", 0; wgmma.mma_async.sync.aligned.m64n" #tile_m k_and_types " {" MXQ_NAMES_##count            \
               "}, " inputs ", adds, " flags "; }"                                                            \
               : MXQ_ACC_##count(0)                                                                           \
               : "r"(weights.at[0]), "r"(weights.at[1]), "r"(weights.at[2]), "r"(weights.at[3]), "l"(tokens), \
                 "r"(unsigned{adds}))
#define MXQ_DEFINE_WGMMA(tile_m, count, inputs, adds_name)                                                       \
  template <class W>                                                                                             \
  __device__ __forceinline__ void wgmma_async(float(&acc)[count], const Words<4>& weights, std::uint64_t tokens, \
                                              bool adds = true) {                                                \
    if constexpr (std::is_same_v<W, BFloat16>) {                                                                 \
      MXQ_WGMMA(tile_m, count, "k16.f32.bf16.bf16", inputs, adds_name, "1, 1, 0");                               \
    } else if constexpr (std::is_same_v<W, Float16>) {                                                           \
      MXQ_WGMMA(tile_m, count, "k16.f32.f16.f16", inputs, adds_name, "1, 1, 0");                                 \
    } else if constexpr (std::is_same_v<W, E4M3>) {                                                              \
      MXQ_WGMMA(tile_m, count, "k32.f32.e4m3.e4m3", inputs, adds_name, "1, 1");                                  \
    } else {                                                                                                     \
      MXQ_WGMMA(tile_m, count, "k32.f32.e5m2.e4m3", inputs, adds_name, "1, 1");                                  \
    }                                                                                                            \
  }

// wgmma_async<W> starts acc[64, tile_m] = weights[64, k] * transpose(tokens[tile_m, k]), plus acc if it `adds`. W is
// the type of the weights. For half and bfloat16, the tokens have the same type and k is 16; see decode.cuh. For E4M3
// and E5M2, the tokens are E4M3 and k is 32; see fold.cuh.
MXQ_DEFINE_WGMMA(16, 8, "{%8, %9, %10, %11}, %12", "%13")
MXQ_DEFINE_WGMMA(32, 16, "{%16, %17, %18, %19}, %20", "%21")
MXQ_DEFINE_WGMMA(64, 32, "{%32, %33, %34, %35}, %36", "%37")
MXQ_DEFINE_WGMMA(128, 64, "{%64, %65, %66, %67}, %68", "%69")
MXQ_DEFINE_WGMMA(192, 96, "{%96, %97, %98, %99}, %100", "%101")
MXQ_DEFINE_WGMMA(256, 128, "{%128, %129, %130, %131}, %132", "%133")

#undef MXQ_DEFINE_WGMMA
#undef MXQ_WGMMA
#undef MXQ_ACC_128
#undef MXQ_ACC_96
#undef MXQ_ACC_64
#undef MXQ_ACC_32
#undef MXQ_ACC_16
#undef MXQ_ACC_8
#undef MXQ_ACC_4
#undef MXQ_NAMES_128
#undef MXQ_NAMES_96
#undef MXQ_NAMES_64
#undef MXQ_TEN
#undef MXQ_NAMES_32
#undef MXQ_NAMES_16
#undef MXQ_NAMES_8

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
