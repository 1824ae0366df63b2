// GGUF, where a tensor's type says how it is quantized.
#pragma once

#include "../../gguf.hpp"
#include "../weights/stored_weight.hpp"

namespace mxq::io::detail::inline MXQ_ABI {

inline StoredWeight gguf_weight(const GgufTensor& tensor) {
  if (tensor.data.dtype() != DType::u8) return plain_weight(tensor.data);
  return {tensor.name(), tensor.shape, tensor.type, {tensor.data}, Convention::gguf, mxq::find_format(tensor.type)};
}

}  // namespace mxq::io::detail::inline MXQ_ABI
