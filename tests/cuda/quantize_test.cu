// quantize_into, dequantize, fake_quantize and amax against the reference, byte for byte.
#include <cmath>
#include <limits>
#include <mxq/compare.hpp>
#include <mxq/cuda/dequantize.cuh>
#include <mxq/cuda/hadamard.cuh>
#include <mxq/cuda/quantize.cuh>
#include <mxq/format/named_formats.hpp>

#include "../support/user_formats.hpp"
#include "mirror.cuh"

namespace test::quantize_test {

using mxq::ScaleKind;
using mxq::ScaleLayout;

enum class Flavour { gaussian, ties, wide, tiny, zeros, special };
constexpr unsigned flavours = 6;

float draw(Flavour flavour, std::size_t row, std::size_t col) {
  const float sign = below(2) == 0 ? 1.0F : -1.0F;
  const float normal = std::normal_distribution<float>()(random_bits());
  const auto region = static_cast<int>((row * 131 + col / 32 * 17) % 281);
  switch (flavour) {
    case Flavour::ties: {  // Values with few bits hit midpoints and the scale rules' thresholds. Add their neighbours.
      const float value = std::ldexp(static_cast<float>(below(64) + 1), static_cast<int>(below(12)) - 9);
      return sign * std::nextafter(value, value * static_cast<float>(below(3)));
    }
    case Flavour::wide:
      return sign * std::ldexp(1 + static_cast<float>(below(256)) / 256, region - 153 - int(below(9)));
    case Flavour::tiny: return std::ldexp(normal, -125 - static_cast<int>(row % 24));
    case Flavour::zeros: return row % 2 == 0 || below(50) != 0 ? sign * 0.0F : normal;
    case Flavour::special:
      if (below(90) != 0) return normal;
      return sign * (below(2) == 0 ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN());
    default: return normal;
  }
}

struct Case {
  Shape2D shape;
  Order values;
  Order codes;
  Flavour flavour;
  unsigned variant;      ///< Selects the options that concern scales.
  bool is_plain = true;  ///< Whether all other options keep their defaults.
};

/// Combines every shape with every memory order. The other fields are random.
std::vector<Case> draw_cases() {
  constexpr Shape2D shapes[] = {{0, 40}, {3, 0},   {1, 1},     {2, 31},   {5, 33},   {7, 46},
                                {1, 64}, {64, 96}, {131, 272}, {3, 1100}, {2, 33000}};
  constexpr Order orders[][2] = {{Order::dense, Order::dense},         {Order::rows, Order::rows},
                                 {Order::columns, Order::dense},       {Order::columns, Order::columns},
                                 {Order::unaligned, Order::unaligned}, {Order::scattered, Order::scattered},
                                 {Order::rows, Order::columns}};
  std::vector<Case> cases;
  for (const Shape2D shape : shapes) {
    for (const auto& order : orders) cases.push_back({shape, order[0], order[1], Flavour(below(flavours)), below(4)});
  }
  for (unsigned i = 0; i < flavours * 4; ++i) {
    for (const Shape2D shape : {Shape2D{40, 160}, Shape2D{i % 2 == 0 ? 1U : 15U, 608}}) {
      cases.push_back({shape, Order::dense, Order::dense, Flavour(i / 4), i % 4});
    }
  }
  for (std::size_t i = 0, count = cases.size(); i < count; ++i) {
    if (cases[i].shape.cols > 10000 && below(4) != 0) continue;  // The reference is slow.
    cases.push_back(cases[i]);
    cases.back().is_plain = false;
  }
  return cases;
}

/// Calls `visitor(F{}, T{}, case)` for the named formats, and for user formats that each reach another code path.
template <class Visitor>
void for_each_case(Visitor visitor) {
  const auto visit_format = [&]<class F>(F format) {
    for_each_type<float, mxq::Float16, mxq::BFloat16>([&]<class T>(T value) {
      for (const Case& test : draw_cases()) {
        SCOPED_TRACE(text(F::name, " type ", int(mxq::detail::gpu::value_type_of<T>()), " shape ", test.shape.rows, "x",
                          test.shape.cols, " orders ", int(test.values), " ", int(test.codes), " flavour ",
                          int(test.flavour), " variant ", test.variant));
        visitor(format, value, test);
      }
    });
  };
  mxq::for_each_format(visit_format);
  for_each_type<mxq::test::RowScaledInt3, mxq::PerTile<mxq::E4M3FNUZ, 3, 5>, mxq::MX<mxq::Minifloat<2, 2>, 20>,
                mxq::test::TwoLevelTiles>(visit_format);
}

/// The same options for the host and the device.
struct Options {
  Mirror<float> scales{{0, 0}, Order::dense};
  Mirror<std::uint16_t> random_bits{{0, 0}, Order::dense};
  mxq::cuda::Buffer workspace;
  mxq::QuantizeOptions host;
  mxq::cuda::QuantizeOptions device;

