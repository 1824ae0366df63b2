// The comparisons. Each function reads one file of tests/data/outside or tests/data/collected, as main.cpp lists them.
#pragma once

#include "data_file.hpp"
#include "report.hpp"

namespace outside {

// The files in outside/ record their implementations' versions. These are the versions for the files in collected/, as
// tests/data/README.md gives them.
inline constexpr const char* cuda_host = "CUDA 13.0 (host conversions)";
inline constexpr const char* cutlass = "CUTLASS 4.7.0";
inline constexpr const char* ggml = "ggml 0.21.0";
inline constexpr const char* gfloat = "gfloat 0.5.2";
inline constexpr const char* gfloat_unversioned = "gfloat (version not recorded)";
inline constexpr const char* microxcaling = "microxcaling 7bc4195";
inline constexpr const char* torchao_0_18 = "torchao 0.18.0";
inline constexpr const char* torchao_0_19 = "torchao 0.19.0-dev";
inline constexpr const char* torchao_unversioned = "torchao (version not recorded)";
inline constexpr const char* transformer_engine_python =
    "TransformerEngine 2.20 (its Python reference, not its kernels)";
inline constexpr const char* transformer_engine_tests = "TransformerEngine d0067d0da (the reference in its tests)";
inline constexpr const char* wave = "wave ceaa2b57";

// elements.cpp
void compare_decode(Report& report, DataFile& file);
void compare_encode_with_ml_dtypes(Report& report, DataFile& file);
void compare_encode_with_cuda(Report& report, DataFile& file);
void compare_roundings(Report& report, DataFile& file);

// numbers.cpp
void compare_numbers(Report& report, DataFile& file);

// layouts.cpp
void compare_fp6_packing(Report& report, DataFile& file, const std::string& stem);
void compare_swizzle_with_torchao(Report& report, DataFile& file);
void compare_collected_swizzles(Report& report, DataFile& file);

// blocks.cpp
void compare_mx_blocks(Report& report, DataFile& file);
void compare_collected_mx_blocks(Report& report, DataFile& file);
void compare_nvfp4(Report& report, DataFile& file);
void compare_one_level_scales(Report& report, DataFile& file);
void compare_scaled_fp8(Report& report, DataFile& file);
void compare_training_recipes(Report& report, DataFile& file);

// known_differences.cpp
void compare_mxint8(Report& report, DataFile& file);
void compare_collected_mxint8(Report& report, DataFile& file);
void compare_mxint4(Report& report, DataFile& file);
void compare_special_blocks(Report& report, DataFile& file);
void compare_ggml_blocks(Report& report, DataFile& file);

// gemm.cpp
void compare_gemm(Report& report, DataFile& file);

}  // namespace outside
