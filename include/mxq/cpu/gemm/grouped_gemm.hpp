// The grouped GEMM of a mixture-of-experts layer. A route is one (token, expert) pair.
//
// The routes are sorted by expert, and each expert's routes are cut into batches. A batch is an ordinary GEMM. To bound
// the scratch, only a window of consecutive batches is processed at a time, in two parallel steps:
//
//                batch 0   batch 1       batch 2
//              +---------+-----------+------------+
//     columns  | task 0  |     |     |   task 1   |
//              +---------+-----------+------------+
//
//   1. multiply: the output columns of all batches are laid end to end, and each task takes a range of equal cost. It
//      gathers a batch's activations, and leaves one row of floats for each route.
//   2. combine: each task takes a range of the output's columns, and adds each route's row, times the route's weight,
//      to the total of its token.
//
// The sort leaves out the skipped routes. The output rows that no other route reaches are cleared beforehand.
//
// The batches follow from the routing alone, and the totals are added up in the sorted order. So results depend neither
// on the windows nor on the number of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include "../../core/routing.hpp"
#include "gemm.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// A range of experts with its type erased.
struct ExpertList {
  std::size_t count;
  const void* state;
  GemmOperand (*at)(const void* state, std::size_t index);
  Planner planner;
};

/// `operand(i)` returns the weights of expert i. `operand` must outlive the list.
template <class Callable>
ExpertList expert_list(std::size_t count, const Callable& operand, Planner planner) noexcept {
  return {count, &operand,
          [](const void* state, std::size_t index) { return (*static_cast<const Callable*>(state))(index); }, planner};
}

class GroupedGemmJob {
 public:
  /// `bias` is [experts, N] or empty. `output.bias` must be null.
  GroupedGemmJob(const GemmOperand& a, const ExpertList& experts, const Routing& routing, const RawMatrix& bias,
                 const GemmOutput& output, const Context& context) noexcept
      : a_(a),
        experts_(experts),
        routing_(routing),
        bias_(bias),
        output_(output),
        context_(context),
        copy_floats_(MXQ_DISPATCH(context.isa, convert_kernel<float, float>)),
        width_(output.values.raw.cols),
        pitch_(round_up(width_, kernel_step)),
        sums_routes_(output.values.raw.rows != routing.routes()),
        adds_in_place_(has_contiguous_float_rows(output.values.raw) && width_ % max_lanes == 0) {}

  MXQ_NOINLINE void run(GemmScratch* scratch) {
    const RawMatrix& out = output_.values.raw;
    if (out.empty()) return;
    if (routing_.routes() == 0) return clear_rows_without_routes(out.rows);
    // The scratch has room for all routes, so that its size does not depend on how many are skipped.
    tasks_ = tasks_for(routing_.routes());
    GemmScratch own;
    lay_out(ScratchAccess::reserve(scratch != nullptr ? *scratch : own, lay_out(nullptr)));
    const std::size_t routes = sort_routes();
    if (routes != routing_.routes()) {
      clear_rows_without_routes((routing_.routes() - routes) / (sums_routes_ ? routing_.top_k() : 1));
      tasks_ = tasks_for(routes);
    }

    // A window is closed once it has work for every task. With one task it is a single batch, whose outputs are still
    // in the cache when they are combined.
    for (std::size_t expert = 0, first = 0; expert < experts_.count; ++expert) {
      const std::size_t height = even_split(ends_[expert] - first, {1, max_batch_rows});
      while (first < ends_[expert]) {
        const std::size_t rows = smaller(height, ends_[expert] - first);
        ::new (batches_ + window_.batches++) Batch{experts_.at(experts_.state, expert), expert, first, rows};
        first += rows;
        window_.last = first;
        if (window_.rows() <= (tasks_ - 1) * max_batch_rows && first != routes) continue;
        multiply();
        combine();
        window_ = {first, first, 0};
      }
    }
  }

 private:
  static constexpr std::size_t max_batch_rows = 512;

  /// Consecutive routes of one expert, from position `first` of the sorted routes.
  struct Batch {
    GemmOperand weights;
    std::size_t expert, first, rows;

    /// The cost of one output column. Reading its weights takes about as long as multiplying four rows by them.
    [[nodiscard]] std::size_t cost() const noexcept { return rows + 4; }
  };

