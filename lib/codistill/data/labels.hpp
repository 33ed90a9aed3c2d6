#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>

#include "codistill/data/classes.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

/// visit(rows, labels) for all labels in order, a piece at a time, after checking that they are finite.
void scan_labels(Table& table, const std::function<void(Range, std::span<const double>)>& visit);

/// Throws for one that is negative or not finite.
std::vector<double> checked_weights(Table& table, Range rows);

/// What the labels ask for. Throws where they are ambiguous.
TaskKind infer_task(Table& table);

/// For a regression that nobody asked for, whose first rows look like several classes at once, or like
/// tokens.
void refuse_likely_classes(Table& table, std::string_view language_model);

/// The distinct labels, sorted. A one-hot row stands for the number of its column, unless the classes are
/// `by_position`. Unless the user has `asked_for` classes, it throws for numbers that look like a price or a
/// year.
ClassList find_classes(Table& table, bool asked_for, bool by_position = false);

/// Turns a table's labels into indices among the classes.
class LabelCoder {
 public:
  LabelCoder(Table& table, const ClassList& classes, bool by_position = false);

  /// Throws for a label that is no class.
  void encode(Range rows, std::span<const double> labels, std::int32_t* codes);

 private:
  std::int32_t look_up(double label, Index row) const;

  Table& table_;
  std::unordered_map<std::string, std::int32_t> by_name_;
  std::unordered_map<double, std::int32_t> by_value_;
  bool classes_are_numbers_, by_position_;
  std::unordered_map<double, std::int32_t> known_;
};

/// Features may be NaN where the table imputes them.
void require_finite(std::span<const float> features, Range rows, Table& table);
void require_finite(std::span<const double> labels, Range rows, Table& table);
void require_quantities(const Table& table);

}  // namespace codistill
