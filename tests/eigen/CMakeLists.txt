mxq_add_test(eigen_test SOURCES eigen_test.cpp LIBRARIES Eigen3::Eigen)
