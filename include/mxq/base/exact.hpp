// Single floating-point operations that no compiler flag can fuse or rewrite, and the environment they need.
#pragma once

#include <cstdint>

#include "config.hpp"
#include "float_bits.hpp"

#if !(MXQ_X86 && MXQ_GNU) && !MXQ_ARM
#include <cfenv>
#endif

namespace mxq::detail::inline MXQ_ABI {

template <class T>
MXQ_INLINE T opaque(T value) noexcept {
  MXQ_OPAQUE(value);
  return value;
}

/// A float multiplication or division for constant expressions, in which an operation that gives NaN or infinity does
/// not compile.
MXQ_DEVICE constexpr float constant_product(float a, float b, bool divides) noexcept {
  const std::uint32_t sign = (bits_of(a) ^ bits_of(b)) & sign_bit;
  const bool grows = !is_finite(a) || (divides ? magnitude_bits(b) == 0 : !is_finite(b));
  const bool shrinks = magnitude_bits(a) == 0 || (divides ? !is_finite(b) : magnitude_bits(b) == 0);
  if (is_nan(a) || is_nan(b) || (grows && shrinks)) return float_of(quiet_nan_bits);
  if (grows || shrinks) return float_of(sign | (grows ? infinity_bits : 0));
  const double result = divides ? double{a} / b : double{a} * b;
  return result >= 0x1.ffffffp127 || result <= -0x1.ffffffp127 ? float_of(sign | infinity_bits)
                                                               : static_cast<float>(result);
}

MXQ_DEVICE inline float multiply_at_run_time(float a, float b) noexcept {
#ifdef __CUDA_ARCH__
  // In PTX, because --use_fast_math makes even __fmul_rn and __fdiv_rn flush subnormals.
  float product;
  asm("mul.rn.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
#else
  return opaque(opaque(a) * opaque(b));
#endif
}

MXQ_DEVICE inline float exact_add(float a, float b) noexcept {
#ifdef __CUDA_ARCH__
  float sum;
  asm("add.rn.f32 %0, %1, %2;" : "=f"(sum) : "f"(a), "f"(b));
  return sum;
#else
  return opaque(opaque(a) + opaque(b));
#endif
}

MXQ_DEVICE inline float divide_at_run_time(float a, float b) noexcept {
#ifdef __CUDA_ARCH__
  float quotient;
  asm("div.rn.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
#else
  // Fast-math may estimate a float quotient but not a double one, and rounding that to float is the exact result.
  return opaque(static_cast<float>(opaque(opaque(static_cast<double>(a)) / opaque(static_cast<double>(b)))));
#endif
}

MXQ_DEVICE constexpr float exact_multiply(float a, float b) noexcept {
  return __builtin_is_constant_evaluated() ? constant_product(a, b, false) : multiply_at_run_time(a, b);
}

MXQ_DEVICE constexpr float exact_divide(float a, float b) noexcept {
  return __builtin_is_constant_evaluated() ? constant_product(a, b, true) : divide_at_run_time(a, b);
}

/// Returns a / b, with an infinite quotient replaced by the largest finite float of its sign.
MXQ_DEVICE constexpr float finite_quotient(float a, float b) noexcept {
  const float quotient = exact_divide(a, b);
  return magnitude_bits(quotient) == infinity_bits ? float_of(bits_of(quotient) - 1) : quotient;
}

/// For the lifetime of this object, the thread rounds to nearest, keeps subnormals and has floating-point traps off.
class ExactEnvironment {
 public:
  ExactEnvironment(const ExactEnvironment&) = delete;
  ExactEnvironment& operator=(const ExactEnvironment&) = delete;

#if MXQ_X86 && MXQ_GNU
  ExactEnvironment() noexcept {
    __asm__ volatile("stmxcsr %0" : "=m"(saved_));
    set(0x1F80);
  }
  ~ExactEnvironment() { set(saved_); }

 private:
  static void set(std::uint32_t control) noexcept { __asm__ volatile("ldmxcsr %0" : : "m"(control) : "memory"); }
  std::uint32_t saved_ = 0;
#elif MXQ_ARM
  ExactEnvironment() noexcept {
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved_));
    set(0);
  }
  ~ExactEnvironment() { set(saved_); }

 private:
  static void set(std::uint64_t control) noexcept { __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
  std::uint64_t saved_ = 0;
#else
  ExactEnvironment() noexcept {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
#if defined(__GNUC__) && defined(__i386__)
    const std::uint16_t double_precision = 0x027F;  // The x87 would round a double twice, first to 64 bits.
    __asm__ volatile("fldcw %0" : : "m"(double_precision) : "memory");
#endif
  }
  ~ExactEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

/// An ExactEnvironment around a few scalar operations. In CUDA device code, which has no such state, it does nothing.
class ScalarEnvironment {
 public:
  /// Pass every argument and result through this, or the compiler may move the arithmetic outside the environment.
  template <class T>
  [[nodiscard]] MXQ_DEVICE T pin(T value) const noexcept {
#if !defined(__CUDA_ARCH__) && MXQ_GNU_HINTS
    __asm__ volatile("" : "+m"(value) : : "memory");
#endif
    return value;
  }

#ifndef __CUDA_ARCH__
 private:
  ExactEnvironment environment_;
#endif
};

}  // namespace mxq::detail::inline MXQ_ABI
