if(NOT TARGET mxq_cuda_development)
  return()
endif()

# These take minutes to compile, so the default build and the default tests leave them out.
set(sources main.cpp memory_test.cpp quantize_test.cu gemm_test.cu wgmma_test.cu scale_test.cu fp8_gemm_test.cu
            grouped_gemm_test.cu dynamic_gemm_test.cu stream_test.cu element_test.cu swizzle_test.cu
            accumulator_test.cu)
set(libraries GTest::gtest -Wl,--wrap=cublasLtGetVersion) # See main.cpp.
mxq_add_cuda_program(mxq_cuda_tests COMPILE_CHECK SOURCES ${sources})
target_link_libraries(mxq_cuda_tests PRIVATE ${libraries})

# The same tests under the flags most likely to change a result: fast math, and the instructions of the oldest GPU.
if(MXQ_BUILD_GPU_SUITE)
  mxq_add_cuda_program(mxq_cuda_fast_math_tests SOURCES ${sources})
  target_link_libraries(mxq_cuda_fast_math_tests PRIVATE ${libraries})
  target_compile_options(mxq_cuda_fast_math_tests PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--use_fast_math>)
  set_target_properties(mxq_cuda_fast_math_tests PROPERTIES CUDA_ARCHITECTURES 80)
endif()

add_test(NAME cuda_argument_checks COMMAND mxq_cuda_tests --gtest_filter=CudaHost.*)
add_test(NAME cuda_kernels COMMAND mxq_cuda_tests --gtest_filter=-CudaHost.*)
set_tests_properties(cuda_argument_checks cuda_kernels PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)

add_test(NAME cuda_refuses_host_views
         COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -arch=sm_80 -I${PROJECT_SOURCE_DIR}/include -c
                 ${CMAKE_CURRENT_SOURCE_DIR}/host_view.cu)
set_tests_properties(cuda_refuses_host_views PROPERTIES PASS_REGULAR_EXPRESSION "mxq: this matrix is in host memory")

add_test(NAME cuda_wgmma_is_not_serialized
         COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -gencode=arch=compute_90a,code=sm_90a --Werror=all-warnings -Xptxas=-v
                 -I${PROJECT_SOURCE_DIR}/include -cubin ${CMAKE_CURRENT_SOURCE_DIR}/wgmma_kernels.cu)
set_tests_properties(cuda_wgmma_is_not_serialized PROPERTIES LABELS cuda FAIL_REGULAR_EXPRESSION "Performance Loss")
