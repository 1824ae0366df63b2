// Calls a conversion's callbacks, and checks their results.
#pragma once

#include <cstddef>
#include <new>
#include <string>

#include "selection.hpp"

namespace mxq::io::detail {

/// Returns the chooser's answer for `weight`. If the weight cannot be quantized, a reason replaces the format. Throws
/// std::invalid_argument if the choice is invalid.
inline Choice checked_choice(Choice choice, const Weight& weight, bool is_calibrated) {
  if (choice.format.empty()) return {.reason = choice.reason.empty() ? "not chosen" : choice.reason};
  const FormatInfo& format = mxq::format_named(choice.format);
  if (choice.scale_rule != ScaleRule::floor && !format.takes_scale_rule) {
    misuse({"weight ", quote(weight.name()), ": scale_rule is set, but ", format.name, " cannot use it"});
  }
  if (choice.scale_search != ScaleSearch::none && !format.takes_scale_search()) {
    misuse({"weight ", quote(weight.name()), ": scale_search is set, but ", format.name, " cannot use it"});
  }
  if (is_calibrated && format.takes_scale_search()) choice.scale_search = ScaleSearch::squared_error;
  if (choice.scale_rule != ScaleRule::floor && choice.scale_search != ScaleSearch::none) {
    misuse({"weight ", quote(weight.name()), ": scale_rule is set, but a search or a calibration chooses the scales"});
  }
  if (choice.axis && choice.axis != Axis::last && choice.axis != Axis::second_last) {
    misuse({"weight ", quote(weight.name()), ": axis is ", static_cast<int>(*choice.axis), ", expected -1 or -2"});
  }
  const std::string fault = quantize_fault(weight);
  return fault.empty() ? choice : Choice{.reason = fault};
}

inline void require_chooser(const Chooser& choose) {
  if (!choose) misuse({"the chooser is empty, expected a function"});
}

inline Choice ask_chooser(const Chooser& choose, const Weight& weight, bool is_calibrated) {
  require_chooser(choose);
  return checked_choice(choose(weight), weight, is_calibrated);
}

[[noreturn]] inline void fail_for_lack_of_weights(const std::string& model, const Omissions& omissions) {
  std::string reasons;
  for (const auto& [reason, names] : omissions) reasons += join({"; ", reason, " (", names.size(), ")"});
  fail(model, {"no tensor is selected", reasons});
}

/// Returns `work()`, and turns std::bad_alloc into an Error that names the weight. That can happen because a chunk is
/// at least one row, however long the row is.
template <class Work>
auto naming_weight_if_out_of_memory(const Weight& weight, [[maybe_unused]] const std::string& model, const Work& work) {
#if MXQ_EXCEPTIONS
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail(model, {"there is not enough memory for the rows of weight ", quote(weight.name()), " ", weight.shape()});
  }
#else
  static_cast<void>(weight);
  return work();
#endif
}

/// Counts the values that are done, and reports them to a callback, which may be empty.
class Progress {
 public:
  Progress(const ProgressCallback& callback, std::size_t total) : callback_(callback), total_(total) {}

  void advance(std::size_t values) {
    done_ += values;
    if (callback_) callback_(done_, total_);
  }

 private:
  const ProgressCallback& callback_;
  std::size_t total_;
  std::size_t done_ = 0;
};

}  // namespace mxq::io::detail
