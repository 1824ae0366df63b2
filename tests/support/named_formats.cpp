#include "support/make_entry.hpp"

namespace mxq::test {

std::vector<Entry> named_entries() {
  std::vector<Entry> entries;
  for_each_format([&]<class F>(F /*format*/) { entries.push_back(make_entry<F>()); });
  return entries;
}

}  // namespace mxq::test
