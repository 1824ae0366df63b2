// The result of error_stats.
#pragma once

#include <cstdint>

#include "detail/base/config.hpp"
#include "detail/base/integer.hpp"

namespace mxq {

/// Sums over original values x and quantized values q. Add several up for a total.
struct ErrorStats {
  std::uint64_t count = 0;
  std::uint64_t non_finite = 0;  ///< Where x or q is NaN or infinite. These are in `count`, and in no other field.
  std::uint64_t clipped = 0;     ///< Where |x| is above the largest value that its block can hold.
  std::uint64_t flushed = 0;     ///< Where q is zero and x is not.
  double squares = 0;            ///< The sum of x^2.
  double squared_error = 0;      ///< The sum of (x - q)^2.
  double max_error = 0;          ///< The largest |x - q|.

  /// 0 when there is no error, also for an empty or all-zero matrix.
  [[nodiscard]] MXQ_HOST_MEMBER double relative_squared_error() const noexcept {
    return squared_error == 0 ? 0 : squared_error / squares;
  }
  /// Infinite when there is no error.
  [[nodiscard]] MXQ_HOST_MEMBER double snr_db() const noexcept { return -10 * detail::log10(relative_squared_error()); }
  [[nodiscard]] MXQ_HOST_MEMBER double clipped_share() const noexcept { return share(clipped); }
  [[nodiscard]] MXQ_HOST_MEMBER double flushed_share() const noexcept { return share(flushed); }

  MXQ_HOST_MEMBER ErrorStats& operator+=(const ErrorStats& other) noexcept {
    count += other.count;
    non_finite += other.non_finite;
    clipped += other.clipped;
    flushed += other.flushed;
    squares += other.squares;
    squared_error += other.squared_error;
    max_error = detail::larger(max_error, other.max_error);
    return *this;
  }

 private:
  [[nodiscard]] MXQ_HOST_MEMBER double share(std::uint64_t part) const noexcept {
    return count == 0 ? 0 : static_cast<double>(part) / static_cast<double>(count);
  }
};

}  // namespace mxq
