// The definitions for <mxq/io/convert.hpp>.
#include "best_convention.hpp"
#include "comparison.hpp"
#include "converter.hpp"
#include "dequantize_plan.hpp"
#include "imatrix.hpp"
#include "measure.hpp"
#include "quantize_plan.hpp"
#include "statistics.hpp"

namespace mxq::io {

MXQ_IO_API Calibration detail::read_calibration(const std::filesystem::path& path, MakeGptqQuantizer make) {
  return std::make_shared<const CalibrationFile>(is_gguf(path) ? read_imatrix(path)
                                                               : StatisticsReader(path, make).read());
}

MXQ_IO_API Conversion quantize_checkpoint(const Checkpoint& model, const std::filesystem::path& output,
                                          const Chooser& choose, const QuantizeCheckpointOptions& options,
                                          const Context& context) {
  return detail::run_conversion(model, output, detail::plan_quantizing(model, output, choose, options), options.write,
                                options.progress, context);
}

MXQ_IO_API ConventionChoice best_convention(const Checkpoint& model, const std::filesystem::path& output,
                                            const Chooser& choose, const QuantizeCheckpointOptions& options) {
  return detail::choose_convention(model, output, choose, options);
}

MXQ_IO_API Conversion dequantize_checkpoint(const Checkpoint& model, const std::filesystem::path& output,
                                            const DequantizeCheckpointOptions& options, const Context& context) {
  return detail::run_conversion(model, output, detail::plan_dequantizing(model, output, options), options.write,
                                options.progress, context);
}

MXQ_IO_API Report measure_checkpoint(const Checkpoint& model, const std::vector<Chooser>& choosers,
                                     const MeasureCheckpointOptions& options, const Context& context) {
  return detail::measure_weights(model, choosers, options, context);
}

MXQ_IO_API Comparison compare_checkpoints(const Checkpoint& original, const Checkpoint& other,
                                          const CompareCheckpointsOptions& options, const Context& context) {
  return detail::compare_models(original, other, options.progress, context);
}

}  // namespace mxq::io
