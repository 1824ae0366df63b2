// A few lines in place of GoogleTest, so that these tests build on a GPU machine that has only CUDA and no network.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace test {

enum class Needs {
  nothing,
  gpu,
  large_gpu,  ///< Many gigabytes or seconds: too much under compute-sanitizer.
};

bool add(const char* name, Needs needs, void (*body)()) noexcept;

/// Thrown by a test that cannot run on this machine.
struct Skip {
  std::string reason;
};

/// Names the case at hand, should it fail.
std::string& current_case();

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream stream;
  (stream << ... << pieces);
  return stream.str();
}

/// The message of the `Error` that `action` throws, or "" if it does not.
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

#define TEST(name, needs)                                                                       \
  static void name();                                                                           \
  [[maybe_unused]] static const bool name##_added = test::add(#name, test::Needs::needs, name); \
  static void name()

/// Ends the test unless the condition holds; the other arguments are printed.
#define CHECK(condition, ...)                                                                                        \
  do {                                                                                                               \
    if (!(condition)) throw std::runtime_error(test::text(__FILE__ ":", __LINE__, ": " #condition " " __VA_ARGS__)); \
  } while (false)

#define CHECK_REFUSED(expected, ...)                                  \
  do {                                                                \
    const std::string message = test::error_of([&] { __VA_ARGS__; }); \
    CHECK(message.find(expected) != std::string::npos, "", message);  \
  } while (false)
