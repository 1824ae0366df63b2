cmake_minimum_required(VERSION 3.22)
project(mxq VERSION 1.0.0 DESCRIPTION "Microscaling (MX) and FP8 quantization" LANGUAGES CXX)

option(MXQ_BUILD_TOOLS "Build the mxq program" ${PROJECT_IS_TOP_LEVEL})
option(MXQ_BUILD_TESTS "Build the tests and examples" OFF)
option(MXQ_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(MXQ_BUILD_CUDA "Include CUDA in the tests, examples and benchmarks where nvcc exists" ON)
option(MXQ_WERROR "Treat warnings in mxq's own programs as errors" OFF)

include(GNUInstallDirs)

add_library(mxq_headers INTERFACE)
add_library(mxq::mxq ALIAS mxq_headers)
set_target_properties(mxq_headers PROPERTIES EXPORT_NAME mxq)
target_include_directories(mxq_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(mxq_headers INTERFACE cxx_std_20)

include(cmake/io.cmake)

if(MXQ_BUILD_TOOLS OR MXQ_BUILD_TESTS OR MXQ_BUILD_BENCHMARKS)
  include(cmake/development.cmake)
  add_subdirectory(tools/table)
endif()
if(MXQ_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(MXQ_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
