// mxq's own convention, which stores any named format, shape and axis. docs/checkpoints.md specifies it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "rules.hpp"

namespace mxq::io::detail {

/// Version 2 adds a placeholder to each weight.
inline constexpr const char* mxq_version = "2";
inline constexpr const char* mxq_version_key = "mxq.version";
inline constexpr std::string_view mxq_weight_key = "mxq.weight.";

/// Scales that are not floats are stored as their bits.
inline DType mxq_scale_type(const FormatInfo& format) noexcept {
  if (format.has_float_scales()) return DType::f32;
  return format.scale_bytes == 1 ? DType::u8 : DType::u16;
}

/// Lists a weight's tensors: elements and scales, and any global scales. Those of whole matrices come with their
/// reciprocals.
inline std::vector<TensorSpec> mxq_tensors(const std::string& name, const FormatInfo& format, const Shape& shape,
                                           Axis axis) {
  const StackShape stack = stack_of(shape, axis);
  std::vector<TensorSpec> tensors = {
      {name + ".elements", DType::u8, with_matrix(shape, stack.rows, format.row_bytes(stack.cols))},
      {name + ".scales", mxq_scale_type(format), scales_shape(format, shape, axis)}};
  if (format.has_row_scales()) {
    tensors.push_back({name + ".global_scale", DType::f32, with_matrix(shape, stack.rows, 1)});
  } else if (format.has_global_scale) {
    tensors.push_back({name + ".global_scale", DType::f32, {stack.matrices}});
    tensors.push_back({name + ".global_scale_inv", DType::f32, {stack.matrices}});
  }
  return tensors;
}

/// An empty tensor under the weight's own name, which makes transformers fail on the file. It raises an error for a
/// weight of the wrong shape, but would silently make up random values for a weight that is missing.
inline TensorSpec mxq_placeholder(const std::string& name) { return {name, DType::u8, {0}}; }

inline Roles mxq_roles(const FormatInfo& format) noexcept {
  if (format.has_row_scales()) return {1, 2};
  return format.has_global_scale ? Roles{1, 2, 3} : Roles{1};
}

inline void check_mxq_version(const Metadata& metadata, std::string_view file) {
  const auto version = metadata.find(mxq_version_key);
  if (version != metadata.end() && !is_any_of(version->second, {"1", mxq_version})) {
    fail(file, {"uses version ", quote(version->second),
                " of the mxq convention, but this release reads only versions 1 and ", mxq_version,
                "; a newer mxq is needed"});
  }
}

inline StoredWeight read_mxq_weight(std::string name, std::string_view description, const std::vector<Tensor>& tensors,
                                    std::string_view file) {
  const std::string subject = "weight " + quote(name);
  const Json entry = parse_object(description, file, "the metadata of " + subject);
  const FormatInfo* const format = mxq::find_format(text_of(member(entry, "format")));
  if (format == nullptr) fail(file, {subject, " has the unknown format ", quote(text_of(member(entry, "format")))});
  Shape shape;
  if (!read_sizes(member(entry, "shape"), shape) || shape.size() < 2) {
    fail(file, {subject, " needs a shape of two or more non-negative integers"});
  }
  if (const std::string fault = shape_fault(shape); !fault.empty()) fail(file, {subject, " ", fault});
  const std::string axis = member(entry, "axis").dump();
  if (axis != "-1" && axis != "-2") fail(file, {subject, " has axis ", axis.substr(0, 40), ", expected -1 or -2"});

  StoredWeight weight{std::move(name),
                      std::move(shape),
                      std::string(format->name),
                      {},
                      Convention::mxq,
                      format,
                      axis == "-1" ? Axis::last : Axis::second_last};
  weight.roles = mxq_roles(*format);
  for (const TensorSpec& spec : mxq_tensors(weight.name, *format, weight.shape, weight.axis)) {
    const Tensor* const tensor = find_by_name(tensors, spec.name);
    if (tensor == nullptr) fail(file, {subject, " is missing its tensor ", quote(spec.name)});
    if (tensor->dtype() != spec.dtype || tensor->shape() != spec.shape) {
      fail(file, {"tensor ", quote(spec.name), " is ", io::dtype_name(tensor->dtype()), " ", tensor->shape(), ", but ",
                  format->name, " ", weight.shape, " needs ", io::dtype_name(spec.dtype), " ", spec.shape});
    }
    weight.tensors.push_back(*tensor);
  }
  const TensorSpec placeholder = mxq_placeholder(weight.name);
  const Tensor* const namesake = find_by_name(tensors, weight.name);
  if (namesake != nullptr && namesake->dtype() == placeholder.dtype && namesake->shape() == placeholder.shape)
    weight.has_placeholder = true;
  return weight;
}

/// Reads the weights that the metadata describes.
inline std::vector<StoredWeight> read_mxq_weights(const ModelContents& contents) {
  const Metadata& metadata = contents.metadata;
  const std::string_view file = contents.file;
  check_mxq_version(metadata, file);
  std::vector<StoredWeight> weights;
  for (const auto& [key, description] : metadata) {
    if (!key.starts_with(mxq_weight_key)) continue;
    if (!metadata.contains(mxq_version_key))
      fail(file, {"has mxq weights but no ", mxq_version_key, " in its metadata"});
    weights.push_back(read_mxq_weight(key.substr(mxq_weight_key.size()), description, contents.tensors, file));
  }
  return weights;
}

inline std::string mxq_storage_fault(const WeightSpec& /*weight*/, const FormatInfo& /*format*/) { return {}; }

inline WeightStorage mxq_storage(const WeightSpec& weight, const FormatInfo& format) {
  const Json entry = {{"format", format.name}, {"shape", weight.shape}, {"axis", static_cast<int>(weight.axis)}};
  const Metadata metadata = {{mxq_version_key, mxq_version}, {join({mxq_weight_key, weight.name}), entry.dump()}};
  std::vector<TensorSpec> tensors = mxq_tensors(weight.name, format, weight.shape, weight.axis);
  tensors.push_back(mxq_placeholder(weight.name));
  return {{std::move(tensors), metadata}, mxq_roles(format)};
}

inline Json mxq_settings(const std::vector<WeightSpec>& weights, const Declarations& /*declared*/) {
  return {{"quant_method", "mxq"}, {"version", mxq_version}, {"formats", quantized_formats(weights)}};
}

inline constexpr WritingRules mxq_writing{mxq_storage_fault, mxq_storage, mxq_settings};

inline bool is_mxq_metadata(const Metadata& /*metadata*/, const std::string& key) { return key.starts_with("mxq."); }

inline constexpr ConventionRules mxq_rules{.convention = Convention::mxq,
                                           .quant_methods = {"mxq"},
                                           .owns_metadata = is_mxq_metadata,
                                           .read_described = read_mxq_weights,
                                           .writing = &mxq_writing};

}  // namespace mxq::io::detail
