// Writes weights under a convention: maps each weight to its tensors, writes their data in pieces, and writes the
// config.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../../core/raw_matrix.hpp"
#include "../conventions/all.hpp"
#include "../weights/stored_rows.hpp"
#include "carry_over.hpp"
#include "shard_writer.hpp"
#include "weight_sink.hpp"
#include "write_options.hpp"

namespace mxq::io::detail {

/// Returns why the convention cannot store this quantized weight, or "" if it can.
inline std::string storage_fault(const WritingRules& rules, const WeightSpec& weight) {
  if (weight.shape.size() < 2) return "a quantized weight has two or more dimensions";
  return rules.storage_fault(weight, mxq::format_named(weight.format));
}

/// The implementation of CheckpointWriter, which states the contract. The converter uses this class directly, so that
/// it can also supply the reciprocal of a global scale.
class WeightWriter final : public WeightSink {
 public:
  WeightWriter(const fs::path& path, const std::vector<WeightSpec>& weights, const WriteOptions& options,
               const CarriedFiles& carried) {
    const WritingRules& rules = writing_rules(options.convention);
    std::vector<TensorGroup> groups;
    groups.reserve(weights.size());
    for (const WeightSpec& weight : weights) groups.push_back(declare(weight, rules));
    if (!declarations_of(options).empty() && !rules.can_declare_activations) {
      misuse({"activations are to be quantized, but ", io::convention_name(options.convention),
              " cannot say so; expected compressed-tensors"});
    }
    const Json settings =
        quantized_formats(weights).empty() ? Json() : rules.settings(weights, declarations_of(options));
    Metadata metadata = options.metadata;
    std::string_view stem = loader_stems[0];
    const OutputRules placing{is_single_file(path, options), options.existing == Existing::replace,
                              input_files(options, carried)};
    if (!placing.sources.empty()) refuse_input_as_output(placing.sources, path, placing.is_single_file);
    if (options.source != nullptr) {
      if (!placing.is_single_file) refuse_lone_shard(*options.source);
      metadata.merge(carried_metadata(*options.source));
      stem = carried_stem(*options.source);
    }
    output_.emplace(path, placing);
    if (!output_->is_single_file()) write_configs(settings, weights, options, carried);
    earlier_.emplace(*output_, stem).files_to_keep();  // Any refusal to replace should come before the work.
    shards_.emplace(*output_, stem, groups, metadata, options.max_shard_bytes);
  }

  void write_bytes(const std::string& name, Bytes bytes, std::size_t offset) override {
    if (plan_of(name).format != nullptr) misuse({"weight ", quote(name), " is quantized, expected a plain one"});
    shards_->write(name, offset, bytes);
  }

  void write_rows(const std::string& name, const StoredRows& rows, std::size_t matrix, std::size_t first_row) override {
    const ConstDynamicView& part = rows.view;
    if (part.sharing() == Sharing::block) misuse({"the slice ends inside a block, expected whole rows"});
    const DeclaredWeight& plan = plan_of(name);
    check_rows(name, plan, part, matrix, first_row);
    const FormatInfo& format = *plan.format;
    std::vector<float> global_scales(format.global_scale_count(part.rows()));
    for (std::size_t row = 0; row < global_scales.size(); ++row) global_scales[row] = part.global_scale(row);
    std::vector<std::uint8_t> element_copy;
    std::vector<std::uint8_t> scale_copy;
    const Bytes scales = mxq::detail::visit_scale_type(
        format, [&]<class Scale>(Scale /*type*/) { return dense_bytes(part.scales<Scale>(), scale_copy); });
    if (format.global_scale == GlobalScale::per_tensor) check_shared_scale(name, matrix, bytes_of(global_scales));
    if (format.is_per_tensor()) check_shared_scale(name, matrix, scales);

    shards_->write(plan.tensors[0], (matrix * plan.stack.rows + first_row) * part.elements().cols(),
                   dense_bytes(part.elements(), element_copy));
    shards_->write(
        plan.tensors[plan.roles.scales],
        matrix * scales_size(format, plan.stack.rows, part.cols()) + scales_offset(format, first_row, part.cols()),
        scales);
    const std::size_t place = format.has_row_scales() ? matrix * plan.stack.rows + first_row : matrix;
    for (const auto& [role, bytes] :
         {std::pair(plan.roles.global_scale, bytes_of(global_scales)),
          std::pair(plan.roles.global_reciprocal, bytes_of({&rows.global_reciprocal, 1}))}) {
      if (role != Roles::absent) shards_->write(plan.tensors[role], place * sizeof(float), bytes);
    }
  }

  void commit() override {
    require_open();
    shards_->finish();
    shards_.reset();
    const std::vector<std::string> kept = earlier_->files_to_keep();
    if (!output_->is_single_file()) write_manifest(*output_, kept);
    output_->commit(kept);
  }

 private:
  struct DeclaredWeight {
    const FormatInfo* format;  ///< Null for a plain tensor.
    StackShape stack;
    std::vector<std::string> tensors;  ///< The tensors' names, indexed by `roles`.
    Roles roles;
  };