  Options(const mxq::FormatInfo& format, Shape2D blocks, unsigned variant, std::size_t workspace_size)
      : workspace(workspace_size) {
    device.workspace = workspace;
    if (format.takes_scale_rule) {
      host.scale_rule = device.scale_rule = mxq::ScaleRule(variant == 0 ? 0 : variant + below(2));
    } else if (variant >= 2 && format.has_global_scale) {
      host.global_scale = device.global_scale =
          variant == 2 ? 0.003F : mxq::detail::min_global_scale_of(format.scale_kind);
    } else if (!format.has_float_scales()) {
      return;
    } else if (variant == 2) {
      host.scale = device.scale = 0.25F;
    } else if (variant == 3) {
      scales = {blocks, Order::scattered};
      scales.fill([](std::size_t, std::size_t) { return std::ldexp(float(below(999) + 1), int(below(260)) - 145); });
      host.scales = scales.host();
      device.scales = scales.device();
    }
  }

  void draw_others(const mxq::FormatInfo& format, const Case& test) {
    host.rounding = device.rounding = below(3) == 0 ? mxq::Rounding::stochastic : mxq::Rounding(below(6) * below(2));
    if (!format.has_integer_elements && below(5) == 0) host.subnormals = device.subnormals = mxq::Subnormals::flush;
    if (mxq::detail::is_nvfp4(format.name)) host.recipe = device.recipe = mxq::Nvfp4Recipe(below(4));
    if (host.recipe != mxq::Nvfp4Recipe::standard && test.variant == 1) host.matrix_amax = device.matrix_amax = 3.3F;
    if (format.block_rows == 1 && !format.has_float_scales() && !format.has_row_scales() && below(2) == 0) {
      constexpr std::size_t heights[] = {2, 3, 16, 32, 32, 45, 128, mxq::whole_axis};
      host.shared_rows = device.shared_rows =
          host.recipe > mxq::Nvfp4Recipe::transformer_engine ? 16 : heights[below(8)];
    }
    if (host.rounding == mxq::Rounding::stochastic && below(3) == 0) {
      random_bits = {test.shape, below(2) == 0 ? test.values : test.codes};
      host.random_bits = random_bits.host();
      device.random_bits = random_bits.device();
    } else if (host.rounding == mxq::Rounding::stochastic) {
      host.seed = device.seed = 0x9E3779B97F4A7C15U * below(1000);
      host.origin.col = device.origin.col = (std::uint64_t{32} << 30 * below(2)) - 32 + below(3) * 4;
      if (host.shared_rows == 1) host.origin.row = device.origin.row = 0xFFFFFFFDU;
    }
  }

  std::string description() const {
    return text("rounding ", int(host.rounding), " flush ", int(host.subnormals), " shared rows ", host.shared_rows,
                " recipe ", int(host.recipe));
  }
};

template <class F>
Options options_for(const Case& test) {
  Options options(mxq::format_info<F>, {mxq::scale_rows<F>(test.shape.rows), mxq::scale_cols<F>(test.shape.cols)},
                  test.variant, mxq::cuda::quantize_workspace_size<F>());
  if (!test.is_plain) options.draw_others(mxq::format_info<F>, test);
  return options;
}

/// Values of type T on the device, and the same as floats for the reference.
template <class T>
struct Source {
  Mirror<T> values;
  std::vector<float> floats;

