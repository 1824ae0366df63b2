// encode and decode in bulk: unscaled casts between values and codes, one code per byte.
#pragma once

#include <cstdint>
#include <type_traits>

#include "context.hpp"
#include "detail/arguments/validate.hpp"
#include "detail/engine/decode_job.hpp"
#include "detail/engine/encode_job.hpp"
#include "options.hpp"
#include "view.hpp"

namespace mxq {
namespace detail::inline MXQ_ABI {

/// A view as it is; a contiguous range as one row.
template <class Items>
auto as_matrix(Items& items) {
  if constexpr (requires { items.transposed(); }) {
    return items;
  } else {
    return mxq::view(items, 1, std::size(items));
  }
}

template <class From, class To>
void check_cast(const char* call, MatrixView<From> source, MatrixView<To> destination, const Context& context) {
  require_shape(call, "the destination", detail::shape_of(destination), detail::shape_of(source));
  check_copy(call, {"the source", detail::grid_of(source)}, {"the destination", detail::grid_of(destination)});
  check_context(call, context);
}

inline constexpr float no_scale = 1.0F;

}  // namespace detail::inline MXQ_ABI

// Each argument is a MatrixView or a contiguous range, and both have the same shape.
inline namespace MXQ_ABI {

/// codes = encode<E>(values). Throws std::invalid_argument if E has nothing to overflow to and is asked not to
/// saturate.
template <Element E, class Source, class Destination>
void encode_into(const Source& values, Destination&& codes, CastOptions options = {}, const Context& context = {}) {
  using namespace detail;
  const auto in = detail::as_matrix(values);
  const auto out = detail::as_matrix(codes);
  assert_input_type<typename decltype(in)::value_type>();
  static_assert(std::is_same_v<decltype(out.data()), std::uint8_t*>, "mxq: codes are written to std::uint8_t");
  detail::check_cast("encode_into", in, out, context);

  Encoder encoder{
      unscaled_geometry, {},
      nullptr,           nullptr,
      nullptr,           MXQ_KERNEL(context.isa, encode_values<E, 8, 0, Scaling::multiply, Overflow::saturate>)};
  if constexpr (E::specials == Specials::none) {
    require(options.overflow == Overflow::saturate,
            "encode_into: overflow is non_finite, but this element has no infinity or NaN; expected saturate");
  } else if (options.overflow == Overflow::non_finite) {
    encoder.encode = MXQ_KERNEL(context.isa, encode_values<E, 8, 0, Scaling::multiply, Overflow::non_finite>);
  }
  EncodeJob(detail::input_values(in, context.isa), encoder, uniform_scales(no_scale))
      .run(Packed{detail::grid_of(out), {}, byte_copier(context.isa)}, context);
}

/// values = decode<E>(codes), rounded once to the type of the values.
template <Element E, class Source, class Destination>
void decode_into(const Source& codes, Destination&& values, NoOptions /*options*/ = {}, const Context& context = {}) {
  using namespace detail;
  const auto in = detail::as_matrix(codes);
  const auto out = detail::as_matrix(values);
  static_assert(std::is_same_v<typename decltype(in)::value_type, std::uint8_t>,
                "mxq: codes are read from std::uint8_t");
  assert_output_type<std::remove_pointer_t<decltype(out.data())>>();
  detail::check_cast("decode_into", in, out, context);

  Decoder decoder = decoder_of<PerTensor<E>, 8>(no_scale, context.isa);
  decoder.geometry = unscaled_geometry;
  run_decode({detail::grid_of(in), uniform_scales(no_scale), byte_copier(context.isa)}, decoder,
             detail::output_values(out, context.isa), context);
}

}  // namespace MXQ_ABI
}  // namespace mxq
