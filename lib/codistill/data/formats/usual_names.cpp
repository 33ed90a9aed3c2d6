#include "codistill/data/formats/usual_names.hpp"

#include <array>
#include <cctype>
#include <string_view>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

using Names = std::vector<std::string>;

bool is_among(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

NameSense::NamedSplit split_named(const std::string& word) {
  if (is_among(word, {"train", "training", "trainset"})) return NameSense::training;
  if (is_among(word, {"val", "valid", "validation", "dev", "eval", "holdout"})) return NameSense::validation;
  return is_among(word, {"test", "testing", "testset", "t10k"}) ? NameSense::test : NameSense::unsaid;
}

NameSense::Role role_named(const std::string& word) {
  if (is_among(word, {"x", "data", "images", "image", "features", "inputs", "input"}))
    return NameSense::features;
  return is_among(word, {"y", "label", "labels", "targets", "target"}) ? NameSense::labels : NameSense::other;
}

/// In lower case. "XTrain", "trainlabels" and "test2" are two words each.
Names words_of(std::string text) {
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (text[i - 1] >= 'a' && text[i - 1] <= 'z' && text[i] >= 'A' && text[i] <= 'Z') text.insert(i, " ");
  }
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

class Chooser {
 public:
  Chooser(const ArrayCatalog& catalog, const TableSource& source) : catalog_(catalog), source_(source) {}

  ArrayChoice choose() {
    ArrayChoice choice{
        listed(source_.features, "--features", source_.features_are_given),
        source_.with_labels ? listed(source_.labels, "--labels", source_.labels_are_given) : Names()};
    Names &features = choice.features, &labels = choice.labels;
    const bool is_named = !features.empty() || !labels.empty();
    if (is_named) split_ = NameSense(features.empty() ? labels.front() : features.front()).split;
    if (features.empty() && has_data("x") && !has_several_inputs()) features = {"x"};
    if (labels.empty() && (features == Names{"x"} || (is_named && split_ == NameSense::unsaid)) &&
        has_data("y") && std::ranges::count(features, "y") == 0)
      labels = {"y"};
    if (!is_named && features.empty()) choice.has_test_split = choose_split();
    if (features.empty() && has_several_inputs()) features = of_all_inputs();
    if (features.empty()) features = {only(NameSense::features, "x", "--features")};
    if (labels.empty() && (source_.with_labels || usual(NameSense::labels, split_).size() == 1))
      labels = {only(NameSense::labels, "y", "--labels")};
    if (source_.reads_weights()) choice.weights = {named(source_.sample_weights, "--sample-weights", true)};
    for (const std::string& name : items_of(source_.keep_columns)) {
      if (!source_.keeps_what_it_has || catalog_.has(name))
        choice.kept.push_back(named(name, "--keep-columns", true));
    }
    find_other_splits(choice);
    return choice;
  }

 private:
  bool has_data(const std::string& name) const { return catalog_.has(name) && !catalog_.is_coordinate(name); }

  Names items_of(const std::string& list) const { return names_in(list, catalog_.has); }

  /// x_test for x_train or for x. None unless each has one.
  Names siblings(const Names& chosen, NameSense::NamedSplit split) {
    Names found;
    for (const std::string& name : chosen) {
      const NameSense own(name);
      const auto sibling = std::ranges::find_if(names(), [&](const std::string& other) {
        const NameSense sense(other);
        return sense.split == split && sense.stem == own.stem && own.split != split;
      });
      if (sibling == names().end()) return {};
      found.push_back(*sibling);
    }
    return found;
  }

  void find_other_splits(ArrayChoice& choice) {
    if (NameSense(choice.features.front()).split <= NameSense::training) {
      for (const NameSense::NamedSplit split : {NameSense::test, NameSense::validation}) {
        const Names features = siblings(choice.features, split), labels = siblings(choice.labels, split);
        if (features.empty() || (labels.empty() && source_.with_labels)) continue;
        if (split == NameSense::validation) choice.validation_split = features.front();
        if (split == NameSense::test && !choice.has_test_split && catalog_.keeps_names) continue;
        for (const Names* some : {&features, &labels})
          std::ranges::copy(*some, std::back_inserter(choice.of_other_splits));
      }
      const bool only_trains = catalog_.keeps_names && source_.split == Split::training;
      if (source_.split == Split::validation && !choice.validation_split.empty()) {
        turn_to(NameSense::validation, choice);
      } else if (!choice.has_test_split && !only_trains) {
        turn_to_test_split(choice);
      }
    }
    if (const Names kept = siblings(choice.kept, NameSense(choice.features.front()).split); !kept.empty())
      choice.kept = kept;
  }

  void turn_to(NameSense::NamedSplit split, ArrayChoice& choice) {
    choice.features = siblings(choice.features, split);
    choice.labels = siblings(choice.labels, split);
  }

  void turn_to_test_split(ArrayChoice& choice) {
    const Names features = siblings(choice.features, NameSense::test);
    if (features.empty() || source_.features_are_given) return;
    choice.has_test_split =
        (!siblings(choice.labels, NameSense::test).empty() || !source_.with_labels) &&
        !source_.labels_are_given &&
        (!catalog_.keeps_names || source_.names_are_hints || source_.split != Split::training);
    if (source_.split == Split::training) return;
    if (choice.has_test_split) {
      turn_to(NameSense::test, choice);
    } else {
      choice.skipped = features.front();
    }
  }

  Names listed(const std::string& list, const char* option, bool must_fit) {
    Names found;
    for (const std::string& name : items_of(list)) found.push_back(named(name, option, must_fit));
    return std::ranges::count(found, "") > 0 ? Names() : found;
  }

  const Names& names() {
    if (!names_) names_ = catalog_.names();
    return *names_;
  }

  bool has_several_inputs() const { return source_.inputs.size() > 1; }

  /// The array that is named as it was in training, or as the model's input is. Empty unless just one is.
  std::string array_for(const InputArray& input, NameSense::NamedSplit split) {
    for (const std::string& wanted : {input.name, input.input}) {
      Names found;
      std::ranges::copy_if(names(), std::back_inserter(found), [&](const std::string& name) {
        return !wanted.empty() && NameSense(name).split == split &&
               NameSense(file_name(name)).stem == NameSense(wanted).stem;
      });
      if (found.size() == 1) return found.front();
    }
    return "";
  }

  Names of_all_inputs() {
    Names found;
    for (const InputArray& input : source_.inputs) {
      if (found.emplace_back(array_for(input, split_)).empty())
        refuse(input.input, ", but the model has an input of that name", "--features");
    }
    return found;
  }

  Names usual(NameSense::Role role, NameSense::NamedSplit split) {
    Names found;
    std::ranges::copy_if(names(), std::back_inserter(found), [&](const std::string& name) {
      const NameSense sense(name);
      return sense.role == role && sense.split == split && !catalog_.is_coordinate(name);
    });
    if (role != NameSense::features || source_.inputs.empty() || (!has_several_inputs() && !found.empty()))
      return found;
    const std::string of_input = array_for(source_.inputs.front(), split);
    return of_input.empty() ? Names() : Names{of_input};
  }

  /// Says whether there is a test split beside the training split.
  bool choose_split() {
    const auto has = [&](NameSense::NamedSplit split) { return !usual(NameSense::features, split).empty(); };
    const std::array order{NameSense::training, NameSense::unsaid, NameSense::test, NameSense::validation};
    const auto* first = std::ranges::find_if(order, has);
    if (first != order.end()) split_ = *first;
    const bool has_both = split_ != NameSense::test && has(NameSense::test) &&
                          (!source_.with_labels || !usual(NameSense::labels, NameSense::test).empty());
    if (source_.split == Split::training) return has_both;
    if (has_both) split_ = NameSense::test;
    if ((source_.split == Split::validation || split_ != NameSense::test) && has(NameSense::validation))
      split_ = NameSense::validation;
    return has_both;
  }

  std::string named(const std::string& given, const char* option, bool must_fit) {
    if (given.empty() || catalog_.has(given)) return given;
    const std::string wanted = lower_case(given.substr(given.starts_with('/') ? 1 : 0));
    for (const bool in_any_group : {false, true}) {
      Names found;
      std::ranges::copy_if(names(), std::back_inserter(found), [&](const std::string& name) {
        return lower_case(in_any_group ? file_name(name) : name) == wanted;
      });
      if (found.size() == 1) return found.front();
    }
    if (source_.names_are_hints && !must_fit) return "";
    refuse(given, "", option);
  }

  std::string only(NameSense::Role role, const char* first_name, const char* option) {
    const Names found = usual(role, split_);
    if (found.size() == 1) return found.front();
    if (has_data(first_name) && (found.size() > 1 || !source_.features.empty())) return first_name;
    if (found.empty())
      refuse(first_name,
             catalog_.has(first_name) ? " but for a coordinate, and none of the other usual names"
                                      : ", and none of the other usual names",
             option);
    throw bad_input("{} holds {}, and each could be the {}. Name the right one with {}.",
                    catalog_.source_name, format_list(found), option + 2, option);
  }

  [[noreturn]] void refuse(const std::string& name, const char* remark, const char* option) {
    constexpr std::size_t kMostListed = 12;
    Names contents = names();
    for (std::size_t i = 0; i < std::min(contents.size(), kMostListed); ++i) {
      contents[i] = catalog_.describe(contents[i]);
    }
    const bool wants_inputs = has_several_inputs() && std::string_view(option) == "--features";
    const std::string advice = contents.empty() ? "Perhaps the program that writes it has not closed it"
                               : wants_inputs
                                   ? "Name an array for each input, in their order, with --features"
                                   : fmt::format("Name the right one with {}", option);
    const Error error = bad_input("{} has no dataset \"{}\"{}. It holds {}. {}.", catalog_.source_name, name,
                                  remark, format_list(contents, kMostListed), advice);
    if (std::string_view(option) == "--labels") throw NoLabels(error);
    throw Error(error);
  }

  const ArrayCatalog& catalog_;
  const TableSource& source_;
  std::optional<Names> names_;
  NameSense::NamedSplit split_ = NameSense::unsaid;
};

}  // namespace

