// All of mxq::cuda. It needs nvcc, sm_80 or later, and cuBLASLt.
#pragma once

#include "blas.hpp"
#include "dequantize.cuh"
#include "error.hpp"
#include "gemm.cuh"
#include "grouped_gemm.cuh"
#include "hadamard.cuh"
#include "memory.hpp"
#include "method.hpp"
#include "quantize.cuh"
#include "swizzle.cuh"
#include "view.hpp"
