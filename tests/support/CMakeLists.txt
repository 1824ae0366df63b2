find_package(Threads REQUIRED)

add_library(mxq_test_support STATIC allocations.cpp formats.cpp named_formats.cpp support.cpp sweep.cpp)
target_include_directories(mxq_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(mxq_test_support PUBLIC mxq_development GTest::gmock Threads::Threads)
