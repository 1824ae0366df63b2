# mxq_check is both a test and the program behind `./run check`, which builds this folder without the other tests.
if(NOT TARGET mxq::io)
  message(FATAL_ERROR "mxq_check needs nlohmann/json 3.10 or later to read the recorded results")
endif()

add_executable(mxq_check blocks.cpp elements.cpp gemm.cpp known_differences.cpp layouts.cpp main.cpp numbers.cpp
                         quantized.cpp report.cpp)
target_link_libraries(mxq_check PRIVATE mxq_development mxq::io)
target_compile_definitions(mxq_check PRIVATE MXQ_TEST_DATA_DIR="${PROJECT_SOURCE_DIR}/tests/data")
# The data is small, so optimizing would cost far more time than it saves.
target_compile_options(mxq_check PRIVATE -O0)
# The headers take most of the time to compile, so the sources are compiled as one file.
set_target_properties(mxq_check PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(MXQ_BUILD_TESTS)
  # The tests have compiled the kernels and the readers already. For `./run check` alone, that would take too long.
  target_link_libraries(mxq_check PRIVATE mxq::io_compiled)
  add_test(NAME outside_test COMMAND mxq_check)

  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  add_test(NAME outside_corruption_test COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/corruption_test.py
                                                $<TARGET_FILE:mxq_check>)
endif()
