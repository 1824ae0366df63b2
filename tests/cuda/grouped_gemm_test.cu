// grouped_gemm_nt against the reference. Most GEMMs run as a captured graph.
#include <algorithm>
#include <mxq/cuda/grouped_gemm.cuh>

#include "gemm_support.cuh"

namespace test::grouped_gemm_test {

using mxq::cuda::Accumulation;

struct Mixture {
  std::size_t tokens, top_k, experts, n, k;
  bool gathers = true;  ///< The left operand has a row per token, not per route.
  bool adds = true;     ///< The output has a row per token, not per route.
  Order order = Order::dense;
  bool has_extras = true;  ///< Bias and route weights.
  mxq::Output output = mxq::Output::overwrite;
};

constexpr Mixture mixtures[] = {
    {1, 4, 8, 200, 1440, true, false},
    {1, 4, 8, 72, 2880, false, true},
    {2, 3, 40, 70, 96, true, true, Order::rows, true, mxq::Output::accumulate},
    {5, 1, 3, 64, 128, true, true, Order::dense, false},
    {37, 3, 5, 130, 416, true, true, Order::rows, true, mxq::Output::accumulate},
    {600, 2, 3, 70, 256, true, false, Order::dense, true, mxq::Output::accumulate},
    {40, 8, 130, 16, 64, false, false},
    {50, 2, 2, 64, 2304, false, true},
    {9, 2, 4, 33, 77, true, true, Order::rows},
    {9, 2, 4, 7, 45, true, true, Order::unaligned},
    {6, 2, 2, 9, 64, false, true, Order::columns},
    {3, 2, 3, 5, 31, true, false, Order::scattered},
    {300, 2, 3, 72, 160, true, false, Order::dense, false},
    {3, 2, 3, 5, 0},
    {3, 0, 3, 5, 32},
    {0, 2, 3, 5, 32},
    {3, 2, 3, 0, 32},
};

/// Gives each expert its own allocation. Half of all routes go to expert 0 and none to expert 1, and some are skipped.
template <class F, class Out, class Index, mxq::ScaleLayout Layout = mxq::ScaleLayout::plain, class A>
void check_mixture(const Mixture& test, A&& a, Bound bound, Accumulation accumulation = Accumulation::accurate) {
  SCOPED_TRACE(text(F::name, " tokens ", test.tokens, " experts ", test.experts, " n ", test.n, " k ", test.k));
  std::vector<QuantizedMirror<F, Layout>> owners;
  std::vector<mxq::BasicQuantizedView<F, Layout, mxq::Host>> on_host;
  std::vector<mxq::BasicQuantizedView<F, Layout, mxq::Device>> on_device;
  for (std::size_t e = 0; e < test.experts; ++e) owners.push_back(quantized<F, Layout>({test.n, test.k}, test.order));
  std::swap(owners.front(), owners.back());
  for (auto& owner : owners) on_host.push_back(owner.host()), on_device.push_back(owner.device());

  Mirror<Index> indices({test.tokens, test.top_k}, test.order);
  indices.fill([&](std::size_t, std::size_t) {
    const auto expert = static_cast<int>(below(2) * below(static_cast<unsigned>(test.experts)));
    return below(7) == 0 ? -1 : (expert == 1 ? 0 : expert);
  });
  auto bias = activations<float>(test.has_extras ? Shape2D{test.experts, test.n} : Shape2D{}, test.order);
  Mirror<float> weights(test.has_extras ? Shape2D{test.tokens, test.top_k} : Shape2D{}, test.order);
  weights.fill([](std::size_t, std::size_t) { return (double(below(2001)) - 1000) / 1000; });
  Mirror<Out> output({test.tokens * (test.adds ? 1 : test.top_k), test.n}, test.order);
  if (test.output == mxq::Output::accumulate) output.fill(draw);

  Doubles left = doubles_of(a);
  Doubles expected = doubles_of(output);
  Doubles magnitudes = expected;
  const mxq::GroupedOptions host{.bias = bias.host(), .route_weights = weights.host(), .output = test.output};
  mxq::reference::grouped_gemm_nt(left.view(), on_host, indices.host(), expected.view(), host);
  mxq::reference::abs_grouped_gemm_nt(left.view(), on_host, indices.host(), magnitudes.view(), host);

  mxq::cuda::GroupedOptions options{
      .bias = bias.device(), .route_weights = weights.device(), .output = test.output, .accumulation = accumulation};
  const std::size_t size =
      mxq::cuda::grouped_gemm_workspace_size(a.device(), on_device, indices.device(), output.device(), options);
  const mxq::cuda::Buffer workspace(size + 1);
  check(cudaMemset(workspace.data(), 0xFF, size + 1));
  options.workspace = {workspace.data() + 1, size};
  run_as_graph([&](cudaStream_t stream) {
    mxq::cuda::grouped_gemm_nt(a.device(), on_device, indices.device(), output.device(), options, stream);
  });

  std::vector<double> floors(expected.shape.rows);
  for (std::size_t i = 0; i < test.tokens * test.top_k * test.k; ++i) {
    const std::size_t route = i / test.k;
    floors[test.adds ? route / test.top_k : route] +=
        bound.weight_floor * std::abs(left.view()(test.gathers ? route / test.top_k : route, i % test.k));
  }
  check_within(output, expected, magnitudes, bound.operands + double(test.k + test.top_k + 8) * 0x1p-22, floors);
}

Shape2D left_shape(const Mixture& test) { return {test.tokens * (test.gathers ? 1 : test.top_k), test.k}; }

template <class T, class F, class Out, class Index, mxq::ScaleLayout Layout = mxq::ScaleLayout::plain>
void check_mixtures() {
  for (const Mixture& test : mixtures) {
    check_mixture<F, Out, Index, Layout>(test, activations<T>(left_shape(test), test.order), weight_only_bound<T, F>());
  }
}

TEST_F(Cuda, ASmallRouteWeightBringsAnOverflowedResultBack) {
  // Few routes, many routes, and rows that only the general kernel takes.
  for (const Shape2D shape : {Shape2D{1, 64}, Shape2D{200, 256}, Shape2D{5, 45}}) {
    for (const bool adds : {true, false}) {
      SCOPED_TRACE(text(shape.rows, " tokens, adds ", adds));
      constexpr std::size_t n = 12, top_k = 2;
      Mirror<float> values({n, shape.cols}, Order::dense);
      values.fill([](std::size_t row, std::size_t col) { return (row % 3 == 0 ? 1 : 0x1p62) * double(1 + col % 2); });
      QuantizedMirror<mxq::MXFP4> weights({n, shape.cols}, Order::dense);
      mxq::reference::quantize_into(values.host(), weights.host());
      weights.upload();
      Mirror<BFloat16> a(shape, Order::dense);
      a.fill([](std::size_t, std::size_t) { return 0x1p63; });
      Mirror<int> indices({shape.rows, top_k}, Order::dense);
      indices.fill([](std::size_t, std::size_t) { return 0; });
      Mirror<float> gates({shape.rows, top_k}, Order::dense);
      gates.fill([](std::size_t, std::size_t choice) { return choice == 0 ? 0x1p-12 : 0.0; });
      Mirror<float> output({shape.rows * (adds ? 1 : top_k), n}, Order::dense);
      mxq::reference::grouped_gemm_nt(a.host(), std::vector{weights.host()}, indices.host(), output.host(),
                                      {.route_weights = gates.host()});

      const std::vector experts = {weights.device()};
      mxq::cuda::GroupedOptions options{.route_weights = gates.device()};
      const mxq::cuda::Buffer workspace(
          mxq::cuda::grouped_gemm_workspace_size(a.device(), experts, indices.device(), output.device(), options));
      options.workspace = workspace;
      mxq::cuda::grouped_gemm_nt(a.device(), experts, indices.device(), output.device(), options);
      output.check_same("the output");
    }
  }
}

/// A stack of MXFP4 experts whose results are exact.
struct Stack {
  static constexpr std::size_t top_k = 2;

