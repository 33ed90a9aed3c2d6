#pragma once

#include <map>

#include "codistill/train/inference/inference.hpp"

namespace codistill {

/// How often each class was taken for each other. Only the pairs that occur take memory.
class Confusions {
 public:
  explicit Confusions(const Inference& inference) : inference_(inference) {}

  void add(const Answers& answers);
  /// Collective. Adds the accuracy, each class's precision and recall, and the matrix.
  void conclude(Json& document, std::string& text);

 private:
  struct Totals {
    Index rows = 0;
    Index predicted = 0;
    Index correct = 0;
  };

  void collect();
  Index count_of(Index actual, Index predicted) const;
  void add_matrix(Json& document) const;
  std::string class_table(const std::vector<Totals>& totals) const;
  std::string matrix_table() const;

  const Inference& inference_;
  std::map<std::pair<Index, Index>, Index> counts_;  ///< By the true class and the predicted one.
};

}  // namespace codistill