NameSense::NameSense(const std::string& path) {
  for (const std::string& word : words_of(path)) {
    if (split_named(word) != unsaid) split = split_named(word);
    if (split_named(word) == unsaid) stem += word + ' ';
  }
  Names rest = words_of(file_name(path));
  std::erase_if(rest, [](const std::string& word) { return split_named(word) != unsaid || word == "set"; });
  if (rest.size() == 1) role = role_named(rest.front());
}

bool is_named_as_weights(const std::string& name) {
  Names words = words_of(file_name(name));
  std::erase_if(words, [](const std::string& word) {
    return split_named(word) != NameSense::unsaid ||
           is_among(word,
                    {"sample", "samples", "event", "row", "case", "instance", "survey", "sampling", "class"});
  });
  return words.size() == 1 &&
         is_among(words.front(), {"weight", "weights", "wgt", "fnlwgt", "sampleweight", "sampleweights"});
}

std::vector<NameSense::NamedSplit> splits_for(Split split) {
  if (split == Split::training)
    return {NameSense::training, NameSense::unsaid, NameSense::validation, NameSense::test};
  if (split == Split::test)
    return {NameSense::test, NameSense::validation, NameSense::training, NameSense::unsaid};
  return {NameSense::validation, NameSense::test, NameSense::training, NameSense::unsaid};
}

ArrayChoice choose_arrays(const ArrayCatalog& catalog, const TableSource& source) {
  return Chooser(catalog, source).choose();
}

}  // namespace codistill
