// The options and the results of <mxq/io/convert.hpp>.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "../error_stats.hpp"
#include "selection.hpp"
#include "write_options.hpp"

namespace mxq::io {

/// What a chosen weight is written as.
enum class Store {
  quantized,
  fake,  ///< The values that dequantizing the quantized output would give, in the tensors of an unquantized model.
};

/// Whether a quantized weight may get another format or axis, which rounds it a second time.
enum class Requantize { refuse, allow };

struct QuantizeCheckpointOptions {
  WriteOptions write = {};  ///< Its `source` is the model.
  Store store = Store::quantized;
  Requantize requantize = Requantize::refuse;
  ProgressCallback progress = {};
  /// The type of Store::fake's values. By default each weight's own, or F32 if it was quantized before.
  std::optional<DType> dtype = {};
};

struct DequantizeCheckpointOptions {
  WriteOptions write = {};  ///< Its `source` is the model.
  DType dtype = DType::f32;
  ProgressCallback progress = {};
};

struct MeasureCheckpointOptions {
  ProgressCallback progress = {};
};

/// What a conversion did, by the names of the weights.
struct Conversion {
  std::vector<std::string> converted = {};
  std::vector<std::string> repacked = {};  ///< They were in the chosen format already, and keep their values.
  Omissions left = {};
  std::vector<std::string> non_finite = {};  ///< They were written with NaN or infinite values.
  /// Scales of activations, and marks, that went with the settings which gave them their meaning.
  std::vector<std::string> dropped = {};
  std::vector<std::string> files_left = {};  ///< What the model's folder holds and the output's does not.
  /// Where a loader is known to fail on this output, and the way around it.
  std::vector<std::string> warnings = {};
};

/// What quantizing costs some weights. Add several up for a total.
struct Measurement {
  ErrorStats values = {};
  /// Of eight rows of uniform random activations times each matrix. Only its squares and counts are filled in.
  ErrorStats product = {};
  std::size_t bytes = 0;  ///< Elements, scales and padding.
  double seconds = 0;     ///< Of quantizing, without reading the file.

  MXQ_HOST_MEMBER Measurement& operator+=(const Measurement& other) noexcept {
    values += other.values;
    product += other.product;
    bytes += other.bytes;
    seconds += other.seconds;
    return *this;
  }
};

struct MeasuredWeight {
  Weight weight;
  /// One for each chooser. That of one which left the weight counts no values.
  std::vector<Measurement> results;
  Axis axis = Axis::last;  ///< That of the first chooser which took it.
};

struct Report {
  std::vector<MeasuredWeight> weights = {};
  std::vector<Measurement> totals = {};  ///< One for each chooser.
  Omissions left = {};                   ///< The weights that no chooser took.
};

}  // namespace mxq::io
