find_package(Threads REQUIRED)

add_library(mxq_test_support STATIC allocations.cpp formats.cpp support.cpp sweep.cpp)
# The headers take most of the time to compile.
set_source_files_properties(support.cpp sweep.cpp PROPERTIES UNITY_GROUP helpers)
# -O2 would take longer to compile the kernels of the unnamed formats than it saves in running them.
set_source_files_properties(formats.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_target_properties(mxq_test_support PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(mxq_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(mxq_test_support PUBLIC mxq_development mxq::dynamic GTest::gmock Threads::Threads)
# The linker keeps the first copy of an inline function. So that the tests run the optimized reference and kernels of this
# library and not their own unoptimized copies, its objects come first.
target_link_options(mxq_test_support INTERFACE $<TARGET_OBJECTS:mxq_test_support>)
