find_package(Threads REQUIRED)

mxq_add_test(threads_test SOURCES threads_test.cpp LIBRARIES mxq::dynamic Threads::Threads)
target_compile_options(threads_test PRIVATE -O0)

add_test(NAME threads_tsan COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/under_tsan.sh ${MXQ_WARNINGS})
set_tests_properties(threads_tsan PROPERTIES LABELS toolchains)
