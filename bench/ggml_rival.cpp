#include "rivals.hpp"

#ifdef MXQ_HAVE_GGML
#include <ggml-cpu.h>
#include <ggml.h>

#include <cstdint>
#include <memory>

namespace mxq::bench {
namespace {

using Blocks = std::shared_ptr<std::vector<std::uint8_t>>;

void quantize_blocks(const std::vector<float>& values, const Blocks& blocks) {
  const auto count = static_cast<std::int64_t>(values.size());
  blocks->resize(ggml_row_size(GGML_TYPE_MXFP4, count));
  ggml_get_type_traits_cpu(GGML_TYPE_MXFP4)->from_float(values.data(), blocks->data(), count);
}

Blocks quantized(const std::vector<float>& values) {
  ggml_cpu_init();
  Blocks blocks = std::make_shared<std::vector<std::uint8_t>>();
  quantize_blocks(values, blocks);
  return blocks;
}

}  // namespace

void add_ggml_quantize(std::vector<Rival>& rivals, const std::vector<float>& values) {
  rivals.push_back({"ggml", [&values, blocks = quantized(values)] { quantize_blocks(values, blocks); }});
}

void add_ggml_dequantize(std::vector<Rival>& rivals, const std::vector<float>& values) {
  rivals.push_back({"ggml", [decoded = values, blocks = quantized(values)]() mutable {
                      ggml_get_type_traits(GGML_TYPE_MXFP4)
                          ->to_float(blocks->data(), decoded.data(), static_cast<std::int64_t>(decoded.size()));
                    }});
}

}  // namespace mxq::bench
#else
namespace mxq::bench {

void add_ggml_quantize(std::vector<Rival>& /*rivals*/, const std::vector<float>& /*values*/) {}
void add_ggml_dequantize(std::vector<Rival>& /*rivals*/, const std::vector<float>& /*values*/) {}

}  // namespace mxq::bench
#endif
