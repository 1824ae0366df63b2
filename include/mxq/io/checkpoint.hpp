// Opens a model in safetensors or GGUF files, and finds its weights under whichever convention stores them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "../detail/base/lifetime.hpp"
#include "convention.hpp"
#include "detail/containers/model_files.hpp"
#include "detail/conventions/all.hpp"
#include "detail/conventions/gguf.hpp"
#include "detail/conventions/recognize.hpp"
#include "error.hpp"
#include "gguf.hpp"
#include "safetensors.hpp"
#include "weight.hpp"

namespace mxq::io {

struct OpenOptions {
  /// Stands in for what config.json would say, and settles what the bytes leave ambiguous. With Convention::none,
  /// safetensors files are listed as raw tensors.
  std::optional<Convention> convention = {};
};

/// A temporary one returns copies in place of references.
class Checkpoint {
 public:
  /// `path` is a file, a shard index or a folder. Maps the files, checks their headers and reads no tensor data.
  /// Throws Error if something is missing, inconsistent or ambiguous.
  MXQ_HOST_MEMBER explicit Checkpoint(const std::filesystem::path& path, const OpenOptions& options = {})
      : name_(path.string()), is_raw_(options.convention == Convention::none) {
    const detail::ModelFiles model = detail::find_model_files(path);
    folder_ = model.folder;
    files_ = model.shards;
    if (is_gguf(model.shards.front())) {
      read_gguf(model);
    } else {
      read_safetensors(model, options.convention);
    }
    detail::sort_by_name(weights_, name_);
  }

  /// Quantized or not, sorted by name.
  [[nodiscard]] MXQ_HOST_MEMBER const std::vector<Weight>& weights() const& noexcept { return weights_; }
  [[nodiscard]] MXQ_HOST_MEMBER std::vector<Weight> weights() const&& { return weights_; }

  /// Null if there is no such weight.
  [[nodiscard]] MXQ_HOST_MEMBER const Weight* find(std::string_view name) const& noexcept {
    return detail::find_by_name(weights_, name);
  }
  MXQ_LEND(const&&, find, (std::string_view name), (name))

  /// Throws Error if there is no such weight.
  [[nodiscard]] MXQ_HOST_MEMBER const Weight& at(std::string_view name) const& {
    return detail::get_by_name(weights_, name, name_);
  }
  void at(std::string_view name) const&& = delete;  // Its views would dangle.

  /// That of all safetensors shards together.
  [[nodiscard]] MXQ_HOST_MEMBER const Metadata& metadata() const& noexcept { return metadata_; }
  [[nodiscard]] MXQ_HOST_MEMBER Metadata metadata() const&& { return metadata_; }
  /// Where the config and the tokenizer would be.
  [[nodiscard]] MXQ_HOST_MEMBER const std::filesystem::path& folder() const& noexcept { return folder_; }
  [[nodiscard]] MXQ_HOST_MEMBER std::filesystem::path folder() const&& { return folder_; }
  /// The files that hold tensors.
  [[nodiscard]] MXQ_HOST_MEMBER const std::vector<std::filesystem::path>& files() const& noexcept { return files_; }
  [[nodiscard]] MXQ_HOST_MEMBER std::vector<std::filesystem::path> files() const&& { return files_; }

  /// The config.json in folder(), read now; null if there is none. Python's NaN and Infinity are numbers in it. Throws
  /// Error if it is malformed.
  [[nodiscard]] MXQ_HOST_MEMBER nlohmann::json config() const { return detail::read_config(folder_); }
  /// The path that it was opened by, which errors begin with.
  [[nodiscard]] MXQ_HOST_MEMBER std::string name() const { return name_; }
  /// Whether it was opened with Convention::none.
  [[nodiscard]] MXQ_HOST_MEMBER bool is_raw() const noexcept { return is_raw_; }

 private:
  MXQ_HOST_MEMBER static bool is_gguf(const std::filesystem::path& file) {
    return file.extension() == ".gguf" ||
           detail::as_text(detail::MappedFile(file).bytes()).starts_with(detail::gguf_magic);
  }

  MXQ_HOST_MEMBER void read_gguf(const detail::ModelFiles& model) {
    for (const std::filesystem::path& shard : model.shards) {
      const GgufFile file(shard);
      const auto split = file.metadata().find("split.count");
      const auto* const parts = split == file.metadata().end() ? nullptr : std::get_if<std::uint64_t>(&split->second);
      if (parts != nullptr && *parts > model.shards.size()) {
        detail::fail(shard.native(), {"is one of ", *parts, " parts, and the others are missing or renamed"});
      }
      for (const GgufTensor& tensor : file.tensors()) weights_.emplace_back(detail::gguf_weight(tensor));
    }
  }

  /// The tensors of all shards, sorted.
  MXQ_HOST_MEMBER std::vector<Tensor> read_shards(const detail::ModelFiles& model) {
    std::vector<Tensor> tensors;
    std::map<std::filesystem::path, SafetensorsFile> shards;
    for (const std::filesystem::path& shard : model.shards) {
      const SafetensorsFile& file = shards.emplace(shard, shard).first->second;
      detail::check_own_version(file.metadata(), shard.native());
      tensors.insert(tensors.end(), file.tensors().begin(), file.tensors().end());
      metadata_.insert(file.metadata().begin(), file.metadata().end());
    }
    for (const auto& [name, shard] : model.weight_map) {
      if (shards.at(shard).find(name) == nullptr) {
        detail::fail(shard.native(),
                     {"is missing tensor ", detail::quote(name), ", which ", model.index.native(), " puts there"});
      }
    }
    detail::sort_by_name(tensors, name_);
    return tensors;
  }

  MXQ_HOST_MEMBER void read_safetensors(const detail::ModelFiles& model, std::optional<Convention> named) {
    const std::vector<Tensor> tensors = read_shards(model);
    if (named == Convention::none) {
      for (const Tensor& tensor : tensors) weights_.emplace_back(detail::plain_weight(tensor));
      return;
    }
    for (detail::StoredWeight& weight :
         detail::Recognizer(tensors, detail::convention_of(folder_, metadata_, named), name_).recognize(metadata_)) {
      weights_.emplace_back(std::move(weight));
    }
  }

  std::string name_;
  bool is_raw_;
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> files_;
  Metadata metadata_;
  std::vector<Weight> weights_;
};

}  // namespace mxq::io
