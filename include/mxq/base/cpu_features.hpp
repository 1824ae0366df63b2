// Detects the instruction sets that this CPU and its operating system support.
#pragma once

#include <cstdint>

#include "config.hpp"

#if MXQ_ARM && defined(__linux__)
#include <sys/auxv.h>
#elif MXQ_ARM && defined(__APPLE__)
#include <sys/sysctl.h>
#elif MXQ_X86 && !MXQ_GNU_HINTS
#include <intrin.h>
#endif

namespace mxq::detail::inline MXQ_ABI {

struct CpuFeatures {
  bool avx2, avx_vnni, avx512, is_intel;
  bool dotprod, i8mm;
};

#if MXQ_X86
struct CpuidLeaf {
  std::uint32_t eax, ebx, ecx, edx;
};

#if MXQ_GNU_HINTS
MXQ_ANY_CPU inline CpuidLeaf cpuid(std::uint32_t leaf, std::uint32_t subleaf = 0) noexcept {
  CpuidLeaf out{};
  __asm__ volatile("cpuid" : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx) : "a"(leaf), "c"(subleaf));
  return out;
}

/// Which registers the operating system preserves.
MXQ_ANY_CPU inline std::uint32_t saved_registers() noexcept {
  std::uint32_t state = 0;
  __asm__ volatile("xgetbv" : "=a"(state) : "c"(0) : "edx");
  return state;
}
#else
inline CpuidLeaf cpuid(std::uint32_t leaf, std::uint32_t subleaf = 0) noexcept {
  int out[4] = {};
  __cpuidex(out, static_cast<int>(leaf), static_cast<int>(subleaf));
  return detail::bit_cast<CpuidLeaf>(out);
}

inline std::uint32_t saved_registers() noexcept { return static_cast<std::uint32_t>(_xgetbv(0)); }
#endif

MXQ_ANY_CPU inline bool has_bits(std::uint32_t word, std::uint32_t bits) noexcept { return (word & bits) == bits; }

MXQ_ANY_CPU MXQ_COLD inline CpuFeatures detect_cpu_features() noexcept {
  constexpr std::uint32_t fma_osxsave_avx_f16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
  if (cpuid(0).eax < 7 || !has_bits(cpuid(1).ecx, fma_osxsave_avx_f16c)) return {};

  const std::uint32_t saved_state = saved_registers();
  constexpr std::uint32_t ymm_state = 0x06;
  constexpr std::uint32_t zmm_state = 0xE0;

  const CpuidLeaf extended = cpuid(7);
  constexpr std::uint32_t f_dq_bw_vl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
  constexpr std::uint32_t vbmi_vnni = 1U << 1 | 1U << 11;
  const bool avx2 = has_bits(saved_state, ymm_state) && has_bits(extended.ebx, 1U << 5);
  const bool avx512 = MXQ_GNU && avx2 && has_bits(saved_state, zmm_state) && has_bits(extended.ebx, f_dq_bw_vl) &&
                      has_bits(extended.ecx, vbmi_vnni);
  constexpr std::uint32_t genu = 0x756E6547;  // The start of "GenuineIntel".
  const bool avx_vnni = avx2 && extended.eax >= 1 && has_bits(cpuid(7, 1).eax, 1U << 4);
  return {avx2, avx_vnni, avx512, cpuid(0).ebx == genu, false, false};
}
#elif MXQ_ARM
MXQ_COLD inline CpuFeatures detect_cpu_features() noexcept {
  CpuFeatures features{};
#if defined(__linux__)
  features.dotprod = (getauxval(AT_HWCAP) >> 20 & 1) != 0;                    // HWCAP_ASIMDDP
  features.i8mm = features.dotprod && (getauxval(AT_HWCAP2) >> 13 & 1) != 0;  // HWCAP2_I8MM
#elif defined(__APPLE__)
  const auto has = [](const char* name) {
    int value = 0;
    std::size_t size = sizeof(value);
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  features.dotprod = has("hw.optional.arm.FEAT_DotProd");
  features.i8mm = features.dotprod && has("hw.optional.arm.FEAT_I8MM");
#endif
  return features;
}
#endif

#if MXQ_X86 || MXQ_ARM
MXQ_ANY_CPU MXQ_NOINLINE inline CpuFeatures cpu_features() noexcept {
  static const CpuFeatures features = detect_cpu_features();  // cpuid takes microseconds in a virtual machine.
  return features;
}
#else
inline CpuFeatures cpu_features() noexcept { return {}; }
#endif

}  // namespace mxq::detail::inline MXQ_ABI
