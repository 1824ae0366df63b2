// The program's commands, and their arguments as the command line gives them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <mxq/io/checkpoint.hpp>
#include <mxq/mxq.hpp>

#include "host.hpp"

namespace mxq::program {

/// The command line is wrong, which gives exit code 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Lowers the case of a name, since the command line accepts names in any letter case.
std::string lower_case(std::string text);

/// --data and the options that go with it. Zero or "" stands for the default.
struct DataOptions {
  std::optional<std::string> file;
  std::uint64_t windows = 0;
  std::uint64_t length = 0;
  bool is_chat = false;
  double bits = 0;
  std::string device;
  std::string dtype;
  std::uint64_t memory = 0;
  bool trusts_code = false;
  std::string original;  ///< The transformers model that a GGUF file was converted from.
};

struct Arguments {
  explicit Arguments(Host& own_host) : host(own_host) {}

  [[nodiscard]] bool is_calibrated() const noexcept { return calibration || data.file; }
  [[nodiscard]] bool writes_gguf() const { return lower_case(output).ends_with(".gguf"); }

  Host& host;
  std::string model;
  std::optional<io::Convention> convention;
  std::size_t threads = 0;  ///< 0 for all cores.
  Context context;
  bool json = false;
  bool all = false;
  std::string other_model;
  std::optional<io::Convention> other_convention;

  std::vector<std::string> formats;
  std::optional<ScaleRule> scale_rule;
  bool searches = false;
  std::optional<std::string> calibration;
  DataOptions data;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::optional<io::Axis> axis;
  std::vector<std::string> formats_by_pattern;  ///< Each is REGEX=FORMAT.

  std::string output;
  bool force = false;
  std::uint64_t max_shard_bytes = 0;     ///< 0 for the library's default.
  std::optional<io::Convention> layout;  ///< By default io::best_convention decides.
  std::string loader;                    ///< "transformers", "vllm", or "" for both.
  bool fake = false;
  bool requantize = false;
  io::Activations activations = io::Activations::unquantized;
  io::KvCache kv_cache = io::KvCache::unquantized;
  std::optional<io::DType> dtype;

  Rounding rounding = Rounding::nearest_even;
  bool flushes = false;
  std::size_t shared_rows = 1;
  Nvfp4Recipe recipe = Nvfp4Recipe::standard;
  std::uint64_t seed = 0;
  std::size_t random_blocks = 32;
};

void run_inspect(const Arguments& arguments);
void run_report(const Arguments& arguments);
void run_compare(const Arguments& arguments);
void run_quantize(const Arguments& arguments);
void run_dequantize(const Arguments& arguments);
void run_vectors(const Arguments& arguments);

}  // namespace mxq::program
