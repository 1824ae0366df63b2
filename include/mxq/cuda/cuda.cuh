// All of mxq::cuda. It needs nvcc, sm_80 or later, and cuBLASLt.
//
// Every call that takes a quantized matrix also takes one whose format is a run-time value, such as a DynamicView. It
// then compiles its kernels for all named formats.
#pragma once

#include "bias.hpp"
#include "blas.hpp"
#include "dequantize.cuh"
#include "error.hpp"
#include "gemm.cuh"
#include "grouped_gemm.cuh"
#include "hadamard.cuh"
#include "memory.hpp"
#include "method.hpp"
#include "quantize.cuh"
#include "stream.hpp"
#include "swizzle.cuh"
#include "view.hpp"