  std::size_t tokens;
  std::size_t experts = 6, n = 136, k = 1440;
  QuantizedMirror<mxq::MXFP4> all = small_weights<mxq::MXFP4>({experts * n, k});
  Mirror<BFloat16> a = small_activations<BFloat16>({tokens, k});
  Mirror<std::int64_t> indices{{tokens, top_k}, Order::dense};
  Mirror<float> output{{tokens, n}, Order::rows};
  mxq::cuda::Buffer workspace{
      mxq::cuda::grouped_gemm_workspace_size(a.device(), slices<mxq::Device>(), indices.device(), output.device())};

  template <class Memory>
  std::vector<mxq::BasicQuantizedView<mxq::MXFP4, mxq::ScaleLayout::plain, Memory>> slices() {
    decltype(slices<Memory>()) views;
    for (std::size_t e = 0; e < experts; ++e) views.push_back(all.in<Memory>().slice_rows(e * n, n));
    return views;
  }

  void launch(cudaStream_t stream) {
    mxq::cuda::grouped_gemm_nt(a.device(), slices<mxq::Device>(), indices.device(), output.device(),
                               {.workspace = workspace}, stream);
  }

  void expect() { mxq::reference::grouped_gemm_nt(a.host(), slices<mxq::Host>(), indices.host(), output.host()); }
};

TEST_F(Cuda, GroupedGemmsStayWithinTheBound) {
  check_mixtures<BFloat16, mxq::MXFP4, BFloat16, std::int32_t>();
  check_mixtures<BFloat16, mxq::MXFP4, float, std::int64_t, mxq::ScaleLayout::swizzled>();
  check_mixtures<Float16, mxq::NVFP4, float, std::int32_t>();
  check_mixtures<Float16, mxq::NVFP4_ROW, float, std::int32_t>();
  check_mixtures<BFloat16, mxq::PerRow<mxq::E4M3>, float, std::int32_t>();
  check_mixtures<Float16, mxq::MXINT8, Float16, std::int32_t>();
  for (const Mixture& test : mixtures) {
    check_mixture<mxq::PerTile<mxq::E4M3, 128, 128>, float, std::int32_t>(
        test, quantized<mxq::PerTile<mxq::E4M3, 1, 128>>(left_shape(test), test.order), {0x1p-6});
  }
}

TEST_F(Cuda, GroupedGemmsOfQuantizedActivationsStayWithinTheBound) {
  for (const Mixture& test : mixtures) {
    auto rows = quantized<mxq::PerRow<mxq::E4M3>>(left_shape(test), test.order);
    check_mixture<mxq::MXFP4, BFloat16, std::int32_t>(test, rows, {0x1p-7});
    check_mixture<mxq::MXFP8_E4M3, float, std::int32_t>(test, rows, {0x1p-7});
    check_mixture<mxq::PerRow<mxq::E4M3>, float, std::int32_t>(test, rows, {0x1p-7});
    auto blocks = quantized<mxq::MXFP4>(left_shape(test), test.order);
    check_mixture<mxq::MXFP4, float, std::int32_t>(test, blocks, {0});
    check_mixture<mxq::MXFP4, float, std::int32_t>(test, blocks, {0x1p-7}, Accumulation::fast);
  }
}

// With this many experts the planner takes narrow tiles, so a skewed routing goes to the second launch.
TEST_F(CudaLarge, SkewedRoutingsAreExact) {
  Stack stack{512, 64, 4096, 256};
  auto rows = small_weights<mxq::PerRow<mxq::E4M3>>({stack.tokens, stack.k});
  const auto experts = stack.slices<mxq::Device>();
  const mxq::cuda::Buffer workspace(
      mxq::cuda::grouped_gemm_workspace_size(rows.device(), experts, stack.indices.device(), stack.output.device()));
  const Graph of_values([&](cudaStream_t stream) { stack.launch(stream); });
  const Graph of_fp8([&](cudaStream_t stream) {
    mxq::cuda::grouped_gemm_nt(rows.device(), experts, stack.indices.device(), stack.output.device(),
                               {.workspace = workspace}, stream);
  });
  ASSERT_EQ(of_values.node_count(), (runs_sm_90a() ? 4U : 3U));
  for (const unsigned percent_hot : {100, 85, 0}) {
    SCOPED_TRACE(text(percent_hot, "% of the routes to two experts"));
    stack.indices.fill(
        [&](std::size_t, std::size_t choice) { return below(100) < percent_hot ? 9 * choice + 3 : below(64); });
    stack.expect();
    of_values.run();
    stack.output.check_same("the output");
    mxq::reference::grouped_gemm_nt(rows.host(), stack.slices<mxq::Host>(), stack.indices.host(), stack.output.host());
    of_fp8.run();
    stack.output.check_same("the output of FP8 activations");
  }
}

// Each expert gets about 256 tokens, so half of them have a few that go to narrow tiles.
TEST_F(CudaLarge, TheRestsOfWideTilesAreExact) {
  constexpr std::size_t checked = 16;
  Stack stack{4096, 32, 4096, 1024};
  stack.indices.fill([](std::size_t, std::size_t) { return below(32); });
  ASSERT_EQ(run_as_graph([&](cudaStream_t stream) { stack.launch(stream); }), (runs_sm_90a() ? 4U : 3U));
  stack.output.download();
  for (const std::size_t first : {std::size_t{0}, stack.n - checked}) {
    auto experts = stack.slices<mxq::Host>();
    for (auto& expert : experts) expert = expert.slice_rows(first, checked);
    mxq::reference::grouped_gemm_nt(stack.a.host(), experts, stack.indices.host(),
                                    stack.output.host().transposed().slice_rows(first, checked).transposed());
  }
  stack.output.check_same("the output");
}

TEST_F(Cuda, TheRoutesAreSortedAlikeInEveryRun) {
  Stack stack{20000, 6, 8, 32};
  stack.indices.fill([](std::size_t, std::size_t) { return below(6); });
  Mirror<std::uint8_t> workspace({1, stack.workspace.size()}, Order::dense);
  for (int run = 0; run < 4; ++run) {
    mxq::cuda::grouped_gemm_nt(stack.a.device(), stack.slices<mxq::Device>(), stack.indices.device(),
                               stack.output.device(), {.workspace = {workspace.buffer(), stack.workspace.size()}});
    if (run == 0) workspace.download();
    workspace.check_same("the workspace");
  }
}

TEST_F(Cuda, SkippedRoutesReadNothingAndKeepTheOldBits) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  for (const std::size_t tokens : {1, 50}) {
    Stack stack{tokens};
    stack.a.fill([](std::size_t, std::size_t) { return nan; });
    stack.indices.fill([](std::size_t, std::size_t) { return -1; });
    Mirror<float> gates({tokens, Stack::top_k}, Order::dense);
    gates.fill([](std::size_t, std::size_t) { return nan; });
    const mxq::cuda::Buffer workspace(std::size_t{1} << 22);
    for (const std::size_t count : {stack.experts, std::size_t{0}}) {
      auto experts = stack.slices<mxq::Device>();
      experts.resize(count);
      for (const unsigned variant : {0, 1, 2, 3, 4, 5, 6, 7}) {
        SCOPED_TRACE(text(tokens, " tokens, ", count, " experts, variant ", variant));
        mxq::cuda::GroupedOptions options{.output = variant % 2 == 0 ? mxq::Output::overwrite : mxq::Output::accumulate,
                                          .workspace = workspace};
        if (variant / 2 % 2 != 0) options.route_weights = gates.device();
        Mirror<float> output({tokens * (variant / 4 + 1), stack.n}, Order::rows);
        output.fill([](std::size_t, std::size_t) { return -0.0F; });
        mxq::cuda::grouped_gemm_nt(stack.a.device(), experts, stack.indices.device(), output.device(), options);
        for (std::size_t row = 0; variant % 2 == 0 && row < output.host().rows(); ++row)
          std::fill_n(&output.host()(row, 0), stack.n, 0.0F);
        output.check_same("the output");
      }
    }
  }
}

