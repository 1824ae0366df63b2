find_package(OpenMP REQUIRED COMPONENTS CXX)

# One program holds the tests of the layers from format/ to check/. Parsing the headers and instantiating GoogleTest take
# most of the time, so all are compiled as one file.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../check/*.cpp ../core/*.cpp ../format/*.cpp ../reference/*.cpp)
mxq_add_test(core_test SOURCES ${sources} LIBRARIES mxq_test_support OpenMP::OpenMP_CXX ARGUMENTS --gtest_filter=-*_on_*)
set_target_properties(core_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The kernels are in the libraries. At -O2 the tests' own code would take longer to compile than to run.
target_compile_options(core_test PRIVATE -Og)

# One test for each instruction set, so that CTest shows which ones this machine could not run.
foreach(isa portable avx2 avx_vnni avx512 neon neon_dotprod neon_i8mm)
  add_test(NAME core_test_${isa} COMMAND core_test --gtest_brief=1 --gtest_filter=*_on_${isa})
  set_tests_properties(core_test_${isa} PROPERTIES SKIP_REGULAR_EXPRESSION "this machine cannot run|SKIPPED")
endforeach()

# Sanitized tests are five times slower. So there, each pair of a test and a format runs on one of these three.
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(sharded portable avx2 avx512)
  foreach(shard RANGE 2)
    list(GET sharded ${shard} isa)
    set_tests_properties(core_test_${isa} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=3;GTEST_SHARD_INDEX=${shard}")
  endforeach()
endif()