  struct RouteWindow {
    std::size_t first, last;  ///< Positions in the sorted routes.
    std::size_t batches;

    [[nodiscard]] std::size_t rows() const noexcept { return last - first; }
  };

  [[nodiscard]] std::size_t tasks_for(std::size_t routes) const noexcept {
    return task_count(context_, max_tasks, routes * width_ * (a_.cols / 8 + 1));
  }

  /// Returns the total size of the scratch arrays. Unless `memory` is null, it also points them into `memory`.
  std::size_t lay_out(std::uint8_t* memory) {
    std::size_t size = 0;
    const auto place = [&]<class T>(T*& array, std::size_t rows, std::size_t cols) {
      if (memory != nullptr) array = reinterpret_cast<T*>(memory + size);
      size += round_up(checked_area("grouped_gemm_nt", rows, cols * sizeof(T)), cache_line);
    };
    const std::size_t window_rows = smaller(tasks_ * max_batch_rows, routing_.routes());
    const std::size_t row_bytes =
        a_.is_quantized() ? gathered_code_bytes() + gathered_scale_bytes() + sizeof(float) : a_.cols * sizeof(float);
    task_bytes_ = max_task_bytes + pitch_ * sizeof(float) +
                  round_up(smaller(max_batch_rows, window_rows) * row_bytes, cache_line);
    place(ends_, experts_.count, 1);
    place(sorted_, routing_.routes(), 1);
    place(batches_, window_rows, 1);
    place(route_outputs_, window_rows, pitch_);
    place(totals_, sums_routes_ && !adds_in_place_ ? routing_.tokens() : 1, pitch_);
    place(task_memory_, tasks_, task_bytes_);
    return size;
  }

  /// A counting sort, which keeps the order of each expert's routes. Returns how many routes are not skipped.
  [[nodiscard]] std::size_t sort_routes() const noexcept {
    std::memset(ends_, 0, experts_.count * sizeof(ends_[0]));
    for (std::size_t route = 0; route < routing_.routes(); ++route) {
      if (!routing_.is_skipped(route)) ++ends_[routing_.expert(route)];
    }
    std::size_t first = 0;
    for (std::size_t expert = 0; expert < experts_.count; ++expert) {
      const std::size_t count = ends_[expert];
      ends_[expert] = first;
      first += count;
    }
    for (std::size_t route = 0; route < routing_.routes(); ++route) {
      if (!routing_.is_skipped(route)) sorted_[ends_[routing_.expert(route)]++] = route;
    }
    return first;
  }

  /// Writes +0 to the rows that no route adds to, of which there are at most `max_rows`, unless the call accumulates.
  void clear_rows_without_routes(std::size_t max_rows) const {
    if (output_.read_old != nullptr) return;
    const RawMatrix& out = output_.values.raw;
    parallel_ranges(context_, task_count(context_, out.rows, max_rows * width_), out.rows, [&](ThreadRange range) {
      const float zero = 0;
      for (std::size_t row = range.first; row < range.last; ++row) {
        if (routing_.routes_into(out.rows, row) != 0) continue;
        if (out.col_stride == as_signed(out.element_size)) {
          std::memset(out.at(row, 0), 0, width_ * out.element_size);
        } else {
          output_.values.convert(detail::raw_matrix_of(mxq::view(&zero, 1, width_, 0, 0)),
                                 out.part({row, 0, 1, width_}));
        }
      }
    });
  }

  void multiply() const {
    const std::size_t granules = ceil_div(width_, max_kernel_rows);
    std::size_t cost = 0;
    for (std::size_t i = 0; i < window_.batches; ++i) cost += batches_[i].cost() * granules;
    parallel_ranges(context_, smaller(tasks_, window_.batches * granules), cost, [&](ThreadRange range) {
      for (std::size_t i = 0, start = 0; start < range.last; start += batches_[i++].cost() * granules) {
        const auto col_at = [&](std::size_t spent) {
          return smaller(ceil_div(spent - smaller(spent, start), batches_[i].cost()) * max_kernel_rows, width_);
        };
        const std::size_t first = col_at(range.first);
        const std::size_t last = col_at(range.last);
        if (first != last) multiply(batches_[i], first, last - first, task_memory_ + range.task * task_bytes_);
      }
    });
  }

