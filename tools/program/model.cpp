#include "model.hpp"

#include <iostream>

#include <mxq/io/calibration.hpp>

namespace mxq::program {

io::Checkpoint open_model(const Arguments& arguments) {
  return io::Checkpoint(arguments.model, {.convention = arguments.convention});
}

io::Calibration open_calibration(const Arguments& arguments) {
  return arguments.calibration ? io::open_calibration(*arguments.calibration) : nullptr;
}

void print_json(const nlohmann::json& document) {
  std::cout << document.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) << '\n';
}

}  // namespace mxq::program
