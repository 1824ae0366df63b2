#include "support/support.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <thread>

namespace mxq::test {

std::vector<Context> all_contexts() {
  std::vector<Context> contexts;
  for (const Isa isa : all_isas) {
    if (is_supported(isa)) contexts.push_back({.isa = isa});
  }
  return contexts;
}

Context threaded(std::size_t threads, Isa isa) {
  return {.isa = isa, .threads = threads, .parallel_for = [](std::size_t count, Task task) {
            std::vector<std::thread> workers;
            for (std::size_t index = count; index > 0; --index) workers.emplace_back(task, index - 1);
            for (std::thread& worker : workers) worker.join();
          }};
}

GuardedBytes::GuardedBytes(std::size_t size, Guard guard) {
  if (size == 0) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (size + page - 1) / page * page;
  void* const start = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  mapping_ = {start, [length = usable + 2 * page](void* address) { munmap(address, length); }};
  std::uint8_t* const first = static_cast<std::uint8_t*>(start) + page;
  if (mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  bytes_ = {guard == Guard::after ? first + usable - size : first, size};
  std::memset(bytes_.data(), 0xA5, size);
}

testing::AssertionResult same_bytes(std::span<const std::uint8_t> found, std::span<const std::uint8_t> expected) {
  if (found.size() != expected.size()) {
    return testing::AssertionFailure() << found.size() << " bytes, expected " << expected.size();
  }
  if (found.empty() || std::memcmp(found.data(), expected.data(), found.size()) == 0)
    return testing::AssertionSuccess();
  const auto [a, b] = std::mismatch(found.begin(), found.end(), expected.begin());
  return testing::AssertionFailure() << "byte " << a - found.begin() << " of " << found.size() << " is " << int{*a}
                                     << ", expected " << int{*b};
}

Order random_order(Random& random) {
  return random() % 2 == 0 ? Order::dense : static_cast<Order>(1 + random() % (order_count - 1));
}

TestQuantized::TestQuantized(const FormatInfo& format, std::size_t rows, std::size_t cols, Order elements, Order scales)
    : elements_(rows, format.row_bytes(cols), elements),
      byte_scales_(format.scale_bytes == 1 ? format.scale_rows(rows) : 0, format.scale_cols(cols), scales),
      wide_scales_(format.scale_bytes == 2 ? format.scale_rows(rows) : 0, format.scale_cols(cols), scales),
      float_scales_(format.has_float_scales() ? format.scale_rows(rows) : 0, format.scale_cols(cols), scales),
      global_scale_(format.global_scale_count(rows), 1, format.has_row_scales() ? scales : Order::dense) {
  const auto view_with = [&](const auto& stored) -> DynamicView {
    if (!format.has_global_scale) return {format, elements_.view(), stored.view(), cols};
    return {format, elements_.view(), stored.view(), cols, global_scale_.view()};
  };
  if (format.has_float_scales()) {
    view_ = view_with(float_scales_);
  } else {
    view_ = format.scale_bytes == 1 ? view_with(byte_scales_) : view_with(wide_scales_);
  }
}

testing::AssertionResult TestQuantized::equals(const TestQuantized& other) const {
  if (auto same = same_bytes(global_scale_.bytes(), other.global_scale_.bytes()); !same) return same << " (global)";
  if (auto same = same_bytes(byte_scales_.bytes(), other.byte_scales_.bytes()); !same) return same << " (scales)";
  if (auto same = same_bytes(wide_scales_.bytes(), other.wide_scales_.bytes()); !same) return same << " (scales)";
  if (auto same = same_bytes(float_scales_.bytes(), other.float_scales_.bytes()); !same) return same << " (scales)";
  return same_bytes(elements_.bytes(), other.elements_.bytes()) << " (elements)";
}

void TestQuantized::scramble(Random& random) const {
  for (const auto bytes :
       {elements_.bytes(), byte_scales_.bytes(), wide_scales_.bytes(), float_scales_.bytes(), global_scale_.bytes()}) {
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random());
  }
}

namespace {

/// A magnitude below 2: zero, a significand of few bits (which hits ties and the scale rules' thresholds), a float
/// adjacent to such a significand, or any significand.
double awkward_significand(Random& random, double ulp) {
  const std::uint64_t bits = random();
  const std::uint64_t dropped_bits = bits % 8;
  const double coarse = 1 + static_cast<double>(bits >> 56 >> dropped_bits << dropped_bits) / 256;
  switch (bits >> 8 & 7) {
    case 0: return 0;
    case 1: return coarse + ulp;
    case 2: return coarse - ulp / (coarse == 1 ? 2 : 1);
    case 3:
    case 4: return coarse;
    default: return std::uniform_real_distribution<double>(1, 1.99)(random);
  }
}

/// A sample of the standard normal distribution, as the scaled sum of two stored samples. Drawing each value from
/// std::normal_distribution would take a sixth of the tests' time.
double normal_sample(Random& random) {
  static const std::vector<double> samples = [] {
    Random source(0);
    std::normal_distribution<double> normal(0, std::sqrt(0.5));
    std::vector<double> drawn(1 << 16);
    for (double& sample : drawn) sample = normal(source);
    return drawn;
  }();
  const std::uint64_t bits = random();
  return samples[bits >> 48] + samples[bits >> 32 & 0xFFFF];
}

}  // namespace

template <class T>
void fill(MatrixView<T> values, Data data, Random& random) {
  constexpr bool is_half = std::is_same_v<T, Float16>;
  constexpr bool is_double = std::is_same_v<T, double>;
  std::uniform_int_distribution<int> magnitudes(is_half ? -24 : -150, is_half ? 14 : (is_double ? 135 : 127));
  int top = 0;
  for (std::size_t row = 0; row < values.rows(); ++row) {
    for (std::size_t col = 0; col < values.cols(); ++col) {
      if (data == Data::gaussian) {
        values(row, col) = static_cast<T>(normal_sample(random));
        continue;
      }
      if (col % 64 == 0 && random() % 2 == 0) top = magnitudes(random);
      const std::uint64_t bits = random();
      const int exponent = top - static_cast<int>((bits >> 8) % (bits % 4 == 0 ? 36 : 5));
      double value = awkward_significand(random, is_double ? 0x1p-52 : 0x1p-23) *
                     std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
      if (data == Data::non_finite && (bits >> 20) % 1500 == 0) {
        value = (bits & 8) == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
      }
      values(row, col) = static_cast<T>((bits & 4) == 0 ? value : -value);
    }
  }
}

std::vector<float> gaussian(std::size_t count) {
  Random random(count);
  std::vector<float> values(count);
  fill(view(values, 1, count), Data::gaussian, random);
  return values;
}

template void fill(MatrixView<float>, Data, Random&);
template void fill(MatrixView<double>, Data, Random&);
template void fill(MatrixView<Float16>, Data, Random&);
template void fill(MatrixView<BFloat16>, Data, Random&);

}  // namespace mxq::test
