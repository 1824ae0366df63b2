// Wrappers of Hopper's PTX instructions: shared memory, TMA, mbarriers and clusters. An address of type std::uint32_t
// is in shared memory.
#pragma once

#include <cuda.h>  // For its types only: nothing links to the driver.

#include <cstdint>

#include "../../common/codes.cuh"
#include "../warpgroup_epilogue.cuh"

namespace mxq::detail::inline MXQ_ABI::gpu::hopper {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

// These loads and stores are volatile, so the compiler keeps them in source order.

template <int Count>
__device__ __forceinline__ Words<Count> load_shared(std::uint32_t address) {
  Words<Count> words;
  std::uint32_t* const to = words.at;
  if constexpr (Count == 1) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(to[0]) : "r"(address));
  } else if constexpr (Count == 2) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "r"(address));
  } else {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  }
  return words;
}

/// Loads an unsigned integer of 16 bits.
__device__ __forceinline__ std::uint32_t load_shared_half(std::uint32_t address) {
  std::uint32_t bits;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(bits) : "r"(address));
  return bits;
}

/// ldmatrix. Lane 8 i + g gives the address of 16 bytes. Lane 4 g + t gets their word t as its word i.
__device__ __forceinline__ Words<4> load_matrices(std::uint32_t address) {
  Words<4> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(address));
  return words;
}

template <int Count>
__device__ __forceinline__ void store_shared(std::uint32_t address, Words<Count> words) {
  const std::uint32_t* const from = words.at;
  if constexpr (Count == 1) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(from[0]) : "memory");
  } else if constexpr (Count == 2) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(from[0]), "r"(from[1]) : "memory");
  } else {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(from[0]), "r"(from[1]), "r"(from[2]),
                 "r"(from[3])
                 : "memory");
  }
}

/// Copies 2, 4 or 16 bytes. `from` is read even if the copy is not `wanted`, which saves a branch.
template <unsigned Bytes>
__device__ __forceinline__ void copy_to_global(bool wanted, std::uint32_t from, std::uint8_t* to) {
#define MXQ_COPY(type, values)                                                                          \
  asm volatile("{ .reg .pred p; .reg .b32 a, b, c, d; setp.ne.u32 p, %0, 0; ld.shared." type " " values \
               ", [%1]; @p st.global." type " [%2], " values "; }" ::"r"(unsigned{wanted}),             \
               "r"(from), "l"(to)                                                                       \
               : "memory")
  if constexpr (Bytes == 2) MXQ_COPY("u16", "a");
  if constexpr (Bytes == 4) MXQ_COPY("b32", "a");
  if constexpr (Bytes == 16) MXQ_COPY("v4.b32", "{a, b, c, d}");
#undef MXQ_COPY
}

/// Orders this thread's writes to shared memory before later TMA copies from or to the same place.
__device__ __forceinline__ void fence_before_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Starts to copy the first `bytes` bytes of an aligned 4-byte word, and zero-fills the rest of the word.
__device__ __forceinline__ void cp_async_word(std::uint32_t to, const std::uint8_t* from, int bytes) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

/// Starts to copy 8 or 16 aligned bytes.
template <int Bytes>
__device__ __forceinline__ void cp_async_vector(std::uint32_t to, const std::uint8_t* from) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(Bytes) : "memory");
}

/// An mbarrier. A phase completes when all threads have arrived and all expected bytes have been copied.
struct Mbarrier {
  std::uint32_t address;

  __device__ void initialize(unsigned arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  /// Arrives once for the whole warp, through one elected lane.
  __device__ void arrive_once() const {
    asm volatile(
        "{ .reg .pred one; elect.sync _|one, 0xFFFFFFFF; @one mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address)
        : "memory");
  }

  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  __device__ void arrive_expecting(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  /// Waits until the latest phase of this parity has completed. A new barrier is in phase 0, so waiting for parity 1
  /// returns at once.
  __device__ void wait(unsigned parity) const {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }"
        :
        : "r"(address), "r"(parity)
        : "memory");
  }
};

/// The coordinate at which a box starts in a three-dimensional tensor map.
struct TmaCoord {
  unsigned col, row, plane;
};

/// Starts a TMA copy of one box. Elements outside the tensor arrive as zeros, and count toward the expected bytes.
__device__ __forceinline__ void tma_load(std::uint32_t to, const CUtensorMap& map, TmaCoord coord, Mbarrier arrival) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
      :
      : "r"(to), "l"(&map), "r"(coord.col), "r"(coord.row), "r"(coord.plane), "r"(arrival.address)
      : "memory");
}

/// Starts a TMA copy of one box to global memory. Elements outside the tensor are dropped.
__device__ __forceinline__ void tma_store(std::uint32_t from, const CUtensorMap& map, TmaCoord coord) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               :
               : "l"(&map), "r"(coord.col), "r"(coord.row), "r"(coord.plane), "r"(from)
               : "memory");
}

/// Waits until this thread's tma_store() calls have read their shared memory.
__device__ __forceinline__ void tma_store_wait() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Like prefetch_l2(), these two may come before pdl_wait().

__device__ __forceinline__ void tma_prefetch(const CUtensorMap& map, TmaCoord coord) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(coord.col),
               "r"(coord.row), "r"(coord.plane));
}

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

/// A barrier for some of the warps of a CTA. __syncthreads() uses id 0.
struct NamedBarrier {
  unsigned id, threads;

  __device__ void sync() const { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

  /// Synchronizes, and returns whether `condition` holds in every thread.
  [[nodiscard]] __device__ bool all(bool condition) const {
    unsigned holds = condition;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.and.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
                 : "+r"(holds)
                 : "r"(id), "r"(threads)
                 : "memory");
    return holds != 0;
  }
};

/// Waits for all threads of the cluster that have not exited.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// send_to_rank() stores four floats to the shared memory of CTA `rank` of the cluster. Every warp that sends then calls
// wait_for_ranks(), with its share of the bytes that its own CTA receives.
#if CUDART_VERSION >= 12010
__device__ __forceinline__ void send_to_rank(std::uint32_t address, const float* values, Mbarrier arrival,
                                             unsigned rank) {
  asm volatile(
      "{ .reg .u32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2; "
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [barrier]; }"
      :
      : "r"(address), "r"(arrival.address), "r"(rank), "r"(bits_of(values[0])), "r"(bits_of(values[1])),
        "r"(bits_of(values[2])), "r"(bits_of(values[3]))
      : "memory");
}

__device__ __forceinline__ void wait_for_ranks(Mbarrier arrival, unsigned bytes) {
  if (threadIdx.x % warp_size == 0) arrival.arrive_expecting(bytes);
  arrival.wait(0);
}
#else  // CUDA 12.0 has no st.async, so the whole cluster waits.
__device__ __forceinline__ void send_to_rank(std::uint32_t address, const float* values, Mbarrier /*arrival*/,
                                             unsigned rank) {
  asm volatile(
      "{ .reg .u32 to; mapa.shared::cluster.u32 to, %0, %1; st.shared::cluster.v4.f32 [to], {%2, %3, %4, %5}; }"
      :
      : "r"(address), "r"(rank), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
      : "memory");
}

__device__ __forceinline__ void wait_for_ranks(Mbarrier /*arrival*/, unsigned /*bytes*/) {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
#endif

// setmaxnreg: a warpgroup releases registers to its CTA's pool, or takes registers from it.

template <int Count>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace mxq::detail::inline MXQ_ABI::gpu::hopper
