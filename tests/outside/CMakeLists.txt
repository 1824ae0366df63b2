mxq_add_test(outside_test SOURCES outside_test.cpp recipes_test.cpp LIBRARIES mxq_test_support mxq::io)
# The data is small, so optimizing would cost far more time than it saves.
target_compile_options(outside_test PRIVATE -O0)
set_target_properties(outside_test PROPERTIES UNITY_BUILD ON)  # The headers take most of the time to compile.
