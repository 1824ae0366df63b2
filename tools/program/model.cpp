#include "model.hpp"

#include <iostream>

#include "system.hpp"

namespace mxq::program {

std::filesystem::path locate(const std::string& model, const Arguments& arguments) {
  return path_from(arguments.host.locate(model));
}

io::Checkpoint open_model(const Arguments& arguments) {
  return io::Checkpoint(locate(arguments.model, arguments), {.convention = arguments.convention});
}

void print_json(const nlohmann::json& document) {
  std::cout << document.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) << '\n';
}

}  // namespace mxq::program
