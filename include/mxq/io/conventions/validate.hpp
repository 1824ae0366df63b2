// Checks the tensors that the Recognizer left plain: the other tensors of a quantized layer, and codes without scales.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "comfy.hpp"
#include "match.hpp"

namespace mxq::io::detail {

/// Whether `leaf` is one of `names`, alone or after a stack's name and an underscore.
inline bool names_part(std::string_view leaf, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [leaf](std::string_view name) {
    return leaf.ends_with(name) && (leaf.size() == name.size() || leaf[leaf.size() - name.size() - 1] == '_');
  });
}

/// Whether `tensor` is a scale of a layer's input or output, or a marker. A weight's values depend on neither.
inline bool is_activation_scale_or_marker(const Tensor& tensor) {
  const std::string_view leaf = leaf_of(tensor.name());
  // Scales of the KV cache are scalars. Some models have learned vectors of the same names.
  const bool is_for_cache = is_any_of(leaf, {"k_scale", "v_scale", "q_scale", "kv_scale", "prob_scale"}) &&
                            extent_from_end(tensor.shape(), 1) == 1;
  return is_for_cache ||
         is_any_of(leaf, {comfy_marker_name, "scaled_fp8", "scale_input", "qscale_act", "input_amax"}) ||
         names_part(leaf, {"input_scale", "input_scale_2", "input_global_scale", "input_scale_ub", "input_zero_point",
                           "output_scale", "activation_scale", "act_per_tensor_scale"});
}

inline bool has_name_of_scales(std::string_view name) {
  return contains_any(lower_case(leaf_of(name)),
                      {"scale", "zero", "amax", "absmax", "quant", "expon", "scb", "codebook"});
}

/// Whether only the scales of quantized weights have such a name. Learned scales, such as "norm.scale" and
/// "layer_scale", do not count.
inline bool has_name_of_weight_scales(std::string_view name) {
  const std::string dotted = "." + lower_case(name) + ".";
  return contains_any(dotted,
                      {"weight_scale", "weight.scale", "scale_weight", "scale_inv", "inv_scale", ".w_scale", ".wscale",
                       "qscale", "scales.", "scaling_factor", "quant_scale", "fp8_scale", "absmax", "amax."});
}

/// Whether a tensor that belongs to no quantized weight may still hold codes. Masks and indices do not.
inline bool may_be_codes(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (io::is_value_type(dtype) || dtype == DType::boolean || dtype == DType::c64 || tensor.size() == 0) return false;
  if (dtype >= DType::f8_e4m3) return true;
  const std::string leaf = lower_case(leaf_of(tensor.name()));
  if (tensor.shape().size() < 2) return contains_any(leaf, {"packed", "qweight", "qdata"});
  if (contains_any(leaf, {"weight", "packed", "qdata", "codes", "proj", "kernel"}) || has_name_of_scales(leaf))
    return true;
  constexpr std::size_t smallest_matrix = 512;
  return io::dtype_bits(dtype) == 8 && tensor.size() >= smallest_matrix &&
         !contains_any(leaf, {"mask", "bias", "ids", "idx", "index", "indices"});
}

/// Finds the meaning of each tensor beside a weight. A known factor becomes part of the weight. An unknown tensor might
/// change the weight's values, so the weight gets a fault.
class WeightValidator {
 public:
  WeightValidator(std::vector<StoredWeight>& weights, const Declaration& declared, std::string_view file)
      : weights_(weights), declared_(declared), file_(file), is_absorbed_(weights.size()) {
    std::ranges::sort(weights_, {}, &StoredWeight::name);
  }

  void validate() && {
    // mxq's own convention describes its weights in full, so a plain tensor in such a file needs no check.
    const auto is_foreign = [](Convention one) { return one != Convention::none && one != Convention::mxq; };
    const bool is_declared = is_foreign(declared_.convention) && !declared_.settings.is_null();
    const bool is_quantized = is_declared || std::ranges::any_of(weights_, [&](const StoredWeight& weight) {
                                return is_foreign(weight.convention) || is_fp8(weight.tensors[0].dtype());
                              });
    const bool is_own = std::ranges::count(weights_, Convention::mxq, &StoredWeight::convention) != 0;
    for (StoredWeight& weight : weights_) {
      weight.depends_on_settings = is_quantized && is_plain(weight) && is_activation_scale_or_marker(weight.tensors[0]);
      if (weight.depends_on_settings) weight.fault = {};
      if (is_plain(weight) && !weight.depends_on_settings && has_name_of_weight_scales(weight.name))
        stray_scales_ = &weight.tensors[0];
    }
    for (StoredWeight& weight : weights_) {
      if (!weight.fault.cause.empty() || weight.depends_on_settings || weight.convention == Convention::mxq) continue;
      if (!is_plain(weight)) {
        validate_layer(weight);
      } else if (io::is_value_type(weight.tensors[0].dtype())) {
        if (is_declared) refuse_scales_of_values(weight);
      } else if (!is_own) {
        validate_plain(weight);
      }
    }
    std::vector<StoredWeight> kept;
    for (StoredWeight& weight : weights_) {
      if (!is_absorbed_[position_of(weight)]) kept.push_back(std::move(weight));
    }
    weights_ = std::move(kept);
    if (!declared_.fault.cause.empty()) apply_to_quantized(declared_.fault);
  }