  explicit Source(const Case& test) : values(test.shape, test.values) {
    values.fill([&](std::size_t row, std::size_t col) {
      const T value(draw(test.flavour, row, col));
      floats.push_back(value);
      return value;
    });
  }

  mxq::MatrixView<float> host() { return mxq::view(floats, values.host().rows(), values.host().cols()); }
};

template <class F, class Visitor>
void for_each_layout(const Case& test, Visitor visitor) {
  visitor(QuantizedMirror<F>(test.shape, test.codes));
  if constexpr (F::scale_kind != ScaleKind::float32) {
    SCOPED_TRACE("swizzled");
    visitor(QuantizedMirror<F, ScaleLayout::swizzled>(test.shape, test.codes));
  }
}

/// Repeats `pattern`, a few rows, down the rows of `matrix`.
template <class T>
void repeat_rows(mxq::MatrixView<T, mxq::Device> pattern, mxq::MatrixView<T, mxq::Device> matrix) {
  mxq::cuda::copy(pattern, matrix.slice_rows(0, pattern.rows()));
  for (std::size_t done = pattern.rows(); done < matrix.rows(); done *= 2) {
    const std::size_t count = std::min(done, matrix.rows() - done);
    mxq::cuda::copy(matrix.slice_rows(0, count), matrix.slice_rows(done, count));
  }
}

TEST_F(Cuda, QuantizeGivesTheReferenceBytes) {
  for_each_case([]<class F, class T>(F /*format*/, T /*value*/, const Case& test) {
    Source<T> source(test);
    const Options options = options_for<F>(test);
    SCOPED_TRACE(options.description());
    for_each_layout<F>(test, [&](auto result) {
      mxq::reference::quantize_into(source.host(), result.host(), options.host);
      mxq::cuda::quantize_into(source.values.device(), result.device(), options.device);
      result.check_same();
    });
  });
}

TEST_F(Cuda, TheTwoStepsGiveTheReferenceBytes) {
  for_each_case([]<class F, class T>(F /*format*/, T /*value*/, const Case& test) {
    Source<T> source(test);
    const Options options = options_for<F>(test);
    SCOPED_TRACE(options.description());
    for_each_layout<F>(test, [&](auto result) {
      // At first the scales are random bytes, including NaN, zero, negative and subnormal scales.
      mxq::reference::quantize_with_scales_into(source.host(), result.host());
      mxq::cuda::quantize_with_scales_into(source.values.device(), result.device());
      result.check_same();
      if (!test.is_plain && test.variant == 0) {
        mxq::reference::quantize_with_scales_into(source.host(), result.host(), options.host);
        mxq::cuda::quantize_with_scales_into(source.values.device(), result.device(), options.device);
        result.check_same();
      }
      mxq::reference::choose_scales_into(source.host(), result.host(), options.host);
      mxq::cuda::choose_scales_into(source.values.device(), result.device(), options.device);
      result.check_same();
      mxq::reference::quantize_into(source.host(), result.host(), options.host);
      mxq::cuda::quantize_with_scales_into(source.values.device(), result.device(), options.device);
      result.check_same();
    });
  });
}

TEST_F(Cuda, EveryScaleByteEncodesAsInTheReference) {
  for_each_type<mxq::MXFP4, mxq::MXFP8_E4M3, mxq::MXINT8, mxq::NVFP4, mxq::NVFP4_UE5M3, mxq::PerRow<mxq::E4M3>>(
      []<class F>(F) {
        for (unsigned flavour = 0; flavour < flavours; ++flavour) {
          SCOPED_TRACE(text(F::name, " flavour ", flavour));
          Source<float> source({{256, 45}, Order::dense, Order::dense, Flavour(flavour), 0});
          QuantizedMirror<F> result({256, 45}, Order::dense);
          result.global_scale.fill([](std::size_t, std::size_t) { return 0.003F; });
          result.scales.fill([](std::size_t row, std::size_t) {
            if constexpr (sizeof(typename F::scale_type) == 1)
              return row;
            else
              return mxq::decode<mxq::E5M2>(static_cast<std::uint8_t>(row));
          });
          mxq::reference::quantize_with_scales_into(source.host(), result.host());
          mxq::cuda::quantize_with_scales_into(source.values.device(), result.device());
          result.check_same();
        }
      });
}

TEST_F(Cuda, AGlobalScaleOfZeroIsSetByTheSecondStep) {
  for (const std::optional<float> supplied : {std::optional<float>(), std::optional(0.5F)}) {
    const mxq::QuantizeOptions host{.global_scale = supplied};
    const mxq::cuda::QuantizeOptions device{.global_scale = supplied};
    for_each_type<mxq::NVFP4, mxq::NVFP4_ROW>([&]<class F>(F) {
      Source<float> source({{1100, 45}, Order::dense, Order::dense, Flavour(0), 0});
      QuantizedMirror<F> result({1100, 45}, Order::dense);
      result.global_scale.fill([](std::size_t, std::size_t) { return 0.0F; });
      mxq::reference::quantize_with_scales_into(source.host(), result.host(), host);
      mxq::cuda::quantize_with_scales_into(source.values.device(), result.device(), device);
      ASSERT_EQ(result.host().global_scale(1099), supplied.value_or(1));
      result.check_same();
    });
  }
}

TEST_F(Cuda, TheGlobalScalesOfRowsAreCopiedBothWays) {
  Source<float> source({{5, 45}, Order::dense, Order::dense, Flavour::wide, 0});
  const auto host = mxq::reference::quantize<mxq::NVFP4_ROW>(source.host());
  ASSERT_TRUE(mxq::cuda::QuantizedMatrix<mxq::NVFP4_ROW>(host).to_host() == host);
  ASSERT_TRUE(mxq::cuda::QuantizedMatrix<mxq::NVFP4_ROW>(host.slice_rows(2, 3)).to_host() == host.slice_rows(2, 3));
}

TEST_F(Cuda, MovedFromMatricesAreEmpty) {
  for_each_type<mxq::MXFP4, mxq::NVFP4, mxq::NVFP4_ROW, mxq::PerTensor<mxq::E4M3>>([]<class F>(F) {
    mxq::cuda::QuantizedMatrix<F> first(2, 32);
    const mxq::cuda::QuantizedMatrix<F> second = std::move(first);
    const mxq::cuda::Buffer workspace(mxq::cuda::quantize_workspace_size<F>());
    mxq::cuda::quantize_into(mxq::cuda::MatrixView<float>(), first, mxq::cuda::QuantizeOptions{.workspace = workspace});
    mxq::cuda::dequantize(first, mxq::cuda::MatrixView<float>());
    check(cudaDeviceSynchronize());
    ASSERT_TRUE(first.to_host().rows() == 0 && second.rows() == 2);
  });
}

// The codes and scales are random bytes, so NaN, infinity, subnormal scales and set padding are all among them.
TEST_F(Cuda, DequantizeGivesTheReferenceValues) {
  for_each_case([]<class F, class T>(F /*format*/, T /*value*/, const Case& test) {
    for_each_layout<F>(test, [&](auto source) {
      Mirror<T> result(test.shape, test.values);
      mxq::reference::dequantize(source.host(), result.host());
      mxq::cuda::dequantize(source.device(), result.device());
      result.check_same("values");
    });
  });
}

TEST_F(Cuda, FakeQuantizeGivesTheReferenceValues) {
  for_each_case([]<class F, class T>(F /*format*/, T /*value*/, const Case& test) {
    Source<T> source(test);
    const Options options = options_for<F>(test);
    SCOPED_TRACE(options.description());
    const auto quantized = mxq::reference::quantize<F>(source.host(), options.host);

    Mirror<float> other(test.shape, test.codes);
    mxq::reference::dequantize(quantized, other.host());
    mxq::cuda::fake_quantize<F>(source.values.device(), other.device(), options.device);
    other.check_same("values");

    mxq::reference::dequantize(quantized, source.values.host());
    mxq::cuda::fake_quantize<F>(source.values.device(), source.values.device(), options.device);
    source.values.check_same("values in place");
  });
}

// The typed tests above have already compiled these kernels for every named format.
TEST_F(Cuda, RunTimeFormatsQuantizeAsTheReferenceDoes) {
  mxq::for_each_format([]<class F>(F /*format*/) {
    SCOPED_TRACE(F::name);
    const mxq::FormatInfo& format = mxq::format_named(F::name);
    const Case test{{131, 272}, Order::dense, Order::rows, Flavour::gaussian, 0};
    Source<float> source(test);
    const mxq::cuda::Buffer workspace(mxq::cuda::quantize_workspace_size(format));
    const mxq::cuda::QuantizeOptions options{.workspace = workspace};
    for_each_layout<F>(test, [&](auto result) {
      const auto typed = result.device();
      const mxq::BasicQuantizedView<mxq::DynamicFormat, decltype(typed)::scale_layout, mxq::Device> dynamic = typed;
      mxq::reference::choose_scales_into(source.host(), result.host());
      mxq::cuda::choose_scales_into(source.values.device(), dynamic, options);
      result.check_same();
      mxq::reference::quantize_into(source.host(), result.host());
      mxq::cuda::quantize_with_scales_into(source.values.device(), dynamic);
      result.check_same();

      Source<float> other(test);
      mxq::reference::quantize_into(other.host(), result.host());
      mxq::cuda::quantize_into(other.values.device(), dynamic, options);
      result.check_same();

      Mirror<float> values(test.shape, Order::dense);
      mxq::reference::dequantize(result.host(), values.host());
      mxq::cuda::dequantize(dynamic, values.device());
      values.check_same("values");
      mxq::reference::dequantize(result.host(), other.values.host());
      mxq::cuda::fake_quantize(other.values.device(), other.values.device(), format, options);
      other.values.check_same("fake-quantized values");
    });
  });
}

TEST_F(Cuda, HadamardGivesTheReferenceValues) {
  for_each_type<float, mxq::Float16, mxq::BFloat16>([]<class T>(T /*value*/) {
    for (Case test : draw_cases()) {
      const std::size_t size = std::size_t{16} << below(4);
      const std::uint64_t bits = 0x9E3779B97F4A7C15U * (below(1000) + 1);
      const mxq::HadamardOptions options{size, {size < 64 ? bits >> (64 - size) : bits, size == 128 ? bits * bits : 0}};
      test.shape.cols = (test.shape.cols + size - 1) / size * size;
      SCOPED_TRACE(text("size ", size, " shape ", test.shape.rows, "x", test.shape.cols, " orders ", int(test.values),
                        " ", int(test.codes), " flavour ", int(test.flavour)));
      Source<T> source(test);
      Mirror<float> rotated(test.shape, test.codes);
      mxq::reference::hadamard(source.values.host(), rotated.host(), options);
      mxq::cuda::hadamard(source.values.device(), rotated.device(), options);
      rotated.check_same("values");
      mxq::reference::inverse_hadamard(source.values.host(), source.values.host(), options);
      mxq::cuda::inverse_hadamard(source.values.device(), source.values.device(), options);
      source.values.check_same("values in place");
    }
  });
}

TEST_F(Cuda, AmaxSeesEveryValueAndNan) {
  for (const Case& test : draw_cases()) {
    Source<mxq::BFloat16> source(test);
    Mirror<float> result({1, 1}, Order::dense);
    result.host()(0, 0) = mxq::detail::ref::amax(source.host());
    mxq::cuda::amax(source.values.device(), result.device().data());
    result.check_same("amax");
  }
}

TEST_F(Cuda, ABadScaleInDeviceMemoryMakesItsBlockNan) {
  const float supplied[] = {0.0F, -1.0F, std::numeric_limits<float>::infinity(), 2.0F};
  const mxq::cuda::Matrix<float> scales(mxq::view(supplied, 4, 1));
  Mirror<float> values({4, 20}, Order::dense);
  values.fill([](std::size_t, std::size_t) { return 3; });
  mxq::cuda::fake_quantize<mxq::PerRow<mxq::E4M3>>(values.device(), values.device(), {.scales = scales.view()});
  values.download();
  for (std::size_t row = 0; row < 3; ++row) ASSERT_TRUE(std::isnan(values.host()(row, 19)));
  ASSERT_EQ(values.host()(3, 19), 3);
}

// Over 2^32 values, in more rows than a grid's second axis holds. Only the last rows differ from the others.
TEST_F(CudaLarge, TheLastRowsOfAHugeMatrixAreRight) {
  const std::size_t rows = 1048573;
  const std::size_t cols = 4160;
  if (free_gigabytes() < 14) GTEST_SKIP() << "it needs 14 GiB of GPU memory";

  mxq::cuda::Matrix<mxq::BFloat16> matrix(rows, cols);
  for_each_type<mxq::MXFP6_E3M2, mxq::MXFP8_E4M3, mxq::PerRow<mxq::E4M3>, mxq::PerTensor<mxq::E4M3>>([&]<class F>(F) {
    for (const bool by_column : {false, true}) {
      if (by_column && F::scale_kind != ScaleKind::e8m0) continue;
      SCOPED_TRACE(text(F::name, by_column ? " by column" : ""));
      // The last 29 rows are the last block of each column.
      Source<mxq::BFloat16> filler({{1, cols}, Order::dense, Order::dense, Flavour::gaussian, 0});
      Source<mxq::BFloat16> last({{29, cols}, Order::dense, Order::dense, Flavour::ties, 0});
      const auto tail = matrix.view().slice_rows(rows - 29, 29);
      repeat_rows(filler.values.device(), matrix.view());
      mxq::cuda::copy(last.values.device(), tail);
      const auto orient = [&](auto view) { return by_column ? view.transposed() : view; };

      mxq::cuda::QuantizedMatrix<F> quantized(orient(matrix.view()).rows(), orient(matrix.view()).cols());
      const mxq::cuda::Buffer workspace(mxq::cuda::quantize_workspace_size<F>());
      mxq::cuda::quantize_into(orient(matrix.view()), quantized, mxq::cuda::QuantizeOptions{.workspace = workspace});
      mxq::cuda::dequantize(quantized, orient(matrix.view()));
      mxq::cuda::copy(tail, last.values.device());
      mxq::reference::dequantize(mxq::reference::quantize<F>(orient(last.host())), orient(last.values.host()));
      last.values.check_same("the last rows");
    }
  });
}

TEST_F(Cuda, BothPassesRunInAGraphAndASliceLeavesTheRestAlone) {
  const Case test{{6, 96}, Order::dense, Order::dense, Flavour::gaussian, 0};
  Source<float> source(test);
  const Options options = options_for<mxq::NVFP4>(test);
  QuantizedMirror<mxq::NVFP4> whole(test.shape, Order::dense);
  QuantizedMirror<mxq::MXFP6_E2M3> cache({20, 256}, Order::dense);
  const auto slice = [](auto view) { return view.slice_rows(3, 6).slice_cols(32, 96); };
  mxq::reference::quantize_into(source.host(), whole.host());
  mxq::reference::quantize_into(source.host(), slice(cache.host()));
  const std::size_t node_count = run_as_graph([&](cudaStream_t stream) {
    mxq::cuda::quantize_into(source.values.device(), whole.device(), options.device, stream);
    mxq::cuda::quantize_into(source.values.device(), slice(cache.device()), {}, stream);
    mxq::cuda::dequantize(whole.device(), source.values.device(), {}, stream);
  });
  ASSERT_EQ(node_count, 3U);
  mxq::reference::dequantize(whole.host(), source.values.host());
  whole.check_same();
  cache.check_same();
  source.values.check_same("values");
}

TEST(CudaHost, QuantizeRefusesMisuse) {
  static float memory[1024];
  const auto bytes = reinterpret_cast<std::uint8_t*>(memory);
  const auto x = mxq::cuda::view(memory + 256, 2, 32);
  const mxq::cuda::QuantizedView<mxq::MXFP4> q(mxq::cuda::view(bytes, 2, 16), mxq::cuda::view(bytes + 32, 2, 1), 32);
  const std::size_t size = mxq::cuda::quantize_workspace_size<mxq::NVFP4>();
  ASSERT_EQ(mxq::cuda::quantize_workspace_size<mxq::NVFP4>({.global_scale = 1}), 0U);
  ASSERT_EQ(mxq::cuda::quantize_workspace_size<mxq::PerRow<mxq::E4M3>>(), 0U);
  EXPECT_REFUSED(mxq::cuda::quantize_into(x.transposed(), q), "has shape [2, 32], expected [32, 2]");
  // The order in which a program may name the fields.
  const mxq::cuda::QuantizeOptions in_order{
      .global_scale = 1, .workspace = {bytes, 8}, .rounding = mxq::Rounding::upward};
  ASSERT_EQ(mxq::cuda::quantize_workspace_size(mxq::format_named("nvfp4"), in_order), 0U);
  ASSERT_EQ(mxq::cuda::quantize_workspace_size(mxq::format_named("nvfp4")), size);
  const mxq::cuda::QuantizeOptions searching{.scale_search = mxq::ScaleSearch::squared_error};
  EXPECT_REFUSED(mxq::cuda::quantize_into(x, q, searching), "scale_search is set, expected it only on the host");
  EXPECT_REFUSED(mxq::cuda::dequantize(q, x.slice_rows(0, 1)), "has shape [1, 32], expected [2, 32]");
  EXPECT_REFUSED(mxq::cuda::quantize_into(x, q, {.scale = 1}), "scale is set, but mxfp4 cannot use it");
  EXPECT_REFUSED(mxq::cuda::quantize_into(mxq::cuda::view(memory, 2, 32), q), "overlaps the source");
  EXPECT_REFUSED(mxq::cuda::fake_quantize<mxq::NVFP4>(x, x), text("workspace has size 0, expected at least ", size));
  EXPECT_REFUSED(mxq::cuda::fake_quantize<mxq::NVFP4>(x, x, {.workspace = {nullptr, size}}), "workspace is null");
  EXPECT_REFUSED(mxq::cuda::fake_quantize<mxq::NVFP4>(x, x, {.workspace = {x.data(), size}}),
                 "workspace overlaps the source");
  EXPECT_REFUSED(mxq::cuda::quantize_with_scales_into(mxq::cuda::view(memory, 2, 32), q), "overlaps the source");
  EXPECT_REFUSED(mxq::cuda::choose_scales_into(x.transposed(), q),
                 "cuda::choose_scales_into: the destination has shape");
  EXPECT_REFUSED(mxq::cuda::quantize_into(x, q, {.rounding = mxq::Rounding::stochastic}), "expected a seed");
  EXPECT_REFUSED(mxq::cuda::quantize_into(x, q, {.seed = 1}), "seed is set");
  EXPECT_REFUSED(mxq::cuda::quantize_into(x, q, {.recipe = mxq::Nvfp4Recipe::transformer_engine}),
                 "recipe is set, but mxfp4");
  EXPECT_REFUSED(mxq::cuda::hadamard(x, x, {.size = 64}), "has 32 columns, expected a multiple of size");
  const float importance[32] = {};
  EXPECT_REFUSED(mxq::cuda::quantize_into(x, q, {.importance = importance}), "importance is set");
  mxq::FormatInfo unknown = mxq::format_info<mxq::MXFP4>;
  unknown.name = "mine";
  EXPECT_REFUSED(mxq::cuda::fake_quantize(x, x, unknown), "cuda::fake_quantize: unknown format \"mine\"");
  EXPECT_REFUSED(mxq::cuda::dequantize(mxq::cuda::DynamicView(unknown, q.elements(), q.scales(), 32), x),
                 "cuda::dequantize: unknown format");
  EXPECT_REFUSED(mxq::cuda::amax(x, nullptr), "the result is null");
}

}  // namespace test::quantize_test
