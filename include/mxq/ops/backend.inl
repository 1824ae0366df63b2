// The members of CpuOps. Each finds the kernels for its erased arguments, and hands over to cpu/ or to the reference.

namespace mxq::detail {
inline namespace MXQ_ABI {

/// Returns `visitor(F{})` for the format at `position`.
template <class Kernels, class Visitor>
decltype(auto) visit_format_at(std::size_t position, const Visitor& visitor) {
  return detail::visit_at(typename Kernels::B::formats{}, position, visitor);
}

/// The kernels for scales that are computed from the values or supplied in the options.
template <class Kernels>
const QuantizeKernels& quantize_kernels_of(std::size_t position, Isa isa) noexcept {
  return *detail::visit_format_at<Kernels>(position, [isa]<class F>(F /*format*/) {
    return &MXQ_DISPATCH(isa, quantize_kernels<F, inputs_of<F>, Kernels::options>);
  });
}

/// The same with the kernels for column-major values.
template <class Kernels>
QuantizeTables quantize_tables_of(std::size_t position, Isa isa) noexcept {
  return {quantize_kernels_of<Kernels>(position, isa),
          detail::visit_format_at<Kernels>(position, [&]<class F>(F /*format*/) -> const ColumnEncodeKernels* {
            if constexpr (has_column_path<F>) return MXQ_DISPATCH_VECTOR(isa, column_encode_kernels<F, inputs_of<F>>);
            return nullptr;
          })};
}

/// The source of a quantizing op, with the kernels that read a 16-bit type for the format at `position`.
template <class Kernels>
Values values_to_quantize(const RawValues& source, std::size_t position, Isa isa) noexcept {
  Values values = input_values<typename Kernels::A>(source, isa);
  values.halves = detail::visit_type<typename Kernels::A>(source, [&]<class T>(T /*type*/) -> const ValueKernels* {
    if constexpr (sizeof(T) == 2) {
      return detail::visit_format_at<Kernels>(position, [isa]<class F>(F /*format*/) -> const ValueKernels* {
        return MXQ_DISPATCH_VECTOR(isa, half_kernels<F, T>);
      });
    } else {
      return nullptr;
    }
  });
  return values;
}

template <class... Formats>
constexpr bool are_tile_local(TypeList<Formats...> /*list*/) noexcept {
  return (true && ... && is_tile_local<Formats>);
}

/// The kernels compute in float, so an op with an argument in double runs in the reference. may_have_doubles says
/// whether the op must compile the reference, and may_lack_doubles whether it must compile the kernels.
template <class... Arguments>
inline constexpr bool may_have_doubles = (Arguments::values::template contains<double> || ...);

template <class... Arguments>
inline constexpr bool may_lack_doubles = (!std::is_same_v<typename Arguments::values, TypeList<double>> && ...);

template <GemmLayout P, class A, class B, class Y>
void run_gemm(const char* call, const RawOperand& a, const RawOperand& b, const RawValues& y,
              const GemmOptions& options, const Context& context) {
  check_context(call, context);
  check_gemm(call, P, footprint_of(a), footprint_of(b), y.raw, options);
  if constexpr (may_have_doubles<A, B, Y>) {
    if (holds_doubles(a) || holds_doubles(b) || y.type == ValueType::float64) {
      return detail::visit_type<Y>(y, [&]<class T>(T /*type*/) {
        ref::gemm_in_double(call, P, ref::Terms::signed_values, ref::exact_operand<A>(a), ref::exact_operand<B>(b),
                            view_as<T>(y.raw), options);
      });
    }
  }
  if constexpr (may_lack_doubles<A, B, Y>) {
    const Isa isa = context.isa;
    run_cpu_gemm(planner_for<P, A, B>(b), {P, operand_of<A>(a, isa), operand_of<B>(b, isa), isa},
                 gemm_output<Y>(y, options.output, options.bias, isa), options.scratch, context);
  }
}

}  // namespace MXQ_ABI

template <class Kernels>
float CpuOps<Kernels>::amax(const RawValues& values, const Context& context) {
  require_readable("amax", {"the source", values.raw});
  check_context("amax", context);
  Values source = input_values<A>(values, context.isa);
  source.halves = visit_type<A>(values, [&]<class T>(T /*type*/) -> const ValueKernels* {
    if constexpr (sizeof(T) == 2) {
      return MXQ_DISPATCH_VECTOR(context.isa, amax_kernels<T>);
    } else {
      return nullptr;
    }
  });
  return run_amax(source, context);
}

template <class Kernels>
void CpuOps<Kernels>::quantize(Writes writes, const RawValues& source, const RawQuantized& destination,
                               const QuantizeOptions& options, const Context& context) {
  constexpr bool is_local = Kernels::options == OptionSet::defaults && are_tile_local(typename B::formats{});
  run_quantize<Kernels::options, is_local>(
      writes, values_to_quantize<Kernels>(source, destination.format_position, context.isa), destination,
      quantize_tables_of<Kernels>(destination.format_position, context.isa), options, context);
}

template <class Kernels>
void CpuOps<Kernels>::quantize_with_scales(const RawValues& source, const RawQuantized& destination,
                                           const QuantizeOptions& options, const Context& context) {
  const QuantizeKernels* kernels = visit_format_at<Kernels>(destination.format_position, [&]<class F>(F /*format*/) {
    return &MXQ_DISPATCH(context.isa, quantize_kernels<F, Inputs::any, OptionSet::all>);
  });
  run_quantize_with_scales(input_values<A>(source, context.isa), destination, *kernels, options, context);
}

template <class Kernels>
void CpuOps<Kernels>::quantize_both(const RawValues& source, const RawQuantized& rowwise,
                                    const RawQuantized& columnwise, const QuantizeOptions& options,
                                    const Context& context) {
  run_quantize_both<Kernels::options>(
      values_to_quantize<Kernels>(source, rowwise.format_position, context.isa), rowwise, columnwise,
      quantize_tables_of<Kernels>(rowwise.format_position, context.isa), options, context);
}

template <class Kernels>
void CpuOps<Kernels>::fake_quantize(const RawValues& source, const RawValues& destination, RawFormat format,
                                    const QuantizeOptions& options, const Context& context) {
  const Isa isa = context.isa;
  run_fake_quantize<Kernels::options>(
      values_to_quantize<Kernels>(source, format.position, isa), output_values<Y>(destination, isa), format.info,
      quantize_kernels_of<Kernels>(format.position, isa), decode_kernels_of<B>(format.position, isa), options, context);
}

template <class Kernels>
void CpuOps<Kernels>::dequantize(const RawQuantized& source, const RawValues& destination, const Context& context) {
  const ColumnDecodeKernels* columns =
      visit_format_at<Kernels>(source.format_position, [&]<class F>(F /*format*/) -> const ColumnDecodeKernels* {
        if constexpr (has_column_path<F>) {
          return MXQ_DISPATCH_VECTOR(context.isa, column_decode_kernels<typename F::element_type>);
        }
        return nullptr;
      });
  run_dequantize(source, decode_kernels_of<B>(source.format_position, context.isa), columns,
                 output_values<Y>(destination, context.isa), context);
}

template <class Kernels>
ErrorStats CpuOps<Kernels>::error_stats(const RawValues& original, const RawQuantized& quantized,
                                        const Context& context) {
  const StatsKernels* kernels =
      visit_type<A>(original, [&]<class T>(T /*type*/) { return &MXQ_DISPATCH(context.isa, stats_kernels<T>); });
  return run_error_stats(original.raw, *kernels, quantized,
                         decode_kernels_of<B>(quantized.format_position, context.isa), context);
}

template <class Kernels>
void CpuOps<Kernels>::encode(const RawValues& values, const RawMatrix& codes, RawFormat format,
                             const CastOptions& options, const Context& context) {
  const QuantizeKernels* kernels = visit_format_at<Kernels>(format.position, [&]<class F>(F /*format*/) {
    using E = typename F::element_type;
    if constexpr (E::specials == Specials::none) {
      require(options.overflow == Overflow::saturate,
              "encode_into: overflow is non_finite, but this element has no infinity or NaN; expected saturate");
    } else if (options.overflow == Overflow::non_finite) {
      return &MXQ_DISPATCH(context.isa, cast_kernels<E, Overflow::non_finite>);
    }
    return &MXQ_DISPATCH(context.isa, cast_kernels<E, Overflow::saturate>);
  });
  run_encode_cast(input_values<A>(values, context.isa), codes, *kernels, options, !format.info.has_integer_elements,
                  context);
}

template <class Kernels>
void CpuOps<Kernels>::decode(const RawMatrix& codes, const RawValues& values, RawFormat format,
                             const Context& context) {
  const DecodeKernels* kernels = visit_format_at<Kernels>(format.position, [&]<class F>(F /*format*/) {
    return &MXQ_DISPATCH(context.isa, decode_kernels<PerTensor<typename F::element_type>, 8>);
  });
  run_decode_cast(codes, output_values<Y>(values, context.isa), *kernels, context);
}

template <class Kernels>
void CpuOps<Kernels>::pack(const RawMatrix& codes, const RawMatrix& packed, RawFormat format, const Context& context) {
  check_context("pack", context);
  const RepackKernel kernel = visit_format_at<Kernels>(format.position, [&]<class F>(F /*format*/) {
    return MXQ_DISPATCH(context.isa, repack_kernel<8, storage_bits<typename F::element_type>>);
  });
  run_repack({codes, 8}, {packed, format.info.storage_bits}, codes.cols, kernel, context);
}

template <class Kernels>
void CpuOps<Kernels>::unpack(const RawMatrix& packed, const RawMatrix& codes, RawFormat format,
                             const Context& context) {
  check_context("unpack", context);
  const RepackKernel kernel = visit_format_at<Kernels>(format.position, [&]<class F>(F /*format*/) {
    return MXQ_DISPATCH(context.isa, repack_kernel<storage_bits<typename F::element_type>, 8>);
  });
  run_repack({packed, format.info.storage_bits}, {codes, 8}, codes.cols, kernel, context);
}

template <class Kernels>
void CpuOps<Kernels>::swizzle(const RawMatrix& scales, std::uint8_t* tiled, Swizzle layout, const Context& context) {
  swizzle_one<Direction::store>("swizzle", scales, tiled, layout, context);
}

template <class Kernels>
void CpuOps<Kernels>::unswizzle(const std::uint8_t* tiled, const RawMatrix& scales, Swizzle layout,
                                const Context& context) {
  swizzle_one<Direction::load>("unswizzle", scales, tiled, layout, context);
}

template <class Kernels>
void CpuOps<Kernels>::swizzle_many(ScaleList scales, std::span<const std::span<std::uint8_t>> buffers, Swizzle layout,
                                   const Context& context) {
  swizzle_list(scales, buffers, layout, context);
}

template <class Kernels>
void CpuOps<Kernels>::hadamard(const char* call, HadamardDirection direction, const RawValues& source,
                               const RawValues& destination, const HadamardOptions& options, const Context& context) {
  check_context(call, context);
  const HadamardSettings settings = check_hadamard(call, direction, source.raw, destination.raw, options);
  if constexpr (may_have_doubles<A, Y>) {
    if (source.type == ValueType::float64 || destination.type == ValueType::float64) {
      return visit_type<A>(source, [&]<class In>(In /*type*/) {
        visit_type<Y>(destination, [&]<class Out>(Out /*type*/) {
          ref::hadamard(view_as<const In>(source.raw), view_as<Out>(destination.raw), settings);
        });
      });
    }
  }
  if constexpr (may_lack_doubles<A, Y>) {
    run_hadamard(input_values<A>(source, context.isa), output_values<Y>(destination, context.isa), settings,
                 MXQ_DISPATCH(context.isa, hadamard_kernels_by_size<Kernels>), context);
  }
}

template <class Kernels>
void CpuOps<Kernels>::gemm_nt(const RawOperand& a, const RawOperand& b, const RawValues& y, const GemmOptions& options,
                              const Context& context) {
  run_gemm<GemmLayout::nt, A, B, Y>("gemm_nt", a, b, y, options, context);
}

template <class Kernels>
void CpuOps<Kernels>::gemm_nn(const RawOperand& a, const RawOperand& b, const RawValues& y, const GemmOptions& options,
                              const Context& context) {
  run_gemm<GemmLayout::nn, A, B, Y>("gemm_nn", a, b, y, options, context);
}

template <class Kernels>
void CpuOps<Kernels>::grouped_gemm_nt(const RawOperand& a, const RawExperts& experts, const RawMatrix& indices,
                                      const RawValues& y, const GroupedOptions& options, const Context& context) {
  const char* const call = "grouped_gemm_nt";
  const Routing routing{indices, raw_matrix_of(options.route_weights)};
  check_context(call, context);
  check_grouped(call, a, experts, routing, y.raw, options);
  const auto expert = [&](std::size_t i) { return experts.at(call, experts.range, i); };
  if constexpr (may_have_doubles<A, B, Y>) {
    // Without experts the output is zeros, which the reference writes whatever the types are.
    if (experts.count == 0 || holds_doubles(a) || holds_doubles(expert(0)) || y.type == ValueType::float64) {
      return visit_type<Y>(y, [&]<class T>(T /*type*/) {
        ref::grouped_gemm_in_double<B>(call, ref::Terms::signed_values, ref::exact_operand<A>(a), experts, routing,
                                       view_as<T>(y.raw), options);
      });
    }
  }
  if constexpr (may_lack_doubles<A, B, Y>) {
    const Isa isa = context.isa;
    const auto operand = [&](std::size_t i) { return operand_of<B>(expert(i), isa); };
    const Planner planner = experts.count != 0 ? planner_for<GemmLayout::nt, A, B>(expert(0)) : nullptr;
    GroupedGemmJob(operand_of<A>(a, isa), expert_list(experts.count, operand, planner), routing,
                   raw_matrix_of(options.bias), gemm_output<Y>(y, options.output, {}, isa), context)
        .run(options.scratch);
  }
}

}  // namespace mxq::detail
