mxq_add_test(eigen_test SOURCES eigen_test.cpp LIBRARIES mxq::dynamic Eigen3::Eigen)
mxq_add_test(calibrated_test SOURCES calibrated_test.cpp LIBRARIES mxq_test_support mxq::dynamic Eigen3::Eigen)

add_executable(example_eigen_layer ${PROJECT_SOURCE_DIR}/examples/eigen/linear_layer.cpp)
target_link_libraries(example_eigen_layer PRIVATE mxq_development Eigen3::Eigen)
foreach(target eigen_test calibrated_test example_eigen_layer)
  target_compile_options(${target} PRIVATE -O0)  # They build in half the time, and their matrices are small.
endforeach()
add_test(NAME example_eigen_layer COMMAND example_eigen_layer)
