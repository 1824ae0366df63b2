// Quantize and dequantize a 4096 x 4096 matrix, against memcpy of its floats.
#include <algorithm>
#include <cstring>
#include <memory>

#include <mxq/dynamic.hpp>
#include <mxq/mxq.hpp>

#include "baselines/baselines.hpp"
#include "harness.hpp"

namespace mxq::bench {
namespace {

constexpr std::size_t side = 4096;
constexpr std::size_t count = side * side;
constexpr std::size_t checked_rows = 128;

/// A job and each of its baselines have buffers of their own, so that none warms the cache for the next.
struct Data {
  std::vector<float> floats = gaussian(count);
  std::vector<float> other_floats = floats;
  std::vector<float> decoded = floats;
  std::vector<float> only_read = floats;
  std::vector<float> copy_from = floats;
  std::vector<float> copy_to = floats;
  std::vector<Float16> halves{floats.begin(), floats.end()};
  std::vector<BFloat16> bfloats{floats.begin(), floats.end()};
};

Data& data() {
  static Data shared;
  return shared;
}

Baseline memcpy_baseline() {
  return {"memcpy", [] { std::memcpy(data().copy_to.data(), data().copy_from.data(), count * sizeof(float)); }};
}

/// Supplies any scale that covers the whole matrix, so that quantizing reads the matrix only once.
QuantizeOptions options_for(const FormatInfo& format) {
  if (format.has_global_scale) return {.global_scale = 0.002F};
  if (format.block_rows == whole_axis) return {.scale = 0.01F};
  return {};
}

std::function<void()> quantizer(const FormatInfo& format, MatrixView<const float> source, const Context& with) {
  auto matrix = std::make_shared<DynamicMatrix>(format, side, side);
  return [=, &format] { quantize_into(source, *matrix, options_for(format), with); };
}

/// Compares the first rows of a result with the reference.
template <class T>
void check(benchmark::State& state, MatrixView<T> source, ConstDynamicView found, const float* decoded) {
  std::vector<float> top(checked_rows * side);
  for (std::size_t i = 0; i < top.size(); ++i) top[i] = source(i / side, i % side);
  std::vector<float> values(top.size());
  const bool has_same_bytes = visit_format(found.format().name, [&]<class F>(F /*format*/) {
    const auto expected = reference::quantize<F>(view(top, checked_rows, side), options_for(found.format()));
    reference::dequantize(expected, view(values, checked_rows, side));
    const auto starts_with = [](auto all, auto first) {
      return std::equal(first.data(), first.data() + first.size(), all.data());
    };
    return starts_with(found.elements(), expected.elements()) && starts_with(found.as<F>().scales(), expected.scales());
  });
  if (!has_same_bytes || (decoded != nullptr && !std::equal(values.begin(), values.end(), decoded))) {
    fail(state, "the result differs from the reference");
  }
}

template <class T>
void compare_quantize(benchmark::State& state, const FormatInfo& format, MatrixView<T> source, const Context& with,
                      std::vector<Baseline> baselines) {
  DynamicMatrix matrix(format, side, side);
  baselines.push_back(memcpy_baseline());
  compare_speed(state,
                {count, "Gvalues/s", [&] { quantize_into(source, matrix, options_for(format), with); }, baselines});
  if (const auto reading = state.counters.find("x_reading"); reading != state.counters.end()) {
    state.counters["reading_x_memcpy"] = state.counters["x_memcpy"] / reading->second;
  }
  check(state, source, matrix, nullptr);
}

void compare_dequantize(benchmark::State& state, const FormatInfo& format, bool threaded) {
  const MatrixView<float> source = view(data().floats, side, side);
  const DynamicMatrix matrix = quantize(source, format, options_for(format));
  const DynamicMatrix twin = quantize(source, format, options_for(format));
  std::vector<Baseline> baselines;
  if (threaded) {
    baselines.push_back({one_thread, [&] { dequantize(twin, view(data().other_floats, side, side), {}, context()); }});
  } else if (format.name == "mxfp4") {
    add_ggml_dequantize(baselines, data().floats);
  }
  baselines.push_back(memcpy_baseline());
  const Context with = threaded ? two_threads() : context();
  compare_speed(
      state, {count, "Gvalues/s", [&] { dequantize(matrix, view(data().decoded, side, side), {}, with); }, baselines});
  check(state, source, matrix, data().decoded.data());
  data().other_floats = data().floats;
}

void compare_dequantize_column_major(benchmark::State& state, const FormatInfo& format) {
  const MatrixView<float> source = view(data().floats, side, side);
  const DynamicMatrix matrix = quantize(source, format, options_for(format));
  const MatrixView<float> decoded = view(data().decoded, side, side).transposed();
  compare_speed(state, {count, "Gvalues/s", [&] { dequantize(matrix, decoded, {}, context()); }, {memcpy_baseline()}});
  std::vector<float> top(checked_rows * side);
  for (std::size_t i = 0; i < top.size(); ++i) top[i] = decoded(i / side, i % side);
  check(state, source, matrix, top.data());
}

void compare_quantize_both(benchmark::State& state, const FormatInfo& format) {
  const MatrixView<float> source = view(data().floats, side, side);
  DynamicMatrix rowwise(format, side, side);
  DynamicMatrix columnwise(format, side, side);
  const auto run = [&] { quantize_both_into(source, rowwise, columnwise, options_for(format), context()); };
  compare_speed(state, {count, "Gvalues/s", run, {memcpy_baseline()}});
  check(state, source, rowwise, nullptr);
  check(state, source.transposed(), columnwise, nullptr);
}

}  // namespace

void add_quantize_benchmarks() {
  constexpr int rounds = 15;
  for (const FormatInfo& format : named_formats()) {
    const std::string name(format.name);
    const auto plain = [&format](const char* label) {
      return std::vector<Baseline>{{label, quantizer(format, view(data().other_floats, side, side), context())}};
    };
    add("quantize/" + name, rounds, [&format](benchmark::State& state) {
      std::vector<Baseline> baselines;
      baselines.push_back({"reading", [] { read_in_eight_streams(data().only_read); }});
      if (format.name == "mxfp4") add_ggml_quantize(baselines, data().other_floats);
      compare_quantize(state, format, view(data().floats, side, side), context(), baselines);
    });
    add("dequantize/" + name, rounds, [&format](benchmark::State& state) { compare_dequantize(state, format, false); });
    add("quantize_bfloat16/" + name, rounds, [&format, plain](benchmark::State& state) {
      compare_quantize(state, format, view(data().bfloats, side, side), context(), plain("float"));
    });
    add("quantize_float16/" + name, rounds, [&format, plain](benchmark::State& state) {
      compare_quantize(state, format, view(data().halves, side, side), context(), plain("float"));
    });
    add("quantize_column_major/" + name, rounds, [&format, plain](benchmark::State& state) {
      compare_quantize(state, format, view(data().floats, side, side).transposed(), context(), plain("row_major"));
    });
    add("dequantize_column_major/" + name, rounds,
        [&format](benchmark::State& state) { compare_dequantize_column_major(state, format); });
    add("quantize_both/" + name, rounds, [&format](benchmark::State& state) { compare_quantize_both(state, format); });
    add("quantize_two_threads/" + name, rounds, [&format, plain](benchmark::State& state) {
      compare_quantize(state, format, view(data().floats, side, side), two_threads(), plain(one_thread));
    });
    add("dequantize_two_threads/" + name, rounds,
        [&format](benchmark::State& state) { compare_dequantize(state, format, true); });
  }
}

}  // namespace mxq::bench
