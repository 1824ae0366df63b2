// The program as CMake builds it. It leaves the commands that run a model to the program of the Python package.
#include <re2/re2.h>

#include <cstdlib>
#include <stdexcept>

#include "command_line.hpp"
#include "system.hpp"

namespace mxq::program {
namespace {

constexpr const char* needs_package = "this needs mxq's Python package: pip install '.[transformers]'";

/// Python would otherwise import a folder named mxq from the current folder.
constexpr const char* launcher = R"(import sys
message = sys.argv.pop(1)
sys.path = [each for each in sys.path if each]
try:
    from mxq.__main__ import main
except ImportError:
    sys.exit(f"mxq: {message}")
sys.exit(main())
)";

class StandaloneHost final : public Host {
 public:
  Matcher compile(const std::string& pattern) override {
    const auto expression = std::make_shared<const RE2>(pattern, RE2::Quiet);
    if (!expression->ok()) throw std::invalid_argument(expression->error());
    return [expression](const std::string& name) { return RE2::PartialMatch(name, *expression); };
  }

  std::string locate(const std::string& model) override { return model; }

  std::optional<int> hand_over(const std::vector<std::string>& words) override {
    const char* const python = std::getenv("MXQ_PYTHON");
    std::vector<std::string> command = {python != nullptr ? python : "python3", "-c", launcher, needs_package};
    command.insert(command.end(), words.begin(), words.end());
    replace_process(command);
    throw std::runtime_error(needs_package);
  }

  std::unique_ptr<ModelRunner> runner(const Arguments& /*arguments*/, const io::Checkpoint& /*model*/) override {
    throw std::runtime_error(needs_package);
  }
};

}  // namespace
}  // namespace mxq::program

int main(int argc, char** argv) {
  mxq::program::StandaloneHost host;
  return mxq::program::run_program(mxq::program::start_program(argc, argv), host);
}
