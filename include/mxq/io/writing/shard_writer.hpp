// Distributes tensors over safetensors shards, and writes their bytes in any order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../containers/json_file.hpp"
#include "../containers/model_files.hpp"
#include "../containers/safetensors_header.hpp"
#include "../containers/tensor_group.hpp"
#include "../os/staged_output.hpp"
#include "tensor_place.hpp"

namespace mxq::io::detail {

inline std::size_t byte_size(const TensorSpec& tensor) {
  return extent_product(tensor.shape) * io::dtype_bits(tensor.dtype) / 8;
}

/// nlohmann/json would refuse invalid UTF-8 too, but its error would not name the text.
inline void require_utf8(const std::string& text) {
  const Json value = text;
  if (value.dump(-1, ' ', false, Json::error_handler_t::ignore) !=
      value.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    misuse({quote(text), " is not UTF-8, which safetensors requires"});
  }
}

/// The size of a header, to compare with the reader's limits on JSON. The count of values is exact, and the count of
/// bytes is an upper bound.
struct HeaderSize {
  std::size_t values = 0;
  std::size_t bytes = 0;

  void add(const TensorGroup& group) {
    constexpr std::size_t longest_escape = 6;
    constexpr std::size_t longest_number = 21;
    for (const TensorSpec& tensor : group.tensors) {
      values += 6 + tensor.shape.size();
      bytes += 64 + longest_escape * tensor.name.size() + longest_number * (2 + tensor.shape.size());
    }
    for (const auto& [key, value] : group.metadata) {
      ++values;
      bytes += 8 + longest_escape * (key.size() + value.size());
    }
  }

  [[nodiscard]] bool fits() const noexcept { return values + 2 <= max_json_values && bytes + 128 <= max_json_bytes; }
};

/// Fills shards in order. A shard exceeds `max_shard_bytes` only if a single group does. A shard also ends before its
/// header would exceed the reader's limits.
inline std::vector<TensorGroup> cut_into_shards(const std::vector<TensorGroup>& groups, const Metadata& metadata,
                                                std::optional<std::size_t> max_shard_bytes) {
  std::vector<TensorGroup> shards = {{{}, metadata}};
  HeaderSize empty;
  empty.add(shards[0]);
  HeaderSize load = empty;
  std::size_t filled = 0;
  for (const TensorGroup& group : groups) {
    std::size_t size = 0;
    for (const TensorSpec& tensor : group.tensors) size += byte_size(tensor);
    load.add(group);
    const bool is_full =
        max_shard_bytes && ((filled != 0 && filled + size > *max_shard_bytes) || (!load.fits() && empty.fits()));
    if (is_full && !shards.back().tensors.empty()) {
      shards.push_back({{}, metadata});
      filled = 0;
      load = empty;
      load.add(group);
    }
    filled += size;
    shards.back().tensors.insert(shards.back().tensors.end(), group.tensors.begin(), group.tensors.end());
    for (const auto& [key, value] : group.metadata) shards.back().metadata[key] = value;
  }
  return shards;
}

/// Fails if the document exceeds the limits of mxq's own reader.
inline void write_json_file(const StagedOutput& output, const std::string& name, const Json& document) {
  const std::string text = json_file_text(document);
  if (text.size() > max_json_values) parse_json_file(as_bytes(text), "the output's " + name);
  write_whole_file(output, name, as_bytes(text));
}

/// Only one file is open at a time, however many shards there are.
class ShardWriter {
 public:
  /// The files' names start with `stem`.
  ShardWriter(const StagedOutput& output, std::string_view stem, const std::vector<TensorGroup>& groups,
              const Metadata& metadata, std::size_t max_shard_bytes) {
    std::vector<TensorGroup> shards =
        cut_into_shards(groups, metadata, output.is_single_file() ? std::nullopt : std::optional(max_shard_bytes));
    Json weight_map;
    std::size_t total = 0;
    for (TensorGroup& shard : shards) {
      const std::string numbering = shards.size() == 1 ? "" : shard_numbering(files_.size() + 1, shards.size());
      const std::string name = join({stem, numbering, safetensors_ending});
      for (const TensorSpec& tensor : shard.tensors) {
        weight_map[tensor.name] = name;
        total += byte_size(tensor);
      }
      start_shard(output, name, std::move(shard));
    }
    if (shards.size() == 1) return;
    write_json_file(output, join({stem, index_ending}),
                    {{"metadata", {{"total_size", total}}}, {"weight_map", weight_map}});
  }

  void write(const std::string& tensor, std::size_t offset, Bytes bytes) {
    TensorPlace& place = places_.at(tensor);
    place.require_within(tensor, offset, bytes.size());
    if (bytes.empty()) return;
    if (place.file != open_file_) files_[std::exchange(open_file_, place.file)].close_until_needed();
    files_[place.file].write(place.offset + offset, bytes);
    place.mark_written(offset, offset + bytes.size());
  }

  /// Checks that every byte was written, and waits for the disk.
  void finish() {
    for (const auto& [name, place] : places_) place.require_complete(name);
    for (OutputFile& file : files_) file.finish();
  }

 private:
  /// Creates a shard and writes its header. Wide types come first and the header is padded, so that every tensor is
  /// aligned.
  void start_shard(const StagedOutput& output, const std::string& name, TensorGroup shard) {
    // This avoids std::stable_sort, which in libstdc++ 12 makes recent versions of clang warn of a deprecated function.
    std::multimap<std::size_t, TensorSpec, std::greater<>> by_width;
    for (const TensorSpec& tensor : shard.tensors) by_width.emplace(io::dtype_bits(tensor.dtype), tensor);
    shard.tensors.clear();
    for (auto& [bits, tensor] : by_width) shard.tensors.push_back(std::move(tensor));
    Json header = Json::object();
    for (const auto& [key, value] : shard.metadata) {
      require_utf8(key);
      require_utf8(value);
      header[metadata_key][key] = value;
    }
    std::size_t size = 0;
    for (const TensorSpec& tensor : shard.tensors) {
      const TensorPlace place{files_.size(), size, byte_size(tensor)};
      if (tensor.name == metadata_key || !places_.emplace(tensor.name, place).second) {
        misuse({"the tensor name ", quote(tensor.name), " is taken, expected each name once"});
      }
      size += place.size;
      header[tensor.name] = {
          {"dtype", io::dtype_name(tensor.dtype)}, {"shape", tensor.shape}, {"data_offsets", {place.offset, size}}};
    }

    std::string text = header.dump();
    text.resize(
        mxq::detail::round_up(sizeof(std::uint64_t) + text.size(), mxq::detail::cache_line) - sizeof(std::uint64_t),
        ' ');
    const std::uint64_t length = text.size();
    std::string fault = length > max_json_bytes ? join({"has ", length, " bytes, more than ", max_json_bytes}) : "";
    if (fault.empty() && length > max_json_values) fault = json_fault(text);
    if (!fault.empty()) {
      misuse(
          {"the header ", fault, ", so that it could not be read; expected a folder as the output, which is sharded"});
    }
    text.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
    for (const TensorSpec& tensor : shard.tensors) places_.at(tensor.name).offset += text.size();
    files_.push_back(output.create(name, text.size() + size));
    files_.back().write(0, as_bytes(text));
    files_.back().close_until_needed();
  }

  std::vector<OutputFile> files_;
  std::size_t open_file_ = 0;
  std::map<std::string, TensorPlace> places_;
};

}  // namespace mxq::io::detail