  static WeightStorage plain_storage(const WeightSpec& weight, const std::string& subject) {
    const std::optional<DType> dtype = find_dtype(weight.format);
    if (!dtype) misuse({subject, " has format ", quote(weight.format), ", expected a named format or a dtype"});
    if (extent_product(weight.shape) * io::dtype_bits(*dtype) % 8 != 0) misuse({subject, " does not fill whole bytes"});
    return {{{{weight.name, *dtype, weight.shape}}}, {}};
  }

  /// Records the weight, and returns the tensors that will store it.
  TensorGroup declare(const WeightSpec& weight, const WritingRules& rules) {
    require_utf8(weight.name);
    const std::string subject = "weight " + quote(weight.name);
    if (const std::string fault = shape_fault(weight.shape); !fault.empty()) misuse({subject, " ", fault});
    const FormatInfo* const format = mxq::find_format(weight.format);
    if (const std::string fault = format != nullptr ? storage_fault(rules, weight) : ""; !fault.empty()) {
      misuse({subject, " of shape ", weight.shape, " cannot be written: ", fault});
    }
    WeightStorage storage = format != nullptr ? rules.storage(weight, *format) : plain_storage(weight, subject);
    DeclaredWeight plan{format, stack_of(weight.shape, weight.axis), {}, storage.roles};
    for (const TensorSpec& tensor : storage.group.tensors) plan.tensors.push_back(tensor.name);
    if (!plans_.emplace(weight.name, std::move(plan)).second) {
      misuse({"two weights are named ", quote(weight.name), ", expected each name once"});
    }
    return std::move(storage.group);
  }

  static Bytes bytes_of(std::span<const float> values) noexcept {
    return {reinterpret_cast<const std::uint8_t*>(values.data()), values.size_bytes()};
  }

  /// Returns the bytes of `matrix` in row-major order. They are borrowed if the matrix is dense, and otherwise copied
  /// to `copy`.
  template <class T>
  static Bytes dense_bytes(MatrixView<const T> matrix, std::vector<std::uint8_t>& copy) {
    if (matrix.data() == nullptr) return {};
    const std::size_t size = matrix.size() * sizeof(T);
    if (mxq::detail::raw_matrix_of(matrix).is_dense())
      return {reinterpret_cast<const std::uint8_t*>(matrix.data()), size};
    copy.resize(size);
    for (std::size_t item = 0; item < matrix.size(); ++item) {
      std::memcpy(&copy[item * sizeof(T)], &matrix(item / matrix.cols(), item % matrix.cols()), sizeof(T));
    }
    return copy;
  }

  static void check_rows(const std::string& name, const DeclaredWeight& plan, const ConstDynamicView& part,
                         std::size_t matrix, std::size_t first) {
    const std::string subject = "weight " + quote(name);
    if (plan.format == nullptr || !mxq::detail::is_same_format(*plan.format, part.format())) {
      misuse({subject, ": the rows are ", part.format().name, ", expected ",
              plan.format ? plan.format->name : "plain bytes"});
    }
    const StackShape& stack = plan.stack;
    const std::size_t rows = part.rows();
    if (matrix >= stack.matrices || part.cols() != stack.cols || first > stack.rows || rows > stack.rows - first) {
      misuse({subject, ": ", Shape{rows, part.cols()}, " at row ", first, " of matrix ", matrix,
              ", expected whole rows within ", Shape{stack.matrices, stack.rows, stack.cols}});
    }
    const std::size_t tile = tile_rows(*plan.format, stack.rows);
    if (first % tile != 0 || (rows % tile != 0 && first + rows != stack.rows)) {
      misuse({subject, ": ", rows, " rows at row ", first, ", expected whole tiles of ", tile, " rows"});
    }
  }

  void check_shared_scale(const std::string& name, std::size_t matrix, Bytes scale) {
    if (shared_scales_.try_emplace({name, matrix}, as_text(scale)).first->second != as_text(scale)) {
      misuse({"weight ", quote(name), ": these rows have their own scale for matrix ", matrix,
              ", expected that of the rows written before"});
    }
  }

  void require_open() const {
    if (!shards_) misuse({"the checkpoint is already committed"});
  }

  [[nodiscard]] const DeclaredWeight& plan_of(const std::string& name) const {
    require_open();
    const auto found = plans_.find(name);
    if (found == plans_.end()) misuse({"weight ", quote(name), " was not declared"});
    return found->second;
  }

  void write_configs(const Json& settings, const std::vector<WeightSpec>& weights, const WriteOptions& options,
                     const CarriedFiles& carried) const {
    for (const std::string& name : carried.companions) {
      write_whole_file(*output_, name, MappedFile(inside(options.source->folder(), name)).bytes());
    }
    std::map<std::string, Json> configs = carried.configs;
    if (configs.empty() && !settings.is_null()) configs[config_name] = Json::object();
    const bool keeps = options.source != nullptr && keeps_settings(*options.source, weights, options);
    for (auto& [name, config] : configs) {
      if (!keeps) remove_quantization(config);
      if (!keeps && !settings.is_null()) config[quantization_key] = settings;
      write_json_file(*output_, name, config);
    }
  }

  std::map<std::string, DeclaredWeight> plans_;
  std::map<std::pair<std::string, std::size_t>, std::string> shared_scales_;
  std::optional<StagedOutput> output_;
  std::optional<EarlierOutput> earlier_;
  std::optional<ShardWriter> shards_;
};

}  // namespace mxq::io::detail
