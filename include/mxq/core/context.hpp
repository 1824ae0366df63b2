// Which instruction set a call uses, and whose threads it runs on.
#pragma once

#include <cstddef>
#include <new>
#include <type_traits>

#include "../base/config.hpp"
#include "../base/cpu_features.hpp"

namespace mxq {

enum class Isa {
  portable,  ///< Plain C++.
  avx2,      ///< x86-64 with AVX2, FMA and F16C.
  avx512,    ///< The same with AVX-512 F, BW, DQ, VL, VBMI and VNNI: Ice Lake, Zen 4 and later.
  neon,      ///< 64-bit Arm.
  // These have a faster int8 GEMM, and otherwise the kernels of avx2 or neon.
  avx_vnni,      ///< avx2 with AVX-VNNI: Alder Lake and later.
  neon_dotprod,  ///< neon with sdot: Cortex-A55, Neoverse N1, Apple M1 and later.
  neon_i8mm,     ///< The same with smmla: Neoverse V1, Apple M2 and later.
};

/// Among those that one CPU supports, the slowest comes first.
inline constexpr Isa all_isas[] = {Isa::portable, Isa::avx2,         Isa::avx_vnni, Isa::avx512,
                                   Isa::neon,     Isa::neon_dotprod, Isa::neon_i8mm};

inline namespace MXQ_ABI {

[[nodiscard]] constexpr const char* isa_name(Isa isa) noexcept {
  switch (isa) {
    case Isa::portable: return "portable";
    case Isa::avx2: return "avx2";
    case Isa::avx512: return "avx512";
    case Isa::neon: return "neon";
    case Isa::avx_vnni: return "avx_vnni";
    case Isa::neon_dotprod: return "neon_dotprod";
    case Isa::neon_i8mm: return "neon_i8mm";
  }
  return "unknown";
}

/// Whether this build has kernels for `isa` and this CPU runs them.
[[nodiscard]] MXQ_ANY_CPU inline bool is_supported(Isa isa) noexcept {
  switch (isa) {
    case Isa::portable: return true;
    case Isa::avx2: return detail::cpu_features().avx2;
    case Isa::avx512: return detail::cpu_features().avx512;
    case Isa::neon: return MXQ_ARM == 1;
    case Isa::avx_vnni: return detail::cpu_features().avx_vnni;
    case Isa::neon_dotprod: return detail::cpu_features().dotprod;
    case Isa::neon_i8mm: return detail::cpu_features().i8mm;
  }
  return false;
}

[[nodiscard]] MXQ_ANY_CPU inline Isa best_isa() noexcept {
  Isa best = Isa::portable;
  for (const Isa isa : all_isas) best = mxq::is_supported(isa) ? isa : best;
  return best;
}

}  // namespace MXQ_ABI

/// Work for a thread pool: task(i) does piece i, on any thread, and never throws.
class Task {
 public:
  using Function = void (*)(const void* state, std::size_t index) noexcept;

  MXQ_HOST_MEMBER Task(Function function, const void* state) noexcept : function_(function), state_(state) {}
  MXQ_HOST_MEMBER void operator()(std::size_t index) const noexcept { function_(state_, index); }

 private:
  Function function_;
  const void* state_;
};

/// Holds a callable `(std::size_t count, Task task)` that runs task(0) to task(count - 1), in any order and on any
/// threads, and returns when all are done. An empty ParallelFor runs them on the calling thread, and requires that
/// Context::threads is 1.
class ParallelFor {
 public:
  MXQ_HOST_MEMBER MXQ_ANY_CPU ParallelFor() noexcept : invoke_(nullptr), storage_{} {}

  template <class Callable, class = std::enable_if_t<!std::is_same_v<Callable, ParallelFor>>>
  MXQ_HOST_MEMBER ParallelFor(Callable callable) noexcept : invoke_(&invoke<Callable>), storage_{} {
    static_assert(std::is_trivially_copy_constructible_v<Callable> && std::is_trivially_destructible_v<Callable> &&
                      sizeof(Callable) <= sizeof(storage_) && alignof(Callable) <= alignof(std::max_align_t),
                  "mxq: a parallel_for is copied as plain bytes, so capture the pool by reference");
    ::new (static_cast<void*>(storage_)) Callable(callable);
  }

  [[nodiscard]] MXQ_HOST_MEMBER bool empty() const noexcept { return invoke_ == nullptr; }

  MXQ_HOST_MEMBER void operator()(std::size_t count, Task task) const {
    if (invoke_ != nullptr) return invoke_(storage_, count, task);
    for (std::size_t index = 0; index < count; ++index) task(index);
  }

 private:
  template <class Callable>
  MXQ_HOST_MEMBER static void invoke(const void* callable, std::size_t count, Task task) {
    (*static_cast<const Callable*>(callable))(count, task);
  }

  void (*invoke_)(const void*, std::size_t, Task);
  alignas(std::max_align_t) unsigned char storage_[8 * sizeof(void*)];
};

namespace detail {

/// The most tasks that any call uses. It bounds the per-task results that an op keeps on the stack.
inline constexpr std::size_t max_tasks = 256;

/// Whether T is the option struct of some op.
template <class T, class = void>
inline constexpr bool is_options = false;

}  // namespace detail

/// Results never depend on the threads, and only GEMMs and error statistics depend on the instruction set.
struct Context {
  Isa isa = mxq::best_isa();
  /// The most tasks that a call splits its work into. Small inputs use fewer. More than 1 needs a `parallel_for`.
  std::size_t threads = 1;
  ParallelFor parallel_for = {};

  /// Exists only to give one clear error where a context is passed in place of a call's options.
  template <class Options, std::enable_if_t<detail::is_options<Options>, int> = 0>
  MXQ_HOST_MEMBER operator Options() const noexcept {
    static_assert(!detail::is_options<Options>, "mxq: the context comes after the options; write `{}, context`");
    return {};
  }
};

}  // namespace mxq
