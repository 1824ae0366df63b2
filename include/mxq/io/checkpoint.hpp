// Opens a model in safetensors or GGUF files, and finds its weights under whichever convention stores them.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "error.hpp"
#include "linkage.hpp"
#include "weights/convention.hpp"
#include "weights/weight.hpp"

namespace mxq::io {

/// What to do if a weight's tensors are missing, misshapen or ambiguous, or if no weight is usable.
enum class Damage {
  refuse,
  list,  ///< The checkpoint opens, and each such weight has a fault().
};

struct OpenOptions {
  /// Names the convention in place of config.json, for files that are ambiguous without it. With Convention::none,
  /// safetensors files are listed as raw tensors.
  std::optional<Convention> convention = {};
  Damage damage = Damage::refuse;
};

/// The weights of a model. On a temporary checkpoint, the lists are returned as copies, and the functions whose result
/// would dangle are deleted.
class Checkpoint {
 public:
  /// Maps the files and checks their headers, but reads no weights. `path` is a file, a shard index or a folder. Throws
  /// Error if something is missing, inconsistent or ambiguous. Anything that mxq merely does not understand is listed
  /// by faults() instead.
  MXQ_IO_API explicit Checkpoint(const std::filesystem::path& path, const OpenOptions& options = {});

  /// Lists what mxq does not understand in the config, the headers and the weights, without repeats. A checkpoint with
  /// faults cannot be converted, but its weights without a fault() can be used.
  [[nodiscard]] MXQ_IO_API std::vector<std::string> faults() const;

  /// All weights, quantized or not, sorted by name.
  [[nodiscard]] const std::vector<Weight>& weights() const& noexcept { return weights_; }
  [[nodiscard]] std::vector<Weight> weights() const&& { return weights_; }

  /// Returns null if there is no such weight.
  [[nodiscard]] const Weight* find(std::string_view name) const& noexcept {
    return detail::find_by_name(weights_, name);
  }
  void find(std::string_view name) const&& = delete;

  /// Throws Error if there is no such weight.
  [[nodiscard]] const Weight& at(std::string_view name) const& { return detail::get_by_name(weights_, name, name_); }
  const Weight& at(std::string_view name) const&& = delete;

  /// The metadata of all safetensors shards, merged.
  [[nodiscard]] const Metadata& metadata() const& noexcept { return metadata_; }
  [[nodiscard]] Metadata metadata() const&& { return metadata_; }
  /// The folder in which the config and the tokenizer are looked for.
  [[nodiscard]] const std::filesystem::path& folder() const& noexcept { return folder_; }
  [[nodiscard]] std::filesystem::path folder() const&& { return folder_; }
  /// The files that hold tensors.
  [[nodiscard]] const std::vector<std::filesystem::path>& files() const& noexcept { return files_; }
  [[nodiscard]] std::vector<std::filesystem::path> files() const&& { return files_; }

  /// Reads the config.json in folder(), or returns null if there is none. Python's NaN and Infinity become numbers.
  /// Throws Error if the file is malformed. With mxq::io_compiled, include <nlohmann/json.hpp> to call this.
  [[nodiscard]] MXQ_IO_API nlohmann::json config() const;
  /// The path that the checkpoint was opened by. Error messages begin with it.
  [[nodiscard]] std::string name() const { return name_; }
  /// Whether the checkpoint was opened with Convention::none.
  [[nodiscard]] bool is_raw() const noexcept { return is_raw_; }
  /// Whether the files are GGUF, and not safetensors.
  [[nodiscard]] bool is_gguf() const noexcept { return is_gguf_; }

 private:
  std::string name_;
  bool is_raw_;
  bool is_gguf_ = false;
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> files_;
  Metadata metadata_;
  std::string settings_fault_;
  std::vector<Weight> weights_;
};

}  // namespace mxq::io

#ifdef MXQ_IO_DEFINITIONS
#include "conventions/checkpoint.inl"
#endif
