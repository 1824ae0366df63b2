// Files of other implementations' results, and comparisons of each of mxq's paths with them.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <mxq/io/safetensors.hpp>
#include <mxq/mxq.hpp>

#include "support/format_table.hpp"

namespace outside {

using mxq::test::Entry;
using mxq::test::entry_named;
using mxq::test::Input;

using Bytes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;

/// A file that fails the test if one of its tensors is never asked for.
class File {
 public:
  explicit File(const std::filesystem::path& path) : file_(path) {
    for (const mxq::io::Tensor& tensor : file_.tensors()) unread_.insert(tensor.name());
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { EXPECT_EQ(unread_, std::set<std::string>{}) << "these tensors were not checked"; }

  [[nodiscard]] bool has(const std::string& name) const { return file_.find(name) != nullptr; }

  const mxq::io::Tensor& operator[](const std::string& name) {
    unread_.erase(name);
    return file_.at(name);
  }

  /// The names that end in `suffix`, without it. There must be one.
  [[nodiscard]] std::vector<std::string> stems(const std::string& suffix) const {
    std::vector<std::string> found;
    for (const mxq::io::Tensor& tensor : file_.tensors()) {
      const std::string& name = tensor.name();
      if (name.ends_with(suffix)) found.push_back(name.substr(0, name.size() - suffix.size()));
    }
    EXPECT_FALSE(found.empty()) << "no name ends in " << suffix;
    return found;
  }

  Bytes bytes(const std::string& name) {
    const auto bytes = (*this)[name].bytes();
    return {bytes.begin(), bytes.end()};
  }

  Floats floats(const std::string& name) {
    const mxq::io::Tensor& tensor = (*this)[name];
    if (tensor.dtype() == mxq::io::DType::f32) return {tensor.values<float>().begin(), tensor.values<float>().end()};
    return {tensor.values<mxq::BFloat16>().begin(), tensor.values<mxq::BFloat16>().end()};
  }

  Input input(const std::string& name) {
    const mxq::io::Tensor& tensor = (*this)[name];
    if (tensor.dtype() == mxq::io::DType::f32) return tensor.matrix<float>();
    return tensor.matrix<mxq::BFloat16>();
  }

 private:
  mxq::io::SafetensorsFile file_;
  std::set<std::string> unread_;
};

/// Field `index` of a name whose fields are separated by dots.
inline std::string field(const std::string& name, int index) {
  const std::size_t dot = name.find('.');
  return index == 0 ? name.substr(0, dot) : field(name.substr(dot + 1), index - 1);
}

/// The kernels of an instruction set, or the reference where there is no context.
using Path = std::optional<mxq::Context>;

inline std::vector<Path> paths() {
  std::vector<Path> all{std::nullopt};
  for (const mxq::Isa isa : mxq::all_isas) {
    if (mxq::is_supported(isa)) all.emplace_back(mxq::Context{.isa = isa});
  }
  return all;
}

inline const char* name_of(const Path& path) { return path ? mxq::isa_name(path->isa) : "reference"; }

/// Any NaN equals any other, and the two zeros differ.
inline bool same_bits(float a, float b) {
  return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b) || (std::isnan(a) && std::isnan(b));
}
inline bool same_value(float a, float b) { return a == b || same_bits(a, b); }

inline std::size_t count_differences(const Floats& found, const Floats& expected, bool (*same)(float, float)) {
  EXPECT_EQ(found.size(), expected.size());
  std::size_t count = 0;
  for (std::size_t i = 0; i < std::min(found.size(), expected.size()); ++i)
    count += same(found[i], expected[i]) ? 0 : 1;
  return count;
}

/// One code per byte to a little-endian bit stream, bit by bit.
inline Bytes packed(const Bytes& codes, std::size_t bits) {
  Bytes stream(codes.size() * bits / 8);
  for (std::size_t bit = 0; bit < stream.size() * 8; ++bit) {
    stream[bit / 8] |= static_cast<std::uint8_t>((codes[bit / bits] >> bit % bits & 1) << bit % 8);
  }
  return stream;
}

/// A dense quantized matrix, as plain data that a test can compare and amend.
struct Stored {
  const Entry* format;
  std::size_t rows, cols;
  Bytes elements = Bytes(rows * format->row_bytes(cols), 0xA5);
  Bytes byte_scales = Bytes(has_float_scales() ? 0 : format->scale_rows(rows) * format->scale_cols(cols), 0xA5);
  Floats float_scales = Floats(has_float_scales() ? format->scale_rows(rows) * format->scale_cols(cols) : 0);
  float global_scale = 1;

