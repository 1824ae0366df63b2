# Adds the CUDA ops to mxq._native.

find_package(CUDAToolkit 12 REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/cuda_architectures.cmake)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  mxq_default_cuda_architecture(CMAKE_CUDA_ARCHITECTURES)
endif()
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
mxq_hopper_option(hopper)

set(shards 16) # One for each named format; see src/device.cuh.
function(add_device_objects name source)
  add_library(${name} OBJECT ${source})
  target_link_libraries(${name} PRIVATE mxq::mxq)
  target_compile_definitions(${name} PRIVATE MXQ_SHARDS=${shards} ${ARGN})
  target_compile_options(${name} PRIVATE -std=c++20 -Xcompiler=-fvisibility=hidden "${hopper}")
  target_link_libraries(_native PRIVATE ${name})
endfunction()

add_device_objects(device src/device.cu)
math(EXPR last "${shards} - 1")
foreach(shard RANGE ${last})
  add_device_objects(device_${shard} src/device_formats.cu MXQ_SHARD=${shard})
endforeach()
target_link_libraries(_native PRIVATE CUDA::cudart_static CUDA::cublasLt)
set_target_properties(_native PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
