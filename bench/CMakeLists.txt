# mxq_bench, the full suite behind `./run bench full`. The short table of `./run bench` is in quick/.
find_package(benchmark REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)

add_executable(mxq_bench harness.cpp slowdown_bench.cpp gemm_bench.cpp grouped_bench.cpp instance_bench.cpp
                         layout_bench.cpp quantize_bench.cpp recipe_bench.cpp small_call_bench.cpp small_gemm_bench.cpp
                         baselines/eigen.cpp baselines/ggml.cpp
                         baselines/ik_llama.cpp baselines/openblas.cpp baselines/reading.cpp)
target_link_libraries(mxq_bench PRIVATE mxq_development mxq::dynamic benchmark::benchmark Threads::Threads Eigen3::Eigen)
# The headers take most of the time to compile, so the sources are compiled in groups. Files that define the same names
# are in different groups.
set_source_files_properties(slowdown_bench.cpp instance_bench.cpp layout_bench.cpp recipe_bench.cpp
                            PROPERTIES UNITY_GROUP first)
set_source_files_properties(gemm_bench.cpp harness.cpp small_call_bench.cpp PROPERTIES UNITY_GROUP second)
set_source_files_properties(grouped_bench.cpp quantize_bench.cpp small_gemm_bench.cpp PROPERTIES UNITY_GROUP third)
set_target_properties(mxq_bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
mxq_tune_for_this_cpu(baselines/eigen.cpp baselines/reading.cpp)
set_source_files_properties(baselines/eigen.cpp PROPERTIES COMPILE_DEFINITIONS EIGEN_DONT_PARALLELIZE)


# The remaining baselines are optional. For ggml, point CMAKE_PREFIX_PATH at a native build.
find_package(ggml CONFIG QUIET)
# ik_llama.cpp has functions of the same names as ggml, so only one of the two can be linked.
set(MXQ_IK_LLAMA_DIR "$ENV{MXQ_IK_LLAMA_DIR}" CACHE PATH "A checkout of ik_llama.cpp, built natively in its folder build")
if(MXQ_IK_LLAMA_DIR)
  find_library(ik_ggml ggml PATHS ${MXQ_IK_LLAMA_DIR}/build/ggml/src NO_DEFAULT_PATH NO_CACHE REQUIRED)
  target_include_directories(mxq_bench SYSTEM PRIVATE ${MXQ_IK_LLAMA_DIR}/ggml/include ${MXQ_IK_LLAMA_DIR}/ggml/src)
  target_link_libraries(mxq_bench PRIVATE ${ik_ggml})
  set_source_files_properties(baselines/ik_llama.cpp PROPERTIES COMPILE_DEFINITIONS MXQ_HAVE_IK_LLAMA)
elseif(TARGET ggml::ggml-cpu)
  target_link_libraries(mxq_bench PRIVATE ggml::ggml ggml::ggml-base ggml::ggml-cpu)
  set_source_files_properties(baselines/ggml.cpp PROPERTIES COMPILE_DEFINITIONS MXQ_HAVE_GGML)
endif()

find_package(OpenBLAS CONFIG QUIET)
if(OpenBLAS_FOUND)
  target_include_directories(mxq_bench SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
  target_link_libraries(mxq_bench PRIVATE ${OpenBLAS_LIBRARIES})
  target_compile_definitions(mxq_bench PRIVATE MXQ_HAVE_OPENBLAS)
endif()
