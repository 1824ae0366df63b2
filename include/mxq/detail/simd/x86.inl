// What AVX2 and AVX-512 have in common.

/// In assembly, because -ffast-math turns even the intrinsic into an estimate.
MXQ_INLINE F32 divide(F32 a, F32 b) noexcept {
  F32 quotient;
  __asm__("{vdivps %2, %1, %0|vdivps %0, %1, %2}" : "=v"(quotient) : "v"(a), "v"(b));
  return quotient;
}

MXQ_INLINE void stream_word(void* address, std::uint32_t bytes) noexcept {
  _mm_stream_si32(static_cast<int*>(address), static_cast<int>(bytes));
}

MXQ_INLINE void end_streaming() noexcept { _mm_sfence(); }
