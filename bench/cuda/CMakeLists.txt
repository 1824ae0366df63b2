add_executable(mxq_cuda_bench main.cpp conversions.cu layers.cu experts.cu fp8.cu)
target_link_libraries(mxq_cuda_bench PRIVATE mxq_cuda_development CUDA::cublas)
