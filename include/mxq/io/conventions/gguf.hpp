// GGUF, where a tensor's type says how it is quantized.
#pragma once

#include <string>
#include <string_view>

#include "../containers/gguf_cursor.hpp"
#include "../containers/model_files.hpp"
#include "../gguf.hpp"
#include "../weights/other_codes.hpp"

namespace mxq::io::detail {

inline constexpr std::string_view gguf_ending = ".gguf";

/// A tensor P.scale usually is a part of the quantized P.weight. This key lists those that the model had before mxq
/// quantized it, such as the scales of Gemma 4's experts.
inline constexpr std::string_view model_scales_key = "mxq.model_scales";

/// Returns "P.scale" for "P.weight".
inline std::string scale_name_of(std::string_view weight) { return join({path_of(weight), "scale"}); }

inline bool is_gguf(const fs::path& file) {
  return has_ending(file, gguf_ending) || as_text(MappedFile(file).bytes()).starts_with(gguf_magic);
}

inline StoredWeight gguf_weight(const GgufTensor& tensor) {
  if (tensor.data.dtype() != DType::u8) return plain_weight(tensor.data);
  StoredWeight weight{tensor.name(), tensor.shape,     std::string(tensor.type),
                      {tensor.data}, Convention::gguf, mxq::find_format(tensor.type)};
  if (tensor.type == q8_0_name) weight.decode_row = decode_q8_0_row;
  return weight;
}

}  // namespace mxq::io::detail
