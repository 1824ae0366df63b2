// The methods that the GEMMs choose from, and the option that widens their choice. docs/cuda.md says which operands
// each method accepts.
#pragma once

namespace mxq::cuda {

enum class GemmMethod {
  none,         ///< The output is empty, or K is 0.
  mma,          ///< A kernel that dequantizes the weights in registers, on any supported GPU.
  wgmma,        ///< The same for Hopper. The code must be built for sm_90a.
  fp8,          ///< cuBLASLt on the FP8 tensor cores.
  dequantized,  ///< cuBLASLt on dequantized 16-bit copies in the workspace.
  wgmma_fp8,    ///< The Hopper kernel on the FP8 tensor cores. It folds the weights' scales into E4M3 codes.
};

/// How much accuracy a GEMM of two quantized operands may trade for speed. docs/cuda.md has both error bounds.
enum class Accumulation {
  accurate,
  fast,  ///< Allows the FP8 tensor cores for MX activations, and lets folding round MXFP8 weights.
};

}  // namespace mxq::cuda
