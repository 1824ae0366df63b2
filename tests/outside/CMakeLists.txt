mxq_add_test(outside_test SOURCES outside_test.cpp recipes_test.cpp LIBRARIES mxq_test_support mxq::io)
# The data is small, so optimizing would cost far more time than it saves.
target_compile_options(outside_test PRIVATE -O0)
