// Views of temporaries that are used within their statement. They may get a warning, but never an error.
#include <mxq/eigen.hpp>
#include <mxq/io/checkpoint.hpp>

mxq::QuantizedMatrix<mxq::MXFP4> make_matrix();
mxq::io::Checkpoint open_model();

float use_within_statements(const Eigen::MatrixXf& dense) {
  const bool is_there = open_model().find("w") != nullptr;
  const std::size_t bytes = make_matrix().elements().size() + make_matrix().slice_rows(0, 1).scales().size();
  return is_there && bytes != 0 ? mxq::amax(mxq::view(dense.transpose())) : 0;
}
