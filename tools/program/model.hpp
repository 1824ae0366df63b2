// What the commands that read a checkpoint share.
#pragma once

#include <mxq/io/checkpoint.hpp>
#include <nlohmann/json.hpp>

#include "commands.hpp"

namespace mxq::program {

/// Returns the path of `model`, after downloading it if it is a name on the Hub.
std::filesystem::path locate(const std::string& model, const Arguments& arguments);

io::Checkpoint open_model(const Arguments& arguments);

/// Prints in ASCII, so that no tensor name can control a terminal.
void print_json(const nlohmann::json& document);

}  // namespace mxq::program
