// The tables through which the GEMMs and GPTQ call their kernels. gemm_tables.inl fills them in, and tables.hpp
// explains the scheme.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interface.hpp"

namespace mxq::detail::inline MXQ_ABI {

struct PackedGemmKernels {
  using Kernel = void (*)(const float* micro_panel, std::size_t rows, std::size_t k_count, const float* panel,
                          std::size_t panel_pitch, float* accumulators, std::size_t accumulator_pitch) noexcept;
  Kernel full;
  Kernel thin;  ///< For the last few rows of activations.
  std::size_t panel_width;
};

/// These update flat arrays of floats in place, and round `count` up to a whole vector.
struct ScalingKernels {
  void (*prescale)(float* values, std::size_t count) noexcept;
  bool (*scale)(float* values, std::size_t count, float factor) noexcept;  ///< Returns whether all results are finite.
  void (*add)(const float* addends, std::size_t count, float* values) noexcept;
};

using AddWeightedKernel = bool (*)(const float* values, std::size_t count, float weight, float* accumulators) noexcept;

struct SmallMKernels {
  using Kernel = void (*)(const RowTile& weights, const float* byte_factors, FloatRows activations,
                          FloatRows accumulators, WeightPrefetcher& ahead) noexcept;
  Kernel by_rows[max_rows_per_pass];  ///< Entry i takes i + 1 rows of activations.
  std::size_t rows_per_pass;          ///< How many of the entries may be used.
  KernelGranularity granularity;
  float factor_prescale;    ///< What the caller must multiply `byte_factors` by.
  std::size_t decode_cost;  ///< The time to decode one weight, in multiply-adds (gemm/cost_model.hpp).
};

struct GptqKernels {
  PackedGemmKernels::Kernel multiply;  ///< For a left operand whose rows are gptq_block_size floats apart.
  std::size_t panel_width;
  void (*round_group)(const GroupRounding& group) noexcept;
  ConvertKernel copy;
};

/// The int8 GEMM in one lane layout (int8_gemm.inl).
struct Int8Kernels {
  void (*pack)(const ActivationRow& row) noexcept;
  void (*multiply)(const Int8Tile& tile) noexcept;
  KernelGranularity granularity;
  bool prefetches = false;              ///< Whether `multiply` can prefetch the weights without Int8Tile::ahead.
  std::size_t group_cols, group_bytes;  ///< The columns in an ActivationGroup, and its size.
  float prescale;                       ///< The factor that the weights contribute to Method::prescale.
};

struct Int8KernelChoice {
  Int8Kernels for_many_rows;
  /// Where one of these does not exist, its `multiply` is null.
  Int8Kernels for_few_rows, for_one_row, for_few_rows_interleaved;
};

}  // namespace mxq::detail::inline MXQ_ABI
