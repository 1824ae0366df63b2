// An operand of a GEMM with its type erased, and the lists of types that an erased argument may have.
#pragma once

#include <cstddef>
#include <type_traits>

#include "arguments.hpp"
#include "raw_quantized.hpp"

namespace mxq::detail {

/// Values, or a quantized matrix.
struct RawOperand {
  bool is_quantized;
  union {
    RawValues values;
    RawQuantized quantized;
  };
};

/// A type-erased range of expert matrices, which are all quantized or all unquantized.
struct RawExperts {
  std::size_t count;
  const void* range;
  RawOperand (*at)(const char* call, const void* range, std::size_t index);
};

/// The types that an erased argument may have: one of the value types in `Values`, or one of the formats in `Formats`.
/// Code for the argument is compiled for only these. Each list is empty, has one type, or is the whole of ValueTypes or
/// NamedFormats, because the argument records its type as a position in those two lists.
template <class Values, class Formats>
struct Possible {
  using values = Values;
  using formats = Formats;
};

template <class F>
using PossibleFormat =
    Possible<TypeList<>, std::conditional_t<std::is_same_v<F, DynamicFormat>, NamedFormats, TypeList<F>>>;

template <class View>
struct PossibleOf {
  using type = Possible<TypeList<typename View::value_type>, TypeList<>>;
};

template <AnyQuantized View>
struct PossibleOf<View> {
  using type = PossibleFormat<format_of<View>>;
};

template <class F>
struct PossibleOf<PreparedView<F>> {
  using type = PossibleFormat<F>;
};

/// The Possible of an argument that was erased from a MatrixView or a quantized view of type `View`.
template <class View>
using PossibleIn = typename PossibleOf<std::remove_cvref_t<View>>::type;

inline namespace MXQ_ABI {

/// Returns `visitor(T{})` for the type of the values.
template <class Types, class Visitor>
decltype(auto) visit_type(const RawValues& values, const Visitor& visitor) {
  return detail::visit_at(typename Types::values{}, static_cast<std::size_t>(values.type), visitor);
}

/// Returns `visitor(F{})` for the format of the matrix.
template <class Types, class Visitor>
decltype(auto) visit_type(const RawQuantized& matrix, const Visitor& visitor) {
  return detail::visit_at(typename Types::formats{}, matrix.format_position, visitor);
}

/// Returns `visitor(T{})` for the value type or the format of the operand.
template <class Types, class Visitor>
decltype(auto) visit_type(const RawOperand& operand, const Visitor& visitor) {
  if constexpr (Types::values::size == 0) {
    return detail::visit_type<Types>(operand.quantized, visitor);
  } else if constexpr (Types::formats::size == 0) {
    return detail::visit_type<Types>(operand.values, visitor);
  } else {
    return operand.is_quantized ? detail::visit_type<Types>(operand.quantized, visitor)
                                : detail::visit_type<Types>(operand.values, visitor);
  }
}

/// `view` is an operand_view.
template <class View>
MXQ_NOINLINE RawOperand raw_operand_of([[maybe_unused]] const char* call, const View& view) {
  if constexpr (AnyQuantized<View>) {
    return {.is_quantized = true, .quantized = detail::raw_quantized_of(view, call)};
  } else {
    return {.is_quantized = false, .values = detail::raw_values_of(view)};
  }
}

template <class F>
RawOperand raw_operand_of(const char* /*call*/, const PreparedView<F>& view) {
  return {.is_quantized = true, .quantized = view.raw};
}

MXQ_NOINLINE inline Footprint footprint_of(const RawOperand& operand) noexcept {
  return operand.is_quantized ? footprint_of(operand.quantized) : footprint_of(operand.values.raw);
}

inline bool holds_doubles(const RawOperand& operand) noexcept {
  return !operand.is_quantized && operand.values.type == ValueType::float64;
}

}  // namespace MXQ_ABI
}  // namespace mxq::detail
