// Lays tensors out in safetensors shards, and takes their bytes in any order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "../../safetensors.hpp"
#include "../system/staged_output.hpp"
#include "json_file.hpp"
#include "model_files.hpp"
#include "tensor_group.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline std::size_t byte_size(const TensorSpec& tensor) {
  return product(tensor.shape) * io::dtype_bits(tensor.dtype) / 8;
}

/// nlohmann/json would refuse such text too, but without saying which it was.
inline void require_utf8(const std::string& text) {
  const Json value = text;
  if (value.dump(-1, ' ', false, Json::error_handler_t::ignore) !=
      value.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    misuse({quote(text), " is not UTF-8, which safetensors requires"});
  }
}

class ShardWriter {
 public:
  /// A shard exceeds `max_shard_bytes` only if one group does.
  ShardWriter(const StagedOutput& output, const std::vector<TensorGroup>& groups, const Metadata& metadata,
              std::size_t max_shard_bytes) {
    std::vector<TensorGroup> shards = {{{}, metadata}};
    std::size_t filled = 0;
    std::size_t total = 0;
    for (const TensorGroup& group : groups) {
      std::size_t size = 0;
      for (const TensorSpec& tensor : group.tensors) size += byte_size(tensor);
      if (!output.is_single_file() && filled != 0 && filled + size > max_shard_bytes) {
        shards.push_back({{}, metadata});
        filled = 0;
      }
      filled += size;
      total += size;
      shards.back().tensors.insert(shards.back().tensors.end(), group.tensors.begin(), group.tensors.end());
      for (const auto& [key, value] : group.metadata) shards.back().metadata[key] = value;
    }

    Json weight_map;
    for (TensorGroup& shard : shards) {
      const std::string numbering = shards.size() == 1 ? "" : shard_numbering(files_.size() + 1, shards.size());
      const std::string name = join({"model", numbering, safetensors_ending});
      for (const TensorSpec& tensor : shard.tensors) weight_map[tensor.name] = name;
      start_shard(output, name, std::move(shard));
    }
    if (shards.size() == 1) return;
    const Json index = {{"metadata", {{"total_size", total}}}, {"weight_map", weight_map}};
    write_whole_file(output, index_name, as_bytes(json_file_text(index)));
  }

  void write(const std::string& tensor, std::size_t offset, Bytes bytes) {
    Place& place = places_.at(tensor);
    if (offset > place.size || bytes.size() > place.size - offset) {
      misuse({"tensor ", quote(tensor), ": writing ", bytes.size(), " bytes at ", offset, ", expected at most ",
              place.size, " in all"});
    }
    if (bytes.empty()) return;
    files_[place.file].write(place.offset + offset, bytes);
    mark_written(place, offset, offset + bytes.size());
  }

  /// Checks that every byte was written, and waits for the disk.
  void finish() const {
    for (const auto& [name, place] : places_) {
      const auto start = place.written.find(0);
      const std::size_t reached = start == place.written.end() ? 0 : start->second;
      if (reached != place.size) {
        misuse({"tensor ", quote(name), " is unwritten from byte ", reached, ", expected all ", place.size});
      }
    }
    for (const OutputFile& file : files_) file.sync();
  }

 private:
  struct Place {
    std::size_t file;
    std::size_t offset;
    std::size_t size;
    /// The end of each written range by its start; ranges that touch are merged.
    std::map<std::size_t, std::size_t> written = {};
  };

  static void mark_written(Place& place, std::size_t begin, std::size_t end) {
    auto after = place.written.upper_bound(end);
    while (after != place.written.begin() && std::prev(after)->second >= begin) {
      const auto touching = std::prev(after);
      begin = std::min(begin, touching->first);
      end = std::max(end, touching->second);
      after = place.written.erase(touching);
    }
    place.written[begin] = end;
  }

  /// Wide types come first and the header is padded, so that every tensor is aligned.
  void start_shard(const StagedOutput& output, const std::string& name, TensorGroup shard) {
    // Not std::stable_sort, which in libstdc++ 12 makes a recent clang warn of a deprecated function.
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
      const Place place{files_.size(), size, byte_size(tensor)};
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
    if (length > max_json_bytes) misuse({"the header has ", length, " bytes, expected at most ", max_json_bytes});
    text.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
    for (const TensorSpec& tensor : shard.tensors) places_.at(tensor.name).offset += text.size();
    files_.push_back(output.create(name, text.size() + size));
    files_.back().write(0, as_bytes(text));
  }

  std::vector<OutputFile> files_;
  std::map<std::string, Place> places_;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
