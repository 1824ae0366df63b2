// Groups a checkpoint's tensors into weights.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../safetensors.hpp"
#include "all.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

/// A tensor that looks like part of a quantized weight must fit a layout: taking it for values would lose the weight.
class Recognizer {
 public:
  /// `tensors` are sorted by name. `declared` is what the caller or the config says, or Convention::none.
  Recognizer(const std::vector<Tensor>& tensors, Convention declared, std::string_view file)
      : tensors_(tensors), declared_(declared), file_(file), in_use_{declared} {
    for (const bool is_declared : {true, false}) {
      for (const ConventionRules* rules : convention_rules) {
        if ((rules->convention == declared) != is_declared) continue;
        for (const Layout& layout : rules->layouts) layouts_.push_back(&layout);
      }
    }
  }

  std::vector<StoredWeight> recognize(const Metadata& metadata) && {
    for (const ConventionRules* rules : convention_rules) {
      if (rules->read_described == nullptr) continue;
      for (StoredWeight& weight : rules->read_described(metadata, tensors_, file_)) add(std::move(weight));
    }
    for (const Tensor& tensor : tensors_) recognize_elements(tensor);
    for (const Tensor& tensor : tensors_) {
      if (is_claimed(tensor)) continue;
      for (const Layout* layout : layouts_) refuse_lone_elements(*layout, tensor);
    }
    for (const Tensor& tensor : tensors_) {
      if (is_claimed(tensor)) continue;
      for (const Layout* layout : layouts_) refuse_lone_scales(*layout, tensor);
      weights_.push_back(plain_weight(tensor));
    }
    return std::move(weights_);
  }

 private:
  static std::string describe(const Tensor& tensor) {
    return join({quote(tensor.name()), " (", io::dtype_name(tensor.dtype()), " ", tensor.shape(), ")"});
  }

  static std::string rename(const Tensor& tensor, std::string_view ending, std::string_view new_ending) {
    return tensor.name().substr(0, tensor.name().size() - ending.size()).append(new_ending);
  }

  static bool fits_scales(const FormatInfo& format, const Shape& weight, const Tensor& scales) {
    if (format.is_per_tensor()) return has_one_per_matrix(scales, weight);
    const Shape expected = scales_shape(format, weight);
    const bool is_vector_of_rows = format.block_cols == whole_axis && weight.size() == 2 && weight[0] > 1;
    return scales.shape() == expected || (is_vector_of_rows && scales.shape() == Shape{weight[0]});
  }

  static bool has_one_per_matrix(const Tensor& scales, const Shape& weight) {
    return scales.size() == product(weight, 2) || (scales.size() == 1 && product(weight) != 0);
  }

  [[nodiscard]] bool is_claimed(const Tensor& tensor) const { return claimed_.contains(tensor.name()); }

  void add(StoredWeight weight) {
    for (const Tensor& tensor : weight.tensors) {
      if (!claimed_.insert(tensor.name()).second)
        fail(file_, {"tensor ", quote(tensor.name()), " belongs to two weights"});
    }
    in_use_.insert(weight.convention);
    weights_.push_back(std::move(weight));
  }

  /// Appends the global scale that `layout` names by `ending`, if any, and returns its position.
  std::size_t add_global_scale(StoredWeight& weight, const Layout& layout, std::string_view ending) const {
    if (ending.empty()) return Roles::absent;
    const std::string name = rename(weight.tensors[0], layout.endings.elements, ending);
    const Tensor* const scale = find_by_name(tensors_, name);
    if (scale == nullptr) fail(file_, {"weight ", quote(weight.name), " is missing its global scale ", quote(name)});
    if (!io::is_value_type(scale->dtype()) || !has_one_per_matrix(*scale, weight.shape)) {
      fail(file_, {"global scale ", describe(*scale), " should be one float for each matrix of ", weight.shape});
    }
    weight.tensors.push_back(*scale);
    return weight.tensors.size() - 1;
  }

