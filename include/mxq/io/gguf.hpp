// Reads one GGUF file, of version 2 or 3 and little-endian.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "containers/gguf_key.hpp"
#include "containers/tensor.hpp"
#include "error.hpp"
#include "linkage.hpp"

namespace mxq::io {

struct GgufTensor {
  /// ggml's name for the type, such as "f16", "mxfp4" or "q8_0".
  std::string_view type;
  /// In values, the outermost axis first, which is the reverse of the file's order.
  Shape shape;
  /// The values themselves for a plain type; for a block type, U8 whose last axis is a row's bytes.
  Tensor data;
  /// How many tensors come before this one in the file.
  std::size_t position = 0;

  [[nodiscard]] const std::string& name() const noexcept { return data.name(); }
};

namespace detail {
struct GgufEntry;
}  // namespace detail

/// The tensors and metadata of one GGUF file, exactly as stored. Opening checks the whole header and reads no data.
/// On a temporary file, the lists are returned as copies, and the functions whose result would dangle are deleted.
class GgufFile {
 public:
  /// Maps the file. Throws Error if it is missing or malformed.
  explicit GgufFile(const std::filesystem::path& path)
      : name_(detail::utf8(path)), mapping_(std::make_shared<const detail::MappedFile>(path)) {
    parse(mapping_->bytes());
  }

  /// Borrows a file that is already in memory; errors call it `name`.
  GgufFile(std::span<const std::uint8_t> bytes, std::string name) : name_(std::move(name)) { parse(bytes); }
  template <mxq::detail::TemporaryOwner Range>
  GgufFile(Range&& bytes, std::string name) = delete;

  /// All tensors, sorted by name.
  [[nodiscard]] const std::vector<GgufTensor>& tensors() const& noexcept { return tensors_; }
  [[nodiscard]] std::vector<GgufTensor> tensors() const&& { return tensors_; }
  [[nodiscard]] const GgufMetadata& metadata() const& noexcept { return metadata_; }
  void metadata() const&& = delete;  // Even a copy would point into the file.

  /// Copies the metadata in the file's order and encoding, for a GgufWriter.
  [[nodiscard]] std::vector<GgufKey> keys() const {
    std::vector<GgufKey> copies;
    copies.reserve(encoded_.size());
    for (const auto& [name, value] : encoded_) copies.push_back({name, GgufKey::Encoded{value}});
    return copies;
  }

  /// Returns null if there is no such tensor.
  [[nodiscard]] const GgufTensor* find(std::string_view name) const& noexcept {
    return detail::find_by_name(tensors_, name);
  }
  void find(std::string_view name) const&& = delete;

  /// Throws Error if there is no such tensor.
  [[nodiscard]] const GgufTensor& at(std::string_view name) const& {
    return detail::get_by_name(tensors_, name, name_);
  }
  const GgufTensor& at(std::string_view name) const&& = delete;

 private:
  MXQ_IO_API void parse(detail::Bytes bytes);
  MXQ_IO_API std::size_t add(const detail::GgufEntry& entry, detail::Bytes rest);

  std::string name_;
  std::shared_ptr<const detail::MappedFile> mapping_;
  std::vector<GgufTensor> tensors_;
  GgufMetadata metadata_;
  std::vector<std::pair<std::string_view, std::string_view>> encoded_;  ///< The name and the value of each key.
};

}  // namespace mxq::io

#ifdef MXQ_IO_DEFINITIONS
#include "containers/gguf.inl"
#endif
