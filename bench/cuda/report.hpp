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
void experts();
void fp8_blocks();

/// The microseconds that rivals.py measured under this name, or NaN.
double outside_time(const std::string& name);

/// `ratio` is the speed over the rival's. A target of 0 is none.
void report(const std::string& job, double microseconds, double ratio, const std::string& rival, double target = 0);

/// Prints only the time if that rival was not measured.
void report_against_outside(const std::string& job, double microseconds, const std::string& rival, double target);

}  // namespace bench
