#pragma once

#include "codistill/data/label_coder.hpp"

namespace codistill {

/// visit(rows, labels) for all labels in order, a piece at a time, after checking that they are finite.
void scan_labels(Table& table, const std::function<void(Range, std::span<const double>)>& visit);

/// Throws for one that is negative or not finite.
std::vector<double> checked_weights(Table& table, Range rows);

/// What the labels ask for. Throws where they are ambiguous.
TaskKind infer_task(Table& table);

Error no_label_counts(const TableInfo& table);

/// Whether all labels are 0, 1 or 255, or do not count.
bool look_like_masks(Table& table, std::optional<Index> ignore_index);

/// For a regression that nobody asked for, whose first rows look like several classes at once, or like
/// tokens.
void refuse_likely_classes(Table& table, std::optional<Index> ignore_index, std::string_view language_model);

/// The distinct labels that count, sorted. Unless the user has `asked_for` classes, it throws for numbers
/// that look like a price or a year, and for texts that look like lists of tags.
ClassList find_classes(Table& table, bool asked_for, const LabelForm& form = {});

/// For a multi-label task: whether the labels are tags, and not 0/1 already.
bool holds_tags(Table& table, std::optional<Index> ignore_index);
/// The names of that task's labels.
ClassList find_labels(Table& table, const LabelForm& form);

/// Features may be NaN where the table imputes them, and labels where it skips them.
void require_finite(std::span<const float> features, Range rows, Table& table);
void require_finite(std::span<const double> labels, Range rows, Table& table);
void require_quantities(const Table& table);

}  // namespace codistill
