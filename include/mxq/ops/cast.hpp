// encode and decode in bulk: unscaled casts between values and codes, one code per byte.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../format/scalar.hpp"
#include "backend.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// Views a contiguous range as a matrix of one row, and a matrix as itself.
template <class T>
auto as_matrix(T& argument) {
  if constexpr (!Adapted<T> && requires { std::data(argument), std::begin(argument); }) {
    return mxq::view(argument, 1, std::size(argument));
  } else {
    return detail::dense_view(argument);
  }
}

/// The E of a matrix or a range of Scalar<E>. It does not exist for any other argument.
template <class E, class Memory>
E scalar_type_in(MatrixView<Scalar<E>, Memory> view);
template <class E, class Memory>
E scalar_type_in(MatrixView<const Scalar<E>, Memory> view);

template <class M>
using ScalarTypeIn = decltype(detail::scalar_type_in(detail::as_matrix(std::declval<M&>())));

/// Whether T holds a code of type E.
template <class T, class E>
inline constexpr bool is_code_of = std::is_same_v<T, std::uint8_t> || std::is_same_v<T, Scalar<E>>;

/// The casts of the scale types, which have no kernels. `convert` maps one entry of `in` to one of `out`.
template <class In, class Out, class Convert>
void cast_one_by_one(const char* call, MatrixView<In> in, MatrixView<Out> out, const Context& context,
                     const Convert& convert) {
  check_cast(call, detail::raw_matrix_of(in), detail::raw_matrix_of(out), context);
  const ExactEnvironment environment;
  for (std::size_t row = 0; row < in.rows(); ++row) {
    for (std::size_t col = 0; col < in.cols(); ++col) convert(in(row, col), out(row, col));
  }
}

}  // namespace detail::inline MXQ_ABI

// Each argument is a matrix or a contiguous range, and both have the same shape. E is an element or a scale type, and
// the codes are std::uint8_t or Scalar<E>. With the latter, E need not be given.
inline namespace MXQ_ABI {

/// codes = encode_rounded<E>(values). Throws std::invalid_argument for Overflow::non_finite if E has neither infinity
/// nor NaN, and for any rounding option if E is a scale type.
template <class E, class Source, class Destination>
void encode_into(const Source& values, Destination&& codes, const CastOptions& options = {},
                 const Context& context = {}) {
  using namespace detail;
  const auto& evaluated = detail::evaluated(values);
  const auto in = detail::input_view(detail::as_matrix(evaluated));
  const auto out = detail::as_matrix(codes);
  static_assert(is_code_of<std::remove_pointer_t<decltype(out.data())>, E>,
                "mxq: codes are written to std::uint8_t or to Scalar<E>");
  if constexpr (Element<E>) {
    Backend<PossibleIn<decltype(in)>, PossibleFormat<MX<E>>>::encode(
        detail::raw_values_of(in), detail::raw_matrix_of(out), raw_format_of_element<E>(), options, context);
  } else {
    require(!needs_check(rounding_of(options)),
            "encode_into: a rounding option is set, expected none for a scale type");
    const auto encode = options.overflow == Overflow::saturate ? &mxq::encode<E, Overflow::saturate, float>
                                                               : &mxq::encode<E, Overflow::non_finite, float>;
    detail::cast_one_by_one("encode_into", in, view_as<std::uint8_t>(detail::raw_matrix_of(out)), context,
                            [&](auto value, std::uint8_t& code) { code = encode(detail::to_float(value)); });
  }
}

template <int = 0, class Source, class Destination, class E = detail::ScalarTypeIn<Destination>>
void encode_into(const Source& values, Destination&& codes, const CastOptions& options = {},
                 const Context& context = {}) {
  mxq::encode_into<E>(values, codes, options, context);
}

/// values = decode<E>(codes), rounded once to the type of the values.
template <class E, class Source, class Destination>
void decode_into(const Source& codes, Destination&& values, NoOptions /*options*/ = {}, const Context& context = {}) {
  using namespace detail;
  const auto in = detail::as_matrix(codes);
  const auto matrix = detail::as_matrix(values);
  const auto out = detail::output_view(matrix);
  static_assert(is_code_of<typename decltype(in)::value_type, E>,
                "mxq: codes are read from std::uint8_t or from Scalar<E>");
  if constexpr (Element<E>) {
    Backend<NoArgument, PossibleFormat<MX<E>>, PossibleIn<decltype(out)>>::decode(
        detail::raw_matrix_of(in), detail::raw_values_of(out), raw_format_of_element<E>(), context);
  } else {
    detail::cast_one_by_one("decode_into", view_as<const std::uint8_t>(detail::raw_matrix_of(in)), out, context,
                            []<class T>(std::uint8_t code, T& value) { value = to_output<T>(mxq::decode<E>(code)); });
  }
}

template <int = 0, class Source, class Destination, class E = detail::ScalarTypeIn<const Source>>
void decode_into(const Source& codes, Destination&& values, NoOptions options = {}, const Context& context = {}) {
  mxq::decode_into<E>(codes, values, options, context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
