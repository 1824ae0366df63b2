// The vector types of AVX2 in ISO C++, for compilers without GCC's vector extensions. It takes the place of
// vector_types.inl, and has the operators that the kernels use. As there, a scalar operand stands for all lanes, and a
// comparison gives a signed vector with all bits of a lane set or clear.

/// Floats are held in a register of their own type. Through casts, compilers would keep an accumulator in two.
template <class T>
struct RegisterOf {
  using Type = __m256i;
};

template <>
struct RegisterOf<float> {
  using Type = __m256;
};

template <class T>
struct Vector {
  using Mask =
      Vector<std::conditional_t<sizeof(T) == 1, std::int8_t,
                                std::conditional_t<sizeof(T) == 2, std::int16_t,
                                                   std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>>>;
  static constexpr std::size_t size = sizeof(T);

  typename RegisterOf<T>::Type held;

  Vector() = default;
  MXQ_INLINE explicit Vector(__m256i value) noexcept {
    if constexpr (std::is_same_v<T, float>) {
      held = _mm256_castsi256_ps(value);
    } else {
      held = value;
    }
  }

  template <class Scalar, class = std::enable_if_t<std::is_arithmetic_v<Scalar>>>
  MXQ_INLINE Vector(Scalar value) noexcept : Vector(broadcast(static_cast<T>(value))) {}

