// Where a tensor's bytes go in an output, and which of them have been written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <string_view>

#include "../error.hpp"

namespace mxq::io::detail {

struct TensorPlace {
  std::size_t file;
  std::size_t offset;
  std::size_t size;
  /// Maps the start of each written range to its end. Ranges that touch are merged.
  std::map<std::size_t, std::size_t> written = {};

  void require_within(std::string_view tensor, std::size_t first, std::size_t count) const {
    if (first <= size && count <= size - first) return;
    misuse(
        {"tensor ", quote(tensor), ": writing ", count, " bytes at ", first, ", expected at most ", size, " in all"});
  }

  void mark_written(std::size_t begin, std::size_t end) {
    auto after = written.upper_bound(end);
    while (after != written.begin() && std::prev(after)->second >= begin) {
      const auto touching = std::prev(after);
      begin = std::min(begin, touching->first);
      end = std::max(end, touching->second);
      after = written.erase(touching);
    }
    written[begin] = end;
  }

  void require_complete(std::string_view tensor) const {
    const auto start = written.find(0);
    const std::size_t reached = start == written.end() ? 0 : start->second;
    if (reached != size)
      misuse({"tensor ", quote(tensor), " is unwritten from byte ", reached, ", expected all ", size});
  }
};

}  // namespace mxq::io::detail
