// The ways in which a GPU multiplies. docs/cuda.md says which operands take which.
#pragma once

namespace mxq::cuda {

enum class GemmMethod {
  none,         ///< The output is empty, or K is 0.
  mma,          ///< One kernel that dequantizes the weights in registers, on any card.
  wgmma,        ///< The same with Hopper's instructions, in code built for sm_90a.
  fp8,          ///< cuBLASLt on the FP8 tensor cores.
  dequantized,  ///< cuBLASLt on 16-bit copies in the workspace.
};

}  // namespace mxq::cuda
