mxq_add_cuda_program(mxq_cuda_bench SOURCES main.cpp conversions.cu layers.cu activations.cu shapes.cu experts.cu fp8.cu)
target_link_libraries(mxq_cuda_bench PRIVATE CUDA::cublas)
