// Decides which method computes which rows of a GEMM's output.
//
//   int8 GEMM      all rows, if the activations are int8 and the weights are small integers times a scale
//   small-M GEMM   otherwise the last rows: all of them, none, or those that do not fill a panel (cost_model.hpp)
//   packed GEMM    the rows that are left
//
// For example, 35 rows of floats on AVX-512 can give the plan {small-M GEMM: rows 32 to 34, packed GEMM: rows 0 to 31}.
// A plan depends on the operands' types, shapes, strides and global scale, but never on the number of threads.
#pragma once

#include <cstddef>
#include <type_traits>

#include "cost_model.hpp"
#include "int8_gemm.hpp"
#include "packed_gemm.hpp"
#include "small_m_gemm.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// A range of one or two parts, which together cover the rows of the output.
class GemmPlan {
 public:
  struct Part {
    Method method;
    std::size_t first_row, rows;
  };

  MXQ_NOINLINE void add(const Method& method, std::size_t first_row, std::size_t rows) noexcept {
    parts_[count_++] = {method, first_row, rows};
  }

  [[nodiscard]] const Part* begin() const noexcept { return parts_; }
  [[nodiscard]] const Part* end() const noexcept { return parts_ + count_; }

 private:
  Part parts_[2];
  std::size_t count_ = 0;
};

/// Plans a GEMM whose output is not empty. A planner is the only code above the kernels that knows the weights' type.
using Planner = GemmPlan (*)(const GemmOperands& operands) noexcept;

template <GemmLayout P, class B>
const SmallMKernels& small_m_kernels(Isa isa) noexcept {
  if constexpr (P == GemmLayout::nt) {
    return MXQ_DISPATCH(isa, small_m_nt_kernels<B>);
  } else {
    return MXQ_DISPATCH(isa, small_m_nn_kernels<B>);
  }
}

/// The Planner for weights of type `B`, which is a KernelFormat or a value type. The template arguments keep a program
/// from compiling the methods that it cannot reach. `Int8Block` is the result of int8_block_of.
template <GemmLayout P, std::size_t Int8Block, class B>
GemmPlan plan_gemm(const GemmOperands& operands) noexcept {
  const std::size_t m = operands.a.rows;
  GemmPlan plan;
  if constexpr (P == GemmLayout::nt && Int8Block != 0 && Int8Gemm::takes_weights<B>()) {
    if (Int8Gemm::supports(operands)) {
      const Int8KernelChoice& choice = MXQ_DISPATCH_INT8(operands.isa, int8_kernel_choice<B, Int8Block>);
      plan.add(Int8Gemm::method(cheaper_int8_kernels(choice, operands), operands), 0, m);
      return plan;
    }
  }
  std::size_t small_m_rows = 0;
  if constexpr (SmallMGemm::takes_weights<B>()) {
    const SmallMKernels& kernels = small_m_kernels<P, B>(operands.isa);
    if (SmallMGemm::supports(operands)) small_m_rows = CostModel(operands, kernels).small_m_rows();
    if (small_m_rows != 0)
      plan.add(SmallMGemm::method(kernels, operands, small_m_rows), m - small_m_rows, small_m_rows);
  }
  if (small_m_rows != m) plan.add(PackedGemm<P>::method(operands), 0, m - small_m_rows);
  return plan;
}

/// 0 if the int8 GEMM takes activations in none of the formats. Otherwise 32, or 16 if one has blocks that short.
template <class... Formats>
constexpr std::size_t int8_block_of(TypeList<Formats...> /*list*/) noexcept {
  if ((false || ... || (int8_step_of<Formats>() != 0 && Formats::block_cols == 16))) return 16;
  return (false || ... || (int8_step_of<Formats>() != 0)) ? 32 : 0;
}

/// `A` and `B` list the types that the two operands may have (see Possible). Returns null for weights in double, which
/// the reference multiplies.
template <GemmLayout P, class A, class B>
Planner planner_for(const RawOperand& weights) noexcept {
  return detail::visit_type<B>(weights, []<class W>(W /*type*/) -> Planner {
    if constexpr (std::is_same_v<W, double>) {
      return nullptr;
    } else if constexpr (Format<W>) {
      return &plan_gemm<P, int8_block_of(typename A::formats{}), KernelFormatOf<W>>;
    } else {
      return &plan_gemm<P, int8_block_of(typename A::formats{}), W>;
    }
  });
}

}  // namespace mxq::detail::inline MXQ_ABI
