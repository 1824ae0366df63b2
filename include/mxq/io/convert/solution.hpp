// What a QuantizePlan and its solver tell each other.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "../../dynamic.hpp"
#include "../weights/convention.hpp"

namespace mxq::io {

/// The rows [first_row, first_row + rows) of one matrix of a weight, which the output stores as one quantized matrix.
/// With Axis::second_last, they are rows of the transpose.
struct PlannedMatrix {
  std::string weight;
  std::size_t matrix, first_row, rows, cols;
  Axis axis;
  std::string format;
  /// Whether the weight is already in that format, and keeps its codes.
  bool is_repacked;
  /// Loaders need one format for all matrices of a group, such as q, k and v, or a layer's experts.
  std::string group;
};

/// The largest magnitudes of the keys and the values that an attention module caches.
struct CacheRange {
  float keys, values;
};

struct Solution {
  /// Returns the result for an index of QuantizePlan::matrices(), or nothing. The view must stay valid until the next
  /// call.
  std::function<std::optional<ConstDynamicView>(std::size_t index)> matrix = {};
  /// For Activations::static_scales: the largest magnitude of each matrix's input, by index. An expert that no token
  /// reached may be missing.
  std::map<std::size_t, float> input_amax = {};
  /// For KvCache::fp8, by the name of the attention module in the checkpoint.
  std::map<std::string, CacheRange> cache_amax = {};
};

}  // namespace mxq::io
