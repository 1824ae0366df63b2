#include <Eigen/Core>

#include "rivals.hpp"

namespace mxq::bench {

void eigen_gemv(const FloatProduct& product) {
  using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto n = static_cast<Eigen::Index>(product.n);
  const auto k = static_cast<Eigen::Index>(product.k);
  Eigen::Map<Eigen::VectorXf>(product.y, n).noalias() =
      Eigen::Map<const RowMajor>(product.w, n, k) * Eigen::Map<const Eigen::VectorXf>(product.x, k);
}

void eigen_add_weighted(const float* values, std::size_t count, float weight, float* sums) {
  const auto size = static_cast<Eigen::Index>(count);
  Eigen::Map<Eigen::VectorXf>(sums, size) += weight * Eigen::Map<const Eigen::VectorXf>(values, size);
}

}  // namespace mxq::bench
