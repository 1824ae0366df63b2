#include "options.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <string>

#include "quantized_array.hpp"

namespace mxq::python {
namespace {

/// Raises ValueError for an int that is out of range, and TypeError for any other value that is not a T.
template <class T>
T parse(nb::handle value, std::string_view option, const char* expected) {
  T result{};
  if (nb::try_cast(value, result)) return result;
  const std::string text = "mxq: " + std::string(option) + " is " + nb::repr(value).c_str() + ", expected " + expected;
  if (std::is_integral_v<T> && nb::isinstance<nb::int_>(value)) throw std::invalid_argument(text);
  throw nb::type_error(text.c_str());
}

}  // namespace

std::size_t index_among(nb::handle value, const char* option, std::span<const std::string_view> names) {
  const auto name = parse<std::string_view>(value, option, "a str");
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  std::string cause = "is " + std::string(nb::repr(value).c_str()) + ", expected one of:";
  for (const std::string_view known : names) cause.append(" ").append(known);
  refuse(option, cause);
}

template <class Memory>
TensorOptions<Memory>::TensorOptions(const nb::dict& keywords, const FormatInfo* format, const Extents& shape)
    : format_(format), shape_(shape) {
  for (const auto [name, value] : keywords) {
    const auto key = nb::cast<std::string_view>(name);
    if (!parse_rounding(key, value) && (format == nullptr || !parse_scaling(key, value))) {
      throw nb::type_error(("mxq: there is no option " + std::string(key) + " for this call").c_str());
    }
  }
}

template <class Memory>
bool TensorOptions<Memory>::parse_rounding(std::string_view key, nb::handle value) {
  const bool is_given = !value.is_none();
  if (key == "rounding") {
    if (is_given) options_.rounding = parse_enum<Rounding>(value, "rounding");
  } else if (key == "random_bits") {
    if (!is_given) return true;
    random_bits_.emplace(value, "random_bits", ScalarTypes{{ScalarType::uint16}, "uint16"}).require_shape(shape_);
  } else if (key == "seed") {
    if (is_given) options_.seed = parse<std::uint64_t>(value, key, "an int from 0 to 2**64 - 1");
  } else if (key == "origin") {
    if (!is_given) return true;
    const auto [row, col] = parse<std::pair<std::uint64_t, std::uint64_t>>(value, key, "(row, col), neither negative");
    options_.origin = {row, col};
  } else if (key == "subnormals") {
    if (is_given) options_.subnormals = parse_enum<Subnormals>(value, "subnormals");
  } else {
    return false;
  }
  return true;
}

template <class Memory>
bool TensorOptions<Memory>::parse_scaling(std::string_view key, nb::handle value) {
  const bool is_given = !value.is_none();
  if (key == "scale_rule") {
    if (is_given) options_.scale_rule = parse_enum<ScaleRule>(value, "scale_rule");
  } else if (key == "scale" || key == "global_scale" || key == "matrix_amax") {
    auto& number =
        key == "scale" ? options_.scale : (key == "global_scale" ? options_.global_scale : options_.matrix_amax);
    if (is_given) number = static_cast<float>(parse<double>(value, key, "a float"));
  } else if (key == "scales") {
    if (is_given) scales_.emplace(value, "scales", only_float32).require_shape(scales_shape(*format_, shape_));
  } else if (key == "shared_rows") {
    if (is_given) options_.shared_rows = parse<std::uint32_t>(value, key, "a positive int");
  } else if (key == "recipe") {
    if (is_given) options_.recipe = parse_enum<Nvfp4Recipe>(value, "recipe");
  } else if (key == "scale_search") {
    if (is_given) options_.scale_search = parse_enum<ScaleSearch>(value, "scale_search");
  } else if (key == "importance") {
    if (!is_given) return true;
    // The Python side passes a contiguous array in host memory.
    importance_.emplace(value, "importance", only_float32).require_shape({shape_.empty() ? 1 : shape_.back()});
    options_.importance = {static_cast<const float*>(importance_->data()), importance_->extent(0)};
  } else {
    return false;
  }
  return true;
}

template <class Memory>
BatchShape TensorOptions<Memory>::batch(std::size_t min_dims) const {
  for (const Array* const array : {scales(), random_bits()}) {
    if (array != nullptr) min_dims = std::max(min_dims, array->min_batch_dims());
  }
  const bool has_tiles = format_ != nullptr && !format_->is_per_tensor() && format_->block_rows != 1;
  return batch_of(shape_, min_dims, has_tiles ? format_->block_rows : std::max<std::size_t>(options_.shared_rows, 1));
}

template <class Memory>
bool TensorOptions<Memory>::needs_tensor_amax(BatchShape batch) const noexcept {
  const bool is_supplied = options_.scale || options_.global_scale || options_.matrix_amax || scales_;
  return batch.size > 1 && (format_->global_scale == GlobalScale::per_tensor || format_->is_per_tensor()) &&
         !is_supplied;
}

template <class Memory>
void TensorOptions<Memory>::set_tensor_amax(float amax) {
  if (format_->is_per_tensor()) {
    options_.scale =
        visit_format(format_->name, [&]<class F>(F /*format*/) { return float_scale<typename F::element_type>(amax); });
  } else if (options_.recipe == Nvfp4Recipe::standard) {
    options_.global_scale = nvfp4_global_scale(amax, options_.scale_search);
  } else {
    options_.matrix_amax = amax;
  }
}

template <class Memory>
BasicQuantizeOptions<Memory> TensorOptions<Memory>::at(BatchItem item) const {
  BasicQuantizeOptions<Memory> options = options_;
  if (scales_) options.scales = scales_->view<const float, Memory>(item);
  if (random_bits_) options.random_bits = random_bits_->view<const std::uint16_t, Memory>(item);
  if (item.index != 0) {
    // The origin counts the rows of the earlier items, so that seeded rounding draws the bits of the folded tensor.
    // Each item starts at a multiple of shared_rows.
    const std::size_t rows = product_of(shape_, item.dims, shape_.size() - 1);
    const std::size_t group = std::max<std::size_t>(options.shared_rows, 1);
    options.origin.row += item.index * ((rows + group - 1) / group * group);
  }
  return options;
}

template class TensorOptions<Host>;
template class TensorOptions<Device>;

}  // namespace mxq::python
