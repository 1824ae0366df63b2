// Reads the values of one weight, however it is stored. A file that calls this compiles the kernels of all formats,
// unless it is linked with mxq::io_compiled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "../core/context.hpp"
#include "linkage.hpp"
#include "weights/weight.hpp"

namespace mxq::io {

/// Writes the values of a weight to `values`, in row-major order of its shape. This also works for weights without a
/// view(), such as Q8_0 and FP8 casts. Throws Error if the weight has a fault(). Throws std::invalid_argument if mxq
/// cannot decode the weight, or if `values` has another size.
MXQ_IO_API void read_values(const Weight& weight, std::span<float> values, const Context& context = {});

/// The sums by which a file of statistics recognizes a weight. docs/gptq.md defines them.
struct WeightSums {
  std::uint32_t checksum;
  std::uint64_t digest;
};

/// Reads the whole weight. Returns nothing if it is empty, or if mxq cannot decode it.
[[nodiscard]] MXQ_IO_API std::optional<WeightSums> sums_of(const Weight& weight);

/// The fingerprints by which a file of statistics recognizes the rows of a weight in a GGUF model. The rows run along
/// `axis`. The result is empty if sums_of returns nothing.
[[nodiscard]] MXQ_IO_API std::vector<std::uint64_t> fingerprints_of(const Weight& weight, Axis axis);

}  // namespace mxq::io

#ifdef MXQ_IO_DEFINITIONS
#include "convert/values.inl"
#endif