 private:
  static bool is_plain(const StoredWeight& weight) noexcept { return weight.convention == Convention::none; }

  [[nodiscard]] std::size_t position_of(const StoredWeight& weight) const noexcept {
    return static_cast<std::size_t>(&weight - weights_.data());
  }

  [[nodiscard]] std::span<StoredWeight> starting_with(std::string_view start) const {
    const auto first =
        std::ranges::partition_point(weights_, [&](const StoredWeight& one) { return one.name < start; });
    return {first, std::partition_point(first, weights_.end(),
                                        [&](const StoredWeight& one) { return one.name.starts_with(start); })};
  }

  /// Returns the other plain tensors of the weight's layer. For P.weight those are all under "P.". For any other name,
  /// they are the tensors whose names extend it.
  [[nodiscard]] std::vector<StoredWeight*> neighbours_of(const StoredWeight& weight) const {
    const std::string_view path = path_of(weight.name);
    const std::string_view leaf = leaf_of(weight.name);
    std::vector<std::string> starts = {std::string(path)};
    if (leaf != "weight" || path.empty()) starts = {weight.name + "_", weight.name + ".", join({path, "_", leaf, "_"})};
    std::vector<StoredWeight*> found;
    for (const std::string& start : starts) {
      for (StoredWeight& other : starting_with(start)) {
        if (&other != &weight && is_plain(other) && !other.depends_on_settings && !is_absorbed_[position_of(other)])
          found.push_back(&other);
      }
    }
    return found;
  }

  void refuse(StoredWeight& weight, std::initializer_list<MessagePart> cause) const {
    weight.fault = fault_in(file_, Severity::unknown_part, cause);
  }

  void refuse_for(StoredWeight& weight, const Tensor& neighbour) const {
    refuse(weight, {"weight ", quote(weight.name), " (", weight.format_name, ") comes with ", describe(neighbour),
                    ", which mxq does not understand"});
  }

  /// If `factor` is a known kind of multiplier for the weight's values, attaches it to `weight` and returns true.
  static bool absorb_factor(StoredWeight& weight, const Tensor& factor) {
    if (!io::is_value_type(factor.dtype()) || path_of(factor.name()) != path_of(weight.name)) return false;
    const std::string_view leaf = leaf_of(factor.name());
    const bool is_nvfp4 = weight.format != nullptr && weight.format->has_global_scale;
    const bool is_per_matrix = has_one_per_matrix(factor, weight.shape);
    if (leaf == "pre_quant_scale" && weight.shape.size() == 2 && weight.axis == Axis::last &&
        factor.shape() == Shape{weight.shape[1]}) {
      weight.roles.column_factors = attach(weight, factor);  // AWQ multiplies the layer's input by this vector.
      weight.format_name += "_awq";
    } else if (leaf == "global_scale" && weight.convention == Convention::mlx && is_nvfp4 && is_per_matrix) {
      weight.roles.global_amax = attach(weight, factor);
    } else if (leaf == "scale" && weight.convention == Convention::gguf && is_per_matrix) {
      (is_nvfp4 ? weight.roles.global_scale : weight.roles.matrix_factors) = attach(weight, factor);
      weight.format_name += is_nvfp4 ? "" : "_scaled";
    } else {
      return false;
    }
    return true;
  }

  static bool states_shape(const Tensor& tensor, const Shape& shape) {
    if (!is_any_of(leaf_of(tensor.name()), {"weight_shape", "original_shape"}) || tensor.size() != shape.size())
      return false;
    if (tensor.dtype() == DType::i32) return std::ranges::equal(tensor.values<std::int32_t>(), shape, same_extent);
    return tensor.dtype() == DType::i64 && std::ranges::equal(tensor.values<std::int64_t>(), shape, same_extent);
  }