  [[nodiscard]] bool has_float_scales() const { return format->has_float_scales(); }

  mxq::DynamicView view() {
    const auto codes = mxq::view(elements, rows, format->row_bytes(cols));
    const auto shaped = [&](auto& scales) {
      return mxq::view(scales, format->scale_rows(rows), format->scale_cols(cols));
    };
    if (has_float_scales()) return {*format, codes, shaped(float_scales), cols};
    if (format->has_global_scale) return {*format, codes, shaped(byte_scales), cols, &global_scale};
    return {*format, codes, shaped(byte_scales), cols};
  }

  Floats dequantized(const Path& path) {
    Floats values(rows * cols);
    if (path) {
      format->dequantize(view(), mxq::view(values, rows, cols), *path);
    } else {
      format->reference_dequantize(view(), mxq::view(values, rows, cols));
    }
    return values;
  }
};

inline Stored blank(const Entry& format, const Input& input) {
  return std::visit([&](auto values) { return Stored{&format, values.rows(), values.cols()}; }, input);
}

/// Reads "<stem>.elements", packed or not, and "<stem>.scales" or "<stem>.scale".
inline Stored read_stored(File& file, const std::string& stem, const Entry& format, const Input& input) {
  Stored stored = blank(format, input);
  const Bytes elements = file.bytes(stem + ".elements");
  stored.elements = elements.size() == stored.elements.size() ? elements : packed(elements, format.storage_bits);
  if (stored.has_float_scales()) {
    stored.float_scales = file.floats(stem + ".scale");
  } else {
    stored.byte_scales = file.bytes(stem + ".scales");
  }
  return stored;
}

inline Stored quantized(const Path& path, const Entry& format, const Input& input,
                        const mxq::QuantizeOptions& options = {}) {
  Stored result = blank(format, input);
  if (path) {
    format.quantize_into(input, result.view(), options, *path);
  } else {
    format.reference_quantize_into(input, result.view(), options);
  }
  return result;
}

inline void expect_quantizes(const Input& input, const mxq::QuantizeOptions& options, const Stored& expected) {
  for (const Path& path : paths()) {
    SCOPED_TRACE(name_of(path));
    const Stored found = quantized(path, *expected.format, input, options);
    EXPECT_EQ(found.elements, expected.elements);
    EXPECT_EQ(found.byte_scales, expected.byte_scales);
    EXPECT_EQ(found.float_scales, expected.float_scales);
    EXPECT_EQ(found.global_scale, expected.global_scale);
  }
}

inline void expect_dequantizes(Stored stored, const Floats& expected, bool (*same)(float, float) = same_bits) {
  for (const Path& path : paths()) {
    EXPECT_EQ(count_differences(stored.dequantized(path), expected, same), 0) << name_of(path);
  }
}

struct Difference {
  float input, block_amax, ours, theirs;
};

/// For implementations of MX that round differently in known places: `count` values of a round trip differ, and each
/// `is_known`.
inline void expect_round_trip(const Entry& format, const Input& input, const Floats& theirs, std::size_t count,
                              bool (*is_known)(const Difference&)) {
  const auto values = std::get<mxq::MatrixView<const float>>(input);
  for (const Path& path : paths()) {
    const Floats ours = quantized(path, format, input).dequantized(path);
    ASSERT_EQ(count_differences(ours, theirs, same_value), count) << name_of(path);
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (same_value(ours[i], theirs[i])) continue;
      const float block_amax = mxq::amax(mxq::view(values.data() + i / 32 * 32, 1, 32));
      EXPECT_TRUE(is_known({values.data()[i], block_amax, ours[i], theirs[i]}))
          << values.data()[i] << " became " << ours[i] << " and " << theirs[i] << ", " << name_of(path);
    }
  }
}

}  // namespace outside
