// Writes safetensors checkpoints, sharded or not, piece by piece.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../quantized_view.hpp"
#include "checkpoint.hpp"
#include "detail/carry_over.hpp"
#include "detail/shard_writer.hpp"
#include "detail/staged_output.hpp"
#include "detail/weight_plan.hpp"
#include "error.hpp"
#include "tensor.hpp"
#include "write_options.hpp"

namespace mxq::io {

/// Declare all weights, write their data in any order, and commit. Until then nothing exists under the output's name,
/// and a writer that is destroyed early leaves nothing behind. File failures throw Error.
class CheckpointWriter {
 public:
  /// Writes one file if `path` ends in .safetensors, and otherwise a folder with a config.json.
  MXQ_HOST_MEMBER CheckpointWriter(const std::filesystem::path& path, const std::vector<WeightSpec>& weights,
                                   const WriteOptions& options = {}) {
    if (options.convention != Convention::mxq && options.convention != Convention::compressed_tensors) {
      detail::misuse(
          {"the convention is ", io::convention_name(options.convention), ", expected mxq or compressed-tensors"});
    }
    std::vector<detail::TensorGroup> groups;
    for (const WeightSpec& weight : weights) {
      if (!plans_.emplace(weight.name, detail::plan_weight(weight, options.convention, groups)).second) {
        detail::misuse({"two weights are named ", detail::quote(weight.name), ", expected each name once"});
      }
    }
    const detail::Json settings = detail::settings_for(weights, options.convention);
    Metadata metadata = options.metadata;
    if (options.source != nullptr) {
      detail::refuse_source_as_output(*options.source, path);
      metadata.merge(detail::carried_metadata(*options.source));
    }
    output_.emplace(path, options.existing);
    shards_.emplace(*output_, groups, metadata, options.max_shard_bytes);
    if (!output_->is_single_file()) write_config(settings, weights, options);
  }

  /// Writes part of a plain tensor, from byte `offset` on.
  MXQ_HOST_MEMBER void write_bytes(const std::string& name, std::span<const std::uint8_t> bytes,
                                   std::size_t offset = 0) {
    if (plan_of(name).format != nullptr)
      detail::misuse({"weight ", detail::quote(name), " is quantized, expected a plain one"});
    shards_->write(name, offset, bytes);
  }

  /// Writes matrix `matrix` of a quantized weight, or its rows from `first_row` on, in whole tiles. Pieces of a matrix
  /// must agree on the scales that they share. With Axis::second_last, `rows` is the transpose.
  template <Quantized Q>
  MXQ_HOST_MEMBER void write(const std::string& name, const Q& rows, std::size_t matrix = 0,
                             std::size_t first_row = 0) {
    const QuantizedView<const format_of<Q>> view = mxq::detail::host_view(rows);
    if (view.sharing() == Sharing::block) detail::misuse({"the slice ends inside a block, expected whole rows"});
    std::vector<std::uint8_t> elements;
    std::vector<typename format_of<Q>::scale_type> scales;
    const detail::GlobalScale global_scale{view.global_scale(), detail::reciprocal_of(view.global_scale())};
    write_rows(name, format_of<Q>::name,
               {dense(view.elements(), elements), reinterpret_cast<const std::uint8_t*>(dense(view.scales(), scales)),
                view.rows(), view.cols(), global_scale},
               matrix, first_row);
  }

  /// Waits for the disk, then gives the output its name. Throws std::invalid_argument if data is missing.
  MXQ_HOST_MEMBER void commit() {
    require_open();
    shards_->finish();
    shards_.reset();
    output_->commit();
  }

 private:
  friend struct detail::Internals;

  /// write() with the format at run time.
  MXQ_HOST_MEMBER void write_rows(const std::string& name, std::string_view format_name,
                                  const detail::QuantizedRows& part, std::size_t matrix, std::size_t first_row) {
    const detail::WeightPlan& plan = plan_of(name);
    check_rows(name, plan, format_name, part, matrix, first_row);
    const detail::FormatFacts& format = *plan.format;
    const std::size_t row_bytes = format.row_bytes(part.cols);
    const detail::Bytes scales(part.scales, detail::scales_size(format, part.rows, part.cols));
    const bool has_global_scale = format.scale_kind == ScaleKind::e4m3;
    if (has_global_scale || format.block_rows == whole_axis) {
      check_shared_scale(name, matrix, has_global_scale ? bytes_of(part.global_scale.value) : scales);
    }

    shards_->write(plan.tensors[0], (matrix * plan.stack.rows + first_row) * row_bytes,
                   {part.elements, part.rows * row_bytes});
    shards_->write(plan.tensors[plan.roles.scales],
                   matrix * detail::scales_size(format, plan.stack.rows, part.cols) +
                       detail::scales_offset(format, first_row, part.cols),
                   scales);
    for (const auto& [role, scale] : {std::pair(plan.roles.global_scale, part.global_scale.value),
                                      std::pair(plan.roles.global_reciprocal, part.global_scale.reciprocal)}) {
      if (role != detail::Roles::absent) shards_->write(plan.tensors[role], matrix * sizeof(float), bytes_of(scale));
    }
  }

