// This file is only compiled, for sm_90a. It has the wgmma kernel for each kind of element and scale. When registers
// run short, ptxas serializes the wgmma instructions and only prints a note, which the test looks for.
#include <mxq/cuda/gemm/hopper/launch.cuh>

namespace hopper = mxq::detail::gpu::hopper;

hopper::WgmmaKernels all_kernels[] = {
    hopper::kernels_for<mxq::MXFP4, mxq::BFloat16>(),
    hopper::kernels_for<mxq::NVFP4, mxq::Float16>(),
    hopper::kernels_for<mxq::MXFP6_E2M3, mxq::BFloat16>(),
    hopper::kernels_for<mxq::MXFP8_E4M3, mxq::Float16>(),
    hopper::kernels_for<mxq::MXINT8, mxq::BFloat16>(),
    hopper::kernels_for<mxq::PerRow<mxq::E4M3>, mxq::BFloat16>(),
    hopper::kernels_for<mxq::PerTile<mxq::E4M3, 128, 128>, mxq::BFloat16>(),
    hopper::kernels_for<mxq::MXFP4, mxq::E4M3>(),
    hopper::kernels_for<mxq::MXFP6_E2M3, mxq::E4M3>(),
    hopper::kernels_for<mxq::MXFP8_E4M3, mxq::E4M3>(),
    hopper::kernels_for<mxq::MXFP8_E4M3, hopper::E4M3ByBlocks>(),
};
