// The kernels, written once for all instruction sets. Each instruction set includes this file in its own namespace,
// after defining its vector operations. Kernels do not check their arguments.

#include "lanes.inl"

#include "convert.inl"
#include "pack.inl"

#include "decode.inl"
#include "encode.inl"

#include "hadamard.inl"
#include "maxima.inl"
#include "random.inl"
#include "scales.inl"

#include "recipes.inl"
#include "search.inl"
#include "stats.inl"
#include "swizzle.inl"

#include "int8_pack.inl"
#include "packed_gemm.inl"
#include "small_m_gemm.inl"

#include "gptq.inl"

#include "gemm_tables.inl"
#include "tables.inl"
