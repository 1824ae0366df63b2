// Prints matrices as text. Numbers are exact, and ignore the stream's flags and locale.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "contents.hpp"

namespace mxq::detail::inline MXQ_ABI {

/// The shortest text that reads back as `value`.
template <class Number>
std::string number_text(Number value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

/// Prints `value` as a float if that is exact, since the text is then shorter.
inline std::string value_text(double value) {
  if (is_nan(value)) return "nan";
  const float narrow = narrow_to_odd(value);
  const bool is_exact = detail::bit_cast<std::uint64_t>(double{narrow}) == detail::bit_cast<std::uint64_t>(value);
  return is_exact ? number_text(narrow) : number_text(value);
}

inline std::string rounded_text(double value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value, std::chars_format::general, 3).ptr};
}

inline std::string hex_text(std::uint32_t bits, std::size_t digits) {
  std::string text(digits, '0');
  for (std::size_t i = 0; i < digits; ++i) text[digits - 1 - i] = "0123456789abcdef"[bits >> 4 * i & 15];
  return text;
}

inline std::string code_text(const FormatInfo& format, std::uint8_t code) {
  return hex_text(code, ceil_div(format.storage_bits, 4));
}

inline std::string pair_text(std::size_t row, std::size_t col) {
  return "[" + number_text(row) + ", " + number_text(col) + "]";
}

inline constexpr std::size_t shown_lines = 8, shown_cols = 32;

/// Joins `text_at(col)` for `count` columns, or for the first shown_cols if there are more.
template <class TextAt>
std::string line_text(std::size_t count, const TextAt& text_at) {
  std::string text;
  for (std::size_t col = 0; col < smaller(count, shown_cols); ++col) text.append(" ").append(text_at(col));
  return count > shown_cols ? text + " ..." : text;
}

inline std::string rest_text(std::size_t lines, const char* kind) {
  return lines > shown_lines ? "\n  and " + number_text(lines - shown_lines) + " more " + kind : "";
}

/// Prints each row of a block on two lines: first its scale and codes, then its values.
inline std::string matrix_text(const Contents& matrix) {
  const FormatInfo& format = matrix.raw.format;
  std::string text = std::string(format.name) + " " + pair_text(matrix.rows(), matrix.cols());
  if (format.has_row_scales()) {
    text += ", global scales" +
            line_text(matrix.rows(), [&](std::size_t row) { return value_text(matrix.global_scale(row)); });
  } else if (format.has_global_scale) {
    text += ", global scale " + value_text(matrix.global_scale(0));
  }
  const std::size_t across = ceil_div(matrix.cols(), format.block_cols);
  for (std::size_t block = 0; block < smaller(matrix.rows() * across, shown_lines); ++block) {
    const std::size_t row = block / across;
    const std::size_t left = block % across * format.block_cols;
    const std::size_t count = smaller(format.block_cols, matrix.cols() - left);
    text += "\n  " + pair_text(row, left) + " scale " +
            hex_text(matrix.scale_bits(row / format.block_rows, block % across), 2 * format.scale_bytes) + " (" +
            value_text(matrix.factor(row, left)) + "), codes";
    text += line_text(count, [&](std::size_t i) { return code_text(format, matrix.code(row, left + i)); });
    text += "\n    values" + line_text(count, [&](std::size_t i) { return value_text(matrix.value(row, left + i)); });
  }
  return text + rest_text(matrix.rows() * across, "blocks");
}

/// Prints unsigned integers of up to 16 bits in hexadecimal, since they are codes or random bits.
template <class T>
std::string matrix_text(MatrixView<T> matrix) {
  std::string text = pair_text(matrix.rows(), matrix.cols());
  if (matrix.empty()) return text;
  for (std::size_t row = 0; row < smaller(matrix.rows(), shown_lines); ++row) {
    text += "\n " + line_text(matrix.cols(), [&](std::size_t col) {
              if constexpr (Value<T> || SmallNumber<T>) {
                return value_text(static_cast<double>(matrix(row, col)));
              } else if constexpr (std::is_unsigned_v<T> && sizeof(T) <= 2) {
                return hex_text(matrix(row, col), 2 * sizeof(T));
              } else {
                return number_text(matrix(row, col));
              }
            });
  }
  return text + rest_text(matrix.rows(), "rows");
}

}  // namespace mxq::detail::inline MXQ_ABI