  template <class... Lanes, class = std::enable_if_t<sizeof...(Lanes) * sizeof(T) == 32>>
  MXQ_INLINE Vector(Lanes... values) noexcept {
    const T array[] = {static_cast<T>(values)...};
    held = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(array));
  }

  [[nodiscard]] MXQ_INLINE __m256i bits() const noexcept {
    if constexpr (std::is_same_v<T, float>) {
      return _mm256_castps_si256(held);
    } else {
      return held;
    }
  }
  [[nodiscard]] MXQ_INLINE __m256 floats() const noexcept { return _mm256_castsi256_ps(bits()); }
  [[nodiscard]] MXQ_INLINE __m256d doubles() const noexcept { return _mm256_castsi256_pd(bits()); }

  MXQ_INLINE Vector operator&(Vector other) const noexcept { return of(_mm256_and_si256(bits(), other.bits())); }
  MXQ_INLINE Vector operator|(Vector other) const noexcept { return of(_mm256_or_si256(bits(), other.bits())); }
  MXQ_INLINE Vector operator^(Vector other) const noexcept { return of(_mm256_xor_si256(bits(), other.bits())); }
  MXQ_INLINE Vector operator~() const noexcept { return *this ^ of(_mm256_set1_epi32(-1)); }

  MXQ_INLINE Vector operator+(Vector other) const noexcept {
    if constexpr (std::is_same_v<T, float>) return of(_mm256_add_ps(floats(), other.floats()));
    if constexpr (std::is_same_v<T, double>) return of(_mm256_add_pd(doubles(), other.doubles()));
    if constexpr (size == 1) return of(_mm256_add_epi8(bits(), other.bits()));
    if constexpr (size == 2) return of(_mm256_add_epi16(bits(), other.bits()));
    return of(size == 4 ? _mm256_add_epi32(bits(), other.bits()) : _mm256_add_epi64(bits(), other.bits()));
  }

  MXQ_INLINE Vector operator-(Vector other) const noexcept {
    if constexpr (std::is_same_v<T, float>) return of(_mm256_sub_ps(floats(), other.floats()));
    if constexpr (std::is_same_v<T, double>) return of(_mm256_sub_pd(doubles(), other.doubles()));
    if constexpr (size == 1) return of(_mm256_sub_epi8(bits(), other.bits()));
    if constexpr (size == 2) return of(_mm256_sub_epi16(bits(), other.bits()));
    return of(size == 4 ? _mm256_sub_epi32(bits(), other.bits()) : _mm256_sub_epi64(bits(), other.bits()));
  }

  MXQ_INLINE Vector operator*(Vector other) const noexcept {
    static_assert(std::is_floating_point_v<T> || size == 2);
    if constexpr (size == 2) return of(_mm256_mullo_epi16(bits(), other.bits()));
    return size == 4 ? of(_mm256_mul_ps(floats(), other.floats())) : of(_mm256_mul_pd(doubles(), other.doubles()));
  }

  template <class Count>
  MXQ_INLINE Vector operator<<(Count count) const noexcept {
    static_assert(size > 1);
    const auto places = static_cast<int>(count);
    if constexpr (size == 2) return of(_mm256_slli_epi16(bits(), places));
    return of(size == 4 ? _mm256_slli_epi32(bits(), places) : _mm256_slli_epi64(bits(), places));
  }

  template <class Count>
  MXQ_INLINE Vector operator>>(Count count) const noexcept {
    static_assert(size == 2 || size == 4 || std::is_same_v<T, std::uint64_t>);
    const auto places = static_cast<int>(count);
    if constexpr (std::is_signed_v<T>)
      return of(size == 2 ? _mm256_srai_epi16(bits(), places) : _mm256_srai_epi32(bits(), places));
    if constexpr (size == 2) return of(_mm256_srli_epi16(bits(), places));
    return of(size == 4 ? _mm256_srli_epi32(bits(), places) : _mm256_srli_epi64(bits(), places));
  }

  MXQ_INLINE Mask operator==(Vector other) const noexcept {
    static_assert(std::is_integral_v<T>);
    if constexpr (size == 1) return Mask(_mm256_cmpeq_epi8(bits(), other.bits()));
    if constexpr (size == 2) return Mask(_mm256_cmpeq_epi16(bits(), other.bits()));
    return Mask(size == 4 ? _mm256_cmpeq_epi32(bits(), other.bits()) : _mm256_cmpeq_epi64(bits(), other.bits()));
  }

  MXQ_INLINE Mask operator>(Vector other) const noexcept {
    static_assert(std::is_same_v<Vector, Mask>);
    if constexpr (size == 1) return Mask(_mm256_cmpgt_epi8(bits(), other.bits()));
    if constexpr (size == 2) return Mask(_mm256_cmpgt_epi16(bits(), other.bits()));
    return Mask(size == 4 ? _mm256_cmpgt_epi32(bits(), other.bits()) : _mm256_cmpgt_epi64(bits(), other.bits()));
  }

  MXQ_INLINE Mask operator<(Vector other) const noexcept { return other > *this; }
  MXQ_INLINE void operator+=(Vector other) noexcept { *this = *this + other; }
  MXQ_INLINE void operator&=(Vector other) noexcept { *this = *this & other; }
  MXQ_INLINE void operator|=(Vector other) noexcept { *this = *this | other; }
  MXQ_INLINE void operator^=(Vector other) noexcept { *this = *this ^ other; }

  MXQ_INLINE static Vector of(__m256i value) noexcept { return Vector(value); }
  MXQ_INLINE static Vector of(__m256 value) noexcept { return Vector(_mm256_castps_si256(value)); }
  MXQ_INLINE static Vector of(__m256d value) noexcept { return Vector(_mm256_castpd_si256(value)); }

 private:
  MXQ_INLINE static __m256i broadcast(T value) noexcept {
    if constexpr (std::is_same_v<T, float>) {
      return _mm256_castps_si256(_mm256_set1_ps(value));
    } else if constexpr (std::is_same_v<T, double>) {
      return _mm256_castpd_si256(_mm256_set1_pd(value));
    } else {
      if constexpr (size == 1) return _mm256_set1_epi8(static_cast<char>(value));
      if constexpr (size == 2) return _mm256_set1_epi16(static_cast<short>(value));
      return size == 4 ? _mm256_set1_epi32(static_cast<int>(value)) : _mm256_set1_epi64x(static_cast<long long>(value));
    }
  }
};

using F32 = Vector<float>;
using U32 = Vector<std::uint32_t>;
using I32 = Vector<std::int32_t>;
using U16 = Vector<std::uint16_t>;
using I16 = Vector<std::int16_t>;
using U8 = Vector<std::uint8_t>;
using I8 = Vector<std::int8_t>;
using F64 = Vector<double>;
using U64 = Vector<std::uint64_t>;
using I64 = Vector<std::int64_t>;

/// Half of a register.
struct Half {
  __m128i bits;

  MXQ_INLINE std::uint64_t operator[](std::size_t lane) const noexcept {
    return static_cast<std::uint64_t>(lane == 0 ? _mm_cvtsi128_si64(bits) : _mm_extract_epi64(bits, 1));
  }
};

MXQ_INLINE U32 operator+(std::uint32_t a, U32 b) noexcept { return b + a; }
MXQ_INLINE U32 operator-(std::uint32_t a, U32 b) noexcept { return U32(a) - b; }

/// Reinterprets a vector, or the result of an intrinsic, as a vector.
template <class To, class T>
MXQ_INLINE To as(Vector<T> value) noexcept {
  return To(value.bits());
}

