// Writes a GGUF model that is made from another one. Whatever a conversion does not change is carried over: the keys,
// the order of the tensors, and the tensors of the weights that stay.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../conventions/gguf.hpp"
#include "../ggml.hpp"
#include "gguf_model_keys.hpp"
#include "gguf_output.hpp"
#include "weight_sink.hpp"
#include "write_options.hpp"

namespace mxq::io::detail {

inline bool is_gguf_output(const fs::path& output, const WriteOptions& options) {
  return options.convention == Convention::gguf || has_ending(output, gguf_ending);
}

/// Fails unless `source` can be written as GGUF with these options.
inline void check_gguf_output(const Checkpoint& source, const WriteOptions& options) {
  if (!source.is_gguf()) {
    fail(source.name(), {"is not GGUF, and mxq writes GGUF only from GGUF; get one with llama.cpp's ",
                         "`convert_hf_to_gguf.py FOLDER --outtype bf16 --outfile model-bf16.gguf`"});
  }
  if (options.convention != Convention::gguf && options.convention != WriteOptions{}.convention)
    misuse({"the output is GGUF, but the convention is ", io::convention_name(options.convention)});
  if (options.max_shard_bytes != WriteOptions{}.max_shard_bytes)
    misuse({"max_shard_bytes is set, but a GGUF output is one file"});
  if (options.activations == Activations::static_scales || options.kv_cache != KvCache::unquantized)
    misuse({"static scales of activations or of the KV cache are asked for, but mxq writes none in GGUF"});
}

/// Returns ggml's type for a WeightSpec's format.
inline std::string ggml_type_of(std::string_view format) {
  return lower_case(format == NVFP4_E4M3::name ? NVFP4::name : format);
}

class GgufModelWriter final : public WeightSink {
 public:
  /// `changed` describes the weights of `options.source` that get new data. Such a weight in nvfp4 gets a tensor
  /// P.scale, and one in nvfp4_e4m3 gets none. `kept` names the weights whose tensors are copied.
  GgufModelWriter(const fs::path& path, const std::vector<WeightSpec>& changed, const std::vector<const Weight*>& kept,
                  const WriteOptions& options) {
    const Checkpoint& source = *options.source;
    std::set<std::string> changed_names;
    std::set<std::string_view> kept_tensors;
    for (const WeightSpec& weight : changed) changed_names.insert(changed_.emplace(weight.name, weight).first->first);
    for (const Weight* const weight : kept) {
      for (const Tensor& tensor : weight->tensors()) kept_tensors.insert(tensor.name());
    }
    std::vector<GgufTensorSpec> tensors;
    for (const fs::path& part : source.files()) list_tensors(GgufFile(part), kept_tensors, tensors);

    const GgufFile first_part(source.files().front());
    GgufModelKeys keys(first_part, tensors);
    keys.set_file_type();
    keys.set_activations(source, changed_names, options.activations == Activations::dynamic);
    keys.set_model_scales(source);
    for (const auto& [name, text] : options.metadata) keys.set({name, text});

    GgufWriteOptions placing{options.existing, options.other_inputs};
    placing.inputs.insert(placing.inputs.end(), source.files().begin(), source.files().end());
    output_.emplace(path, keys.all(), tensors, placing);
  }

  void write_bytes(const std::string& name, Bytes bytes, std::size_t offset) override {
    output_->write(name, offset, bytes);
  }

  void write_rows(const std::string& name, const StoredRows& rows, std::size_t matrix, std::size_t first_row) override {
    const ConstDynamicView& part = rows.view;
    const std::size_t row = matrix * extent_from_end(changed_.at(name).shape, 2) + first_row;
    if (part.format().name == MXFP4::name) return write_blocks(name, part.as<MXFP4>(), row);
    write_blocks(name, QuantizedView<const NVFP4_E4M3>(part.elements(), part.scales<std::uint8_t>(), part.cols()), row);
    if (!part.format().has_global_scale) return;
    const float scale = part.global_scale();
    write_bytes(scale_name_of(name), {reinterpret_cast<const std::uint8_t*>(&scale), sizeof(scale)},
                matrix * sizeof(scale));
  }

  void commit() override { output_->commit(); }

 private:
  void list_tensors(const GgufFile& part, const std::set<std::string_view>& kept,
                    std::vector<GgufTensorSpec>& tensors) const {
    std::vector<const GgufTensor*> in_order(part.tensors().size());
    for (const GgufTensor& tensor : part.tensors()) in_order[tensor.position] = &tensor;
    for (const GgufTensor* const tensor : in_order) {
      const std::string& name = tensor->name();
      if (kept.contains(name)) tensors.push_back({name, tensor->shape, std::string(tensor->type)});
      const auto found = changed_.find(name);
      if (found == changed_.end()) continue;
      tensors.push_back({name, tensor->shape, ggml_type_of(found->second.format)});
      if (found->second.format == NVFP4::name)
        tensors.push_back({scale_name_of(name), {extent_product(tensor->shape, 2)}, "f32"});
    }
  }

  /// `first_row` is counted over the whole stack.
  template <class F>
  void write_blocks(const std::string& name, QuantizedView<const F> rows, std::size_t first_row) {
    const std::size_t size = io::ggml_size<F>(rows.rows(), rows.cols());
    const std::span<std::uint8_t> blocks(blocks_.reserve(size), size);
    io::to_ggml(rows, blocks);
    write_bytes(name, blocks, io::ggml_size<F>(first_row, rows.cols()));
  }

  std::map<std::string, WeightSpec> changed_;
  std::optional<GgufOutput> output_;
  ScratchMemory blocks_;
};

}  // namespace mxq::io::detail
