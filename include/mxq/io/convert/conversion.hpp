// The options and the results of <mxq/io/convert.hpp>.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "../../core/error_stats.hpp"
#include "../writing/write_options.hpp"
#include "selection.hpp"

namespace mxq::io {
namespace detail {
struct CalibrationFile;
}

/// The result of open_calibration in <mxq/io/calibration.hpp>, or null for no calibration. The statistics of another
/// model are refused.
using Calibration = std::shared_ptr<const detail::CalibrationFile>;

/// What a chosen weight is written as.
enum class Store {
  quantized,
  fake,  ///< The dequantized values, in the tensors of an unquantized model (fake quantization).
};

/// Whether a quantized weight may get another format or axis, which rounds it a second time.
enum class Requantize { refuse, allow };

/// The loader that the output is for. An output that transformers or vLLM is known to load wrongly is refused, unless
/// the other of the two is named here.
enum class Loader { any, transformers, vllm };

struct QuantizeCheckpointOptions {
  WriteOptions write = {};  ///< Its `source` is set to the model.
  Store store = Store::quantized;
  Requantize requantize = Requantize::refuse;
  ProgressCallback progress = {};
  /// The type of Store::fake's values. The default is each weight's own type, or F32 if the weight was quantized.
  std::optional<DType> dtype = {};
  /// With full Hessians, weights are quantized by GPTQ (quantize_calibrated). With diagonals, they get a weighted scale
  /// search. No scale_rule may be set.
  Calibration calibration = {};
  Loader loader = Loader::any;
};

/// The result of best_convention.
struct ConventionChoice {
  Convention convention;
  /// Why no convention of transformers and vLLM is suitable, or "" if one is.
  std::string reason = {};
};

struct DequantizeCheckpointOptions {
  WriteOptions write = {};  ///< Its `source` is set to the model.
  DType dtype = DType::f32;
  ProgressCallback progress = {};
};

struct MeasureCheckpointOptions {
  ProgressCallback progress = {};
  /// As in QuantizeCheckpointOptions.
  Calibration calibration = {};
};

struct CompareCheckpointsOptions {
  ProgressCallback progress = {};
};

/// What a conversion did. The lists hold the names of weights, or of files.
struct Conversion {
  std::vector<std::string> converted = {};
  std::vector<std::string> repacked = {};  ///< Already in the chosen format; their values are kept.
  Omissions left = {};
  std::vector<std::string> non_finite = {};  ///< Hold NaN or infinite values, as they did in the input.
  /// Scales of activations, and markers, which mean nothing without the source's quantization settings.
  std::vector<std::string> dropped = {};
  std::vector<std::string> files_left = {};  ///< In the model's folder, but not in the output.
  /// Each says that a loader is known to raise an error on this output, and how to avoid that.
  std::vector<std::string> warnings = {};
  /// Matrices without statistics. They got a scale search if their format has one. A matrix of a stack is called
  /// NAME.INDEX.
  std::vector<std::string> uncalibrated = {};
  std::vector<std::string> files_copied = {};       ///< Copied unchanged from the model's folder.
  std::map<std::string, std::string> formats = {};  ///< Of the weights that were quantized or repacked, by name.
  /// The converted weights that got another format than the chosen one, because GGUF or llama.cpp needs that.
  Omissions substituted = {};
};

/// The error, size and time of quantizing some weights. Add measurements up to get a total.
struct Measurement {
  ErrorStats values = {};
  std::size_t bytes = 0;  ///< Elements, scales and padding.
  double seconds = 0;     ///< The time of quantizing, without reading the file.
  /// The error of the layer's output on the calibration's activations. Its count is in rows, and is 0 without
  /// statistics.
  ErrorStats output = {};

  Measurement& operator+=(const Measurement& other) noexcept {
    values += other.values;
    bytes += other.bytes;
    seconds += other.seconds;
    output += other.output;
    return *this;
  }
};

struct MeasuredWeight {
  Weight weight;
  /// One result for each chooser. If a chooser left the weight, its result counts no values.
  std::vector<Measurement> results;
  Axis axis = Axis::last;  ///< The axis of the first chooser that took the weight.
};

struct Report {
  std::vector<MeasuredWeight> weights = {};
  /// For the total of `output`, each layer's output is first scaled to a mean square of 1.
  std::vector<Measurement> totals = {};        ///< One for each chooser.
  Omissions left = {};                         ///< The weights that no chooser took.
  std::vector<std::string> uncalibrated = {};  ///< The matrices without statistics, named as in Conversion.
};

/// A weight that both checkpoints have. If only one of them stacks its experts, this is one expert's layer.
struct ComparedWeight {
  std::string name;
  Shape shape;
  Weight original, other;
  ErrorStats errors;  ///< Its count of clipped values is always 0.
};

struct Comparison {
  std::vector<ComparedWeight> weights = {};
  ErrorStats total = {};
  Omissions left = {};
};

}  // namespace mxq::io
