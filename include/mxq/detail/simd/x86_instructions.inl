// The x86 instructions that vector operators cannot spell, under their own names, with operands in Intel's order and
// for either register width. They are assembly because <immintrin.h> takes as long to parse as all of mxq, and
// because -ffast-math turns even the intrinsic for division into an estimate.

template <std::size_t Size>
MXQ_INLINE auto bytes_at(const void* address) noexcept -> const std::uint8_t (&)[Size] {
  return *static_cast<const std::uint8_t(*)[Size]>(address);
}

// Each form is "{AT&T operands|Intel operands}", for either -masm.

/// name(a, b), of the type of a.
#define MXQ_BINARY(name)                                                                        \
  template <class A, class B>                                                                   \
  MXQ_INLINE A name(A a, B b) noexcept {                                                        \
    A result;                                                                                   \
    __asm__(#name " {%2, %1, %0|%0, %1, %2}" : "=v"(result) : "v"(a), MXQ_VECTOR_OR_MEMORY(b)); \
    return result;                                                                              \
  }

/// name(a, b, c), where the result takes the register of a.
#define MXQ_TERNARY(name)                                                                  \
  template <class A, class B>                                                              \
  MXQ_INLINE A name(A a, B b, B c) noexcept {                                              \
    __asm__(#name " {%2, %1, %0|%0, %1, %2}" : "+v"(a) : "v"(b), MXQ_VECTOR_OR_MEMORY(c)); \
    return a;                                                                              \
  }

/// name<Result>(a), between registers of different widths.
#define MXQ_UNARY(name)                                        \
  template <class Result, class A>                             \
  MXQ_INLINE Result name(A a) noexcept {                       \
    Result result;                                             \
    __asm__(#name " {%1, %0|%0, %1}" : "=v"(result) : "v"(a)); \
    return result;                                             \
  }

/// name(address), which fills a vector from 1 / `factor` as many bytes.
#define MXQ_WIDENING_LOAD(name, factor)                                                                \
  template <class T>                                                                                   \
  MXQ_INLINE U32 name(const T* address) noexcept {                                                     \
    U32 result;                                                                                        \
    __asm__(#name " {%1, %0|%0, %1}" : "=v"(result) : "m"(bytes_at<sizeof(U32) / (factor)>(address))); \
    return result;                                                                                     \
  }

MXQ_BINARY(vdivps)
MXQ_BINARY(vpackssdw)
MXQ_BINARY(vpacksswb)
MXQ_BINARY(vpackusdw)
MXQ_BINARY(vpackuswb)
MXQ_BINARY(vpermb)
MXQ_BINARY(vpermd)
MXQ_BINARY(vpmaddubsw)
MXQ_BINARY(vpmaddwd)
MXQ_BINARY(vpmultishiftqb)
MXQ_BINARY(vpshufb)
MXQ_BINARY(vpunpckhbw)
MXQ_BINARY(vpunpckhqdq)
MXQ_BINARY(vpunpckhwd)
MXQ_BINARY(vpunpcklbw)
MXQ_BINARY(vpunpcklqdq)
MXQ_BINARY(vpunpcklwd)
MXQ_TERNARY(vfmadd231ps)
MXQ_TERNARY(vpdpbusd)
MXQ_TERNARY(vpermi2b)
MXQ_UNARY(vcvtph2ps)
MXQ_UNARY(vpmovdb)
MXQ_UNARY(vpmovdw)
MXQ_UNARY(vpmovwb)
MXQ_WIDENING_LOAD(vpmovsxbd, 4)
MXQ_WIDENING_LOAD(vpmovzxbd, 4)
MXQ_WIDENING_LOAD(vpmovzxbw, 2)
MXQ_WIDENING_LOAD(vpmovzxwd, 2)

#undef MXQ_BINARY
#undef MXQ_TERNARY
#undef MXQ_UNARY
#undef MXQ_WIDENING_LOAD
