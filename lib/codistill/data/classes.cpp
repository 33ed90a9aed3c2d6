#include "codistill/data/classes.hpp"

#include <map>
#include <set>

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/data/spellings.hpp"

namespace codistill {

std::optional<std::vector<Index>> ClassList::numbers() const {
  std::vector<Index> numbers;
  for (const std::string& name : names) {
    const auto number = parse_number<Index>(name);
    if (!number || std::to_string(*number) != name) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

Warnings ClassList::warnings() const {
  const auto alike = find_look_alikes(names);
  if (!alike) return {};
  return {fmt::format("the labels {} and {} look alike, but are two classes.", excerpt(alike->first),
                      excerpt(alike->second))};
}

ClassList ClassList::declared(const std::string& list, Index least) {
  ClassList classes;
  for (const std::string& item : codistill::values::items_of(list)) classes.names.push_back(composed(item));
  if (std::set(classes.names.begin(), classes.names.end()).size() <
      std::max<std::size_t>(classes.names.size(), least))
    throw bad_input("--classes must name at least two classes, and each only once.");
  classes.values = classes.numbers().value_or(std::vector<Index>());
  return classes;
}

void ClassList::fit_to_outputs(Index outputs, Warnings& warnings) {
  if (!numbers() || values.empty() ||
      (values.front() == 0 && values.back() == size() - 1 && outputs <= size()))
    return;
  if (values.front() < 0 || values.back() >= outputs || outputs > limits::kClasses) {
    if (outputs == size())
      warnings.emplace_back(
          fmt::format("the model's outputs stand for the labels {}, in that order. None is ignored.",
                      format_list(names)));
    return;
  }
  warnings.emplace_back(
      fmt::format("the model has {} outputs, but only the labels {} occur.", outputs, format_list(names)));
  *this = numbered(outputs);
}

ClassList ClassList::numbered(Index count) {
  ClassList classes;
  for (Index number = 0; number < count; ++number) {
    classes.names.push_back(std::to_string(number));
    classes.values.push_back(number);
  }
  return classes;
}

ClassList ClassList::of_all(const std::vector<ClassList>& sets) {
  if (sets.size() == 1) return sets.front();
  if (std::ranges::any_of(sets, [](const ClassList& set) { return set.values.empty(); })) {
    std::set<std::string> texts;
    for (const ClassList& set : sets) texts.insert(set.names.begin(), set.names.end());
    return {{texts.begin(), texts.end()}, {}};
  }
  std::map<Index, std::string> by_value;
  for (const ClassList& set : sets) {
    for (std::size_t i = 0; i < set.names.size(); ++i) {
      const std::string number = std::to_string(set.values[i]);
      std::string& name = by_value.try_emplace(set.values[i], number).first->second;
      if (name == number) name = set.names[i];
      if (name == set.names[i] || set.names[i] == number) continue;
      throw bad_input(
          "the label {} means {} in one training set and {} in another. Use one enumeration in all.", number,
          excerpt(name), excerpt(set.names[i]));
    }
  }
  ClassList all;
  for (const auto& [value, name] : by_value) {
    all.values.push_back(value);
    all.names.push_back(name);
  }
  return all;
}

}  // namespace codistill
