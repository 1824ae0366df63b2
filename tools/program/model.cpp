#include "model.hpp"

#include <iostream>

#include <mxq/io/calibration.hpp>

#include "system.hpp"

namespace mxq::program {

io::Checkpoint open_model(const Arguments& arguments) {
  return io::Checkpoint(path_from(arguments.model), {.convention = arguments.convention});
}

io::Calibration open_calibration(const Arguments& arguments) {
  return arguments.calibration ? io::open_calibration(path_from(*arguments.calibration)) : nullptr;
}

void print_json(const nlohmann::json& document) {
  std::cout << document.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) << '\n';
}

}  // namespace mxq::program
