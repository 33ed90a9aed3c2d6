#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"
#include "codistill/core/warning.hpp"

namespace codistill {

/// What each output of a classifier stands for. A regression has none.
struct ClassList {
  std::vector<std::string> names;
  std::vector<Index> values;  ///< Of numbers and of an enumeration; none for text.

  bool empty() const { return names.empty(); }
  Index size() const { return std::ssize(names); }
  /// The names as integers, if all of them are.
  std::optional<std::vector<Index>> numbers() const;
  Warnings warnings() const;

  /// For a model whose outputs are given. As in PyTorch, the labels 0, 1, ... are their numbers, and need not
  /// all occur.
  void fit_to_outputs(Index outputs, Warnings& warnings);
  /// Those of several training sets together, in order of their values, or else of their names.
  static ClassList of_all(const std::vector<ClassList>& sets);
  /// Of --classes.
  static ClassList declared(const std::string& list, Index least = 2);
  /// 0, 1, ...
  static ClassList numbered(Index count);
};

}  // namespace codistill
