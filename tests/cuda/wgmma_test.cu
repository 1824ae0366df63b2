// The wgmma kernel in every configuration, whichever the planner would choose.
#include "gemm_support.cuh"

namespace test::wgmma_test {

using mxq::cuda::GemmMethod;
namespace gpu = mxq::detail::gpu;
namespace hopper = gpu::hopper;

struct Outputs {
  Order order = Order::rows;
  mxq::Output mode = mxq::Output::overwrite;
};

/// Expects exact results, with ragged edges on all three axes. Without split-K, each CTA gets several tiles, and the
/// last tiles may go to a second launch.
template <class T, class F, class Out = float>
void check_every_config(Shape2D weight_shape, std::size_t tokens, Outputs outputs = {}) {
  constexpr bool is_fp8 = std::is_base_of_v<mxq::E4M3, T>;
  auto a = [&] {
    if constexpr (is_fp8) {
      return small_weights<mxq::PerRow<mxq::E4M3>>({tokens, weight_shape.cols}, Order::rows);
    } else {
      return small_activations<T>({tokens, weight_shape.cols}, Order::rows);
    }
  }();
  auto b = small_weights<F>(weight_shape, Order::rows);
  Mirror<Out> output({tokens, weight_shape.rows}, outputs.order);
  output.fill([](std::size_t, std::size_t) { return below(9); });
  const mxq::cuda::Buffer stale(output.bytes().size());
  check(cudaMemcpy(stale.data(), output.bytes().data(), stale.size(), cudaMemcpyHostToDevice));
  mxq::reference::gemm_nt(a.host(), b.host(), output.host(), mxq::GemmOptions{.output = outputs.mode});

  gpu::TiledGemm gemm = gpu::tiled_gemm<F>(gpu::quantized_of<gpu::lane_codes>(b.device()), mxq::detail::RawValues{},
                                           gpu::values_of(output.device()), outputs.mode);
  if constexpr (is_fp8) {
    gpu::GemmLauncher launcher = gpu::GemmLauncher::dry_run("test");
    gpu::set_fp8(gemm, gpu::stage_fp8(launcher, a.device()));
  } else {
    gemm.activations = mxq::detail::raw_matrix_of(a.device());
  }
  constexpr gpu::OperandTraits traits = hopper::MainLoop<F, T>::traits;
  for (const unsigned tile_m : hopper::tile_m_choices) {
    const unsigned most =
        hopper::has_tile_m(traits, tile_m) ? hopper::register_budget(tile_m, traits.activation_size).warpgroups : 0;
    for (unsigned warpgroups = 1; warpgroups <= most; ++warpgroups) {
      for (const unsigned split_k : {1, 2, 3, 8}) {
        SCOPED_TRACE(text(F::name, " tile_m ", tile_m, " warpgroups ", warpgroups, " split_k ", split_k));
        const auto tiles = static_cast<unsigned>((tokens + tile_m - 1) / tile_m *
                                                 ((weight_shape.rows + 64 * warpgroups - 1) / (64 * warpgroups)));
        hopper::LaunchPlan plan{hopper::KernelConfig{traits, tile_m, warpgroups, split_k, 2 + split_k % 2},
                                split_k == 1 ? 2 : tiles, 1, 0};
        if (plan.config.shared_bytes() > 227 * 1024) plan.config.stages = 2;
        if (split_k == 3 && tiles > 2)
          plan.config.split_k = 1, plan.clusters = 1, plan.tail = {tiles - 2, 2, split_k, 1};
        check(cudaMemcpy(output.buffer(), stale.data(), stale.size(), cudaMemcpyDeviceToDevice));
        hopper::launch(gpu::Launcher{"test", nullptr}, hopper::kernels_for<F, T>(), plan, gemm,
                       hopper::sources_of(gemm.weights));
        output.check_same("the output");
      }
    }
  }
}

TEST_F(CudaWgmma, EveryWgmmaConfigIsExact) {
  check_every_config<BFloat16, mxq::MXFP4>({261, 1251}, 267);
  check_every_config<Float16, mxq::NVFP4>({130, 1075}, 9);
  check_every_config<BFloat16, mxq::MXFP6_E2M3>({70, 1130}, 33);
  check_every_config<Float16, mxq::PerTile<mxq::E4M3, 128, 128>>({200, 1100}, 20);
  check_every_config<BFloat16, mxq::MXINT8>({70, 1130}, 33);
}

TEST_F(CudaWgmma, EveryFp8ConfigIsExact) {
  check_every_config<mxq::E4M3, mxq::MXFP4>({261, 1251}, 267);
  check_every_config<mxq::E4M3, mxq::MXFP6_E2M3>({70, 1130}, 33);
  check_every_config<mxq::E4M3, mxq::MXFP8_E4M3>({1, 1130}, 133);
  check_every_config<hopper::E4M3ByBlocks, mxq::MXFP8_E4M3>({201, 1075}, 70);
  check_every_config<mxq::E4M3, mxq::PerRow<mxq::E4M3>>({70, 1130}, 33);
  check_every_config<mxq::E4M3, mxq::PerTile<mxq::E4M3, 128, 128>>({200, 1100}, 20);
}

TEST_F(CudaWgmma, EveryConfigStoresEveryKindOfOutput) {
  for (const mxq::Output mode : {mxq::Output::overwrite, mxq::Output::accumulate}) {
    SCOPED_TRACE(text("mode ", int(mode)));
    check_every_config<mxq::E4M3, mxq::MXFP4, BFloat16>({264, 1024}, 300, {Order::dense, mode});
    check_every_config<mxq::E4M3, mxq::MXFP4, Float16>({135, 1024}, 290, {Order::dense, mode});
    check_every_config<BFloat16, mxq::MXFP4, BFloat16>({130, 1024}, 257, {Order::rows, mode});
    check_every_config<BFloat16, mxq::MXFP4, float>({200, 1024}, 140, {Order::dense, mode});
    check_every_config<BFloat16, mxq::MXFP4, float>({70, 1024}, 140, {Order::scattered, mode});
  }
}

TEST_F(CudaWgmma, WgmmaRepeatsItsBits) {
  auto a = activations<BFloat16>({130, 4096}, Order::dense);
  auto b = quantized<mxq::MXFP4>({200, 4096}, Order::dense);
  Mirror<float> y({130, 200}, Order::dense);
  ASSERT_EQ(mxq::cuda::gemm_method(a.device(), b.device(), y.device()), GemmMethod::wgmma);
  for (int run = 0; run < 8; ++run) {
    mxq::cuda::gemm_nt(a.device(), b.device(), y.device());
    if (run == 0) y.download();
    y.check_same("a later run");
  }
}

TEST(CudaHost, EveryPlanFitsTheGpuAndCoversItsTiles) {
  for (const hopper::DeviceLimits& limits :
       {hopper::DeviceLimits{232448, {132, 66, 39, 30, 22, 17, 15, 15}}, hopper::DeviceLimits{232448, {16, 8}}}) {
    for (int trial = 0; trial < 2000; ++trial) {
      const auto size = [](unsigned bits) { return std::size_t{1} + below(1U << below(bits)); };
      const gpu::OperandTraits traits{4 + 2 * below(3), 1 + below(2), 1024 * below(10), 6};
      const gpu::GemmProblem problem{traits, {size(17), below(2) == 0 ? 1 : size(12)}, size(17), size(16)};
      SCOPED_TRACE(text(problem.distribution.tokens, " tokens, ", problem.distribution.experts, " experts of ",
                        problem.rows, " x ", problem.cols));
      const auto [config, clusters, ctas_per_sm, microseconds, tail] = hopper::plan_for(limits, problem);
      const std::size_t tiles =
          problem.distribution.most_tiles(config.tile_m) * ((problem.rows - 1) / config.tile_n() + 1);
      ASSERT_TRUE(config.stages >= 2 && config.shared_bytes() <= limits.shared_bytes &&
                  limits.clusters[config.split_k - 1] != 0);
      ASSERT_TRUE(clusters >= 1 && clusters <= 65535 && (config.split_k == 1 ? clusters <= tiles : clusters == tiles));
      ASSERT_TRUE((config.split_k - 1) * hopper::tile_k < problem.cols && microseconds < gpu::never &&
                  ctas_per_sm != 0);
      ASSERT_TRUE(tail.clusters == 0 ||
                  (tail.first_tile + tail.clusters == tiles && (tail.split_k - 1) * hopper::tile_k < problem.cols));
    }
  }
}

TEST(CudaHost, WgmmaKnowsWhichScalesEndWithinAWord) {
  alignas(4) static std::uint8_t memory[1024];
  const auto is_whole = [](std::size_t first, std::size_t rows, std::size_t cols, std::ptrdiff_t stride) {
    return !hopper::are_ragged({{memory + first, rows, cols, stride, 1, 1}, 0, 0, 0, {rows, cols}});
  };
  ASSERT_TRUE(is_whole(0, 4, 90, 90) && is_whole(90, 1, 90, 90) && is_whole(270, 4, 90, -90));
  ASSERT_TRUE(!is_whole(0, 3, 90, 90) && !is_whole(1, 4, 8, 8) && !is_whole(180, 3, 90, -90));
}

TEST_F(Cuda, TheMethodFollowsFromShapeAndWorkspace) {
  const auto method = [&](std::size_t m, const mxq::cuda::GemmOptions& options, std::size_t n = 4096,
                          std::size_t k = 4096) {
    const mxq::cuda::QuantizedView<mxq::MXFP4> w(mxq::cuda::view(fake_address(1), n, mxq::row_bytes<mxq::MXFP4>(k)),
                                                 mxq::cuda::view(fake_address(2), n, mxq::scale_cols<mxq::MXFP4>(k)),
                                                 k);
    const auto x = mxq::cuda::view(fake_address<BFloat16>(3), m, k);
    const auto y = mxq::cuda::view(fake_address<BFloat16>(4), m, n);
    EXPECT_TRUE(m > 128 || k % 32 != 0 || mxq::cuda::gemm_workspace_size(x, w, y) == 0);
    return mxq::cuda::gemm_method(x, w, y, options);
  };
  mxq::cuda::GemmOptions ample{.workspace = {fake_address(5), std::size_t{1} << 33}, .blas = blas()};
  const bool has_wgmma = runs_sm_90a();
  const GemmMethod fused_if_possible = has_wgmma ? GemmMethod::wgmma : GemmMethod::dequantized;
  ASSERT_EQ(method(1, ample), GemmMethod::mma);
  ASSERT_EQ(method(128, ample), (has_wgmma ? GemmMethod::wgmma : GemmMethod::mma));
  ASSERT_EQ(method(256, ample), fused_if_possible);
  ASSERT_EQ(method(65536, ample), GemmMethod::dequantized);
  ASSERT_EQ(method(65536, {}), fused_if_possible);
  // Wherever cuBLASLt would need a second pass, or the operands are unaligned.
  ASSERT_EQ(method(65536, ample, 4097), fused_if_possible);
  ASSERT_EQ(method(256, ample, 4097, 2880), fused_if_possible);
  ASSERT_EQ(method(16, ample, 4096, 3420), fused_if_possible);
  ample.output = mxq::Output::accumulate;
  ASSERT_EQ(method(65536, ample), fused_if_possible);
}

}  // namespace test::wgmma_test