  void multiply(const Batch& batch, std::size_t col, std::size_t cols, std::uint8_t* memory) const noexcept {
    auto* const bias = reinterpret_cast<float*>(memory + max_task_bytes);
    if (!bias_.empty())
      copy_floats_(bias_.part({batch.expert, col, 1, cols}), detail::raw_matrix_of(bias + col, 1, cols, cols));
    const GemmOperands operands{GemmLayout::nt, gather(batch, bias + pitch_), batch.weights, context_.isa};
    const GemmOutput output{
        {detail::raw_matrix_of(route_output(batch.first), batch.rows, width_, pitch_), copy_floats_},
        nullptr,
        bias_.empty() ? nullptr : bias};
    for (const GemmPlan::Part& part : experts_.planner(operands)) {
      GemmJob{part.method, operands, output}.run_in_task({part.first_row, col, part.rows, cols}, memory);
    }
  }

  [[nodiscard]] std::size_t gathered_code_bytes() const noexcept { return a_.stored.elements.cols; }
  [[nodiscard]] std::size_t gathered_scale_bytes() const noexcept {
    return a_.stored.scales.raw.cols * a_.stored.scales.raw.element_size;
  }

  /// Copies a batch's activation rows to `scratch`. Unquantized rows become floats. Quantized rows keep their codes,
  /// and each gets its own row of scales, and its global scale if those differ between rows.
  [[nodiscard]] GemmOperand gather(const Batch& batch, float* scratch) const noexcept {
    const auto source_row = [&](std::size_t i) { return routing_.row_in(a_.rows, sorted_[batch.first + i]); };
    if (!a_.is_quantized()) {
      const RawMatrix rows = detail::raw_matrix_of(scratch, batch.rows, a_.cols, a_.cols);
      for (std::size_t i = 0; i < batch.rows && a_.cols != 0; ++i) {
        a_.values.convert(a_.values.raw.part({source_row(i), 0, 1, a_.cols}), rows.part({i, 0, 1, a_.cols}));
      }
      return operand_of(Values{rows, copy_floats_}, context_.isa);
    }
    GemmOperand rows = a_;
    rows.rows = batch.rows;
    rows.decoder.geometry.block_rows = 1;
    if (const GlobalScales& globals = a_.decoder.global_scales; !globals.is_uniform()) {
      for (std::size_t i = 0; i < batch.rows; ++i) scratch[i] = globals.at(source_row(i));
      rows.decoder.global_scales = {.stored = scratch, .stride = 1};
      scratch += batch.rows;
    }
    const RawMatrix& all_scales = a_.stored.scales.raw;
    const RawMatrix scales{reinterpret_cast<std::uint8_t*>(scratch),
                           batch.rows,
                           all_scales.cols,
                           as_signed(gathered_scale_bytes()),
                           as_signed(all_scales.element_size),
                           all_scales.element_size};
    const std::size_t bytes = gathered_code_bytes();
    rows.stored.scales = {scales, false};
    rows.stored.elements = detail::raw_matrix_of(scales.at(batch.rows, 0), batch.rows, bytes, bytes);
    for (std::size_t i = 0; i < batch.rows && a_.cols != 0; ++i) {
      const std::size_t row = source_row(i);
      a_.stored.copy_bytes(a_.stored.elements.part({row, 0, 1, bytes}), rows.stored.elements.part({i, 0, 1, bytes}));
      move_scale_row(Direction::load, a_.stored.scales, row / a_.geometry().block_rows, 0, scales.cols,
                     scales.at(i, 0));
    }
    return rows;
  }

