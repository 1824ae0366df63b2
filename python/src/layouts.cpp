// Casts, packing, swizzling and the Hadamard transform.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <tuple>

#include <mxq/mxq.hpp>

#include "bindings.hpp"
#include "executor.hpp"
#include "options.hpp"

namespace mxq::python {
namespace {

/// Calls `visitor(E{})` for the element type that the str `name` names.
template <class Visitor>
void visit_element(nb::handle name, const Visitor& visitor) {
  constexpr std::string_view names[] = {"e4m3",     "e5m2",   "e2m3", "e3m2",   "e2m1", "e4m3fnuz",
                                        "e5m2fnuz", "fixed8", "int8", "fixed4", "int4"};
  const std::tuple<E4M3, E5M2, E2M3, E3M2, E2M1, E4M3FNUZ, E5M2FNUZ, Fixed8, Int8, Fixed4, Int4> types;
  const std::size_t index = index_among(name, "element", names);
  std::size_t at = 0;
  std::apply([&](auto... elements) { ((at++ == index ? visitor(elements) : void()), ...); }, types);
}

/// Checks an input and an output whose shapes differ at most in the last extent, and returns their batch.
BatchShape checked_batch(const Array& input, const Array& output, const Executor& executor) {
  executor.require_on_device({&input, &output});
  const BatchShape batch = batch_of(input.shape(), std::max(input.min_batch_dims(), output.min_batch_dims()));
  output.require_disjoint_batches(input, batch);
  return batch;
}

void encode(nb::handle x, nb::handle out, nb::handle element, nb::handle overflow_name, const nb::dict& keywords,
            nb::handle threads) {
  const Executor executor(threads);
  const Array values(x, "x", any_float);
  const Array codes(out, "out", only_uint8, Usage::write);
  const Extents shape = values.shape();
  codes.require_shape(shape);
  const TensorOptions<Host> options(keywords, nullptr, shape);
  executor.require_on_device({options.random_bits()});
  const auto overflow = parse_enum<Overflow>(overflow_name, "overflow");
  const BatchShape batch = options.batch(checked_batch(values, codes, executor).dims);
  visit_element(element, [&]<class E>(E /*element*/) {
    executor.run(batch, [&](BatchItem item) {
      const QuantizeOptions given = options.at(item);
      const CastOptions item_options{overflow,   given.rounding, given.random_bits,
                                     given.seed, given.origin,   given.subnormals};
      std::visit([&](auto in) { encode_into<E>(in, codes.view<std::uint8_t>(item), item_options, executor.context()); },
                 values.floats(item));
    });
  });
}

void decode(nb::handle source, nb::handle out, nb::handle element, nb::handle threads) {
  const Executor executor(threads);
  const Array codes(source, "codes", only_uint8);
  const Array values(out, "out", any_float, Usage::write);
  values.require_shape(codes.shape());
  const BatchShape batch = checked_batch(codes, values, executor);
  visit_element(element, [&]<class E>(E /*element*/) {
    executor.run(batch, [&](BatchItem item) {
      std::visit([&](auto to) { decode_into<E>(codes.view<const std::uint8_t>(item), to, {}, executor.context()); },
                 values.floats(item));
    });
  });
}

std::size_t storage_bits_of(nb::handle element) {
  std::size_t bits = 0;
  visit_element(element, [&]<class E>(E /*element*/) { bits = storage_bits<E>; });
  return bits;
}

/// Packs or unpacks. The library checks that the last extents agree.
void repack(nb::handle source, nb::handle out, nb::handle element, bool packs, nb::handle threads) {
  const Executor executor(threads);
  const Array input(source, packs ? "codes" : "packed", only_uint8);
  const Array output(out, "out", only_uint8, Usage::write);
  input.require_rank(1, whole_axis);
  output.require_rank(input.rank(), input.rank());
  Extents shape = input.shape();
  shape.back() = output.extent(output.rank() - 1);
  output.require_shape(shape);
  const BatchShape batch = checked_batch(input, output, executor);
  visit_element(element, [&]<class E>(E /*element*/) {
    executor.run(batch, [&](BatchItem item) {
      const auto from = input.view<const std::uint8_t>(item);
      const auto to = output.view<std::uint8_t>(item);
      if (packs) return pack<E>(from, to, {}, executor.context());
      unpack<E>(from, to, {}, executor.context());
    });
  });
}

/// A stack of scale matrices [..., rows, blocks], and the same scales swizzled, as [..., bytes].
struct ScalePair {
  Array plain, tiled;
  BatchShape batch;  ///< Of the matrices. It is empty if they are.

  ScalePair(Array plain_array, Array tiled_array, Swizzle layout, const Executor& executor)
      : plain(std::move(plain_array)), tiled(std::move(tiled_array)) {
    executor.require_on_device({&plain, &tiled});
    plain.require_rank(2, whole_axis);
    Extents shape = plain.shape();
    const std::size_t dims = shape.size() - 2;
    const std::size_t size = swizzled_size(shape[dims], shape.back(), layout);
    shape.pop_back();
    shape.back() = size;
    tiled.require_shape(shape);
    batch = {dims, size == 0 ? 0 : product_of(shape, 0, dims)};
    if (batch.size != 0 && tiled.view<std::uint8_t>().col_stride() != 1)
      refuse("swizzled scales", "must be contiguous");
  }

