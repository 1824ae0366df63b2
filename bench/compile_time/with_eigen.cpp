#include <Eigen/Core>

void multiply(const Eigen::MatrixXf& x, const Eigen::MatrixXf& weights, Eigen::MatrixXf& y) { y = x * weights; }
