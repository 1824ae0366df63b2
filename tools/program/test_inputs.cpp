#include "test_inputs.hpp"

#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include <mxq/mxq.hpp>

namespace mxq::program {
namespace {

using Limits = std::numeric_limits<float>;

/// Returns the magnitudes of a format's element type in ascending order.
std::vector<float> magnitudes_of(const FormatInfo& format) {
  return mxq::visit_format(format.name, []<class F>(F /*format*/) {
    using E = typename F::element_type;
    std::vector<float> magnitudes;
    for (unsigned code = 0; code <= E::max_code; ++code)
      magnitudes.push_back(mxq::decode<E>(static_cast<std::uint8_t>(code)));
    return magnitudes;
  });
}

std::vector<float> with_neighbours(float value) {
  return {std::nextafter(value, 0.0F), value, std::nextafter(value, Limits::infinity())};
}

/// This uses only the random engine's raw bits, because the standard's distributions differ between libraries.
class Generator {
 public:
  Generator(const FormatInfo& format, const QuantizeOptions& options, std::uint64_t seed)
      : format_(format),
        cols_(format.block_cols == whole_axis ? 32 : format.block_cols),
        block_size_(cols_ * (format.block_rows == whole_axis ? 1 : format.block_rows * options.shared_rows)),
        top_(options.scale_rule == ScaleRule::ceil ? std::ldexp(1.0F, std::ilogb(format.element_max))
                                                   : format.element_max),
        random_(seed) {}

  /// Adds every element and every tie, with their neighbours. Each block starts with top_ times a power of two, so that
  /// this power becomes its scale and the ties are exact.
  void add_elements_and_ties() {
    const std::vector<float> magnitudes = magnitudes_of(format_);
    std::vector<float> edges;
    for (std::size_t i = 0; magnitudes[i] < top_; ++i) {
      for (const float middle : {magnitudes[i], (magnitudes[i] + magnitudes[i + 1]) / 2}) {
        for (const float edge : with_neighbours(middle)) edges.insert(edges.end(), {edge, -edge});
      }
    }
    edges.insert(edges.end(), {top_, -top_});
    for (std::size_t next = 0; next < edges.size();) {
      const float scale = format_.is_per_tensor() ? fixed_matrix_scale : power_of_two(0, 4);
      std::vector<float> first = {top_ * scale};
      while (first.size() < block_size_ && next < edges.size()) first.push_back(edges[next++] * scale);
      add_block(first, top_ * scale);
    }
  }

  /// Adds blocks whose amax lies where a scale rule moves to the next exponent, or where the amax begins to clip.
  void add_thresholds(ScaleRule rule) {
    std::vector<float> fractions = {1.0F, 1.5F, 1.59375F, 1.75F, 1.875F, 1.9375F, 1.984375F, 1.9921875F};
    if (rule == ScaleRule::mx_v1_1) fractions.push_back(1.8125F);
    for (const float fraction : fractions) {
      for (const float amax : with_neighbours(fraction * power_of_two(-4, 4))) add_block({amax, -amax}, amax);
    }
  }

  void add_special_values() {
    add_block({}, 0);
    add_block(std::vector<float>(block_size_, -0.0F), 0);
    for (const float amax :
         {Limits::denorm_min(), Limits::min() / 2, Limits::min(), 0x1p-120F, 0x1p20F, 0x1p127F, Limits::max()}) {
      add_block({amax, -amax, Limits::denorm_min(), -Limits::min()}, amax);
    }
    for (const float special : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
      add_block({}, 1);
      values_[values_.size() - 1 - random_() % block_size_] = special;
    }
  }

  void add_random_blocks(std::size_t count) {
    for (std::size_t block = 0; block < count; ++block) add_block({}, power_of_two(-10, 6));
  }

  [[nodiscard]] TestInputs finish() && {
    const std::size_t rows = values_.size() / cols_;
    return {std::move(values_), rows, cols_};
  }

 private:
  float power_of_two(int lowest, int highest) {
    return std::ldexp(1.0F, lowest + static_cast<int>(random_() % static_cast<unsigned>(highest - lowest + 1)));
  }

  /// Adds a block that starts with `first` and continues with random values up to `limit`. Every second random value is
  /// scaled down by up to 2^20.
  void add_block(const std::vector<float>& first, float limit) {
    for (std::size_t i = 0; i < block_size_; ++i) {
      const float uniform = static_cast<float>(random_() >> 40) * 0x1p-23F - 1;
      const float value = i < first.size() ? first[i] : uniform * limit * (i % 2 == 0 ? 1 : power_of_two(-20, 0));
      values_.push_back(std::abs(value) > limit ? std::copysign(limit, value) : value);
    }
  }

  const FormatInfo& format_;
  std::size_t cols_, block_size_;
  float top_;  ///< The largest element that the scale rule lets a value reach.
  std::mt19937_64 random_;
  std::vector<float> values_;
};

}  // namespace

TestInputs make_test_inputs(const FormatInfo& format, const QuantizeOptions& options, std::uint64_t seed,
                            std::size_t random_blocks) {
  Generator generator(format, options, seed);
  generator.add_elements_and_ties();
  generator.add_thresholds(options.scale_rule);
  generator.add_special_values();
  generator.add_random_blocks(random_blocks);
  return std::move(generator).finish();
}

}  // namespace mxq::program
