find_package(benchmark REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(mxq_bench harness.cpp ggml_rival.cpp layout_bench.cpp quantize_bench.cpp)
target_link_libraries(mxq_bench PRIVATE mxq_table benchmark::benchmark OpenMP::OpenMP_CXX)

# Optional rivals. Point CMAKE_PREFIX_PATH at a native build of ggml.
find_package(ggml CONFIG QUIET)
if(TARGET ggml::ggml-cpu)
  target_link_libraries(mxq_bench PRIVATE ggml::ggml ggml::ggml-base ggml::ggml-cpu)
  target_compile_definitions(mxq_bench PRIVATE MXQ_HAVE_GGML)
endif()
