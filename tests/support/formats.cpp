#include <algorithm>
#include <stdexcept>
#include <string>

#include "support/make_entry.hpp"
#include "support/user_formats.hpp"

namespace mxq::test {

const std::vector<Entry>& all_formats() {
  static const std::vector<Entry> entries = [] {
    std::vector<Entry> all;
    for_each_format([&]<class F>(F /*format*/) { all.push_back(make_entry<F>()); });
    all.push_back(make_entry<PerRow<E5M2>>());
    all.push_back(make_entry<PerTile<E4M3FNUZ, 3, 16>>());
    all.push_back(make_entry<PerTile<E2M3, 5, 20>>());
    all.push_back(make_entry<MX<Minifloat<3, 4, Specials::ieee>, 7>>());
    all.push_back(make_entry<MX<Minifloat<2, 2, Specials::none, -9>, 64>>());
    all.push_back(make_entry<MX<Minifloat<3, 0>, 2500>>());
    all.push_back(make_entry<TwoLevelFp8>());
    all.push_back(make_entry<RowScaledInt3>());
    all.push_back(make_entry<TwoLevelTiles>());
    all.push_back(make_entry<MxTiles>());
    return all;
  }();
  return entries;
}

const Entry& entry_named(std::string_view name) {
  const auto found =
      std::find_if(all_formats().begin(), all_formats().end(), [&](const Entry& entry) { return entry.name == name; });
  if (found == all_formats().end()) throw std::out_of_range("no test format is named " + std::string(name));
  return *found;
}

}  // namespace mxq::test
