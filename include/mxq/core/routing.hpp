// The routing of a grouped GEMM, and the checks of its arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>  // Also for std::begin and std::size, at a fraction of what <iterator> takes to compile.
#include <type_traits>

#include "options.hpp"
#include "raw_operand.hpp"
#include "validate.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The index of a route that goes to no expert.
inline constexpr std::int64_t skipped_route = -1;

/// A route is a (token, expert) pair. Route token * top_k + slot goes to the expert at indices(token, slot).
struct Routing {
  RawMatrix indices;  ///< Signed integers of 32 or 64 bits.
  RawMatrix weights;  ///< Floats, or empty.

  [[nodiscard]] std::size_t tokens() const noexcept { return indices.rows; }
  [[nodiscard]] std::size_t top_k() const noexcept { return indices.cols; }
  [[nodiscard]] std::size_t routes() const noexcept { return indices.rows * indices.cols; }

  [[nodiscard]] std::int64_t index(std::size_t token, std::size_t slot) const noexcept {
    const std::uint8_t* const bytes = indices.at(token, slot);
    return indices.element_size == sizeof(std::int32_t) ? read<std::int32_t>(bytes) : read<std::int64_t>(bytes);
  }

  [[nodiscard]] std::size_t expert(std::size_t route) const noexcept {
    return static_cast<std::size_t>(index(route / top_k(), route % top_k()));
  }

  [[nodiscard]] float weight(std::size_t route) const noexcept {
    return weights.empty() ? 1.0F : read<float>(weights.at(route / top_k(), route % top_k()));
  }

  /// The route's row in a matrix of `rows` rows, which has either one row for each token or one row for each route.
  [[nodiscard]] std::size_t row_in(std::size_t rows, std::size_t route) const noexcept {
    return rows == routes() ? route : route / top_k();
  }

  [[nodiscard]] bool is_skipped(std::size_t route) const noexcept {
    return index(route / top_k(), route % top_k()) == skipped_route;
  }

  /// How many routes add to `row` of an output of `rows` rows. Skipped routes do not count.
  [[nodiscard]] std::size_t routes_into(std::size_t rows, std::size_t row) const noexcept {
    if (rows == routes()) return is_skipped(row) ? 0 : 1;
    std::size_t count = 0;
    for (std::size_t slot = 0; slot < top_k(); ++slot) {
      if (index(row, slot) != skipped_route) ++count;
    }
    return count;
  }

 private:
  template <class T>
  static T read(const std::uint8_t* bytes) noexcept {
    T value;
    std::memcpy(&value, bytes, sizeof(T));
    return value;
  }
};

template <class Index, class Memory>
RawMatrix raw_indices_of(MatrixView<Index, Memory> indices) noexcept {
  static_assert(detail::holds < std::is_integral_v<Index> && std::is_signed_v<Index> &&
                    (sizeof(Index) == 4 || sizeof(Index) == 8) >,
                "mxq: the indices of experts must be signed integers of 32 or 64 bits");
  return detail::raw_matrix_of(indices);
}

/// Returns experts[index], after checking that the result cannot dangle.
template <class Experts>
decltype(auto) expert_at(const Experts& experts, std::size_t index) {
  using Expert = decltype(std::begin(experts)[0]);
  static_assert(std::is_reference_v<Expert> || std::is_trivially_destructible_v<Expert>,
                "mxq: a range of experts must hold its matrices, or give views");
  return std::begin(experts)[as_signed(index)];
}

template <class Experts>
using ExpertOf = std::remove_cvref_t<decltype(*std::begin(std::declval<const Experts&>()))>;

template <class Experts>
using PossibleInExperts = PossibleIn<decltype(detail::operand_view(std::declval<const ExpertOf<Experts>&>()))>;

/// `experts` must outlive the result.
template <class Experts>
RawExperts raw_experts_of(const Experts& experts) {
  return {std::size(experts), &experts, [](const char* call, const void* range, std::size_t index) {
            const auto& expert = detail::expert_at(*static_cast<const Experts*>(range), index);
            return detail::raw_operand_of(call, detail::operand_view(expert));
          }};
}

/// The checks of a grouped GEMM, except those of each expert and each index.
MXQ_NOINLINE inline void check_routing(const char* call, const Footprint& a, std::size_t experts,
                                       const Routing& routing, const RawMatrix& output, const RawMatrix& bias) {
  checked_area(call, routing.tokens(), routing.top_k());
  const auto require_rows = [&](const char* name, Shape2D shape) {
    require(shape.rows == routing.tokens() || shape.rows == routing.routes(), call, ": ", name, " has shape ", shape,
            ", expected a row for each row or for each element of indices, whose shape is ", routing.indices.shape());
  };
  require_rows("the left operand", a.shape);
  require_rows("the output", output.shape());
  const auto is_given = [](const RawMatrix& option) { return option.rows != 0 || option.cols != 0; };
  if (is_given(bias)) require_shape(call, "bias", bias.shape(), {experts, output.cols});
  if (is_given(routing.weights)) {
    require_same_shape(call, "route_weights", routing.weights.shape(), "indices", routing.indices.shape());
  }

  const Argument values{"the output", output};
  require_writable(call, values);
  check_input(call, "the left operand", a, values);
  check_input(call, "indices", footprint_of(routing.indices), values);
  check_input(call, "route_weights", footprint_of(routing.weights), values);
  check_input(call, "bias", footprint_of(bias), values);
}

MXQ_NOINLINE inline void check_indices(const char* call, std::size_t experts, const Routing& routing) {
  for (std::size_t token = 0; token < routing.tokens(); ++token) {
    for (std::size_t slot = 0; slot < routing.top_k(); ++slot) {
      const std::int64_t index = routing.index(token, slot);
      require(index == skipped_route || static_cast<std::uint64_t>(index) < experts, call, ": indices(", token, ", ",
              slot, ") is ", index, ", expected at least 0 and less than ", experts,
              ", the number of experts, or -1 to skip the route");
    }
  }
}

MXQ_NOINLINE inline void check_expert(const char* call, std::size_t index, const Footprint& expert, Shape2D a,
                                      const RawMatrix& output) {
  require(expert.shape.rows == output.cols && expert.shape.cols == a.cols, call, ": expert ", index, " has shape ",
          expert.shape, ", expected ", Shape2D{output.cols, a.cols}, " for a left operand of shape ", a,
          " and an output of shape ", output.shape());
  check_input(call, "an expert", expert, {"the output", output});
}

/// All checks of a grouped GEMM on the host.
MXQ_NOINLINE inline void check_grouped(const char* call, const RawOperand& a, const RawExperts& experts,
                                       const Routing& routing, const RawMatrix& output, const GroupedOptions& options) {
  const Footprint left = footprint_of(a);
  check_routing(call, left, experts.count, routing, output, detail::raw_matrix_of(options.bias));
  check_indices(call, experts.count, routing);
  const FormatInfo* first_format = nullptr;
  for (std::size_t i = 0; i < experts.count; ++i) {
    const RawOperand expert = experts.at(call, experts.range, i);
    check_expert(call, i, footprint_of(expert), left.shape, output);
    if (!expert.is_quantized) continue;
    if (i == 0) first_format = &expert.quantized.format;
    require(&expert.quantized.format == first_format, call, ": expert ", i, " is ", expert.quantized.format.name,
            ", expected ", first_format->name, ", as expert 0 is");
  }
}

}  // namespace mxq::detail::inline MXQ_ABI
