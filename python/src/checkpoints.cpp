// Reads and writes checkpoints. A weight becomes read-only arrays that keep its files mapped.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <mxq/io/checkpoint.hpp>
#include <mxq/io/convert.hpp>
#include <mxq/io/values.hpp>
#include <mxq/io/writer.hpp>

#include "array.hpp"
#include "bindings.hpp"
#include "executor.hpp"

namespace mxq::python {
namespace {

io::OpenOptions open_options(const std::optional<std::string>& convention) {
  if (!convention) return {};
  if (const auto found = io::find_convention(*convention)) return {found};
  std::string text = "mxq: convention is '" + io::printable(*convention) + "', expected one of:";
  for (const io::Convention known : io::all_conventions) text.append(" ").append(io::convention_name(known));
  throw std::invalid_argument(text);
}

/// Returns the checkpoint's weights, faults and metadata, whether it is GGUF, and its files.
nb::tuple open_checkpoint(const std::filesystem::path& path, const std::optional<std::string>& convention) {
  std::optional<io::Checkpoint> model;
  {
    const nb::gil_scoped_release released;
    model.emplace(path, open_options(convention));
  }
  return nb::make_tuple<nb::rv_policy::copy>(model->weights(), model->faults(), model->metadata(), model->is_gguf(),
                                             model->files());
}

template <class T>
nb::object array_of(MatrixView<const T> view, nb::handle owner) {
  static constexpr T nothing{};  // NumPy wants an address even for an empty array.
  return nb::ndarray<nb::numpy, const T>(view.empty() ? &nothing : view.data(), {view.rows(), view.cols()}, owner,
                                         {view.row_stride(), view.col_stride()})
      .cast();
}

/// An array of the rows' global scales, the matrix's as a float, or None.
nb::object global_scale_of(const ConstDynamicView& view, nb::handle owner) {
  if (view.format().has_row_scales())
    return array_of(MatrixView<const float>(view.global_scale_data(), view.rows(), 1, 1), owner);
  return view.format().has_global_scale ? nb::cast(view.global_scale()) : nb::none();
}

/// The elements, scales, global scale and columns of one matrix, or of the whole stack.
nb::tuple quantized_parts(const nb::object& self, std::optional<std::size_t> index) {
  const auto& weight = nb::cast<const io::Weight&>(self);
  ConstDynamicView view;
  {
    const nb::gil_scoped_release released;  // A view may have to convert the stored bytes first.
    view = index ? weight.view(*index) : weight.view();
  }
  const FormatInfo& format = view.format();
  return nb::make_tuple(
      array_of(view.elements(), self),
      format.has_float_scales() ? array_of(view.scales<float>(), self) : array_of(view.scales<std::uint8_t>(), self),
      global_scale_of(view, self), view.cols());
}

nb::object plain_bytes(const nb::object& self) {
  const auto stored = nb::cast<const io::Weight&>(self).tensor().bytes();
  return array_of(view(stored.data(), 1, stored.size()), self);
}

void read_values(const io::Weight& weight, const nb::ndarray<float, nb::c_contig, nb::device::cpu>& out,
                 nb::handle threads) {
  const Executor executor(threads);
  executor.run([&] { io::read_values(weight, {out.data(), out.size()}, executor.context()); });
}

std::vector<std::string> tensor_names(const io::Weight& weight) {
  std::vector<std::string> names;
  for (const io::Tensor& tensor : weight.tensors()) names.push_back(tensor.name());
  return names;
}

/// Lets the weight's mapped pages stop counting as resident memory.
void release(const io::Weight& weight) {
  for (const io::Tensor& tensor : weight.tensors()) tensor.release();
}

std::string reason_to_leave(const io::Weight& weight, bool takes_sensitive) {
  return io::reason_to_leave(weight, takes_sensitive ? io::Sensitive::take : io::Sensitive::leave);
}

std::optional<std::pair<std::uint32_t, std::uint64_t>> sums_of(const io::Weight& weight) {
  const nb::gil_scoped_release released;
  const std::optional<io::WeightSums> sums = io::sums_of(weight);
  return sums ? std::optional(std::pair(sums->checksum, sums->digest)) : std::nullopt;
}

std::vector<std::uint64_t> fingerprints_of(const io::Weight& weight, int axis) {
  const nb::gil_scoped_release released;
  return io::fingerprints_of(weight, axis == -1 ? io::Axis::last : io::Axis::second_last);
}

/// Writes one safetensors file of F32 tensors. `read(name)` returns the bytes of a tensor, so that only one tensor is
/// in memory at a time.
void write_float_tensors(const std::filesystem::path& path, const std::map<std::string, io::Shape>& shapes,
                         const nb::callable& read, const io::Metadata& metadata,
                         const std::vector<std::filesystem::path>& sources, bool may_replace) {
  std::vector<io::WeightSpec> tensors;
  tensors.reserve(shapes.size());
  for (const auto& [name, shape] : shapes) tensors.push_back({name, shape, "F32"});
  io::CheckpointWriter writer(path, tensors,
                              {.existing = may_replace ? io::Existing::replace : io::Existing::refuse,
                               .metadata = metadata,
                               .kind = io::OutputKind::file,
                               .other_inputs = sources});
  for (const io::WeightSpec& tensor : tensors) {
    const auto bytes = nb::cast<nb::bytes>(read(tensor.name));
    writer.write_bytes(tensor.name, {static_cast<const std::uint8_t*>(bytes.data()), bytes.size()});
  }
  writer.commit();
}

}  // namespace

void add_checkpoints(nb::module_& module) {
  const nb::exception<io::Error> error(module, "CheckpointError", PyExc_OSError);
  nb::class_<io::Weight>(module, "Weight")
      .def_prop_ro("name", &io::Weight::name)
      .def_prop_ro("shape", &io::Weight::shape)
      .def_prop_ro("format", &io::Weight::format)
      .def_prop_ro("convention", [](const io::Weight& weight) { return io::convention_name(weight.convention()); })
      .def_prop_ro("axis", [](const io::Weight& weight) { return static_cast<int>(weight.axis()); })
      .def_prop_ro("fault", &io::Weight::fault)
      .def_prop_ro("is_quantized", &io::Weight::is_quantized)
      .def_prop_ro("matrix_count", &io::Weight::matrix_count)
      .def("quantized_parts", &quantized_parts, nb::arg().none())
      .def("read_values", &read_values, nb::arg().noconvert(), nb::arg().none())
      .def_prop_ro("is_plain", &io::Weight::is_plain)
      .def_prop_ro("tensor_names", &tensor_names)
      .def("release", &release)
      .def("sums", &python::sums_of)
      .def("fingerprints", &python::fingerprints_of)
      .def("reason_to_leave", &reason_to_leave)
      .def("plain_bytes", &plain_bytes);
  define(module, "open_checkpoint", &open_checkpoint);
  define(module, "write_float_tensors", &write_float_tensors);
}

}  // namespace mxq::python
