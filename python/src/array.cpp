#include "array.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <numeric>

namespace mxq::python {
namespace {

Type type_of(nb::dlpack::dtype dtype) noexcept {
  using Code = nb::dlpack::dtype_code;
  constexpr std::pair<Code, int> known[] = {{Code::UInt, 8},   {Code::UInt, 16},  {Code::Int, 32},
                                            {Code::Int, 64},   {Code::Float, 16}, {Code::Bfloat, 16},
                                            {Code::Float, 32}, {Code::Float, 64}};
  const std::pair found(static_cast<Code>(dtype.code), dtype.lanes == 1 ? dtype.bits : 0);
  return static_cast<Type>(std::find(std::begin(known), std::end(known), found) - known);  // In the order of Type.
}

std::string name_of(nb::dlpack::dtype dtype, Type type) {
  if (type == Type::bfloat16) return "bfloat16";
  constexpr const char* kinds[] = {"int", "uint", "float", "opaque", "bfloat", "complex", "bool"};
  return (dtype.code < std::size(kinds) ? kinds[dtype.code] : "minifloat") + std::to_string(dtype.bits);
}

[[noreturn]] void refuse(const char* name, const std::string& cause) {
  throw std::invalid_argument("mxq: " + (name + (" " + cause)));
}

std::size_t product(const Extents& shape, std::size_t count) {
  return std::accumulate(shape.data(), shape.data() + count, std::size_t{1}, std::multiplies<>());
}

}  // namespace

std::string text_of(const Extents& shape) {
  std::string text = "(";
  for (const std::size_t extent : shape) text += (text.size() == 1 ? "" : ", ") + std::to_string(extent);
  return text + (shape.size() == 1 ? ",)" : ")");
}

Array::Array(nb::handle object, const char* name, const Types& types, Access access) : name_(name) {
  const bool holds_bfloats = nb::isinstance<nb::tuple>(object) && nb::len(object) == 1;
  const nb::object source = holds_bfloats ? nb::object(object[0]) : nb::borrow(object);
  nb::ndarray<> writable;
  if (access == Access::write && nb::try_cast(source, writable, false)) array_ = nb::ndarray<nb::ro>(writable);
  if (!array_.is_valid()) nb::try_cast(source, array_, false);
  if (!array_.is_valid()) {
    throw nb::type_error(("mxq: " + (name + (" is no array of " + std::string(types.name)))).c_str());
  }
  if (access == Access::write && !writable.is_valid())
    refuse(name, "is read-only, expected an array that can be written");

  type_ = type_of(array_.dtype());
  if (holds_bfloats && type_ == Type::uint16) type_ = Type::bfloat16;
  if (std::find(types.members.begin(), types.members.end(), type_) == types.members.end()) {
    const std::string cause = " has dtype " + name_of(array_.dtype(), type_) + ", expected " + types.name;
    throw nb::type_error(("mxq: " + (name + cause)).c_str());
  }
  if (array_.device_type() != nb::device::cpu::value && array_.device_type() != nb::device::cuda_host::value &&
      device() < 0) {
    refuse(name, "is on a device that is neither the CPU nor a CUDA one");
  }
  if (empty()) return;
  if (data() == nullptr) refuse(name, "has no memory of its own");
  if (reinterpret_cast<std::uintptr_t>(data()) % array_.itemsize() != 0) refuse(name, "is not aligned for its dtype");
  for (std::size_t axis = 0; access == Access::write && axis < rank(); ++axis) {
    if (array_.stride(axis) == 0 && extent(axis) > 1) refuse(name, "is broadcast, expected distinct items to write to");
  }
}

int Array::device() const noexcept { return array_.device_type() == nb::device::cuda::value ? array_.device_id() : -1; }

void Array::require_shape(const Extents& expected) const {
  if (!std::equal(expected.begin(), expected.end(), array_.shape_ptr(), array_.shape_ptr() + rank(),
                  [](std::size_t wanted, std::int64_t found) { return wanted == static_cast<std::size_t>(found); })) {
    refuse(name_, "has shape " + text_of(shape()) + ", expected " + text_of(expected));
  }
}

void Array::require_rank(std::size_t least, std::size_t most) const {
  if (rank() < least || rank() > most) {
    refuse(name_, "has shape " + text_of(shape()) + ", expected " + (least == most ? "" : "at least ") +
                      std::to_string(least) + (least == 1 ? " dimension" : " dimensions"));
  }
}

std::size_t Array::unfolded() const noexcept {
  std::optional<std::int64_t> next_stride;
  for (std::size_t end = empty() || rank() == 0 ? 0 : rank() - 1; end > 0; --end) {
    if (extent(end - 1) == 1) continue;
    if (next_stride && *next_stride != array_.stride(end - 1)) return end;
    next_stride = array_.stride(end - 1) * array_.shape_ptr()[end - 1];
  }
  return 0;
}

Matrix Array::matrix(const Piece& piece) const noexcept {
  if (rank() == 0) return {data(), type_, 1, 1};
  Matrix result{data(), type_, 1, extent(rank() - 1), 0, array_.stride(rank() - 1)};
  for (std::size_t axis = piece.outer; axis + 1 < rank(); ++axis) {
    result.rows *= extent(axis);
    if (extent(axis) != 1) result.row_stride = array_.stride(axis);
  }
  if (result.rows <= 1) result.row_stride = static_cast<std::ptrdiff_t>(result.cols);
  std::ptrdiff_t offset = 0;
  // An extent of 1 stands for any, so that a scale for the whole tensor serves each piece.
  for (std::size_t axis = empty() ? 0 : piece.outer, rest = piece.index; axis > 0; rest /= extent(--axis)) {
    offset += static_cast<std::ptrdiff_t>(rest % extent(axis - 1)) * array_.stride(axis - 1);
  }
  result.data = static_cast<char*>(result.data) + offset * static_cast<std::ptrdiff_t>(array_.itemsize());
  return result;
}

Array::Hull Array::hull() const noexcept {
  const auto item = static_cast<std::intptr_t>(array_.itemsize());
  Hull bounds{reinterpret_cast<std::intptr_t>(data()), reinterpret_cast<std::intptr_t>(data()) + item};
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    const std::intptr_t reach = (array_.shape_ptr()[axis] - 1) * array_.stride(axis) * item;
    (reach < 0 ? bounds.first : bounds.end) += reach;
  }
  return bounds;
}

