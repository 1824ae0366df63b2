// Tables and sentences, which on a terminal fit its width.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mxq::program {

using Rows = std::vector<std::vector<std::string>>;

/// Prints rows in aligned columns: the first `text_columns` to the left, the others to the right. Control characters
/// in cells are escaped.
void print_table(const Rows& rows, std::size_t text_columns);

/// The same, but on a terminal it leaves out the columns with the headings `expendable`, in that order, and then the
/// middle of long cells in the first column, until the table fits.
void print_fitted_table(Rows rows, std::size_t text_columns, const std::vector<std::string>& expendable);

/// With line breaks in place of some spaces, so that no line of several words is longer than `width`.
std::string wrapped(std::string_view text, std::size_t width);
/// A line, which on a terminal is wrapped.
void print_sentence(const std::string& text);
/// With "..." for its middle, if it has more than `width` characters.
std::string shortened(const std::string& text, std::size_t width);

/// The order in which "layers.2" comes before "layers.10".
bool is_naturally_before(std::string_view a, std::string_view b);

/// Which of a model's tensors a table shows, in natural order: all, or the few with the largest errors.
std::vector<std::size_t> tensors_to_show(const std::vector<std::string>& names, const std::vector<double>& errors,
                                         bool shows_all);

}  // namespace mxq::program
