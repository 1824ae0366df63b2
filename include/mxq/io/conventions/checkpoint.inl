// The definitions for <mxq/io/checkpoint.hpp>. Opening a checkpoint takes four steps:
//  1. find_model_files lists the shards, and their headers give the tensors.
//  2. declaration_of collects what the configs and the headers say about quantization.
//  3. The Recognizer groups elements and scales into weights.
//  4. The WeightValidator checks the tensors that are left, and gives a fault to each weight that they put in doubt.
#include <map>
#include <set>
#include <variant>

#include "../containers/model_files.hpp"
#include "../gguf.hpp"
#include "../safetensors.hpp"
#include "gguf.hpp"
#include "recognize.hpp"
#include "settings.hpp"
#include "validate.hpp"

namespace mxq::io {
namespace detail {

inline std::vector<StoredWeight> read_gguf_weights(const ModelFiles& model) {
  std::vector<StoredWeight> weights;
  std::set<std::string> own_scales;
  for (const std::filesystem::path& shard : model.shards) {
    const GgufFile file(shard);
    const auto* const parts = find_value<std::uint64_t>(file.metadata(), "split.count");
    if (parts != nullptr && *parts > model.shards.size()) {
      fail(shard, {"is one of ", *parts, " parts, and the others are missing or renamed"});
    }
    for (const std::string_view name : find_items<std::string_view>(file.metadata(), model_scales_key))
      own_scales.emplace(name);
    for (const GgufTensor& tensor : file.tensors()) weights.push_back(gguf_weight(tensor));
  }
  for (StoredWeight& weight : weights) weight.is_model_scale = own_scales.contains(weight.name);
  return weights;
}

/// Returns the tensors of all shards, sorted by name, and adds the shards' metadata to `metadata`. If two shards hold
/// a tensor of one name, the index says which of them counts. Errors call the model `model_name`.
inline std::vector<Tensor> read_shards(const ModelFiles& model, std::string_view model_name, Metadata& metadata) {
  std::vector<Tensor> tensors;
  std::map<std::filesystem::path, SafetensorsFile> shards;
  for (const std::filesystem::path& shard : model.shards) {
    const SafetensorsFile& file = shards.emplace(shard, shard).first->second;
    check_mxq_version(file.metadata(), utf8(shard));
    for (const Tensor& tensor : file.tensors()) {
      const auto listed = model.weight_map.find(tensor.name());
      if (listed == model.weight_map.end() || listed->second == shard) tensors.push_back(tensor);
    }
    metadata.insert(file.metadata().begin(), file.metadata().end());
  }
  for (const auto& [name, shard] : model.weight_map) {
    if (shards.at(shard).find(name) == nullptr) {
      fail(shard, {"is missing tensor ", quote(name), ", which ", model.index, " puts there"});
    }
  }
  sort_by_name(tensors, model_name);
  return tensors;
}

/// Throws the first fault that keeps a checkpoint from opening. See Severity.
inline void refuse_damage(const std::vector<Weight>& weights, const std::string& settings_fault) {
  const std::string* unknown_scheme = settings_fault.empty() ? nullptr : &settings_fault;
  bool is_any_usable = false;
  for (const Weight& weight : weights) {
    const Fault& fault = stored_of(weight).fault;
    if (fault.severity == Severity::damage) raise<Error>(fault.cause);
    if (fault.severity == Severity::unknown_scheme && unknown_scheme == nullptr) unknown_scheme = &fault.cause;
    is_any_usable = is_any_usable || (fault.cause.empty() && weight.shape().size() >= 2);
  }
  if (unknown_scheme != nullptr && !is_any_usable) raise<Error>(*unknown_scheme);
}

}  // namespace detail

MXQ_IO_API Checkpoint::Checkpoint(const std::filesystem::path& path, const OpenOptions& options)
    : name_(detail::utf8(path)), is_raw_(options.convention == Convention::none) {
  const detail::ModelFiles model = detail::find_model_files(path);
  folder_ = model.folder;
  files_ = model.shards;

  detail::Declaration declared;
  std::vector<detail::StoredWeight> stored;
  is_gguf_ = detail::is_gguf(model.shards.front());
  if (is_gguf_) {
    declared.convention = Convention::gguf;
    stored = detail::read_gguf_weights(model);
  } else if (const std::vector<Tensor> tensors = detail::read_shards(model, name_, metadata_); is_raw_) {
    for (const Tensor& tensor : tensors) stored.push_back(detail::plain_weight(tensor));
  } else {
    declared = detail::declaration_of(model, metadata_, name_, options.convention);
    const detail::ModelContents contents{tensors, metadata_, declared, name_};
    stored = detail::Recognizer(contents).recognize();
  }
  if (is_gguf_ || !is_raw_) detail::WeightValidator(stored, declared, name_).validate();
  if (declared.fault.severity == detail::Severity::unknown_scheme) settings_fault_ = declared.fault.cause;

  for (detail::StoredWeight& weight : stored) weights_.emplace_back(std::move(weight));
  detail::sort_by_name(weights_, name_);
  if (options.damage == Damage::refuse) detail::refuse_damage(weights_, settings_fault_);
}

MXQ_IO_API std::vector<std::string> Checkpoint::faults() const {
  std::vector<std::string> causes;
  std::set<std::string_view> seen = {""};
  if (seen.insert(settings_fault_).second) causes.push_back(settings_fault_);
  for (const Weight& weight : weights_) {
    if (seen.insert(weight.fault()).second) causes.push_back(weight.fault());
  }
  return causes;
}

MXQ_IO_API nlohmann::json Checkpoint::config() const { return detail::read_config(folder_); }

}  // namespace mxq::io
