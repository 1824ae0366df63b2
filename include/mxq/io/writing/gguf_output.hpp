// The implementation of GgufWriter, which states the contract.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../containers/gguf_key.hpp"
#include "../containers/gguf_types.hpp"
#include "../os/staged_output.hpp"
#include "gguf_options.hpp"
#include "tensor_place.hpp"

namespace mxq::io::detail {

class GgufOutput {
 public:
  GgufOutput(const fs::path& path, const std::vector<GgufKey>& keys, const std::vector<GgufTensorSpec>& tensors,
             const GgufWriteOptions& options) {
    if (keys.size() > max_gguf_entries || tensors.size() > max_gguf_entries)
      misuse(
          {"there are ", keys.size(), " keys and ", tensors.size(), " tensors, expected at most ", max_gguf_entries});
    std::string header(gguf_magic);
    append_gguf_value(header, version);
    append_gguf_value(header, std::uint64_t{tensors.size()});
    append_gguf_value(header, std::uint64_t{keys.size()});
    append_keys(header, keys);
    for (const GgufTensorSpec& tensor : tensors) declare(header, tensor);
    if (header.size() > max_gguf_header_bytes)
      misuse({"the header has ", header.size(), " bytes, expected at most ", max_gguf_header_bytes});
    data_start_ = mxq::detail::round_up(header.size(), alignment_);

    refuse_input_as_output(options.inputs, path, true);
    staged_.emplace(path, OutputRules{true, options.existing == Existing::replace, options.inputs});
    file_.emplace(staged_->create("", data_start_ + data_size_));
    // ggml reads the padding after the last tensor too. The other padding is a gap between writes, and so is zero.
    file_->write(data_start_ + data_size_ - 1, as_bytes(std::string_view("\0", 1)));
    file_->write(0, as_bytes(header));
  }

  void write(const std::string& tensor, std::size_t offset, Bytes bytes) {
    OutputFile& file = open_file();
    const auto found = places_.find(tensor);
    if (found == places_.end()) misuse({"tensor ", quote(tensor), " was not declared"});
    TensorPlace& place = found->second;
    place.require_within(tensor, offset, bytes.size());
    file.write(data_start_ + place.offset + offset, bytes);
    place.mark_written(offset, offset + bytes.size());
  }

  void commit() {
    for (const auto& [name, place] : places_) place.require_complete(name);
    open_file().finish();
    file_.reset();
    staged_->commit({});
  }

 private:
  static constexpr std::uint32_t version = 3;

  OutputFile& open_file() {
    if (!file_) misuse({"the GGUF file is already committed"});
    return *file_;
  }

  void append_keys(std::string& header, const std::vector<GgufKey>& keys) {
    std::set<std::string_view> names;
    for (const GgufKey& key : keys) {
      if (!names.insert(key.name()).second) misuse({"two keys are named ", quote(key.name()), ", expected each once"});
      if (key.name() == gguf_alignment_key) set_alignment(key);
      append_gguf_value(header, key.name());
      header += key.encoded();
    }
  }

  void set_alignment(const GgufKey& key) {
    for (std::uint32_t power = 1; power != 0; power <<= 1) {
      alignment_ = power;
      if (key == GgufKey(key.name(), power)) return;
    }
    misuse({gguf_alignment_key, " is not a power of two of the type std::uint32_t"});
  }

  void declare(std::string& header, const GgufTensorSpec& tensor) {
    const std::string subject = "tensor " + quote(tensor.name) + " ";
    const GgmlType* const type = find_ggml_type(tensor.type);
    if (type == nullptr)
      misuse({subject, "has the type ", quote(tensor.type), ", expected one of ggml's, such as f32"});
    if (const std::string fault = gguf_shape_fault(tensor.shape, *type); !fault.empty()) misuse({subject, fault});
    const std::size_t size = type->bytes_of(extent_product(tensor.shape));
    if (!places_.emplace(tensor.name, TensorPlace{0, data_size_, size}).second)
      misuse({"two tensors are named ", quote(tensor.name), ", expected each name once"});

    append_gguf_value(header, tensor.name);
    append_gguf_value(header, static_cast<std::uint32_t>(tensor.shape.size()));
    for (std::size_t axis = tensor.shape.size(); axis-- > 0;)
      append_gguf_value(header, std::uint64_t{tensor.shape[axis]});
    append_gguf_value(header, type->id);
    append_gguf_value(header, std::uint64_t{data_size_});
    const std::size_t padded = mxq::detail::round_up(size, alignment_);
    if (padded > std::numeric_limits<std::size_t>::max() / 2 - data_size_)
      misuse({subject, "makes the file too large"});
    data_size_ += padded;
  }

  std::size_t alignment_ = default_gguf_alignment;
  std::size_t data_start_ = 0;
  std::size_t data_size_ = 0;
  std::map<std::string, TensorPlace> places_;
  std::optional<StagedOutput> staged_;
  std::optional<OutputFile> file_;
};

}  // namespace mxq::io::detail
