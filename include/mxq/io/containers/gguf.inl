// The definitions for <mxq/io/gguf.hpp>: parses and checks a GGUF header.
#include <algorithm>
#include <bit>

#include "gguf_cursor.hpp"
#include "lookalikes.hpp"

namespace mxq::io {
namespace detail {

struct GgufEntry {
  std::string_view name;
  Shape shape;
  const GgmlType* type;
  std::uint64_t offset;
};

inline void read_gguf_version(GgufCursor& cursor, std::string_view file) {
  const auto version = cursor.number<std::uint32_t>();
  if (version != 0 && version % 0x10000 == 0) fail(file, {"is a big-endian GGUF file, which mxq does not read"});
  if (version != 2 && version != 3) fail(file, {"has GGUF version ", version, ", expected 2 or 3"});
}

inline GgufEntry read_gguf_entry(GgufCursor& cursor, std::string_view file) {
  const std::string_view name = cursor.string();
  const std::string subject = "tensor " + quote(name) + " ";
  const auto rank = cursor.number<std::uint32_t>();
  if (rank > max_gguf_rank) fail(file, {subject, "has rank ", rank, ", above the limit of ", max_gguf_rank});
  Shape shape(rank);
  for (std::size_t axis = rank; axis-- > 0;) shape[axis] = cursor.number<std::uint64_t>();

  const auto id = cursor.number<std::uint32_t>();
  const GgmlType* const type = find_ggml_type_if([id](const GgmlType& one) { return one.id == id; });
  if (type == nullptr) fail(file, {subject, "has the unknown ggml type ", id});
  if (const std::string fault = gguf_shape_fault(shape, *type); !fault.empty()) fail(file, {subject, fault});
  return {name, std::move(shape), type, cursor.number<std::uint64_t>()};
}

inline std::size_t gguf_alignment(const GgufMetadata& metadata, std::string_view file) {
  const auto found = metadata.find(gguf_alignment_key);
  if (found == metadata.end()) return default_gguf_alignment;
  const auto* const alignment = std::get_if<std::uint64_t>(&found->second);
  if (alignment == nullptr || !std::has_single_bit(*alignment) || *alignment >> 32 != 0) {
    fail(file, {"general.alignment is not a power of two that fits 32 bits"});
  }
  return *alignment;
}

}  // namespace detail

MXQ_IO_API void GgufFile::parse(detail::Bytes bytes) {
  if (!detail::as_text(bytes).starts_with(detail::gguf_magic)) {
    detail::refuse_lookalike(bytes, name_);
    detail::fail(name_, {"is not a GGUF file: it does not start with \"GGUF\""});
  }
  detail::GgufCursor cursor(bytes, name_);
  cursor.take(detail::gguf_magic.size());
  detail::read_gguf_version(cursor, name_);
  const std::size_t tensor_count = cursor.entry_count("tensors");
  for (std::size_t keys = cursor.entry_count("metadata keys"); keys > 0; --keys) {
    const std::string_view key = cursor.string();
    const std::size_t first = cursor.position();
    if (!metadata_.emplace(key, cursor.value(cursor.number<std::uint32_t>())).second) {
      detail::fail(name_, {"repeats the metadata key ", detail::quote(key)});
    }
    encoded_.emplace_back(key, detail::as_text(bytes.subspan(first, cursor.position() - first)));
  }
  std::vector<detail::GgufEntry> entries;
  while (entries.size() < tensor_count) entries.push_back(detail::read_gguf_entry(cursor, name_));

  const std::size_t alignment = detail::gguf_alignment(metadata_, name_);
  const detail::Bytes data = bytes.subspan(std::min(mxq::detail::round_up(cursor.position(), alignment), bytes.size()));
  std::size_t offset = 0;
  for (const detail::GgufEntry& entry : entries) {
    if (entry.offset != offset) {
      detail::fail(name_,
                   {"tensor ", detail::quote(entry.name), " is at offset ", entry.offset, ", expected ", offset});
    }
    offset += mxq::detail::round_up(add(entry, data.subspan(std::min(offset, data.size()))), alignment);
  }
  detail::sort_by_name(tensors_, name_);
}

/// Adds the tensor whose data is at the start of `rest`, and returns its size in bytes.
MXQ_IO_API std::size_t GgufFile::add(const detail::GgufEntry& entry, detail::Bytes rest) {
  const detail::GgmlType& type = *entry.type;
  const std::size_t size = type.bytes_of(detail::extent_product(entry.shape));
  if (size > rest.size()) {
    detail::fail(name_, {"is cut off: tensor ", detail::quote(entry.name), " needs ", size, " bytes, but ", rest.size(),
                         " are left"});
  }
  const Tensor data(std::string(entry.name), type.dtype, detail::stored_shape(entry.shape, type), rest.first(size),
                    mapping_);
  tensors_.push_back({type.name, entry.shape, data, tensors_.size()});
  return size;
}

}  // namespace mxq::io
