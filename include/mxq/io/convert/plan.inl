// The definitions for <mxq/io/plan.hpp>.
#include "solver_plan.hpp"

namespace mxq::io {

MXQ_IO_API QuantizePlan::QuantizePlan(const Checkpoint& model, const std::filesystem::path& output,
                                      const Chooser& choose, const QuantizeCheckpointOptions& options)
    : plan_(std::make_unique<detail::SolverPlan>(model, output, choose, options)) {}

MXQ_IO_API QuantizePlan::~QuantizePlan() = default;

MXQ_IO_API const std::vector<PlannedMatrix>& QuantizePlan::matrices() const noexcept { return plan_->matrices(); }

MXQ_IO_API float QuantizePlan::scale_of(std::size_t index, const Context& context) {
  return plan_->scale_of(index, context);
}

MXQ_IO_API void QuantizePlan::check_output() const { plan_->check_output(); }

MXQ_IO_API Conversion QuantizePlan::write(const Solution& solution, const Context& context) const {
  return plan_->write(solution, context);
}

}  // namespace mxq::io
