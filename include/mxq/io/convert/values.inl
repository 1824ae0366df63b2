// The definitions for <mxq/io/values.hpp>.
#include "digest.hpp"
#include "weight_reader.hpp"

namespace mxq::io {

MXQ_IO_API void read_values(const Weight& weight, std::span<float> values, const Context& context) {
  if (!weight.fault().empty()) detail::raise<Error>(weight.fault());
  if (!detail::has_values(weight)) {
    detail::misuse({"weight ", detail::quote(weight.name()), " is ", weight.format(), ", which mxq does not decode"});
  }
  if (values.size() != weight.size()) {
    detail::misuse({"read_values: values has ", values.size(), " elements, expected ", weight.size()});
  }
  const Axis axis = weight.axis();
  const detail::StackShape stack = detail::stack_of(weight.shape(), axis);
  detail::WeightReader reader(weight, context);
  const mxq::detail::ExactEnvironment environment;
  reader.for_each_chunk(detail::whole_weight(weight, axis), 1, 8 * sizeof(float), [&](const detail::Chunk& chunk) {
    float* const first = values.data() + chunk.matrix * stack.rows * stack.cols;
    const MatrixView<float> matrix = axis == Axis::last ? mxq::view(first, stack.rows, stack.cols)
                                                        : mxq::view(first, stack.cols, stack.rows).transposed();
    reader.values(chunk, axis).along(axis, [&](auto decoded) {
      for (std::size_t row = 0; row < chunk.count; ++row) {
        for (std::size_t col = 0; col < stack.cols; ++col) {
          matrix(chunk.first + row, col) = static_cast<float>(decoded(row, col));
        }
      }
    });
  });
}

MXQ_IO_API std::optional<WeightSums> sums_of(const Weight& weight) {
  if (!detail::is_readable(weight)) return std::nullopt;
  return WeightSums{detail::checksum_of(weight), detail::digest_of(weight)};
}

MXQ_IO_API std::vector<std::uint64_t> fingerprints_of(const Weight& weight, Axis axis) {
  return detail::is_readable(weight) ? detail::sample_fingerprints(weight, axis) : std::vector<std::uint64_t>();
}

}  // namespace mxq::io
