#include "codistill/data/spellings.hpp"

#include <utf8proc.h>

#include <cstdlib>

#include "codistill/core/text.hpp"
#include "codistill/data/categories.hpp"

namespace codistill {
namespace {

/// Bytes that are not UTF-8 stay as they are.
std::string mapped(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const auto length = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                   &result, static_cast<utf8proc_option_t>(options));
  std::string found(length >= 0 ? std::string_view(reinterpret_cast<const char*>(result), length) : text);
  std::free(result);
  return found;
}

std::string folded(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  std::string text = mapped(
      name, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_IGNORE | UTF8PROC_STRIPMARK | UTF8PROC_CASEFOLD);
  std::erase_if(text, [](unsigned char letter) { return letter <= ' '; });
  return text;
}

class SortedTexts final : public TableView {
 public:
  SortedTexts(std::unique_ptr<Table> table, const Categories& own, const Categories& sorted)
      : TableView(std::move(table)), recoder_(own, sorted) {
    set_texts(*this, sorted);
  }

  void read_features(Range wanted, Destination to) override {
    inner_->read_features(wanted, to);
    recoder_.apply(to, wanted.count, width);
  }
  void read_labels(Range wanted, double* to) override {
    inner_->read_labels(wanted, to);
    recoder_.apply(to, wanted.count, 1, -1);
  }

 private:
  CategoryRecoder recoder_;
};

}  // namespace

std::optional<std::pair<std::string, std::string>> find_look_alikes(const std::vector<std::string>& names) {
  const auto letters = [](const std::string& text) {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  };
  std::map<std::string, const std::string*> spellings;
  for (const std::string& name : names) {
    const auto [other, is_new] = spellings.emplace(folded(name), &name);
    if (is_new) continue;
    // In a data set of letters, a and A are meant to differ, but not two widths of an a.
    constexpr int kSameGlyphs = UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_IGNORE;
    if (letters(other->first) >= 3 || mapped(name, kSameGlyphs) == mapped(*other->second, kSameGlyphs))
      return std::pair(*other->second, name);
  }
  return std::nullopt;
}

std::unique_ptr<Table> with_sorted_texts(std::unique_ptr<Table> table, bool composes) {
  Categories own = texts_in(*table), sorted;
  for (auto& [column, names] : own) {
    if (composes) std::ranges::transform(names, names.begin(), composed);
  }
  merge_categories(sorted, own);
  return own.empty() ? std::move(table) : std::make_unique<SortedTexts>(std::move(table), own, sorted);
}

bool may_mean_missing(std::string_view category) { return lower_case(std::string(category)) == "na"; }

}  // namespace codistill
