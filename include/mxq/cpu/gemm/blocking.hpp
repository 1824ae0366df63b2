// Cuts the output of a GEMM into blocks, shares the blocks among threads, and applies the bias and the output type.
//
//                   task 0        task 1
//               +------+------+------+------+
//     output    |block |block |      |      |
//     [M, N]    +------+------+------+------+
//               |block |block |      |      |
//               +------+------+------+------+
//
// Each task takes a range of the output's columns, or of its rows if there are too few columns, and covers the range
// with equal blocks within the method's limits. A block is accumulated over all of K in the task's own scratch, so no
// two threads ever add to the same output. finish_block has the steps for one block.
//
// A small output with a long K, such as the values of attention, has too few columns to share. K is then split into
// parts instead (split-K). Each part has accumulators of its own, which are added up in order at the end. The parts
// follow from the shapes alone, and one thread computes them one by one, so the threads still change no result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../parallel.hpp"
#include "method.hpp"
#include "overflow.hpp"

namespace mxq::detail::inline MXQ_ABI {

struct GemmOutput {
  Values values;
  ConvertKernel read_old;  ///< Null unless the result is added to the old output.
  const float* bias;       ///< Null if there is no bias.
};

struct GemmJob {
  const Method& method;
  const GemmOperands& operands;
  const GemmOutput& output;

  /// Computes an area of the output on the context's threads. Allocates its own scratch if `scratch` is null.
  MXQ_NOINLINE void run(Region area, GemmScratch* scratch, const Context& context) const {
    // Splitting the columns gives each thread its own weights, so that no weight is decoded by two threads.
    const std::size_t row_pieces = ceil_div(area.rows, method.limits.rows.granule);
    const std::size_t col_pieces = ceil_div(area.cols, method.limits.cols.granule);
    constexpr std::size_t enough_pieces_per_thread = 4;
    const bool splits_cols =
        col_pieces >= smaller(row_pieces, enough_pieces_per_thread * smaller(context.threads, max_tasks));
    const std::size_t pieces = splits_cols ? col_pieces : row_pieces;
    const std::size_t work = area.rows * area.cols * (operands.k() / 8 + 1);
    const std::size_t k_parts = count_k_parts(area, pieces, work);
    const std::size_t tasks = task_count(context, k_parts > 1 ? k_parts : pieces, work);

    const std::size_t task_bytes = method.limits.task_bytes(method.work_bytes, {area.rows, area.cols});
    const std::size_t shared_bytes = k_parts > 1 ? k_parts * accumulator_bytes(area) : 0;
    MXQ_ASSERT(task_bytes + shared_bytes <= max_task_bytes);
    const HostBuffer own(scratch == nullptr ? tasks * task_bytes + shared_bytes : 0);
    std::uint8_t* const memory = scratch == nullptr ? own.data() : scratch->reserve(context.threads);
    if (k_parts > 1) return run_split(area, k_parts, tasks, {memory, task_bytes}, context);

    // A range of columns packs the activations again, so only wide ones are worth handing from thread to thread.
    constexpr std::size_t min_cols_per_range = 1024;
    const auto run_range = [&](ThreadRange range) {
      const std::size_t granule = splits_cols ? method.limits.cols.granule : method.limits.rows.granule;
      const std::size_t first = range.first * granule;
      const std::size_t count = smaller(range.last * granule, splits_cols ? area.cols : area.rows) - first;
      run_in_task(splits_cols ? Region{area.row, area.col + first, area.rows, count}
                              : Region{area.row + first, area.col, count, area.cols},
                  memory + range.task * task_bytes);
    };
    parallel_ranges(context, tasks, pieces, run_range, splits_cols ? area.cols / min_cols_per_range : 0);
  }

