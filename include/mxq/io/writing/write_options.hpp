// The options of CheckpointWriter and write_safetensors.
#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "../checkpoint.hpp"
#include "../containers/tensor.hpp"
#include "../weights/convention.hpp"
#include "../weights/weight_spec.hpp"
#include "existing.hpp"

namespace mxq::io {

/// Whether the output is one file or a folder.
enum class OutputKind {
  by_name,  ///< One file if the path ends in .safetensors, and otherwise a folder.
  file,     ///< One file, whatever its name.
};

struct WriteOptions {
  /// How quantized weights are stored: Convention::mxq, compressed_tensors or gpt_oss. A conversion to a path that ends
  /// in .gguf writes Convention::gguf, also under the default.
  Convention convention = Convention::mxq;
  Existing existing = Existing::refuse;
  Metadata metadata = {};
  /// A folder's shards hold at most this much data, unless one weight is larger.
  std::size_t max_shard_bytes = 5'000'000'000;
  /// The checkpoint that the output is made from. It is never overwritten, and its metadata, config and tokenizer are
  /// carried over.
  const Checkpoint* source = nullptr;
  /// Only compressed-tensors can declare quantized activations. Those of NVFP4 cannot be dynamic.
  Activations activations = Activations::unquantized;
  OutputKind kind = OutputKind::by_name;
  /// Further files that the output is made from. Like the files of `source`, they are never overwritten, and a user who
  /// cannot read all of them gets no access to the output.
  std::vector<std::filesystem::path> other_inputs = {};
  /// Only compressed-tensors can declare an FP8 cache.
  KvCache kv_cache = KvCache::unquantized;
};

}  // namespace mxq::io
