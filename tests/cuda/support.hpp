// What all CUDA tests share: the fixture that needs a GPU, and checks of error messages.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <sstream>
#include <stdexcept>
#include <string>

/// Expects std::invalid_argument with `text` in its message.
#define EXPECT_REFUSED(statement, text) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, std::string(text), test::error_of([&] { statement; }))

namespace test {

/// Skips its tests on a machine without a supported GPU. Tests that need no GPU are in the suite CudaHost.
class Cuda : public testing::Test {
 protected:
  void SetUp() override;
};

/// For tests that take many gigabytes or seconds, which is too much under compute-sanitizer.
class CudaLarge : public Cuda {};

/// While this is not 0, cublasLtGetVersion() returns it.
inline std::size_t pretended_blas_version = 0;

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream stream;
  (stream << ... << pieces);
  return stream.str();
}

/// Returns the message of the `Error` that `action` throws, or "" if it throws nothing.
template <class Error = std::invalid_argument, class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace test
