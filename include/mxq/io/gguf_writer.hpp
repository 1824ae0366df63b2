// Writes one GGUF file of version 3, piece by piece. It needs only the standard library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "error.hpp"
#include "gguf.hpp"
#include "linkage.hpp"
#include "writing/gguf_options.hpp"

namespace mxq::io {
namespace detail {
class GgufOutput;
}

/// Declare all keys and tensors to the constructor, write the tensors' data in any order, and call commit(). Until then
/// nothing exists under the output's name, and a writer that is destroyed early leaves nothing behind. File failures
/// throw Error, and anything that GgufFile would refuse to read throws std::invalid_argument.
class GgufWriter {
 public:
  /// The file has the keys and the tensors in this order. The key "general.alignment" sets the alignment of the data.
  MXQ_IO_API GgufWriter(const std::filesystem::path& path, const std::vector<GgufKey>& keys,
                        const std::vector<GgufTensorSpec>& tensors, const GgufWriteOptions& options = {});
  MXQ_IO_API ~GgufWriter();

  /// Writes part of a tensor, from byte `offset` on. to_ggml in <mxq/io/ggml.hpp> gives the bytes of MXFP4 and NVFP4.
  MXQ_IO_API void write_bytes(const std::string& name, std::span<const std::uint8_t> bytes, std::size_t offset = 0);

  /// Waits for the disk, then gives the output its name. Throws std::invalid_argument if data is missing.
  MXQ_IO_API void commit();

 private:
  const std::unique_ptr<detail::GgufOutput> output_;
};

}  // namespace mxq::io

#ifdef MXQ_IO_DEFINITIONS
#include "writing/gguf_writer.inl"
#endif
