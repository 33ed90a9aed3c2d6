#include "codistill/data/formats/csv/labels.hpp"

#include <cmath>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/csv/numbers.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {

double TextLabels::add(std::string_view cell, Index line) {
  const auto [entry, is_new] = numbers_.try_emplace(std::string(cell), labels_.size());
  if (is_new) {
    if (std::ssize(cell) > limits::kLabelBytes) {
      throw bad_input("{} holds a label of {} bytes, but the limit is {}.", source_of_(line), cell.size(),
                      limits::kLabelBytes);
    }
    if (std::ssize(labels_) == limits::kClasses) {
      require_meant(TaskKind::automatic);
      throw bad_input("{} brings the different labels to more than {}, which is the limit for classes.",
                      source_of_(line), format_count(limits::kClasses));
    }
    labels_.push_back({std::string(cell), line});
  }
  ++labels_[entry->second].rows;
  return static_cast<double>(entry->second);
}

LabelNames TextLabels::names(TaskKind task) const {
  require_meant(task);
  LabelNames names;
  for (const Label& label : labels_) names.emplace_hint(names.end(), names.size(), label.text);
  return names;
}

void TextLabels::require_meant(TaskKind task) const {
  if (task == TaskKind::classify) return;
  const Label* first_text = nullptr;
  Index rows = 0;
  Index number_rows = 0;
  bool has_fractions = false;
  std::map<double, const Label*> spellings;
  const auto error_about = [&](const Label& label, const std::string& reason) {
    return bad_input("{} holds {}, {}. Correct it; or, if each spelling is a class, pass --task classify.",
                     source_of_(label.first_line), excerpt(label.text), reason);
  };
  for (const Label& label : labels_) {
    if (task == TaskKind::multi_label && (label.text.empty() || !means_missing(label.text))) continue;
    if (means_missing(label.text))
      throw error_about(label, "which looks like a missing label, as --missing-targets skip would take it");
    const std::string word = lower_case(label.text);
    if (&label == &labels_.back() && label.rows == 1 &&
        (word == "total" || word == "sum" || word == "average")) {
      throw error_about(label, "which looks like a line of sums");
    }
    rows += label.rows;
    if (!is_number(label.text)) {
      if (first_text == nullptr) first_text = &label;
      continue;
    }
    const double value = NumberReader().read(label.text).value_or(0.5);
    number_rows += label.rows;
    has_fractions = has_fractions || value != std::trunc(value);
    if (const auto [other, is_new] = spellings.emplace(value, &label); !is_new && !has_fractions) {
      throw error_about(label, fmt::format("but line {} holds {}", other->second->first_line,
                                           excerpt(other->second->text)));
    }
  }
  if (first_text != nullptr && (has_fractions || 10 * number_rows >= 9 * rows)) {
    throw error_about(*first_text, fmt::format("but {} of the {} labels are numbers", number_rows, rows));
  }
}

bool is_zero_padded(std::string_view cell) {
  return cell.size() > 1 && cell[0] == '0' && cell.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace codistill