TEST_F(Cuda, OneGraphServesEveryRouting) {
  for (const std::size_t tokens : {1, 3, 70, 700}) {
    Stack stack{tokens};
    const Graph graph([&](cudaStream_t stream) { stack.launch(stream); });
    // Sort, multiply, add. Many tokens may get a second launch for wide tiles.
    ASSERT_TRUE(graph.node_count() == (tokens == 1 ? 2U : 3U) || (tokens > 3 && graph.node_count() == 4));
    for (const unsigned used : {1, 6, 2}) {
      SCOPED_TRACE(text(tokens, " tokens, ", used, " experts"));
      stack.indices.fill([&](std::size_t, std::size_t) { return stack.experts - 1 - below(used); });
      stack.expect();
      graph.run();
      stack.output.check_same("the output");
    }
  }
}

TEST_F(Cuda, ABadIndexMakesOnlyItsRowNan) {
  Stack stack{40};
  stack.indices.fill([](std::size_t, std::size_t) { return below(6); });
  stack.expect();
  std::size_t token = 0;
  for (const std::int64_t index : {std::int64_t{-2}, std::int64_t{6}, std::int64_t{1} << 32, INT64_MIN}) {
    stack.indices.host()(token, token % 2) = index;
    std::fill_n(&stack.output.host()(token, 0), stack.n, std::numeric_limits<float>::quiet_NaN());
    token += 13;
  }
  stack.indices.upload();
  stack.launch(nullptr);
  stack.output.check_same("the output");
}