  static bool same_extent(std::int64_t stated, std::size_t extent) { return std::cmp_equal(stated, extent); }

  void validate_layer(StoredWeight& weight) {
    for (StoredWeight* const neighbour : neighbours_of(weight)) {
      const Tensor& tensor = neighbour->tensors[0];
      const std::string_view own = std::string_view(tensor.name()).substr(path_of(weight.name).size());
      if (own == "bias" || own == "e_score_correction_bias" || tensor.name() == weight.name + "_bias") continue;
      if (neighbour->is_model_scale) continue;
      if (states_shape(tensor, weight.shape)) {
        neighbour->depends_on_settings = true;
      } else if (absorb_factor(weight, tensor)) {
        is_absorbed_[position_of(*neighbour)] = true;
      } else {
        return refuse_for(weight, tensor);
      }
    }
  }

  /// A model with simulated quantization has unrounded floats beside the scales that would round them. Its floats are
  /// not the values that it computes with, so the weight gets a fault.
  void refuse_scales_of_values(StoredWeight& weight) const {
    if (leaf_of(weight.name) != "weight" || weight.shape.size() < 2) return;
    for (const std::string_view start : {"weight_scale", "weight_global_scale", "pre_quant_scale"}) {
      const std::span<StoredWeight> found = starting_with(join({path_of(weight.name), start}));
      if (!found.empty()) return refuse_for(weight, found[0].tensors[0]);
    }
  }

  /// FP8 without any scale is a plain cast, and can be decoded. Other codes mean nothing without scales.
  void validate_plain(StoredWeight& weight) {
    const Tensor tensor = weight.tensors[0];
    if (is_fp8(tensor.dtype())) {
      const std::string_view leaf = leaf_of(weight.name);
      if (!has_name_of_scales(leaf) || (leaf == "scale" && weight.shape.size() < 2)) return validate_fp8_cast(weight);
    } else if (declared_.convention == Convention::gguf) {
      return;  // Codes have types of their own, so these are integers, such as a table of experts by token.
    } else if (weight.shape.size() >= 2 && tensor.dtype() != DType::boolean) {
      for (const StoredWeight* const neighbour : neighbours_of(weight)) {
        if (has_name_of_scales(neighbour->name)) return refuse_for(weight, neighbour->tensors[0]);
      }
    }
    if (!may_be_codes(tensor)) return;
    refuse(weight, {describe(tensor),
                    " may be codes or scales, but belongs to no weight that mxq reads; the convention \"none\" ",
                    "takes the raw tensors"});
  }

  /// Returns scales that may belong to this FP8 weight: scales anywhere in the model that belong to no weight, or the
  /// "scale" of a module that encloses the weight's layer. Returns null if there are none.
  [[nodiscard]] const Tensor* unplaced_scales_for(const StoredWeight& weight) const {
    if (stray_scales_ != nullptr) return stray_scales_;
    std::string_view module = parent_of(weight.name);
    while (!module.empty()) {
      module = parent_of(module);
      const std::string name = join({module, module.empty() ? "" : ".", "scale"});
      const std::span<StoredWeight> found = starting_with(name);
      if (!found.empty() && found[0].name == name && is_plain(found[0]) && &found[0] != &weight)
        return &found[0].tensors[0];
    }
    return nullptr;
  }

  void validate_fp8_cast(StoredWeight& weight) {
    weight.decode_row = decode_fp8_row;
    if (const Tensor* const scales = unplaced_scales_for(weight)) {
      return refuse(weight, {describe(weight.tensors[0]), " may be codes under the scales ", describe(*scales),
                             ", which mxq cannot place; the convention \"none\" takes the raw tensors"});
    }
    if (weight.shape.size() < 2) return;
    // llama.cpp may give an FP8 tensor a "scale", as it does for its block types.
    if (declared_.convention == Convention::gguf && !starting_with(join({path_of(weight.name), "scale"})).empty()) {
      weight.convention = Convention::gguf;
      weight.format_name = "fp8";
    }
    validate_layer(weight);
  }

  /// Gives a fault of the settings to every weight that the settings may describe.
  void apply_to_quantized(const Fault& fault) const {
    for (StoredWeight& weight : weights_) {
      if (!is_plain(weight) || is_decodable(weight) || !weight.fault.cause.empty()) weight.fault = fault;
    }
  }

  std::vector<StoredWeight>& weights_;
  const Declaration& declared_;
  std::string_view file_;
  std::vector<bool> is_absorbed_;
  const Tensor* stray_scales_ = nullptr;
};

}  // namespace mxq::io::detail
