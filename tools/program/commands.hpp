// The program's commands, and their arguments as the command line gives them.
#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <mxq/context.hpp>
#include <mxq/io/convention.hpp>
#include <mxq/io/tensor.hpp>
#include <mxq/scale.hpp>

namespace mxq::program {

/// The command line contradicts itself: exit code 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Arguments {
  std::string model;
  std::optional<io::Convention> convention;
  Context context;
  bool json = false;

  std::vector<std::string> formats;
  ScaleRule scale_rule = ScaleRule::floor;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::optional<io::Axis> axis;
  std::vector<std::string> formats_by_pattern;  ///< Each is REGEX=FORMAT.

  std::string output;
  bool force = false;
  std::size_t max_shard_bytes = 0;  ///< 0 for the library's default.
  io::Convention layout = io::Convention::mxq;
  bool fake = false;
  bool requantize = false;
  io::Activations activations = io::Activations::unquantized;
  std::optional<io::DType> dtype;
};

/// Names on the command line may have any letter case.
std::string lower_case(std::string text);

/// In the order of ScaleRule.
inline constexpr const char* scale_rule_names[] = {"floor", "ceil", "even", "rceil"};

void run_inspect(const Arguments& arguments);
void run_report(const Arguments& arguments);
void run_quantize(const Arguments& arguments);
void run_dequantize(const Arguments& arguments);

}  // namespace mxq::program
