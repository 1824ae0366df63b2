# One program holds the tests of io/ and those of the mxq program. Parsing the headers and instantiating GoogleTest take
# most of the time, so all are compiled as one file. The work is done in the compiled libraries, so -O0 is enough.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(program_suites Calibrating.*:Commands.*:Comparing.*:Experts.*:Finite.*:GgufOutput.*:HexFolder.*:LoaderConfig.*:Output.*:Reading.*:Safety.*:Vectors.*)
mxq_add_test(io_test SOURCES ${sources} LIBRARIES mxq::io_compiled ARGUMENTS --gtest_filter=-${program_suites})
target_compile_options(io_test PRIVATE -O0)
set_target_properties(io_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(TARGET mxq_program)
  file(GLOB program_sources CONFIGURE_DEPENDS ../program/*.cpp)
  target_sources(io_test PRIVATE ${program_sources})
  add_dependencies(io_test mxq_program mxq_generate)
  target_compile_definitions(io_test PRIVATE MXQ_PROGRAM="$<TARGET_FILE:mxq_program>"
                                             MXQ_GENERATE="$<TARGET_FILE:mxq_generate>")
  add_test(NAME program_test COMMAND io_test --gtest_brief=1 --gtest_filter=${program_suites})
endif()

# The fuzzers need clang. They compile the headers of io/ themselves, since libFuzzer has to instrument them.
foreach(fuzzer fuzz_readers fuzz_gguf)
  add_executable(${fuzzer} EXCLUDE_FROM_ALL fuzz/${fuzzer}.cpp)
  target_link_libraries(${fuzzer} PRIVATE mxq_development mxq::dynamic mxq::io)
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
    target_compile_options(${fuzzer} PRIVATE -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
    target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer,address,undefined)
  endif()
endforeach()
