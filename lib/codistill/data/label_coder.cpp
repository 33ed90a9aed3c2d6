#include "codistill/data/label_coder.hpp"

#include <cmath>

#include "codistill/compute/batch.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/tags.hpp"

namespace codistill {

std::string format_label(double label) {
  const auto narrow = static_cast<float>(label);
  return narrow == label ? fmt::format("{}", narrow) : fmt::format("{}", label);
}

LabelCoder::LabelCoder(Table& table, LabelForm form)
    : table_(table), form_(std::move(form)), ignored_(NAN), classes_are_numbers_(form_.classes.numbers()) {
  const ClassList& classes = form_.classes;
  for (std::int32_t code = 0; code < classes.size(); ++code) {
    by_name_[classes.names[code]] = code;
    if (code < std::ssize(classes.values)) by_value_[static_cast<double>(classes.values[code])] = code;
  }
  if (!form_.ignore_index) return;
  const auto number = static_cast<double>(*form_.ignore_index);
  const std::string text = std::to_string(*form_.ignore_index);
  const bool is_class = by_value_.contains(number) ||
                        (by_name_.contains(text) && (form_.has_tags || form_.task == TaskKind::classify));
  // The default gives way to a class that the user has declared.
  if (is_class && form_.ignore_index == kUsualIgnoreIndex) return;
  if (!table.has_text_labels) ignored_ = number;
  for (const auto& [label, name] : table.label_names) {
    if (name == text) ignored_ = label;
  }
}

bool LabelCoder::is_ignored(double label) const { return std::isnan(label) || label == ignored_; }

std::string LabelCoder::name_of(double label, Index row) const {
  const auto found = table_.label_names.find(label);
  if (found != table_.label_names.end()) return found->second;
  if (!table_.has_text_labels) return fmt::format("{:.0f}", label);
  throw bad_input("{} holds {}, but the file names only {} classes.", table_.source_of(row, true), label,
                  table_.label_names.size());
}

/// NaN if it does not count. A mask that was saved as an image has 255 for 1.
double LabelCoder::hot_channel(const double* first, Index stride, Index row) const {
  const Index channels = form_.channels_in(table_);
  Index hot = -1, others = 0;
  for (Index c = 0; c < channels; ++c) {
    const double value = first[c * stride];
    if (value == 0) continue;
    if (value != 1 && is_ignored(value)) return NAN;
    if (hot < 0 && (value == 1 || (value == 255 && form_.is_by_position))) {
      hot = c;
    } else {
      ++others;
    }
  }
  if (hot >= 0 && others == 0) return is_ignored(static_cast<double>(hot)) ? NAN : static_cast<double>(hot);
  throw bad_input(
      "{} has {} {}, but is not one-hot. For independent 0/1 labels, pass --task multi-label; to predict "
      "quantities, pass --task regress.",
      table_.source_of(row, true), channels, form_.is_by_position ? "channels" : "columns");
}

template <class Visit>
void LabelCoder::for_each_position(Range rows, Labels labels, Visit visit) const {
  constexpr double kLargestExact = 0x1p53;
  const Index channels = form_.channels_in(table_), positions = table_.label_width / channels;
  const Index stride = form_.is_by_position ? form_.stride : 1;
  for (Index row = rows.first, i = 0; row < rows.end(); ++row) {
    for (const Index end = i + positions; i < end; ++i) {
      if (channels > 1) {
        visit(row, hot_channel(&labels[i / stride * channels * stride + i % stride], stride, row));
        continue;
      }
      const double label = labels[i] + 0;  // Makes -0 plain 0.
      if (!is_ignored(label) && (label != std::trunc(label) || std::abs(label) >= kLargestExact)) {
        throw bad_input(
            "{} holds {}, but class labels must be whole numbers{}. To predict a quantity, pass --task "
            "regress.",
            table_.source_of(row, true), format_label(label),
            label != std::trunc(label) ? "" : " below 2^53, or text");
      }
      visit(row, is_ignored(label) ? NAN : label);
    }
  }
}

void LabelCoder::for_each_label(Range rows, Labels labels,
                                const std::function<void(Index, double)>& visit) const {
  for_each_position(rows, labels, [&](Index row, double label) {
    if (!std::isnan(label)) visit(row, label);
  });
}

void LabelCoder::encode(Range rows, Labels labels, std::int32_t* codes) {
  for_each_position(rows, labels, [&](Index row, double label) {
    if (std::isnan(label)) return void(*codes++ = kNoTarget);
    auto found = known_.find(label);
    if (found == known_.end()) found = known_.emplace(label, look_up(label, row)).first;
    *codes++ = found->second;
  });
}

// Where one set has an enumeration and the other plain numbers, they are matched by value.
std::int32_t LabelCoder::look_up(double label, Index row) const {
  const std::string name = name_of(label, row);
  const bool is_named = table_.label_names.contains(label);
  const bool goes_by_value = !table_.has_text_labels && (!is_named || classes_are_numbers_);
  if (goes_by_value && by_value_.contains(label)) return by_value_.at(label);
  if (by_name_.contains(name)) return by_name_.at(name);
  const std::string advice =
      is_named ? "Remove the row or correct it"
      : label == 255 && form_.classes.size() == 2
          ? "If it stands for 1, store the masks alike; if it marks a missing label, pass --ignore-index 255"
      : label == 255 || label == -1 ? "If it marks a missing label, pass --ignore-index " + name
                                    : "Remove the row, or, to predict a quantity, pass --task regress";
  throw bad_input("{} holds the label {}, which is none of the run's classes. {}.",
                  table_.source_of(row, true), is_named ? excerpt(name) : name, advice);
}

void LabelCoder::encode(Range rows, Labels labels, float* targets) {
  if (!form_.has_tags) {
    if (table_.has_text_labels)
      throw bad_input("{} holds text, but the training data has 0/1 labels.", table_.labels_source);
    for (Index i = 0; i < std::ssize(labels); ++i)
      targets[i] = bit_of(labels[i], rows.first + i / table_.label_width);
    return;
  }
  const Index width = form_.classes.size();
  for (Index r = 0; r < rows.count; ++r, targets += width) {
    std::fill_n(targets, width, is_ignored(labels[r]) ? NAN : 0);
    for_each_label({rows.first + r, 1}, labels.subspan(r, 1), [&](Index row, double label) {
      for (const std::int32_t code : tags_of(label, row)) targets[code] = 1;
    });
  }
}

/// Fractions are soft labels. 255 stands for 1, as in a mask that was saved as an image, if only 0 is beside
/// it.
float LabelCoder::bit_of(double label, Index row) {
  if (is_ignored(label)) return NAN;
  has_seen_255_ = has_seen_255_ || label == 255;
  has_seen_up_to_1_ = has_seen_up_to_1_ || (label > 0 && label <= 1);
  if (has_seen_255_ && has_seen_up_to_1_)
    throw bad_input("{} holds both 1 and 255. If 255 marks a missing label, pass --ignore-index 255.",
                    table_.labels_source);
  if (label == 255 || (label >= 0 && label <= 1)) return static_cast<float>(std::min(label, 1.0));
  throw bad_input(
      "{} holds {}, but binary cross-entropy needs labels from 0 to 1. If that marks a missing label, name "
      "it with --ignore-index; to predict quantities, pass --task regress.",
      table_.source_of(row, true), format_label(label));
}

const std::vector<std::int32_t>& LabelCoder::tags_of(double label, Index row) {
  const auto known = known_tags_.find(label);
  if (known != known_tags_.end()) return known->second;
  std::vector<std::int32_t> codes;
  for (const std::string& listed : split_tags(name_of(label, row), false)) {
    for (const std::string& tag :
         by_name_.contains(listed) ? std::vector{listed} : split_tags(listed, true)) {
      if (!by_name_.contains(tag))
        throw bad_input("{} holds the tag {}, which is none of the run's labels. Remove or correct it.",
                        table_.source_of(row, true), excerpt(listed));
      codes.push_back(by_name_.at(tag));
    }
  }
  return known_tags_[label] = std::move(codes);
}

}  // namespace codistill