  MXQ_HOST_MEMBER static detail::Bytes bytes_of(const float& value) noexcept {
    return {reinterpret_cast<const std::uint8_t*>(&value), sizeof(value)};
  }

  /// The items of `matrix` in row-major order: its own, or a copy in `copy`.
  template <class T>
  MXQ_HOST_MEMBER static const T* dense(MatrixView<const T> matrix, std::vector<T>& copy) {
    if (matrix.col_stride() == 1 && matrix.row_stride() == mxq::detail::as_signed(matrix.cols())) return matrix.data();
    copy.resize(matrix.size());
    for (std::size_t item = 0; item < copy.size(); ++item)
      copy[item] = matrix(item / matrix.cols(), item % matrix.cols());
    return copy.data();
  }

  MXQ_HOST_MEMBER static void check_rows(const std::string& name, const detail::WeightPlan& plan,
                                         std::string_view format, const detail::QuantizedRows& part, std::size_t matrix,
                                         std::size_t first) {
    const std::string subject = "weight " + detail::quote(name);
    if (plan.format == nullptr || plan.format->name != format) {
      detail::misuse(
          {subject, ": the rows are ", format, ", expected ", plan.format ? plan.format->name : "plain bytes"});
    }
    const detail::Stack& stack = plan.stack;
    if (matrix >= stack.matrices || part.cols != stack.cols || first > stack.rows || part.rows > stack.rows - first) {
      detail::misuse({subject, ": ", Shape{part.rows, part.cols}, " at row ", first, " of matrix ", matrix,
                      ", expected whole rows within ", Shape{stack.matrices, stack.rows, stack.cols}});
    }
    const std::size_t tile = detail::tile_rows(*plan.format);
    if (first % tile != 0 || (part.rows % tile != 0 && first + part.rows != stack.rows)) {
      detail::misuse({subject, ": ", part.rows, " rows at row ", first, ", expected whole tiles of ", tile, " rows"});
    }
  }

  MXQ_HOST_MEMBER void check_shared_scale(const std::string& name, std::size_t matrix, detail::Bytes scale) {
    const auto bits = detail::load_unaligned<std::uint32_t>(scale.data());
    if (shared_scales_.try_emplace({name, matrix}, bits).first->second != bits) {
      detail::misuse({"weight ", detail::quote(name), ": these rows have their own scale for matrix ", matrix,
                      ", expected that of the rows written before"});
    }
  }

  MXQ_HOST_MEMBER void require_open() const {
    if (!shards_) detail::misuse({"the checkpoint is already committed"});
  }

  [[nodiscard]] MXQ_HOST_MEMBER const detail::WeightPlan& plan_of(const std::string& name) const {
    require_open();
    const auto found = plans_.find(name);
    if (found == plans_.end()) detail::misuse({"weight ", detail::quote(name), " was not declared"});
    return found->second;
  }

  MXQ_HOST_MEMBER void write_config(const detail::Json& settings, const std::vector<WeightSpec>& weights,
                                    const WriteOptions& options) const {
    detail::Json config;
    bool keeps_settings = false;
    if (options.source != nullptr) {
      config = detail::config_of(*options.source);
      detail::copy_companions(*options.source, config, *output_);
      keeps_settings = !detail::quantization_settings(config).is_null() && !settings.is_null() &&
                       detail::keeps_storage(*options.source, weights, options.convention);
    }
    if (!keeps_settings && config.is_object()) detail::remove_quantization(config);
    if (!keeps_settings && !settings.is_null()) config[detail::quantization_key] = settings;
    if (config.is_null()) return;
    detail::write_whole_file(*output_, detail::config_name, detail::as_bytes(detail::json_file_text(config)));
  }

  std::map<std::string, detail::WeightPlan> plans_;
  std::map<std::pair<std::string, std::size_t>, std::uint32_t> shared_scales_;
  std::optional<detail::StagedOutput> output_;
  std::optional<detail::ShardWriter> shards_;
};

inline namespace MXQ_ABI {

/// Writes plain tensors in one call: one file if `path` ends in .safetensors, and otherwise a folder of shards.
inline void write_safetensors(const std::filesystem::path& path, const std::vector<Tensor>& tensors,
                              const WriteOptions& options = {}) {
  std::vector<WeightSpec> weights;
  weights.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    weights.push_back({tensor.name(), tensor.shape(), std::string(io::dtype_name(tensor.dtype()))});
  }
  CheckpointWriter writer(path, weights, options);
  for (const Tensor& tensor : tensors) writer.write_bytes(tensor.name(), tensor.bytes());
  writer.commit();
}

}  // namespace MXQ_ABI
}  // namespace mxq::io