  /// Computes an area on the calling thread, which must be in an ExactEnvironment. `memory` is the scratch of one task.
  MXQ_NOINLINE void run_in_task(Region area, std::uint8_t* memory) const noexcept {
    const std::size_t height = even_split(area.rows, method.limits.rows);
    const std::size_t width = even_split(area.cols, method.limits.cols);
    TileBuffers buffers;
    for (std::size_t row = 0; row < area.rows; row += height) {
      for (std::size_t col = 0; col < area.cols; col += width) {
        OutputBlock block = block_at(
            {area.row + row, area.col + col, smaller(height, area.rows - row), smaller(width, area.cols - col)}, memory,
            memory + round_up(method.work_bytes, cache_line), buffers);
        block.is_leftmost = col == 0;
        finish_block(block, nullptr, 0);
      }
    }
  }

 private:
  struct TaskMemory {
    std::uint8_t* first;
    std::size_t stride;
  };

  [[nodiscard]] std::size_t accumulator_bytes(const Region& region) const noexcept {
    return method.limits.task_bytes(0, {region.rows, region.cols});
  }

  /// How many parts K is split into: a power of two, so that it divides among the usual numbers of threads. `pieces` is
  /// how many threads could share the output, and `work` is as task_count takes it.
  [[nodiscard]] std::size_t count_k_parts(const Region& area, std::size_t pieces, std::size_t work) const noexcept {
    constexpr std::size_t max_pieces = 8;
    constexpr std::size_t max_parts = 32;
    // In gemm_nt a part cuts the rows of the weights, and memory is read fast only in long pieces.
    const std::size_t min_k = operands.layout == GemmLayout::nt ? 4096 : 512;
    if (pieces > max_pieces || area.rows > method.limits.rows.limit || area.cols > method.limits.cols.limit) return 1;
    std::size_t parts = 1;
    while (parts < max_parts && operands.k() / min_k >= 2 * parts && work / min_values_per_task >= 2 * parts &&
           method.work_bytes + (2 * parts + 2) * accumulator_bytes(area) <= max_task_bytes / 2) {
      parts *= 2;
    }
    return parts;
  }

  /// The parts' accumulators lie behind the memory of the tasks.
  MXQ_NOINLINE void run_split(const Region& area, std::size_t parts, std::size_t tasks, TaskMemory memory,
                              const Context& context) const {
    std::uint8_t* const partial_sums = memory.first + tasks * memory.stride;
    const auto start_of = [&](std::size_t part) {
      return smaller(round_up(ceil_div(operands.k(), parts) * part, method.k_granule), operands.k());
    };
    const auto run_parts = [&](ThreadRange range) {
      TileBuffers buffers;
      for (std::size_t part = range.first; part < range.last; ++part) {
        OutputBlock block = block_at(area, memory.first + range.task * memory.stride,
                                     partial_sums + part * accumulator_bytes(area), buffers);
        block.first_k = start_of(part);
        block.last_k = start_of(part + 1);
        method.accumulate(method, operands, block);
      }
    };
    parallel_ranges(context, tasks, parts, run_parts, parts);
    parallel_ranges(context, 1, 1, [&](ThreadRange /*range*/) {
      TileBuffers buffers;
      finish_block(block_at(area, memory.first, memory.first + round_up(method.work_bytes, cache_line), buffers),
                   partial_sums, parts);
    });
  }

  /// A block over all of K, with zeros in its accumulators.
  MXQ_NOINLINE OutputBlock block_at(const Region& region, std::uint8_t* work, std::uint8_t* accumulators,
                                    TileBuffers& buffers) const noexcept {
    MXQ_ASSERT(region.rows <= method.limits.rows.limit && region.cols <= method.limits.cols.limit);
    const Shape2D shape = method.limits.accumulator_shape(region.rows, region.cols);
    std::memset(accumulators, 0, shape.rows * shape.cols * sizeof(float));
    const RawMatrix padded =
        detail::raw_matrix_of(reinterpret_cast<float*>(accumulators), shape.rows, shape.cols, shape.cols);
    return {region,
            (method.limits.is_column_major ? padded.transposed() : padded).part({0, 0, region.rows, region.cols}),
            work,
            buffers,
            output.values.raw.part(region),
            true,
            0,
            operands.k()};
  }

