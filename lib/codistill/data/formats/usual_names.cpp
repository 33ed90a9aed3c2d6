#include "codistill/data/formats/usual_names.hpp"

#include <array>
#include <cctype>
#include <string_view>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

using Names = std::vector<std::string>;

bool is_among(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

NameSense::Split split_named(const std::string& word) {
  if (is_among(word, {"train", "training", "trainset"})) return NameSense::training;
  if (is_among(word, {"val", "valid", "validation"})) return NameSense::validation;
  return is_among(word, {"test", "testing", "testset", "t10k"}) ? NameSense::test : NameSense::unsaid;
}

NameSense::Role role_named(const std::string& word) {
  if (is_among(word, {"x", "data", "images", "image", "features", "inputs", "input"}))
    return NameSense::features;
  return is_among(word, {"y", "label", "labels", "targets", "target"}) ? NameSense::labels : NameSense::other;
}

/// In lower case. "XTrain", "trainlabels" and "test2" are two words each.
Names words_of(std::string text) {
  for (char& letter : text) letter = std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : ' ';
  Names words;
  for (const std::string& word : split(lower_case(text), ' ')) {
    std::size_t cut = 1;
    for (; cut < word.size(); ++cut) {
      const std::string front = word.substr(0, cut);
      const std::string back = word.substr(cut);
      const bool is_count = back.find_first_not_of("0123456789") == std::string::npos;
      if (split_named(front) != NameSense::unsaid && (role_named(back) != NameSense::other || is_count))
        break;
      if (role_named(front) != NameSense::other && split_named(back) != NameSense::unsaid) break;
    }
    if (!word.empty()) words.push_back(word.substr(0, cut));
    if (cut < word.size()) words.push_back(word.substr(cut));
  }
  return words;
}

std::string leaf_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

class Chooser {
 public:
  Chooser(const ArrayCatalog& catalog, const TableSource& source) : catalog_(catalog), source_(source) {}

  ArrayChoice choose() {
    ArrayChoice choice{named(source_.features, "--features"),
                       source_.with_labels ? named(source_.labels, "--labels") : ""};
    const bool is_named = !choice.features.empty() || !choice.labels.empty();
    if (is_named) split_ = NameSense(choice.features.empty() ? choice.labels : choice.features).split;
    if (choice.features.empty() && catalog_.has("x")) choice.features = "x";
    if (choice.labels.empty() && choice.features == "x" && catalog_.has("y")) choice.labels = "y";
    if (choice.labels.empty() && is_named && split_ == NameSense::unsaid && catalog_.has("y"))
      choice.labels = "y";
    if (!is_named && choice.features.empty()) choice.has_test_part = choose_split();
    if (choice.features.empty()) choice.features = only(NameSense::features, "x", "--features");
    if (choice.labels.empty() && (source_.with_labels || usual(NameSense::labels, split_).size() == 1)) {
      choice.labels = only(NameSense::labels, "y", "--labels");
    }
    return choice;
  }

 private:
  const Names& names() {
    if (!names_) names_ = catalog_.names();
    return *names_;
  }

  Names usual(NameSense::Role role, NameSense::Split split) {
    Names found;
    std::copy_if(names().begin(), names().end(), std::back_inserter(found), [&](const std::string& name) {
      const NameSense sense(name);
      return sense.role == role && sense.split == split;
    });
    return found;
  }

  /// Says whether there is a test part beside the training part.
  bool choose_split() {
    const auto has = [&](NameSense::Split split) { return !usual(NameSense::features, split).empty(); };
    const std::array order{NameSense::training, NameSense::unsaid, NameSense::test, NameSense::validation};
    const auto* first = std::find_if(order.begin(), order.end(), has);
    if (first != order.end()) split_ = *first;
    const bool has_both = split_ != NameSense::test && has(NameSense::test) &&
                          (!source_.with_labels || !usual(NameSense::labels, NameSense::test).empty());
    if (has_both && source_.part == Part::test) split_ = NameSense::test;
    return has_both;
  }

  std::string named(const std::string& given, const char* option) {
    if (given.empty() || catalog_.has(given)) return given;
    const std::string wanted = lower_case(given.substr(given.starts_with('/') ? 1 : 0));
    for (const bool in_any_group : {false, true}) {
      Names found;
      std::copy_if(names().begin(), names().end(), std::back_inserter(found), [&](const std::string& name) {
        return lower_case(in_any_group ? leaf_of(name) : name) == wanted;
      });
      if (found.size() == 1) return found.front();
    }
    if (source_.names_are_hints) return "";
    throw missing(given, "", option);
  }

  std::string only(NameSense::Role role, const char* first_name, const char* option) {
    const Names found = usual(role, split_);
    if (found.size() == 1) return found.front();
    if (catalog_.has(first_name) && (found.size() > 1 || !source_.features.empty())) return first_name;
    if (found.empty()) throw missing(first_name, ", and none of the other usual names", option);
    throw bad_input("{} holds {}, and each could be the {}. Name the right one with {}.", catalog_.place,
                    format_list(found), option + 2, option);
  }

  Error missing(const std::string& name, const char* remark, const char* option) {
    constexpr std::size_t kMostListed = 12;
    Names contents = names();
    for (std::size_t i = 0; i < std::min(contents.size(), kMostListed); ++i) {
      contents[i] = catalog_.describe(contents[i]);
    }
    return bad_input("{} has no dataset \"{}\"{}. It holds {}. Name the right one with {}.", catalog_.place,
                     name, remark, format_list(contents, kMostListed), option);
  }

  const ArrayCatalog& catalog_;
  const TableSource& source_;
  std::optional<Names> names_;
  NameSense::Split split_ = NameSense::unsaid;
};

}  // namespace

NameSense::NameSense(const std::string& path) {
  for (const std::string& word : words_of(path)) {
    if (split_named(word) != unsaid) split = split_named(word);
  }
  Names rest = words_of(leaf_of(path));
  std::erase_if(rest, [](const std::string& word) { return split_named(word) != unsaid || word == "set"; });
  if (rest.size() == 1) role = role_named(rest.front());
}

ArrayChoice choose_arrays(const ArrayCatalog& catalog, const TableSource& source) {
  return Chooser(catalog, source).choose();
}

}  // namespace codistill
