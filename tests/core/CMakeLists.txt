find_package(OpenMP REQUIRED COMPONENTS CXX)

mxq_add_test(core_test
  SOURCES accumulator_test.cpp check_test.cpp dynamic_test.cpp element_test.cpp exact_product_test.cpp gemm_test.cpp
          given_scales_test.cpp grouped_gemm_test.cpp hadamard_test.cpp known_values_test.cpp matrix_test.cpp
          rounding_test.cpp sweep_test.cpp swizzle_test.cpp
  LIBRARIES mxq_test_support mxq::dynamic OpenMP::OpenMP_CXX
  ARGUMENTS --gtest_filter=-*_on_*)

# One test for each instruction set, so that CTest shows which ones this machine could not run.
foreach(isa portable avx2 avx512 neon)
  add_test(NAME core_test_${isa} COMMAND core_test --gtest_brief=1 --gtest_filter=*_on_${isa})
  set_tests_properties(core_test_${isa} PROPERTIES SKIP_REGULAR_EXPRESSION "this machine cannot run|SKIPPED")
endforeach()
