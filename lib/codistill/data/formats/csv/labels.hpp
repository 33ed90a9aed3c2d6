#pragma once

#include <functional>
#include <unordered_map>

#include "codistill/data/table.hpp"

namespace codistill {

/// A column of labels that are not all plain numbers.
class TextLabels {
 public:
  /// source_of(line) names a cell of the column.
  explicit TextLabels(std::function<std::string(Index)> source_of) : source_of_(std::move(source_of)) {}

  /// The label's number, in the order of their first appearance.
  double add(std::string_view cell, Index line);

  /// By those numbers. Throws where the texts look like slips in a column of numbers, or like gaps.
  LabelNames names(TaskKind task) const;

 private:
  struct Label {
    std::string text;
    Index first_line;
    Index rows = 0;
  };

  void require_meant(TaskKind task) const;

  std::function<std::string(Index)> source_of_;
  std::unordered_map<std::string, std::size_t> numbers_;
  std::vector<Label> labels_;
};

/// "007" is a name, which the number 7 would not give back.
bool is_zero_padded(std::string_view cell);

}  // namespace codistill
