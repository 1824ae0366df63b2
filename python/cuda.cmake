# Adds the CUDA ops to mxq._native.

find_package(CUDAToolkit 12 REQUIRED)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Compile for this machine's first GPU. Without a GPU, compile for sm_80, whose PTX runs on every supported GPU.
  execute_process(COMMAND nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE capability
                  ERROR_QUIET)
  set(CMAKE_CUDA_ARCHITECTURES 80)
  if(capability MATCHES "^9\\.0")
    set(CMAKE_CUDA_ARCHITECTURES 90a) # For wgmma.
  elseif(capability MATCHES "^([0-9]+)\\.([0-9])")
    set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  endif()
endif()
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)

set(shards 15) # One for each named format; see src/device.cuh.
function(add_device_objects name source)
  add_library(${name} OBJECT ${source})
  target_link_libraries(${name} PRIVATE mxq::mxq)
  target_compile_definitions(${name} PRIVATE MXQ_SHARDS=${shards} ${ARGN})
  target_compile_options(${name} PRIVATE -std=c++20 -Xcompiler=-fvisibility=hidden)
  target_link_libraries(_native PRIVATE ${name})
endfunction()

add_device_objects(device src/device.cu)
math(EXPR last "${shards} - 1")
foreach(shard RANGE ${last})
  add_device_objects(device_${shard} src/device_formats.cu MXQ_SHARD=${shard})
endforeach()
target_link_libraries(_native PRIVATE CUDA::cudart_static CUDA::cublasLt)
set_target_properties(_native PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
