find_package(OpenMP REQUIRED COMPONENTS CXX)

mxq_add_test(core_test
  SOURCES element_test.cpp gemm_test.cpp known_values_test.cpp matrix_test.cpp sweep_test.cpp swizzle_test.cpp
  LIBRARIES mxq_test_support OpenMP::OpenMP_CXX)
