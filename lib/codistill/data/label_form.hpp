#pragma once

#include "codistill/compute/sample_layout.hpp"
#include "codistill/data/classes.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

constexpr Index kUsualIgnoreIndex = -100;

/// What the numbers in a row of labels stand for.
struct LabelForm {
  /// The values in a row once it is encoded: classes, or else targets.
  Index encoded_width(const Schema& table) const {
    if (task == TaskKind::classify) return table.label_width / channels_in(table);
    return has_tags && table.label_width > 0 ? classes.size() : table.label_width;
  }
  /// How many numbers give one class. More than one are one-hot.
  Index channels_in(const Schema& table) const {
    return is_by_position ? channels : std::max<Index>(table.label_width, 1);
  }

  TaskKind task = TaskKind::classify;
  ClassList classes = {};  ///< Or the names of a multi-label task's labels.
  bool is_by_position = false;
  /// One-hot masks, and the labels of a multi-label task, are [..., channels, stride].
  Index channels = 1, stride = 1;
  bool has_tags = false;  ///< One cell lists a row's labels.
  std::optional<Index> ignore_index = kUsualIgnoreIndex;
};

}  // namespace codistill