void Array::require_apart_in_pieces(const Array& input, const Piece& pieces) const {
  if (pieces.count <= 1 || empty() || input.empty()) return;
  const bool is_same = data() == input.data() && type_ == input.type_ && shape() == input.shape() &&
                       std::equal(array_.stride_ptr(), array_.stride_ptr() + rank(), input.array_.stride_ptr());
  if (!is_same && hull().first < input.hull().end && input.hull().first < hull().end) {
    refuse(name_, "overlaps " + std::string(input.name_) + ", expected separate memory");
  }
}

Piece first_piece(const Extents& shape, std::size_t outer, std::size_t group_rows) {
  const std::size_t rank = shape.size();
  if (rank <= 2 || product(shape, rank - 1) == 0) return {};
  if (shape[rank - 2] % group_rows != 0) outer = rank - 2;
  return {outer, 0, product(shape, outer)};
}

std::span<const FormatInfo> all_formats() {
  static const std::vector<FormatInfo> formats = [] {
    std::vector<FormatInfo> all(named_formats().begin(), named_formats().end());
    all.push_back(format_info<PerTile<Int8, 1, 32>>);
    return all;
  }();
  return formats;
}

const FormatInfo& format_called(std::string_view name) {
  const auto found = std::ranges::find(all_formats(), name, &FormatInfo::name);
  return found != all_formats().end() ? *found : format_named(name);
}

Extents elements_shape(const FormatInfo& format, Extents shape) {
  if (shape.empty()) throw std::invalid_argument("mxq: the values have shape (), expected at least 1 dimension");
  shape.back() = format.row_bytes(shape.back());
  return shape;
}

Extents scales_shape(const FormatInfo& format, Extents shape) {
  if (format.is_per_tensor()) return Extents(shape.size(), 1);
  if (shape.size() >= 2) shape[shape.size() - 2] = format.scale_rows(shape[shape.size() - 2]);
  shape.back() = format.scale_cols(shape.back());
  return shape;
}

PackedArray::PackedArray(const nb::tuple& parts, Access elements, Access scales)
    : format_(format_called(nb::cast<std::string_view>(parts[0]))),
      shape_(nb::cast<Extents>(parts[1])),
      elements_(parts[2], "elements", bytes, elements),
      scales_(parts[3], "scales", format_.has_float_scales() ? single_floats : bytes, scales) {
  elements_.require_shape(elements_shape(format_, shape_));
  scales_.require_shape(scales_shape(format_, shape_));
  if (parts[4].is_none() == format_.has_global_scale) {
    refuse("global_scale",
           (format_.has_global_scale ? "is missing, expected one for " : "is given, expected none for ") +
               std::string(format_.name));
  }
  if (format_.has_global_scale)
    global_scale_.emplace(parts[4], "global_scale", single_floats, scales).require_shape({});
  if (scales_.device() != elements_.device() || (global_scale_ && global_scale_->device() != elements_.device())) {
    refuse("scales", "and elements are on different devices");
  }
}

std::size_t PackedArray::unfolded() const noexcept {
  const std::size_t group_rows = format_.is_per_tensor() ? 1 : format_.block_rows;
  return first_piece(shape_, std::max(elements_.unfolded(), scales_.unfolded()), group_rows).outer;
}

Packed PackedArray::matrix(const Piece& piece) const noexcept {
  float* const global_scale = global_scale_ ? static_cast<float*>(global_scale_->data()) : nullptr;
  return {&format_, elements_.matrix(piece), scales_.matrix(piece), global_scale, shape_.back()};
}

OperandArray::OperandArray(nb::handle object, const char* name) {
  if (nb::isinstance<nb::tuple>(object) && nb::len(object) > 1) {
    packed_.emplace(nb::borrow<nb::tuple>(object));
  } else {
    values_.emplace(object, name, floats).require_rank(1, whole_axis);
  }
}

Operand OperandArray::matrix(const Piece& piece) const noexcept {
  return packed_ ? Operand{{}, packed_->matrix(piece)} : Operand{values_->matrix(piece), {}};
}

}  // namespace mxq::python