TEST_F(Cuda, ABadIndexOfOneTokenMakesItNan) {
  Stack stack{1};
  stack.indices.fill([](std::size_t, std::size_t choice) { return choice == 0 ? 2 : 1000000; });
  std::fill_n(&stack.output.host()(0, 0), stack.n, std::numeric_limits<float>::quiet_NaN());
  stack.launch(nullptr);
  stack.output.check_same("the output");
}

TEST(CudaHost, GroupedGemmRefusesMisuse) {
  namespace cuda = mxq::cuda;
  alignas(16) static std::uint8_t memory[1 << 16];
  const auto expert = [](std::size_t offset, std::size_t rows, std::ptrdiff_t stride) {
    return cuda::QuantizedView<mxq::MXFP4>(cuda::view(memory + offset, rows, 16, stride),
                                           cuda::view(memory + offset + 512, rows, 1), 32);
  };
  const std::vector experts{expert(0, 8, 16), expert(1024, 8, 16)};
  const auto x = cuda::view(reinterpret_cast<BFloat16*>(memory + 2048), 3, 32);
  const auto indices = cuda::view(reinterpret_cast<int*>(memory + 3072), 3, 2);
  const auto y = cuda::view(reinterpret_cast<float*>(memory + 4096), 3, 8);
  const std::size_t size = cuda::grouped_gemm_workspace_size(x, experts, indices, y);
  EXPECT_REFUSED(cuda::grouped_gemm_nt(x, experts, indices, y.slice_rows(0, 2)),
                 "the output has shape [2, 8], expected a row for each");
  EXPECT_REFUSED(cuda::grouped_gemm_nt(x, std::vector{experts[0], expert(1024, 7, 16)}, indices, y),
                 "expert 1 has shape [7, 32]");
  EXPECT_REFUSED(cuda::grouped_gemm_nt(x, std::vector{experts[0], expert(1024, 8, 32)}, indices, y),
                 "the elements of expert 1 have strides of 32 and 1 bytes");
  EXPECT_REFUSED(cuda::grouped_gemm_nt(x, std::vector(4097, experts[0]), indices, y), "there are 4097 experts");
  EXPECT_REFUSED(cuda::grouped_gemm_nt(x, experts, indices, y), text("workspace has size 0, expected at least ", size));
  EXPECT_REFUSED(cuda::grouped_gemm_nt(x, experts, indices, y, {.workspace = {memory + 4100, size}}),
                 "workspace overlaps the output");
}

}  // namespace test::grouped_gemm_test
