#include "codistill/data/categories.hpp"

#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {
namespace {

/// Such as 12%, $1,200, 3 kg or a date.
bool looks_like_a_quantity(const std::string& text) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  const auto first = std::ranges::find_if(text, is_digit);
  const auto is_letter = [](char letter) { return std::isalpha(static_cast<unsigned char>(letter)) != 0; };
  return first != text.end() && std::none_of(text.begin(), first, is_letter);
}

}  // namespace

std::string category_name(double number) {
  if (number == std::trunc(number)) return fmt::format("{:.0f}", number + 0);
  return fmt::format("{}", static_cast<float>(number));
}

float CategoryCollector::add(std::string_view text,
                             const std::function<std::string(std::string_view)>& name_of) {
  std::string spelling(text);
  if (const auto known = by_spelling_.find(spelling); known != by_spelling_.end()) return known->second;
  if (std::ssize(by_spelling_) == limits::kCategories) throw too_many(0);
  if (std::ssize(text) > limits::kLabelBytes)
    throw bad_input("{} holds a text of {} bytes, but the limit is {}. Drop it with --ignore.", source_,
                    text.size(), limits::kLabelBytes);
  const std::string name = name_of(text);
  if (name.empty()) return by_spelling_[spelling] = NAN;
  const auto [entry, is_new] = by_name_.try_emplace(name, static_cast<float>(names_.size()));
  if (is_new) names_.push_back(name);
  return by_spelling_[spelling] = entry->second;
}

Error CategoryCollector::too_many(Index rows) const {
  if (rows == 0)
    return bad_input(
        "{} has more than {} different values, which is the limit for categories. Drop it with --ignore.",
        source_, format_count(limits::kCategories));
  return bad_input(
      "{} holds {} different texts such as {} in {}, as ids or notes do. Drop it with --ignore, or name it "
      "in --categorical.",
      source_, format_count(std::ssize(names_)), excerpt(names_.front()), counted(rows, "row"));
}

std::vector<std::string> CategoryCollector::finish(Index rows, Warnings& warnings) const {
  const Index count = std::ssize(names_);
  if (is_named_) return names_;
  if (count > 20 ? 2 * count > rows : count == rows && rows > 2) throw too_many(rows);
  if (count > 5 && std::ranges::all_of(names_, looks_like_a_quantity)) {
    warnings.emplace_back(
        fmt::format("{} holds texts such as {}, of which each becomes a category. If they are quantities or "
                    "dates, write plain numbers; otherwise name it in --categorical.",
                    source_, excerpt(names_.front())),
        Objection::texts);
  }
  return names_;
}

Categories texts_in(const TableInfo& table) {
  Categories texts = table.categories;
  for (const auto& [number, text] : table.label_names) {
    if (table.has_text_labels) texts[-1].push_back(text);
  }
  return texts;
}

void set_texts(TableInfo& table, Categories texts) {
  if (table.has_text_labels) table.label_names.clear();
  for (const std::string& text : texts[-1]) table.label_names.emplace(table.label_names.size(), text);
  texts.erase(-1);
  table.categories = std::move(texts);
}

CategoryRecoder::CategoryRecoder(const Categories& from, const Categories& to) {
  for (const auto& [column, names] : from) {
    const std::vector<std::string>& sorted = to.at(column);
    if (names == sorted) continue;
    for (const std::string& name : names)
      indices_[column].push_back(static_cast<float>(std::ranges::lower_bound(sorted, name) - sorted.begin()));
  }
}

void CategoryRecoder::apply(Destination values, Index rows, Index width, Index first_column) const {
  const auto recode = [&]<class T>(T* first) {
    for (const auto& [column, indices] : indices_) {
      if ((column < 0) != (first_column < 0)) continue;
      for (T* value = first + (column - first_column); value < first + rows * width; value += width) {
        if (*value >= 0 && *value < static_cast<T>(indices.size()))
          *value = indices[static_cast<std::size_t>(*value)];
      }
    }
  };
  if (auto* const* floats = std::get_if<float*>(&values)) recode(*floats);
  if (auto* const* doubles = std::get_if<double*>(&values)) recode(*doubles);
}

void merge_categories(Categories& all, const Categories& more) {
  for (const auto& [column, names] : more) {
    std::vector<std::string>& list = all[column];
    list.insert(list.end(), names.begin(), names.end());
    std::ranges::sort(list);
    list.erase(std::unique(list.begin(), list.end()), list.end());
  }
}

}  // namespace codistill
