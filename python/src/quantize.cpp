// Quantization, dequantization, amax and error statistics.
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include <mxq/dynamic.hpp>

#include "bindings.hpp"
#include "executor.hpp"
#include "options.hpp"
#include "quantized_array.hpp"

namespace mxq::python {
namespace {

Array float_tensor(nb::handle object, const char* name = "x", Usage usage = Usage::read) {
  Array values(object, name, any_float, usage);
  values.require_rank(1, whole_axis);
  return values;
}

float tensor_amax(const Array& values, const Executor& executor) {
  float largest = 0;
  executor.run(batch_of(values.shape(), values.min_batch_dims()), [&](BatchItem item) {
    const auto on_host = [&](auto in) { return mxq::amax(in, {}, executor.context()); };
    const float found = executor.is_gpu() ? gpu->amax(values.floats<Device>(item), executor.stream())
                                          : std::visit(on_host, values.floats(item));
    if (!std::isnan(largest) && (std::isnan(found) || found > largest)) largest = found;
  });
  return largest;
}

/// The batch items of a tensor that is to be quantized. If one scale spans several items, the constructor computes it
/// and puts it in the options.
template <class Memory>
class QuantizeInput {
 public:
  QuantizeInput(const Array& values, TensorOptions<Memory>& options, BatchShape batch, const Executor& executor)
      : values_(values) {
    if (!options.needs_tensor_amax(batch)) return;
    const float amax = tensor_amax(values, executor);
    if (std::isfinite(amax)) {
      options.set_tensor_amax(amax);
      return;
    }
    // A non-finite amax makes the whole result NaN, but the library refuses a supplied scale that is not finite.
    // Quantizing a broadcast NaN in place of each item gives the same bytes.
    static float host_nan = std::numeric_limits<float>::quiet_NaN();
    executor.run([&] { nan_ = executor.is_gpu() ? gpu->nan() : &host_nan; });
  }

  [[nodiscard]] FloatView<Memory> at(BatchItem item) const {
    if (nan_ == nullptr) return values_.floats<Memory>(item);
    return std::visit([&](auto in) { return MatrixView<float, Memory>(nan_, in.rows(), in.cols(), 0, 0); },
                      values_.floats<Memory>(item));
  }

