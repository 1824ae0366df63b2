// What differs between the two builds of the program. CMake builds it alone (main.cpp), with RE2 and without Python.
// pip builds it into the Python package (python/src/program.cpp), where it can also download and run models.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <mxq/io/plan.hpp>

namespace mxq::program {

struct Arguments;

/// Runs a model on the text of --data.
class ModelRunner {
 public:
  ModelRunner() = default;
  ModelRunner(const ModelRunner&) = delete;
  ModelRunner& operator=(const ModelRunner&) = delete;
  virtual ~ModelRunner() = default;

  /// Under torchrun, only the first process writes the output.
  [[nodiscard]] virtual bool writes() = 0;
  /// For --bits: returns the format of each weight that is to be wider than `plan` says.
  virtual std::map<std::string, std::string> widen(const io::QuantizePlan& plan) = 0;
  virtual io::Solution solve(io::QuantizePlan& plan) = 0;
};

class Host {
 public:
  /// Says whether a name contains a match.
  using Matcher = std::function<bool(const std::string& name)>;

  Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  /// Throws std::invalid_argument, with RE2's message, unless `pattern` is in RE2's syntax.
  virtual Matcher compile(const std::string& pattern) = 0;
  /// Returns the path of a model, which may be given by its name on the Hugging Face Hub.
  virtual std::string locate(const std::string& model) = 0;
  /// Called with the command line of a command that runs a model, before anything is done. Returns its exit code, or
  /// nothing if the program is to go on and call `runner`.
  virtual std::optional<int> hand_over(const std::vector<std::string>& words) = 0;
  virtual std::unique_ptr<ModelRunner> runner(const Arguments& arguments, const io::Checkpoint& model) = 0;
};

}  // namespace mxq::program
