#include "sweep.hpp"

#include "harness.hpp"

#ifndef SWEEP
#define SWEEP sweep
#endif

namespace {

struct Case {
  std::size_t rows, cols;
  Order order;
  Range range;
};

constexpr Case small_cases[] = {{0, 32, Order::by_row, ordinary},      {1, 1, Order::by_row, ordinary},
                                {3, 46, Order::by_row, ordinary},      {3, 545, Order::by_row, tiny},
                                {12, 160, Order::by_row, everything},  {35, 33, Order::by_column, ordinary},
                                {67, 35, Order::by_column, everything}};
constexpr Case threaded_case{257, 258, Order::by_row, ordinary};

// These are constants, because std::optional<float> has inline functions that the linker could take from another
// object.
constexpr mxq::QuantizeOptions rceil{.scale_rule = mxq::ScaleRule::rceil};
constexpr mxq::QuantizeOptions given_global_scale{.global_scale = 0.003F};
constexpr mxq::QuantizeOptions given_scale{.scale = 0.03F};
constexpr mxq::QuantizeOptions defaults{};
constexpr mxq::QuantizeOptions upward{.rounding = mxq::Rounding::upward};
constexpr mxq::QuantizeOptions seeded{
    .rounding = mxq::Rounding::stochastic, .seed = 0x123456789ABCDEF, .origin = {5, 3}};
constexpr mxq::QuantizeOptions searching{.scale_search = mxq::ScaleSearch::squared_error};
constexpr mxq::QuantizeOptions nvfp4_recipes[] = {
    {.subnormals = mxq::Subnormals::flush, .recipe = mxq::Nvfp4Recipe::transformer_engine},
    {.global_scale = 0.003F, .recipe = mxq::Nvfp4Recipe::four_over_six_mae},
    {.shared_rows = 16, .recipe = mxq::Nvfp4Recipe::four_over_six_mse}};

/// An accumulator whose sums need more than 32 bits.
constexpr mxq::Accumulator wide_sums{.products_per_step = 32, .alignment_bits = 40, .result_bits = 23};

constexpr const mxq::QuantizeOptions* options_besides_defaults(const mxq::FormatInfo& format) {
  if (format.takes_scale_rule) return &rceil;
  if (format.has_global_scale) return &given_global_scale;
  return format.has_float_scales() ? &given_scale : &defaults;
}

template <class F>
constexpr const mxq::QuantizeOptions& other_options = *options_besides_defaults(mxq::format_info<F>);

template <class A, class B>
void expect_same_matrix(Checker& check, const char* what, const A& found, const B& expected) {
  check.expect_same(what, found.elements(), expected.elements());
  check.expect_same(what, found.scales(), expected.scales());
  check.expect_same(what, found.global_scales(), expected.global_scales());
}

enum class Hash { yes, no };

template <class F, class T>
void check_round_trip(Checker& check, Case shape, const mxq::QuantizeOptions& options, Hash hash = Hash::yes) {
  const Matrix<T> source(shape.rows, shape.cols, shape.order);
  fill(source.view, shape.range);
  const auto expected = mxq::reference::quantize<F>(source.view, options);
  const Matrix<T> values(shape.rows, shape.cols);
  mxq::reference::dequantize(expected, values.view);
  if (hash == Hash::yes) {
    check.hash(expected.elements());
    check.hash(expected.scales());
    check.hash(values.view);
  }

  check.for_each_isa([&](const mxq::Context& context) {
    expect_same_matrix(check, "quantize", mxq::quantize<F>(source.view, options, context), expected);
    if (&options == &defaults) {  // A call without options compiles to separate code, so it is tested separately.
      expect_same_matrix(check, "quantize without options", mxq::quantize<F>(source.view, {}, context), expected);
    }
    const Matrix<T> decoded(shape.rows, shape.cols, shape.order);
    mxq::dequantize(expected, decoded.view, {}, context);
    check.expect_same("dequantize", decoded.view, values.view);
    const Matrix<T> faked(shape.rows, shape.cols, shape.order);
    mxq::fake_quantize<F>(source.view, faked.view, options, context);
    check.expect_same("fake_quantize", faked.view, values.view);
    if (&options == &defaults) {
      const Matrix<T> plain(shape.rows, shape.cols, shape.order);
      mxq::fake_quantize<F>(source.view, plain.view, {}, context);
      check.expect_same("fake_quantize without options", plain.view, values.view);
    }
  });
}

template <class F>
void check_other_forms(Checker& check) {
  const Matrix<float> source(34, 67);
  fill(source.view, ordinary);
  const auto rowwise = mxq::reference::quantize<F>(source.view);
  const auto columnwise = mxq::reference::quantize<F>(source.view.transposed());
  const Matrix<float> values(34, 67);
  mxq::reference::dequantize(rowwise, values.view);
  double squared_error = 0;
  for (std::size_t i = 0; i < values.view.size(); ++i) {
    const double error = double{source.view.data()[i]} - values.view.data()[i];
    squared_error += error * error;
  }

  check.for_each_isa([&](const mxq::Context& context) {
    const auto both = mxq::quantize_both<F>(source.view, {}, context);
    expect_same_matrix(check, "quantize_both, rows", both.rowwise, rowwise);
    expect_same_matrix(check, "quantize_both, columns", both.columnwise, columnwise);
    if constexpr (mxq::format_info<F>.scale_bytes == 1) {
      const auto swizzled = mxq::quantize_swizzled<F>(source.view, {}, context);
      expect_same_matrix(check, "quantize_swizzled", swizzled, rowwise);
      const Matrix<float> decoded(34, 67);
      mxq::dequantize(swizzled, decoded.view, {}, context);
      check.expect_same("dequantize of swizzled scales", decoded.view, values.view);
    }
    const double ratio = mxq::error_stats(source.view, rowwise, {}, context).squared_error / squared_error;
    check.expect(ratio > 1 - 1e-9 && ratio < 1 + 1e-9, "error_stats");
  });
}

/// The two halves of quantizing, the second under scales of arbitrary bits.
template <class F>
void check_given_scales(Checker& check) {
  const Matrix<float> source(40, 70);
  fill(source.view, everything);
  mxq::QuantizedMatrix<F> chosen(40, 70);
  mxq::reference::choose_scales_into(source.view, chosen);
  mxq::QuantizedMatrix<F> given = chosen;
  if constexpr (mxq::format_info<F>.has_global_scale) given.set_global_scale(0.003F);
  Random random{3};
  for (std::size_t i = 0; i < given.scales().size(); ++i) {
    const std::uint32_t bits = random();
    std::memcpy(given.scales().data() + i, &bits, sizeof(typename F::scale_type));
  }
  mxq::QuantizedMatrix<F> expected = given;
  mxq::reference::quantize_with_scales_into(source.view, expected);
  check.hash(expected.elements());
  const auto scale = expected.scales()(0, 0);
  const std::uint8_t code = mxq::encode_scaled<F>(source.view(0, 1), scale, expected.global_scale(0));
  check.expect(code == expected.code(0, 1), "encode_scaled");
  check.hash(Checker::bits(mxq::decode_scaled<F>(code, scale, expected.global_scale(0))));

  check.for_each_isa([&](const mxq::Context& context) {
    mxq::QuantizedMatrix<F> found(40, 70);
    mxq::choose_scales_into(source.view, found, {}, context);
    expect_same_matrix(check, "choose_scales_into", found, chosen);
    found = given;
    mxq::quantize_with_scales_into(source.view, found, {}, context);
    expect_same_matrix(check, "quantize_with_scales_into", found, expected);
  });
}

enum class GemmKind { nt, nn };

template <GemmKind P, class A, class B>
void check_gemm_op(Checker& check, const A& a, const B& b, Hash hash) {
  const std::size_t cols = P == GemmKind::nt ? b.rows() : b.cols();
  const Matrix<double> exact(a.rows(), cols);
  const Matrix<double> magnitudes(a.rows(), cols);
  if constexpr (P == GemmKind::nt) {
    mxq::reference::gemm_nt(a, b, exact.view);
    mxq::reference::abs_gemm_nt(a, b, magnitudes.view);
  } else {
    mxq::reference::gemm_nn(a, b, exact.view);
    mxq::reference::abs_gemm_nn(a, b, magnitudes.view);
  }
  if (hash == Hash::yes) check.hash(exact.view);

  mxq::GemmScratch scratch;
  check.for_each_isa([&](const mxq::Context& context) {
    const Matrix<float> y(a.rows(), cols);
    if constexpr (P == GemmKind::nt) {
      mxq::gemm_nt(a, b, y.view, {.scratch = &scratch}, context);
    } else {
      mxq::gemm_nn(a, b, y.view, {}, context);
    }
    check.expect(is_within_bound(y.view, exact.view, magnitudes.view, a.cols()),
                 P == GemmKind::nt ? "gemm_nt" : "gemm_nn", a.rows(), cols);
  });
}

/// Three experts, of which the last gets no token, and seven tokens with two routes each, three of them skipped.
template <class F>
void check_grouped_gemm(Checker& check) {
  constexpr std::size_t tokens = 7, top_k = 2, n = 7, k = 70;
  const Matrix<float> source(3 * n, k);
  const Matrix<float> x(tokens, k);
  const Matrix<float> gates(tokens, top_k);
  fill(source.view, ordinary);
  fill(x.view, ordinary);
  fill(gates.view, {120, 4, false});
  const auto expert = [&](std::size_t index) {
    return mxq::reference::quantize<F>(source.view.slice_rows(index * n, n));
  };
  const mxq::QuantizedMatrix<F> experts[] = {expert(0), expert(1), expert(2)};
  constexpr int routes[tokens * top_k] = {1, 0, 0, 1, 1, 1, 0, 0, 0, 1, -1, 1, -1, -1};
  const auto indices = mxq::view(+routes, tokens, top_k);
  const Matrix<double> exact(tokens, n);
  const Matrix<double> magnitudes(tokens, n);
  mxq::reference::grouped_gemm_nt(x.view, experts, indices, exact.view, {.route_weights = gates.view});
  mxq::reference::abs_grouped_gemm_nt(x.view, experts, indices, magnitudes.view, {.route_weights = gates.view});
  check.hash(exact.view);

  check.for_each_isa([&](const mxq::Context& context) {
    const Matrix<float> y(tokens, n);
    mxq::grouped_gemm_nt(x.view, experts, indices, y.view, {.route_weights = gates.view}, context);
    check.expect(is_within_bound(y.view, exact.view, magnitudes.view, k + top_k), "grouped_gemm_nt", tokens, n);
  });
}

template <class F>
void check_gemm_ops(Checker& check, std::size_t m, std::size_t n, std::size_t k, Range range, Hash hash = Hash::yes) {
  const Matrix<float> source(n, k);
  const Matrix<float> x(m, n + k);
  fill(source.view, range);
  fill(x.view, range.lowest == tiny.lowest ? large : ordinary);
  auto weights = mxq::reference::quantize<F>(source.view);
  if constexpr (F::scale_kind == mxq::ScaleKind::e8m0) {
    if (n > 2) weights.scales()(2, 0) = mxq::E8M0::nan_code;
  }
  check_gemm_op<GemmKind::nt>(check, x.view.slice_cols(0, k), weights, hash);
  check_gemm_op<GemmKind::nn>(check, x.view.slice_cols(0, n), weights, hash);
  check_gemm_op<GemmKind::nt>(check, mxq::reference::quantize<mxq::PerTile<mxq::Int8, 1, 32>>(x.view.slice_cols(0, k)),
                              weights, hash);
  if constexpr (std::is_same_v<F, mxq::MXFP4> || std::is_same_v<F, mxq::NVFP4>) {
    check_gemm_op<GemmKind::nt>(check,
                                mxq::reference::quantize<mxq::PerTile<mxq::Int8, 1, 32>>(x.view.slice_cols(0, k)),
                                mxq::PreparedMatrix(weights), hash);
  }
}

template <class F>
void check_format(Checker& check) {
  check.begin(F::name.data());
  for (const Case& shape : small_cases) check_round_trip<F, float>(check, shape, defaults);
  check_round_trip<F, float>(check, {6, 70, Order::by_row, everything}, other_options<F>);
  check_round_trip<F, float>(check, {6, 70, Order::by_row, everything}, upward);
  check_round_trip<F, float>(check, {6, 70, Order::by_row, ordinary}, seeded);
  if (mxq::format_info<F>.takes_scale_search()) {
    for (const Range range : {everything, ordinary})
      check_round_trip<F, float>(check, {6, 70, Order::by_row, range}, searching);
  }
  if (!check.config().is_quick) check_round_trip<F, float>(check, threaded_case, defaults, Hash::no);
  check_other_forms<F>(check);
  check_given_scales<F>(check);
  check_gemm_ops<F>(check, 1, 5, 545, ordinary);
  check_gemm_ops<F>(check, 3, 2, 1500, ordinary);
  check_gemm_ops<F>(check, 9, 7, 70, ordinary);
  check_gemm_ops<F>(check, 2, 3, 64, tiny);
  if (!check.config().is_quick) check_gemm_ops<F>(check, 6, 200, 520, ordinary, Hash::no);
}

/// To save compile time, some builds leave out the formats whose kernels are close to those of another format.
#ifdef FEWER_FORMATS
template <class F, class... Others>
constexpr bool is_any_of = (std::is_same_v<F, Others> || ...);
template <class F>
constexpr bool is_left_out =
    is_any_of<F, mxq::MXFP8_E5M2, mxq::MXFP6_E3M2, mxq::MXINT8, mxq::NVFP4_UE5M3, mxq::NVFP4_E4M3,
              mxq::PerRow<mxq::E4M3>, mxq::PerTensor<mxq::E4M3>, mxq::FP8_1x128>;
#else
template <class F>
constexpr bool is_left_out = false;
#endif

template <class T>
void check_value_type(Checker& check, const char* name) {
  check.begin(name);
  for (const Case& shape : small_cases) {
    check_round_trip<mxq::MXFP8_E4M3, T>(check, shape, defaults);
    check_round_trip<mxq::MXFP4, T>(check, shape, defaults);
    check_round_trip<mxq::NVFP4, T>(check, shape, defaults);
  }
}

/// encode_into, decode_into, pack and unpack.
template <class E>
void check_element(Checker& check) {
  constexpr std::size_t rows = 24;
  constexpr std::size_t cols = 13;
  const Matrix<float> source(rows, cols);
  fill(source.view, {112, 32, true});
  const Matrix<std::uint8_t> codes(rows, cols);
  const Matrix<float> values(rows, cols);
  const Matrix<std::uint8_t> dense(1, mxq::packed_size<E>(rows * cols));
  for (std::size_t i = 0; i < rows * cols; ++i) {
    codes.view.data()[i] = mxq::encode<E>(source.view.data()[i]);
    values.view.data()[i] = mxq::decode<E>(codes.view.data()[i]);
  }
  mxq::reference::pack<E>(codes.span(), dense.span());
  check.hash(codes.view);
  check.hash(values.view);

  check.for_each_isa([&](const mxq::Context& context) {
    const Matrix<std::uint8_t> encoded(rows, cols);
    mxq::encode_into<E>(source.view, encoded.view, {}, context);
    check.expect_same("encode_into", encoded.view, codes.view);
    const Matrix<float> decoded(rows, cols);
    mxq::decode_into<E>(codes.view, decoded.view, {}, context);
    check.expect_same("decode_into", decoded.view, values.view);
    const Matrix<std::uint8_t> packed(1, dense.view.cols());
    mxq::pack<E>(codes.span(), packed.span(), {}, context);
    check.expect_same("pack", packed.view, dense.view);
    const Matrix<std::uint8_t> unpacked(rows, cols);
    mxq::unpack<E>(dense.span(), unpacked.span(), {}, context);
    check.expect_same("unpack", unpacked.view, codes.view);
  });
}

void check_swizzle(Checker& check, mxq::Swizzle layout, Order order) {
  constexpr std::size_t rows = 161, cols = 69;
  const Matrix<std::uint8_t> scales(rows, cols, order);
  const Matrix<std::uint8_t> expected(1, mxq::swizzled_size(rows, cols, layout));
  Random random{1};
  for (std::size_t i = 0; i < scales.view.size(); ++i)
    scales.view(i / cols, i % cols) = static_cast<std::uint8_t>(random());
  mxq::reference::swizzle(scales.view, expected.span(), {layout});
  check.hash(expected.view);

  check.for_each_isa([&](const mxq::Context& context) {
    const Matrix<std::uint8_t> tiled(1, expected.view.cols());
    mxq::swizzle(scales.view, tiled.span(), {layout}, context);
    check.expect_same("swizzle", tiled.view, expected.view);
    const Matrix<std::uint8_t> plain(rows, cols, order);
    mxq::unswizzle(expected.span(), plain.view, {layout}, context);
    check.expect_same("unswizzle", plain.view, scales.view);
    const mxq::ScaleMatrix list[] = {scales.view.slice_rows(0, 3), {}, scales.view};
    const mxq::SwizzledList many = mxq::swizzle_many(list, {layout}, context);
    check.expect_same("swizzle_many", mxq::view(many[2].data(), 1, many[2].size()), expected.view);
    const mxq::SwizzledList stack = mxq::swizzle_stack(scales.view, 1, {layout}, context);
    check.expect_same("swizzle_stack", mxq::view(stack[0].data(), 1, stack[0].size()), expected.view);
  });
}

/// NVFP4's recipes, the Hadamard transform and the accumulator.
void check_training(Checker& check) {
  check.begin("training");
  for (const Range range : {ordinary, tiny, everything}) {
    for (const mxq::QuantizeOptions& options : nvfp4_recipes) {
      check_round_trip<mxq::NVFP4, float>(check, {19, 70, Order::by_row, range}, options);
    }
    const Matrix<float> source(17, 128, Order::by_column);
    fill(source.view, range);
    for (std::size_t size = 16; size <= 128; size *= 2) {
      const Matrix<float> expected(17, 128);
      mxq::reference::hadamard(source.view, expected.view, {size, 0xD7E8});
      check.hash(expected.view);
      const Matrix<float> inverse(17, 128);
      mxq::reference::inverse_hadamard(source.view, inverse.view, {size, 0xD7E8});
      check.hash(inverse.view);
      check.for_each_isa([&](const mxq::Context& context) {
        for (const Order order : {Order::by_row, Order::by_column}) {
          const Matrix<float> transformed(17, 128, order);
          mxq::hadamard(source.view, transformed.view, {size, 0xD7E8}, context);
          check.expect_same("hadamard", transformed.view, expected.view);
          mxq::inverse_hadamard(source.view, transformed.view, {size, 0xD7E8}, context);
          check.expect_same("inverse_hadamard", transformed.view, inverse.view);
        }
      });
    }
    const Matrix<float> sums(17, 17);
    const auto weights = mxq::reference::quantize<mxq::NVFP4>(source.view);
    mxq::reference::gemm_nt(source.view, weights, sums.view, {}, mxq::hopper_fp8.promoted_every(64));
    check.hash(sums.view);
    mxq::reference::gemm_nt(source.view, weights, sums.view, {}, wide_sums);
    check.hash(sums.view);
    const Matrix<double> doubles(17, 128);
    fill(doubles.view, range);
    mxq::reference::hadamard(doubles.view, doubles.view, {32, 0xD7E8});
    check.hash(doubles.view);
  }
}

/// Scalar, Block and the exact sums, in constant expressions and at run time.
void check_numbers(Checker& check) {
  check.begin("numbers");
  constexpr float constants[32] = {12, -1.1F, 5};
  constexpr auto constant = mxq::quantize_block<mxq::MXFP4>(constants);
  static_assert(constant[2] == 4 && mxq::dot(constant, constant) == 161 && mxq::Scalar<mxq::E4M3>(0.3F).code == 0x2A);
  for (const Range range : {ordinary, tiny, everything}) {
    const Matrix<float> source(8, 32);
    fill(source.view, range);
    const auto rows = mxq::reference::quantize<mxq::MXFP8_E4M3>(source.view);
    for (std::size_t row = 0; row < 8; ++row) {
      const auto block = mxq::quantize_block<mxq::MXFP8_E4M3>(&source.view(row, 0));
      check.expect(block == rows.block(row, 0), "quantize_block");
      check.hash(Checker::bits(mxq::quantize_block<mxq::NVFP4_UE5M3>(&source.view(row, 0))[3]));
      check.hash(Checker::bits(block[5]));
      const double sum = mxq::dot(rows.slice_rows(row, 1), rows.slice_rows(0, 1));
      check.expect(Checker::bits(sum) == Checker::bits(mxq::dot(block, rows.block(0, 0))), "dot");
      check.hash(Checker::bits(sum));
      mxq::BFloat16 number(source.view(row, 0));
      check.hash(((number += source.view(row, 1)) /= source.view(row, 2)).bits);
    }
  }
}

void check_shared_matrix(Checker& check) {
  check.begin("shared matrix");
  const Matrix<float> values(2, 32);
  mxq::Context declared;  // Without braces, this calls a constructor that the compiler writes.
  declared.threads = check.config().threads.threads;
  declared.parallel_for = check.config().threads.parallel_for;
  mxq::dequantize(*check.config().shared, values.view, {}, declared);
  check.hash(values.view);
  check.for_each_isa(
      [&](const mxq::Context& context) { check.expect(mxq::amax(values.view, {}, context) == 12.0F, "amax"); });
}

template <class... Elements>
void check_elements(Checker& check) {
  check.begin("elements");
  (check_element<Elements>(check), ...);
}

}  // namespace

void contract::SWEEP(const SweepConfig& config, Outcome& outcome) {
  Checker check(config, outcome);
  check_shared_matrix(check);
  mxq::for_each_format([&]<class F>(F /*format*/) {
    if constexpr (!is_left_out<F>) check_format<F>(check);
  });
  check_format<mxq::PerRow<mxq::E4M3FNUZ>>(check);

  check_value_type<double>(check, "double");
  check_value_type<mxq::Float16>(check, "Float16");
  check_value_type<mxq::BFloat16>(check, "BFloat16");
  check_elements<mxq::E4M3, mxq::E5M2, mxq::E2M3, mxq::E2M1>(check);

  check_numbers(check);
  check_training(check);

  check.begin("grouped");
  check_grouped_gemm<mxq::MXFP4>(check);
  check_grouped_gemm<mxq::NVFP4>(check);

  check.begin("swizzle");
  check_swizzle(check, mxq::Swizzle::tile_128x4, Order::by_row);
  check_swizzle(check, mxq::Swizzle::tile_128x4, Order::by_column);
  check_swizzle(check, mxq::Swizzle::cdna4, Order::by_row);
  check_swizzle(check, mxq::Swizzle::cdna4, Order::by_column);
}