template <class To, class Register>
MXQ_INLINE To as(Register value) noexcept {
  if constexpr (std::is_same_v<To, Half>) {
    return {value};
  } else {
    return To::of(value);
  }
}

MXQ_INLINE __m256i raw(U32 value) noexcept { return value.bits(); }
MXQ_INLINE __m256 raw(F32 value) noexcept { return value.floats(); }
MXQ_INLINE __m128i raw(Half value) noexcept { return value.bits; }

template <class To>
MXQ_INLINE To convert(I32 value) noexcept {
  static_assert(std::is_same_v<To, F32>);
  return F32::of(_mm256_cvtepi32_ps(value.bits()));
}

template <class Mask, class V>
MXQ_INLINE V select(Mask mask, V yes, V no) noexcept {
  return V(_mm256_blendv_epi8(no.bits(), yes.bits(), mask.bits()));
}

template <class Part, std::size_t Index = 0, class T>
MXQ_INLINE Part part_of(Vector<T> vector) noexcept {
  return {Index == 0 ? _mm256_castsi256_si128(vector.bits()) : _mm256_extracti128_si256(vector.bits(), 1)};
}

template <class T>
MXQ_INLINE auto& register_of(Vector<T>& vector) noexcept {
  return vector.held;
}

// Compilers do not reliably turn a memcpy of a class into one instruction, so these replace those of common.inl.

template <class V>
requires(sizeof(V) == 32) MXQ_INLINE V load(const void* address)
noexcept { return V(_mm256_loadu_si256(static_cast<const __m256i*>(address))); }

template <class T>
MXQ_INLINE void store(void* address, Vector<T> value) noexcept {
  _mm256_storeu_si256(static_cast<__m256i*>(address), value.bits());
}

MXQ_INLINE F32 splat(float value) noexcept { return value; }

MXQ_INLINE U32 lane_min(U32 a, U32 b) noexcept { return U32(_mm256_min_epu32(a.bits(), b.bits())); }
MXQ_INLINE U8 lane_min(U8 a, U8 b) noexcept { return U8(_mm256_min_epu8(a.bits(), b.bits())); }
MXQ_INLINE I8 lane_min(I8 a, I8 b) noexcept { return I8(_mm256_min_epi8(a.bits(), b.bits())); }
MXQ_INLINE U32 lane_max(U32 a, U32 b) noexcept { return U32(_mm256_max_epu32(a.bits(), b.bits())); }
MXQ_INLINE U16 lane_max(U16 a, U16 b) noexcept { return U16(_mm256_max_epu16(a.bits(), b.bits())); }
MXQ_INLINE I64 lane_max(I64 a, I64 b) noexcept { return select(a > b, a, b); }

#include "common.inl"

/// Rounds to odd, as its twin in vector_types.inl does.
MXQ_INLINE F32 load_lanes(const double* address) noexcept {
  const F64 exact[2] = {load<F64>(address), load<F64>(address + 4)};
  const F32 nearest =
      hidden(F32::of(_mm256_set_m128(_mm256_cvtpd_ps(exact[1].doubles()), _mm256_cvtpd_ps(exact[0].doubles()))));
  const U64 low =
      (as<U64>(exact[0]) << 1 >> 1) - (U64::of(_mm256_cvtps_pd(_mm256_castps256_ps128(nearest.floats()))) << 1 >> 1);
  const U64 high =
      (as<U64>(exact[1]) << 1 >> 1) - (U64::of(_mm256_cvtps_pd(_mm256_extractf128_ps(nearest.floats(), 1))) << 1 >> 1);
  // Bit 0 of a lane says that rounding went up, and bit 1 that it was inexact. The odd lanes hold those of `high`.
  const U64 flags =
      low >> 63 | (low | (U64{} - low)) >> 63 << 1 | high >> 63 << 32 | (high | (U64{} - high)) >> 63 << 33;
  const U32 ordered(_mm256_permutevar8x32_epi32(flags.bits(), U32{0, 2, 4, 6, 1, 3, 5, 7}.bits()));
  return as<F32>((as<U32>(nearest) - (ordered & 1U)) | ordered >> 1);
}

MXQ_INLINE void store_lanes(double* address, F32 values) noexcept {
  _mm256_storeu_pd(address, _mm256_cvtps_pd(_mm256_castps256_ps128(values.floats())));
  _mm256_storeu_pd(address + 4, _mm256_cvtps_pd(_mm256_extractf128_ps(values.floats(), 1)));
}
