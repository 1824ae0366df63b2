// Scalar, Float16 and BFloat16 against the types of ml_dtypes: every code, every tie and every limit.
#include <limits>

#include "comparisons.hpp"

namespace outside {
namespace {

template <class T>
Floats limits_of() {
  using Limits = std::numeric_limits<T>;
  if (Limits::is_integer) return {Limits::max(), Limits::min()};
  return {Limits::max(),
          Limits::lowest(),
          Limits::min(),
          Limits::denorm_min(),
          Limits::epsilon(),
          float{Limits::digits},
          float{Limits::max_exponent},
          float{Limits::min_exponent}};
}

void compare(Report& report, DataFile& file, const char* op, const std::string& tensor, const Results& theirs,
             const Results& ours) {
  report.compare({file.with_version("ml_dtypes"), op, field(tensor, 0), tensor}, {theirs},
                 [&](const Backend& /*backend*/) { return ours; }, {reference_backend});
}

template <class T>
void compare_limits(Report& report, DataFile& file, const std::string& name) {
  compare(report, file, "numeric_limits", name + ".limits", results_of(file.floats(name + ".limits")),
          results_of(limits_of<T>()));
}

template <class E>
void compare_scalar(Report& report, DataFile& file, const std::string& name) {
  using Scalar = mxq::Scalar<E>;
  compare_limits<Scalar>(report, file, name);
  Floats values;
  for (unsigned code = 0; code < 1U << E::bits; ++code)
    values.push_back(Scalar::from_code(static_cast<std::uint8_t>(code)));
  compare(report, file, "Scalar to float", name + ".values", results_of(file.floats(name + ".values")),
          results_of(values));
  if (!file.has(name + ".codes")) return;  // The integers of ml_dtypes truncate and wrap, as C's do.
  Bytes codes;
  for (const float value : file.floats(name + ".input")) codes.push_back(Scalar(value).code);
  compare(report, file, "Scalar from float", name + ".codes", results_of(file.bytes(name + ".codes")),
          results_of(codes));
}

}  // namespace

void compare_numbers(Report& report, DataFile& file) {
  using mxq::Minifloat;
  using mxq::Specials;
  compare_scalar<mxq::E4M3>(report, file, "float8_e4m3fn");
  compare_scalar<mxq::E5M2>(report, file, "float8_e5m2");
  compare_scalar<mxq::E2M3>(report, file, "float6_e2m3fn");
  compare_scalar<mxq::E3M2>(report, file, "float6_e3m2fn");
  compare_scalar<mxq::E2M1>(report, file, "float4_e2m1fn");
  compare_scalar<mxq::E4M3FNUZ>(report, file, "float8_e4m3fnuz");
  compare_scalar<mxq::E5M2FNUZ>(report, file, "float8_e5m2fnuz");
  compare_scalar<mxq::E8M0>(report, file, "float8_e8m0fnu");
  compare_scalar<mxq::UE5M3>(report, file, "float8_e5m3fnu");
  compare_scalar<Minifloat<4, 3, Specials::fnuz, 11>>(report, file, "float8_e4m3b11fnuz");
  compare_scalar<Minifloat<3, 4, Specials::ieee>>(report, file, "float8_e3m4");
  compare_scalar<Minifloat<4, 3, Specials::ieee>>(report, file, "float8_e4m3");
  compare_scalar<mxq::Int4>(report, file, "int4");
  compare_scalar<mxq::FixedPoint<0, 2>>(report, file, "int2");
  compare_limits<mxq::BFloat16>(report, file, "bfloat16");
  compare_limits<mxq::Float16>(report, file, "float16");
}

}  // namespace outside