  /// Computes a block and writes it to the output. Unless `parts` is 0, the parts of K have their sums ready.
  MXQ_NOINLINE void finish_block(const OutputBlock& block, const std::uint8_t* partial_sums,
                                 std::size_t parts) const noexcept {
    const Shape2D shape = method.limits.accumulator_shape(block.rows, block.cols);
    const std::size_t count = shape.rows * shape.cols;
    const RawMatrix& accumulators = block.accumulators;
    const RawMatrix& out = block.destination;
    float* const floats = block.accumulator_at(0, 0);
    const ScalingKernels& kernels = MXQ_DISPATCH(operands.isa, scaling_kernels);

    // 1. Start from the old output plus the bias, prescaled like the terms that will be added.
    if (output.read_old != nullptr) output.read_old(out, accumulators);
    if (output.bias != nullptr) add_bias(block);
    if (output.read_old != nullptr || output.bias != nullptr) kernels.scale(floats, count, method.prescale);
    // 2. Accumulate over all of K.
    if (parts == 0) method.accumulate(method, operands, block);
    for (std::size_t part = 0; part < parts; ++part) {
      kernels.add(reinterpret_cast<const float*>(partial_sums + part * accumulator_bytes(block)), count, floats);
    }
    // 3. Remove the prescale, and repair the accumulators that it made overflow.
    if (!kernels.scale(floats, count, exact_divide(1.0F, method.prescale))) recompute_overflowed(block);
    // 4. Round to the output type.
    output.values.convert(accumulators, out);
  }

  void add_bias(const OutputBlock& block) const noexcept {
    const float* const bias = output.bias + block.col;
    if (output.read_old == nullptr) {
      return MXQ_DISPATCH(operands.isa, convert_kernel<float, float>)(
          detail::raw_matrix_of(bias, block.rows, block.cols, 0), block.accumulators);
    }
    const bool by_column = method.limits.is_column_major;
    for (std::size_t line = 0; line < (by_column ? block.cols : block.rows); ++line) {
      float* const accumulators = by_column ? block.accumulator_at(0, line) : block.accumulator_at(line, 0);
      for (std::size_t i = 0; i < (by_column ? block.rows : block.cols); ++i)
        accumulators[i] += bias[by_column ? line : i];
    }
  }

  /// Recomputes in double the accumulators that may have overflowed, and turns every NaN into the positive quiet NaN.
  MXQ_COLD void recompute_overflowed(const OutputBlock& block) const noexcept {
    LineRange row_ranges[max_block_extent] = {};
    for (std::size_t col = 0; col < block.cols; ++col) {
      const OperandLine weights{operands.b, block.col + col, operands.layout == GemmLayout::nn};
      const float bias = output.bias != nullptr ? output.bias[block.col + col] : 0.0F;
      LineRange col_range = LineRange::unknown;
      for (std::size_t row = 0; row < block.rows; ++row) {
        float& accumulator = *block.accumulator_at(row, col);
        if (is_finite(accumulator)) continue;
        const OperandLine activations{operands.a, block.row + row, false};
        float old = 0;
        if (output.read_old != nullptr) {
          output.read_old(output.values.raw.part({block.row + row, block.col + col, 1, 1}),
                          detail::raw_matrix_of(&old, 1, 1, 1));
        }
        if (exceeds(bias, max_safe_addend_exponent) || exceeds(old, max_safe_addend_exponent) ||
            may_overflow(weights, col_range) || may_overflow(activations, row_ranges[row])) {
          accumulator = static_cast<float>(exact_dot(activations, weights, operands.k()) + bias + old);
        }
        if (is_nan(accumulator)) portable::store(&accumulator, quiet_nan_bits);
      }
    }
  }

  enum class LineRange : std::uint8_t { unknown, safe, unsafe };

  /// Caches line.may_overflow() in `known`, because the answer takes a scan of the whole line.
  static bool may_overflow(const OperandLine& line, LineRange& known) noexcept {
    if (known == LineRange::unknown) known = line.may_overflow() ? LineRange::unsafe : LineRange::safe;
    return known == LineRange::unsafe;
  }
};

}  // namespace mxq::detail::inline MXQ_ABI
