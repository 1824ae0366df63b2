// The definitions for <mxq/io/gguf_writer.hpp>.
#include "gguf_output.hpp"

namespace mxq::io {

MXQ_IO_API GgufWriter::GgufWriter(const std::filesystem::path& path, const std::vector<GgufKey>& keys,
                                  const std::vector<GgufTensorSpec>& tensors, const GgufWriteOptions& options)
    : output_(std::make_unique<detail::GgufOutput>(path, keys, tensors, options)) {}

MXQ_IO_API GgufWriter::~GgufWriter() = default;

MXQ_IO_API void GgufWriter::write_bytes(const std::string& name, std::span<const std::uint8_t> bytes,
                                        std::size_t offset) {
  output_->write(name, offset, bytes);
}

MXQ_IO_API void GgufWriter::commit() { output_->commit(); }

}  // namespace mxq::io
