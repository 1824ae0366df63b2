# mxq::cuda is <mxq/cuda/...> with the CUDA runtime and cuBLASLt. It exists where the CUDA toolkit does.

option(MXQ_BUILD_GPU_SUITE "Build the CUDA tests, benchmark and example even if the others are off" OFF)
if(NOT MXQ_BUILD_CUDA)
  return()
endif()

if(MXQ_BUILD_GPU_SUITE)
  find_package(CUDAToolkit 12 REQUIRED)
else()
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  return()
endif()

add_library(mxq_cuda INTERFACE)
add_library(mxq::cuda ALIAS mxq_cuda)
set_target_properties(mxq_cuda PROPERTIES EXPORT_NAME cuda)
target_link_libraries(mxq_cuda INTERFACE mxq::mxq CUDA::cudart_static CUDA::cublasLt)
# Not the feature cuda_std_20, for which CMake before 3.25.2 does not know nvcc's flag.
target_compile_options(mxq_cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)

if(NOT (MXQ_BUILD_TESTS OR MXQ_BUILD_BENCHMARKS OR MXQ_BUILD_GPU_SUITE))
  return()
endif()

# One architecture keeps the build short, and this one's PTX runs on every supported card.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80)
endif()
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  if(MXQ_BUILD_GPU_SUITE)
    message(FATAL_ERROR "The CUDA toolkit in ${CUDAToolkit_BIN_DIR} has no nvcc that works with this C++ compiler")
  endif()
  message(NOTICE "Leaving out the CUDA programs: nvcc does not work with this C++ compiler")
  return()
endif()
enable_language(CUDA)
if(NOT TARGET mxq_development)
  include(${CMAKE_CURRENT_LIST_DIR}/development.cmake)
endif()

# nvcc's own output breaks -Wpedantic.
add_library(mxq_cuda_development INTERFACE)
target_link_libraries(mxq_cuda_development INTERFACE mxq::cuda mxq_development)
target_compile_options(
  mxq_cuda_development INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wconversion,-Wshadow -lineinfo
                                 $<$<BOOL:${MXQ_WERROR}>:--Werror=all-warnings>>)

if(MXQ_BUILD_GPU_SUITE AND NOT MXQ_BUILD_TESTS) # Otherwise examples/ and tests/ add them.
  enable_testing()
  add_subdirectory(examples/cuda)
  add_subdirectory(tests/cuda)
endif()
if(MXQ_BUILD_BENCHMARKS OR MXQ_BUILD_GPU_SUITE)
  add_subdirectory(bench/cuda)
endif()
