// Quantize and dequantize a 4096 x 4096 matrix, against memcpy of its floats.
#include <algorithm>
#include <cstring>
#include <memory>

#include "harness.hpp"
#include "rivals.hpp"
#include "table/format_table.hpp"

namespace mxq::bench {
namespace {

constexpr std::size_t side = 4096;
constexpr std::size_t count = side * side;
constexpr std::size_t checked_rows = 128;

/// Each contender has buffers of its own, so that none warms the cache for the next.
struct Data {
  std::vector<float> floats = gaussian(count);
  std::vector<float> other_floats = floats;
  std::vector<float> decoded = floats;
  std::vector<float> copy_from = floats;
  std::vector<float> copy_to = floats;
  std::vector<Float16> halves{floats.begin(), floats.end()};
  std::vector<BFloat16> bfloats{floats.begin(), floats.end()};
};

Data& data() {
  static Data shared;
  return shared;
}

Rival memcpy_rival() {
  return {"memcpy", [] { std::memcpy(data().copy_to.data(), data().copy_from.data(), count * sizeof(float)); }};
}

/// Scales that span the matrix are supplied, so that the job is one pass.
QuantizeOptions options_for(const table::Entry& format) {
  if (format.scale_kind == ScaleKind::e4m3) return {.global_scale = 0.002F};
  if (format.block_rows == whole_axis) return {.scale = 0.01F};
  return {};
}

std::function<void()> quantizer(const table::Entry& format, const table::Input& source, const Context& with) {
  auto matrix = std::make_shared<table::AnyMatrix>(format, side, side);
  return [=, &format] { format.quantize_into(source, matrix->view(), options_for(format), with); };
}

/// Compares the first rows of a result with the reference.
void check(benchmark::State& state, const table::Input& source, const table::AnyView& found, const float* decoded) {
  const table::Entry& format = *found.format;
  const table::AnyMatrix expected(format, checked_rows, side);
  const auto top = std::visit([](auto all) { return table::Input(all.slice_rows(0, checked_rows)); }, source);
  format.reference_quantize_into(top, expected.view(), options_for(format));
  std::vector<float> values(checked_rows * side);
  format.reference_dequantize(expected.view(), view(values, checked_rows, side));
  const MatrixView<std::uint8_t> codes = expected.view().elements;
  if (!std::equal(codes.data(), codes.data() + codes.size(), found.elements.data()) ||
      (decoded != nullptr && !std::equal(values.begin(), values.end(), decoded))) {
    state.SkipWithError("the result differs from the reference");
  }
}

void race_quantize(benchmark::State& state, const table::Entry& format, const table::Input& source, const Context& with,
                   std::vector<Rival> rivals) {
  const table::AnyMatrix matrix(format, side, side);
  rivals.push_back(memcpy_rival());
  race(state,
       {count, "Gvalues/s", [&] { format.quantize_into(source, matrix.view(), options_for(format), with); }, rivals});
  check(state, source, matrix.view(), nullptr);
}

void race_dequantize(benchmark::State& state, const table::Entry& format, bool threaded) {
  const table::Input source = view(data().floats, side, side);
  const table::AnyMatrix matrix(format, side, side);
  const table::AnyMatrix twin(format, side, side);
  for (const table::AnyMatrix* each : {&matrix, &twin})
    format.quantize_into(source, each->view(), options_for(format), {});
  std::vector<Rival> rivals;
  if (threaded) {
    rivals.push_back(
        {one_thread, [&] { format.dequantize(twin.view(), view(data().other_floats, side, side), context()); }});
  } else if (format.name == "mxfp4") {
    add_ggml_dequantize(rivals, data().floats);
  }
  rivals.push_back(memcpy_rival());
  const Context with = threaded ? two_threads() : context();
  race(state,
       {count, "Gvalues/s", [&] { format.dequantize(matrix.view(), view(data().decoded, side, side), with); }, rivals});
  check(state, source, matrix.view(), data().decoded.data());
  data().other_floats = data().floats;
}

}  // namespace

void add_quantize_benchmarks() {
  constexpr int turns = 15;
  for (const table::Entry& format : table::formats()) {
    const std::string name(format.name);
    const auto plain = [&format](const char* label) {
      return std::vector<Rival>{{label, quantizer(format, view(data().other_floats, side, side), context())}};
    };
    add("quantize/" + name, turns, [&format](benchmark::State& state) {
      std::vector<Rival> rivals;
      if (format.name == "mxfp4") add_ggml_quantize(rivals, data().other_floats);
      race_quantize(state, format, view(data().floats, side, side), context(), rivals);
    });
    add("dequantize/" + name, turns, [&format](benchmark::State& state) { race_dequantize(state, format, false); });
    add("quantize_bfloat16/" + name, turns, [&format, plain](benchmark::State& state) {
      race_quantize(state, format, view(data().bfloats, side, side), context(), plain("float"));
    });
    add("quantize_float16/" + name, turns, [&format, plain](benchmark::State& state) {
      race_quantize(state, format, view(data().halves, side, side), context(), plain("float"));
    });
    add("quantize_column_major/" + name, turns, [&format, plain](benchmark::State& state) {
      race_quantize(state, format, view(data().floats, side, side).transposed(), context(), plain("row_major"));
    });
    add("quantize_two_threads/" + name, turns, [&format, plain](benchmark::State& state) {
      race_quantize(state, format, view(data().floats, side, side), two_threads(), plain(one_thread));
    });
    add("dequantize_two_threads/" + name, turns,
        [&format](benchmark::State& state) { race_dequantize(state, format, true); });
  }
}

}  // namespace mxq::bench