  void combine() const {
    const AddWeightedKernel add_weighted = MXQ_DISPATCH(context_.isa, add_weighted_kernel);
    const std::size_t steps = pitch_ / kernel_step;
    parallel_ranges(context_, task_count(context_, steps, window_.rows() * width_), steps, [&](ThreadRange range) {
      const std::size_t col = range.first * kernel_step;
      const std::size_t cols = smaller(range.last * kernel_step, width_) - col;
      for (std::size_t position = window_.first; position < window_.last; ++position) {
        const std::size_t route = sorted_[position];
        const std::size_t row = routing_.row_in(output_.values.raw.rows, route);
        const RawMatrix out = output_.values.raw.part({row, col, 1, cols});
        const std::size_t earlier = sums_routes_ ? routes_before(route) : 0;
        const auto add_to = [&](float* accumulators) {
          if (!add_weighted(route_output(position) + col, cols, routing_.weight(route), accumulators))
            add_non_finite(position, col, cols, accumulators);
        };
        if (adds_in_place_) {
          if (earlier == 0 && output_.read_old == nullptr) std::memset(out.data, 0, cols * sizeof(float));
          add_to(reinterpret_cast<float*>(out.data));
          continue;
        }
        float* const total = totals_ + (sums_routes_ ? row : 0) * pitch_ + col;
        if (earlier == 0) {
          std::memset(total, 0, round_up(cols, kernel_step) * sizeof(float));
          if (output_.read_old != nullptr) output_.read_old(out, detail::raw_matrix_of(total, 1, cols, cols));
        }
        add_to(total);
        if (!sums_routes_ || earlier + 1 == routing_.routes_into(routing_.tokens(), row)) {
          output_.values.convert(detail::raw_matrix_of(total, 1, cols, cols), out);
        }
      }
    });
  }

  /// Adds the route's outputs that add_weighted skipped because they are not finite. An output that overflowed float
  /// can fit again under a small route weight, so it is recomputed in double.
  MXQ_COLD void add_non_finite(std::size_t position, std::size_t first_col, std::size_t cols,
                               float* accumulators) const noexcept {
    const std::size_t route = sorted_[position];
    const std::size_t expert = routing_.expert(route);
    const GemmOperand weights = experts_.at(experts_.state, expert);
    const OperandLine activations{a_, routing_.row_in(a_.rows, route), false};
    const bool activations_may_overflow = activations.may_overflow();
    for (std::size_t i = 0; i < cols; ++i) {
      const std::size_t col = first_col + i;
      double value = route_output(position)[col];
      if (is_finite(value)) continue;
      const OperandLine line{weights, col, false};
      const float bias = bias_.empty() ? 0.0F : *reinterpret_cast<const float*>(bias_.at(expert, col));
      if (!is_nan(value) &&
          (activations_may_overflow || exceeds(bias, max_safe_addend_exponent) || line.may_overflow()))
        value = exact_dot(activations, line, a_.cols) + bias;
      accumulators[i] = to_output<float>(accumulators[i] + value * routing_.weight(route));
    }
  }

  /// How many routes of the same token come before `route` in the sorted order.
  [[nodiscard]] std::size_t routes_before(std::size_t route) const noexcept {
    const std::size_t token = route / routing_.top_k();
    const std::size_t choice = route % routing_.top_k();
    const std::int64_t expert = routing_.index(token, choice);
    std::size_t count = 0;
    for (std::size_t other = 0; other < routing_.top_k(); ++other) {
      const std::int64_t index = routing_.index(token, other);
      if (index != skipped_route && index < expert + (other < choice ? 1 : 0)) ++count;
    }
    return count;
  }

  [[nodiscard]] float* route_output(std::size_t position) const noexcept {
    return route_outputs_ + (position - window_.first) * pitch_;
  }

  const GemmOperand& a_;
  const ExpertList& experts_;
  const Routing& routing_;
  RawMatrix bias_;
  const GemmOutput& output_;
  const Context& context_;
  ConvertKernel copy_floats_;
  std::size_t width_, pitch_;
  bool sums_routes_;    ///< Whether several routes add to one row of the output.
  bool adds_in_place_;  ///< Whether the output rows are whole vectors of floats, and can hold the totals.
  std::size_t tasks_ = 0, task_bytes_ = 0;
  RouteWindow window_ = {};

  std::size_t* ends_ = nullptr;  ///< Where each expert's routes end in sorted_.
  std::size_t* sorted_ = nullptr;
  Batch* batches_ = nullptr;
  float* route_outputs_ = nullptr;
  float* totals_ = nullptr;
  std::uint8_t* task_memory_ = nullptr;  ///< For each task: GEMM scratch, a bias row, and gathered activations.
};

}  // namespace mxq::detail::inline MXQ_ABI
