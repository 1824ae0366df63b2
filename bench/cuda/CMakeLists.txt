add_executable(mxq_cuda_bench bench.cu)
target_link_libraries(mxq_cuda_bench PRIVATE mxq_cuda_development CUDA::cublas)
