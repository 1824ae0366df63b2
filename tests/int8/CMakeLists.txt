# These formats are not in mxq::dynamic, so the program compiles their kernels. Optimizing them would take longer than
# running them.
mxq_add_test(int8_test SOURCES int8_test.cpp LIBRARIES mxq_test_support)
target_compile_options(int8_test PRIVATE -O0)
