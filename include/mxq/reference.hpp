// The reference implementations that every fast path is tested against. They use no SIMD kernels and no threads.
#pragma once

#include "reference/accumulate.hpp"
#include "reference/exact_gemm.hpp"
#include "reference/gemm.hpp"
#include "reference/grouped_gemm.hpp"
#include "reference/hadamard.hpp"
#include "reference/layout.hpp"
#include "reference/quantize.hpp"
