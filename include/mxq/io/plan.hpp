// Quantizes a checkpoint with a solver of the caller's, such as one that runs the model. `mxq quantize --data` is built
// on this header.
//
// A QuantizePlan decides what quantize_checkpoint would decide, and lists the matrices. The caller quantizes them in
// any order, and the plan writes the results with everything else that the convention needs.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <vector>

#include "convert.hpp"
#include "convert/solution.hpp"

namespace mxq::io {
namespace detail {
class SolverPlan;
}

class QuantizePlan {
 public:
  /// Takes the arguments of quantize_checkpoint, and throws what that would throw for them. `model` must outlive the
  /// plan. The options may ask for static scales, and must have no calibration. No scale_rule may be set.
  MXQ_IO_API QuantizePlan(const Checkpoint& model, const std::filesystem::path& output, const Chooser& choose,
                          const QuantizeCheckpointOptions& options = {});
  MXQ_IO_API ~QuantizePlan();

  [[nodiscard]] MXQ_IO_API const std::vector<PlannedMatrix>& matrices() const noexcept;

  /// The global scale that matrix `index` must have in nvfp4, or its scale in fp8_tensor. Otherwise, or if the matrix
  /// is repacked, it is 1. This reads the weights of the matrix, and of the layers that share its scale.
  [[nodiscard]] MXQ_IO_API float scale_of(std::size_t index, const Context& context = {});

  /// Throws now if `write` would refuse the output's path, so that no work is lost.
  MXQ_IO_API void check_output() const;

  /// Writes the output. A matrix that `solution` lacks gets a scale search, and is listed as uncalibrated.
  MXQ_IO_API Conversion write(const Solution& solution, const Context& context = {}) const;

 private:
  const std::unique_ptr<detail::SolverPlan> plan_;
};

}  // namespace mxq::io

#ifdef MXQ_IO_DEFINITIONS
#include "convert/plan.inl"
#endif
