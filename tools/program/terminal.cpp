#include "terminal.hpp"

#include <cmath>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <string_view>
#include <utility>

#include "system.hpp"

namespace mxq::program {
namespace {

volatile std::sig_atomic_t pending_signal = 0;

void note_signal(int signal) { pending_signal = signal; }

/// "h.11.ln_1.weight" becomes "h.*.ln_1.weight".
std::string without_numbers(const std::string& name) {
  std::string pattern;
  for (std::size_t start = 0; start <= name.size();) {
    const std::string part = name.substr(start, name.find('.', start) - start);
    const bool is_number = !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
    pattern.append(start == 0 ? "" : ".").append(is_number ? "*" : part);
    start += part.size() + 1;
  }
  return pattern;
}

}  // namespace

std::string number(const char* pattern, double value) {
  char text[64];
  std::snprintf(text, sizeof(text), pattern, value);
  return std::isnan(value) ? "-" : text;
}

std::string byte_count(std::size_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  auto amount = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGT";
  for (; amount >= 1024 && unit[1] != '\0'; ++unit) amount /= 1024;
  return number("%.1f ", amount) + *unit + "iB";
}

std::string shape_text(const std::vector<std::size_t>& shape) {
  std::string text = "[";
  for (const std::size_t extent : shape) text.append(text.size() > 1 ? ", " : "").append(std::to_string(extent));
  return text + ']';
}

std::string counted(std::size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

double bits_per_weight(std::size_t bytes, std::size_t values) {
  return values == 0 ? std::nan("") : 8 * static_cast<double>(bytes) / static_cast<double>(values);
}

void print_omissions(const char* title, const io::Omissions& omissions) {
  if (omissions.empty()) return;
  constexpr std::size_t most_listed = 4;
  const auto print_line = [](const std::string& line) { std::cout << io::printable(line) << '\n'; };
  std::cout << title << '\n';
  for (const auto& [reason, names] : omissions) {
    std::map<std::string, std::vector<std::string>> by_pattern;
    for (const std::string& name : names) by_pattern[without_numbers(name)].push_back(name);
    print_line("  " + reason + " (" + std::to_string(names.size()) + ")");
    for (auto& [pattern, alike] : by_pattern) {
      if (alike.size() > most_listed) alike = {pattern + " (" + std::to_string(alike.size()) + ")"};
      for (const std::string& name : alike) print_line("    " + name);
    }
  }
}

void print_uncalibrated(const std::vector<std::string>& names) {
  if (!names.empty())
    print_omissions("Not calibrated:", {{"no statistics; scales are searched where the format allows", names}});
}

std::string with_flags(std::string message) {
  constexpr std::pair<std::string_view, std::string_view> flags[] = {
      {"Existing::replace", "--force"},
      {"Requantize::allow", "--requantize"},
      {"Store::fake", "--fake"},
      {"Convention::mxq", "--layout mxq"},
      {"Convention::gpt_oss", "--layout gpt-oss"},
      {"Activations::dynamic", "--activations dynamic"},
      {"Activations::static_scales", "--activations static"},
      {"Loader::", "--loader "},
      {"a wider dtype", "a wider --dtype"},
      {"in the chooser", "with --exclude"},
      {"Checkpoint::faults()", "`mxq inspect`"}};
  for (const auto& [option, flag] : flags) {
    for (std::size_t at = 0; (at = message.find(option, at)) != std::string::npos; at += flag.size())
      message.replace(at, option.size(), flag);
  }
  return io::printable(message);
}

void warn(const std::string& message) { std::cerr << "mxq: warning: " << with_flags(message) << '\n'; }

void defer_signals() {
  const auto defer = [](int signal) {
    // A signal that is ignored, as under nohup, stays ignored.
    if (std::signal(signal, note_signal) == SIG_IGN) std::signal(signal, SIG_IGN);
  };
  defer(SIGINT);
  defer(SIGTERM);
#ifndef _WIN32
  defer(SIGHUP);
  std::signal(SIGXFSZ, SIG_IGN);
#endif
}

ProgressBar::ProgressBar(const char* action) : action_(action), is_shown_(is_stderr_a_terminal()) {}

ProgressBar::~ProgressBar() {
  if (is_shown_) std::fprintf(stderr, "\r%*s\r", width_, "");
}

void ProgressBar::show(std::size_t done, std::size_t total) {
  if (pending_signal != 0) throw Interrupted{pending_signal};
  const auto now = std::chrono::steady_clock::now();
  if (!is_shown_ || (now < next_draw_ && (done != total || done == drawn_))) return;
  drawn_ = done;
  next_draw_ = now + std::chrono::milliseconds(100);
  constexpr int cells = 40;
  const double share = done >= total ? 1 : static_cast<double>(done) / static_cast<double>(total);
  const std::string bar(static_cast<std::size_t>(share * cells), '#');
  width_ = std::fprintf(stderr, "\r%s [%-*s] %3.0f%%", action_, cells, bar.c_str(), 100 * share) - 1;
}

}  // namespace mxq::program
