// The sections of the benchmark, and how they print their figures.
#pragma once

#include <string>

namespace bench {

void fp8_rows();
void conversions();
void recipes();
void swizzles();
void one_row();
void layers();
void activations();
void shapes();
void experts();
void fp8_blocks();

/// The microseconds that baselines.py measured under this name, or NaN.
double baseline_time(const std::string& name);

/// `ratio` is the speedup over the baseline. A target of 0 means that there is no target.
void report(const std::string& job, double microseconds, double ratio, const std::string& baseline, double target = 0);

/// Reports against a time from baselines.py, or prints only our time if that baseline was not measured.
void report_against_baseline(const std::string& job, double microseconds, const std::string& baseline, double target);

}  // namespace bench
