// The definitions for <mxq/io/writer.hpp>.
#include "weight_writer.hpp"

namespace mxq::io {

MXQ_IO_API CheckpointWriter::CheckpointWriter(const std::filesystem::path& path, const std::vector<WeightSpec>& weights,
                                              const WriteOptions& options)
    : writer_(std::make_unique<detail::WeightWriter>(path, weights, options, detail::carried_files(path, options))) {}

MXQ_IO_API CheckpointWriter::~CheckpointWriter() = default;

MXQ_IO_API void CheckpointWriter::write_bytes(const std::string& name, std::span<const std::uint8_t> bytes,
                                              std::size_t offset) {
  writer_->write_bytes(name, bytes, offset);
}

MXQ_IO_API void CheckpointWriter::write_rows(const std::string& name, const ConstDynamicView& rows, std::size_t matrix,
                                             std::size_t first_row) {
  writer_->write_rows(name, {rows, rows.format().has_row_scales() ? 1 : detail::reciprocal_of(rows.global_scale())},
                      matrix, first_row);
}

MXQ_IO_API void CheckpointWriter::commit() { writer_->commit(); }

MXQ_IO_API std::string why_not_stored(const WeightSpec& weight, Convention convention) {
  return detail::storage_fault(detail::writing_rules(convention), weight);
}

MXQ_IO_API void write_safetensors(const std::filesystem::path& path, const std::vector<Tensor>& tensors,
                                  const WriteOptions& options) {
  std::vector<WeightSpec> weights;
  weights.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    weights.push_back({tensor.name(), tensor.shape(), std::string(io::dtype_name(tensor.dtype()))});
  }
  CheckpointWriter writer(path, weights, options);
  for (const Tensor& tensor : tensors) writer.write_bytes(tensor.name(), tensor.bytes());
  writer.commit();
}

}  // namespace mxq::io