 private:
  const Array& values_;
  float* nan_ = nullptr;
};

/// Checks the arguments, and calls `quantize_item(source, destination, options)` for each batch item.
template <class Memory, class QuantizeItem>
void quantize_batch(nb::handle x, const nb::tuple& out, const nb::dict& keywords, QuantizeStep step,
                    const Executor& executor, const QuantizeItem& quantize_item) {
  const Array values = float_tensor(x);
  const QuantizedArray result(out, step == QuantizeStep::scales ? Usage::read : Usage::write,
                              step == QuantizeStep::elements ? Usage::read : Usage::write);
  values.require_shape(result.shape());
  TensorOptions<Memory> options(keywords, &result.format(), result.shape());
  executor.require_on_device({&values, &result.elements(), options.scales(), options.random_bits()});
  const BatchShape batch = options.batch(std::max(values.min_batch_dims(), result.min_batch_dims()));
  result.elements().require_disjoint_batches(values, batch);
  result.scales().require_disjoint_batches(values, batch);

  // The step that writes only the elements computes no scale, and so needs no amax of the batch.
  const QuantizeInput<Memory> input(values, options, step == QuantizeStep::elements ? BatchShape{} : batch, executor);
  executor.run(batch,
               [&](BatchItem item) { quantize_item(input.at(item), result.view<Memory>(item), options.at(item)); });
}

void quantize(nb::handle x, const nb::tuple& out, const nb::dict& keywords, nb::handle target, nb::handle step_name) {
  constexpr std::string_view step_names[] = {"both", "scales", "elements"};
  const auto step = static_cast<QuantizeStep>(index_among(step_name, "step", step_names));
  const Executor executor(target);
  if (executor.is_gpu()) {
    return quantize_batch<Device>(x, out, keywords, step, executor,
                                  [&](const auto& in, const auto& q, const auto& options) {
                                    gpu->ops_for(q.format()).quantize(step, in, q, options, executor.stream());
                                  });
  }
  quantize_batch<Host>(x, out, keywords, step, executor, [&](const auto& source, const auto& q, const auto& options) {
    const auto run_step = [&](auto in) {
      if (step == QuantizeStep::both) return mxq::quantize_into(in, q, options, executor.context());
      if (step == QuantizeStep::scales) return mxq::choose_scales_into(in, q, options, executor.context());
      mxq::quantize_with_scales_into(in, q, options, executor.context());
    };
    std::visit(run_step, source);
  });
}

void reference_quantize(nb::handle x, const nb::tuple& out, const nb::dict& keywords) {
  const Executor executor(nb::int_(1));
  quantize_batch<Host>(x, out, keywords, QuantizeStep::both, executor,
                       [](const auto& source, const auto& q, const auto& options) {
                         std::visit([&](auto in) { reference::quantize_into(in, q, options); }, source);
                       });
}

template <class Memory>
void fake_quantize_batch(nb::handle x, nb::handle out, const FormatInfo& format, const nb::dict& keywords,
                         const Executor& executor) {
  const Array values = float_tensor(x);
  const Array result = float_tensor(out, "out", Usage::write);
  const Extents shape = values.shape();
  result.require_shape(shape);
  TensorOptions<Memory> options(keywords, &format, shape);
  executor.require_on_device({&values, &result, options.scales(), options.random_bits()});
  const BatchShape batch = options.batch(std::max(values.min_batch_dims(), result.min_batch_dims()));
  result.require_disjoint_batches(values, batch);

  const QuantizeInput<Memory> input(values, options, batch, executor);
  executor.run(batch, [&](BatchItem item) {
    const BasicQuantizeOptions<Memory> item_options = options.at(item);
    if constexpr (std::is_same_v<Memory, Device>) {
      gpu->ops_for(format).fake_quantize(input.at(item), result.floats<Device>(item), item_options, executor.stream());
    } else {
      std::visit([&](auto from, auto to) { mxq::fake_quantize(from, to, format, item_options, executor.context()); },
                 input.at(item), result.floats(item));
    }
  });
}

void fake_quantize(nb::handle x, nb::handle out, std::string_view format, const nb::dict& keywords, nb::handle target) {
  const Executor executor(target);
  if (executor.is_gpu()) return fake_quantize_batch<Device>(x, out, format_named(format), keywords, executor);
  fake_quantize_batch<Host>(x, out, format_named(format), keywords, executor);
}

void dequantize(const nb::tuple& q, nb::handle out, nb::handle target) {
  const Executor executor(target);
  const QuantizedArray source(q);
  const Array result = float_tensor(out, "out", Usage::write);
  result.require_shape(source.shape());
  executor.require_on_device({&source.elements(), &result});
  const BatchShape batch = batch_of(source.shape(), std::max(source.min_batch_dims(), result.min_batch_dims()));
  result.require_disjoint_batches(source.elements(), batch);
  executor.run(batch, [&](BatchItem item) {
    if (executor.is_gpu()) {
      return gpu->ops_for(source.format())
          .dequantize(source.view<Device>(item), result.floats<Device>(item), executor.stream());
    }
    std::visit([&](auto to) { mxq::dequantize(source.view(item), to, {}, executor.context()); }, result.floats(item));
  });
}

float amax(nb::handle x, nb::handle target) {
  const Executor executor(target);
  const Array values(x, "x", any_float);
  executor.require_on_device({&values});
  return tensor_amax(values, executor);
}

/// On a GPU, fills the matrix `out` with the random bits of the seed in the int64 array `seed`, without reading it on
/// the host.
void seeded_bits_on_gpu(nb::handle seed, std::uint64_t row, std::uint64_t col, nb::handle out, nb::handle target) {
  const Executor executor(target);
  if (!executor.is_gpu()) refuse("out", "is on the CPU, expected a GPU");
  const Array key(seed, "seed", {{ScalarType::int64}, "int64"});
  const Array bits(out, "out", {{ScalarType::uint16}, "uint16"}, Usage::write);
  key.require_shape({});
  bits.require_rank(2, 2);
  executor.require_on_device({&key, &bits});
  executor.run([&] {
    gpu->seeded_bits(static_cast<const std::uint64_t*>(key.data()), {row, col}, bits.view<std::uint16_t, Device>(),
                     executor.stream());
  });
}

/// Returns the fields of the Python ErrorStats.
nb::tuple error_stats(nb::handle x, const nb::tuple& q, nb::handle threads) {
  const Executor executor(threads);
  const Array values = float_tensor(x);
  const QuantizedArray quantized(q);
  values.require_shape(quantized.shape());
  executor.require_on_device({&values, &quantized.elements()});
  const BatchShape batch = batch_of(quantized.shape(), std::max(values.min_batch_dims(), quantized.min_batch_dims()));
  ErrorStats stats;
  executor.run(batch, [&](BatchItem item) {
    std::visit([&](auto in) { stats += mxq::error_stats(in, quantized.view(item), {}, executor.context()); },
               values.floats(item));
  });
  return nb::make_tuple(stats.count, stats.non_finite, stats.relative_squared_error(), stats.snr_db(), stats.max_error,
                        stats.clipped_share(), stats.flushed_share());
}

}  // namespace

void add_quantize(nb::module_& module) {
  define(module, "quantize", &quantize);
  define(module, "reference_quantize", &reference_quantize);
  define(module, "fake_quantize", &fake_quantize);
  define(module, "dequantize", &dequantize);
  define(module, "amax", &amax);
  define(module, "seeded_bits_on_gpu", &seeded_bits_on_gpu);
  define(module, "error_stats", &error_stats);
}

}  // namespace mxq::python