  [[nodiscard]] std::span<std::uint8_t> tiled_on_host(BatchItem item) const {
    const auto row = tiled.view<std::uint8_t>(item);
    return {row.data(), row.cols()};
  }

  [[nodiscard]] SwizzledScales<std::uint8_t, Device> tiled_on_device(BatchItem item) const {
    const auto row = tiled.view<std::uint8_t, Device>(item);
    return {row.data(), row.cols(), plain.extent(batch.dims), plain.extent(batch.dims + 1)};
  }
};

/// Returns `view_of(pair, item)` for every matrix of every pair.
template <class ViewOf>
auto views_of(const std::vector<ScalePair>& pairs, const ViewOf& view_of) {
  std::vector<std::invoke_result_t<ViewOf, const ScalePair&, BatchItem>> views;
  for (const ScalePair& pair : pairs) {
    for (std::size_t i = 0; i < pair.batch.size; ++i)
      views.push_back(std::invoke(view_of, pair, BatchItem{pair.batch.dims, i}));
  }
  return views;
}

template <class Memory>
MatrixView<const std::uint8_t, Memory> plain_scales(const ScalePair& pair, BatchItem item) {
  return pair.plain.view<const std::uint8_t, Memory>(item);
}

void swizzle_many(const std::vector<std::pair<nb::object, nb::object>>& objects, nb::handle layout_name,
                  nb::handle target) {
  const Executor executor(target);
  const auto layout = parse_enum<Swizzle>(layout_name, "layout");
  std::vector<ScalePair> pairs;
  pairs.reserve(objects.size());
  for (const auto& [scales, out] : objects) {
    pairs.emplace_back(Array(scales, "scales", only_uint8), Array(out, "out", only_uint8, Usage::write), layout,
                       executor);
  }
  executor.run([&] {
    if (executor.is_gpu()) {
      return gpu->swizzle_many(views_of(pairs, &plain_scales<Device>), views_of(pairs, &ScalePair::tiled_on_device),
                               executor.stream());
    }
    const auto sources = views_of(pairs, &plain_scales<Host>);
    const auto buffers = views_of(pairs, &ScalePair::tiled_on_host);
    swizzle_many_into(sources, buffers, {layout}, executor.context());
  });
}

void unswizzle(nb::handle tiled, nb::handle out, nb::handle layout_name, nb::handle target) {
  const Executor executor(target);
  const auto layout = parse_enum<Swizzle>(layout_name, "layout");
  const ScalePair pair(Array(out, "out", only_uint8, Usage::write), Array(tiled, "tiled", only_uint8), layout,
                       executor);
  executor.run(pair.batch, [&](BatchItem item) {
    if (executor.is_gpu()) {
      return gpu->unswizzle(pair.tiled_on_device(item), pair.plain.view<std::uint8_t, Device>(item), executor.stream());
    }
    mxq::unswizzle(pair.tiled_on_host(item), pair.plain.view<std::uint8_t>(item), {layout}, executor.context());
  });
}

std::size_t swizzled_size_of(std::size_t rows, std::size_t cols, nb::handle layout) {
  return swizzled_size(rows, cols, parse_enum<Swizzle>(layout, "layout"));
}

/// `signs` is the low and the high 64 bits of the mask.
void hadamard(nb::handle x, nb::handle out, std::size_t size, std::pair<std::uint64_t, std::uint64_t> signs,
              bool is_inverse, nb::handle target) {
  const Executor executor(target);
  const Array values(x, "x", any_float);
  const Array result(out, "out", any_float, Usage::write);
  result.require_shape(values.shape());
  const HadamardOptions options{size, {signs.first, signs.second}};
  executor.run(checked_batch(values, result, executor), [&](BatchItem item) {
    if (executor.is_gpu()) {
      return gpu->hadamard(is_inverse, values.floats<Device>(item), result.floats<Device>(item), options,
                           executor.stream());
    }
    const auto transform = [&](auto from, auto to) {
      if (is_inverse) return mxq::inverse_hadamard(from, to, options, executor.context());
      mxq::hadamard(from, to, options, executor.context());
    };
    std::visit(transform, values.floats(item), result.floats(item));
  });
}

}  // namespace

void add_layouts(nb::module_& module) {
  define(module, "encode", &encode);
  define(module, "decode", &decode);
  define(module, "storage_bits", &storage_bits_of);
  define(module, "repack", &repack);
  define(module, "swizzled_size", &swizzled_size_of);
  define(module, "swizzle_many", &swizzle_many);
  define(module, "unswizzle", &unswizzle);
  define(module, "hadamard", &hadamard);
}

}  // namespace mxq::python