  [[nodiscard]] std::optional<StoredWeight> match(const Layout& layout, const Tensor& elements) const {
    const Endings& endings = layout.endings;
    if (elements.dtype() != layout.elements || !elements.name().ends_with(endings.elements)) return std::nullopt;
    const Tensor* const scales = find_by_name(tensors_, rename(elements, endings.elements, endings.scales));
    if (scales == nullptr || !accepts_scales(layout, scales->dtype())) return std::nullopt;
    const FormatInfo& format = mxq::format_named(layout.format);
    const std::optional<Shape> shape = weight_shape(layout, format, elements.shape());
    if (!shape || !fits_scales(format, *shape, *scales)) return std::nullopt;

    StoredWeight weight{rename(elements, endings.elements, endings.weight),
                        *shape,
                        format.name,
                        {elements, *scales},
                        layout.convention,
                        &format};
    weight.roles = {1, add_global_scale(weight, layout, endings.global_scale),
                    add_global_scale(weight, layout, endings.global_reciprocal)};
    return weight;
  }

  /// Where two layouts fit, the scales are the same and cover the same values, unless the names differ.
  void recognize_elements(const Tensor& tensor) {
    if (is_claimed(tensor)) return;
    std::optional<StoredWeight> chosen;
    const Layout* undeclared = nullptr;
    for (const Layout* layout : layouts_) {
      std::optional<StoredWeight> weight = match(*layout, tensor);
      if (!weight) continue;
      if (layout->evidence == Evidence::declared && layout->convention != declared_) {
        undeclared = layout;
      } else if (!chosen) {
        chosen = std::move(weight);
      } else if (chosen->convention != declared_ && chosen->tensors[1].name() != weight->tensors[1].name()) {
        fail(file_,
             {describe(tensor), " is ambiguous: it has scales under both ", io::convention_name(chosen->convention),
              " and ", io::convention_name(weight->convention), "; name the convention"});
      }
    }
    if (chosen) return add(std::move(*chosen));
    if (undeclared == nullptr) return;
    fail(file_,
         {describe(tensor), " is ambiguous: it may be ", undeclared->format, " under the convention ",
          io::convention_name(undeclared->convention), ", but the bytes alone also fit other block sizes; supply ",
          "the model's config.json, or name the convention"});
  }

  void refuse_lone_elements(const Layout& layout, const Tensor& tensor) const {
    const Endings& endings = layout.endings;
    if (io::is_value_type(tensor.dtype()) || !tensor.name().ends_with(endings.elements)) return;
    const std::string name = rename(tensor, endings.elements, endings.scales);
    if (const Tensor* const scales = find_by_name(tensors_, name)) {
      fail(file_, {describe(tensor), " and its scales ", describe(*scales), " fit no format of any convention that ",
                   "mxq knows; the convention \"none\" lists the raw tensors"});
    }
    const bool name_says_packed = endings.elements != endings.weight &&
                                  weight_shape(layout, mxq::format_named(layout.format), tensor.shape()).has_value();
    if (tensor.dtype() == layout.elements && tensor.shape().size() >= 2 &&
        (in_use_.contains(layout.convention) || name_says_packed)) {
      fail(file_, {describe(tensor), " is missing its scales ", quote(name)});
    }
  }

  void refuse_lone_scales(const Layout& layout, const Tensor& tensor) const {
    const Endings& endings = layout.endings;
    if (!tensor.name().ends_with(endings.scales) || !accepts_scales(layout, tensor.dtype())) return;
    const bool is_suspect = in_use_.contains(layout.convention) || !io::is_value_type(tensor.dtype());
    const std::string name = rename(tensor, endings.scales, endings.elements);
    if (is_suspect && find_by_name(tensors_, name) == nullptr &&
        find_by_name(tensors_, rename(tensor, endings.scales, endings.weight)) == nullptr) {
      fail(file_, {"the scales ", describe(tensor), " are missing their elements, such as ", quote(name)});
    }
  }

  const std::vector<Tensor>& tensors_;
  Convention declared_;
  std::string_view file_;
  std::set<Convention> in_use_;
  std::vector<const Layout*> layouts_;
  std::set<std::string> claimed_;
  std::vector<StoredWeight> weights_;
};

}  // namespace mxq::io::detail::inline MXQ_ABI
