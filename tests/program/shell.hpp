// Runs the program as a user does: from a shell, in a folder of its own.
#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "io/files.hpp"

namespace mxq::test {

struct Outcome {
  int code;
  std::string out;
  std::string err;
};

class Program : public testing::Test {
 protected:
  /// `script` finds the programs as $MXQ and $GENERATE.
  [[nodiscard]] Outcome shell(const std::string& script) const {
    const std::string line =
        io::detail::join({"MXQ='" MXQ_PROGRAM "' GENERATE='" MXQ_GENERATE "'; cd '", folder.path().native(), "' && { ",
                          script, "\n} >'", (logs_ / "out").native(), "' 2>'", (logs_ / "err").native(), "'"});
    const int status = std::system(line.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(logs_ / "out"), read_file(logs_ / "err")};
  }

  [[nodiscard]] Outcome mxq(const std::string& arguments) const { return shell("\"$MXQ\" " + arguments); }

  /// Returns the standard output.
  std::string succeed(const std::string& arguments) const {
    const Outcome outcome = mxq(arguments);
    EXPECT_EQ(outcome.code, 0) << arguments << ": " << outcome.err;
    return outcome.out;
  }

  void expect_failure(int code, const std::string& arguments, const std::string& cause) const {
    const Outcome outcome = mxq(arguments);
    EXPECT_EQ(outcome.code, code) << arguments;
    EXPECT_THAT(outcome.err, testing::HasSubstr(cause)) << arguments;
  }

  const TempFolder folder;

 private:
  const TempFolder logs_;
};

}  // namespace mxq::test
