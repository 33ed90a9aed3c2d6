#include "codistill/data/classes.hpp"

#include <map>
#include <set>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// What is left of a name without its letter case, spaces, a final period and accented letters, whose accent
/// may be a part of them or follow them.
std::string skeleton_of(const std::string& name) {
  std::string skeleton;
  const std::string text = lower_case(name.ends_with('.') ? name.substr(0, name.size() - 1) : name);
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto lead = static_cast<unsigned char>(text[i]);
    if (lead == 0xCC && !skeleton.empty()) {
      skeleton.back() = '?';
      ++i;
    } else if (lead >= 0xC3 && lead <= 0xC5) {
      skeleton += '?';
      ++i;
    } else if (lead > ' ') {
      skeleton += text[i];
    }
  }
  return skeleton;
}

}  // namespace

std::optional<std::vector<Index>> ClassList::numbers() const {
  std::vector<Index> numbers;
  for (const std::string& name : names) {
    const auto number = parse_number<Index>(name);
    if (!number || std::to_string(*number) != name) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

std::vector<std::string> ClassList::doubts(Index rows) const {
  std::vector<std::string> warnings;
  if (size() > 20 && size() * 5 > rows) {
    warnings.push_back(
        fmt::format("the labels are taken as classes, but there are {} of them in {}. {}",
                    format_count(size()), counted(rows, "row"),
                    numbers() ? "To predict a quantity, pass --task regress." : "Compare --labels."));
  }
  std::map<std::string, const std::string*> spellings;
  for (const std::string& name : names) {
    const auto [other, is_new] = spellings.emplace(skeleton_of(name), &name);
    if (is_new || other->first.size() < 3) continue;  // In handwriting, a and A are meant to differ.
    warnings.push_back(fmt::format("the labels {} and {} look alike, but are two classes.",
                                   excerpt(*other->second), excerpt(name)));
    break;
  }
  return warnings;
}

ClassList ClassList::of_all(const std::vector<ClassList>& sets) {
  if (sets.size() == 1) return sets.front();
  if (std::any_of(sets.begin(), sets.end(), [](const ClassList& set) { return set.values.empty(); })) {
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
