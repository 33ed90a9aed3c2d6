#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>

#include "codistill/data/label_form.hpp"

namespace codistill {

/// Turns a table's labels into indices among the classes, or into the 0/1 targets of a multi-label task.
/// Each function throws for a label that does not fit.
class LabelCoder {
 public:
  using Labels = std::span<const double>;

  LabelCoder(Table& table, LabelForm form);

  /// visit(row, label) for each class label that counts. One that is one-hot is the number of its channel.
  void for_each_label(Range rows, Labels labels, const std::function<void(Index, double)>& visit) const;
  std::string name_of(double label, Index row) const;

  /// A label that does not count becomes kNoTarget, or NaN.
  void encode(Range rows, Labels labels, std::int32_t* codes);
  void encode(Range rows, Labels labels, float* targets);

 private:
  template <class Visit>
  void for_each_position(Range rows, Labels labels, Visit visit) const;
  bool is_ignored(double label) const;
  double hot_channel(const double* first, Index stride, Index row) const;
  std::int32_t look_up(double label, Index row) const;
  const std::vector<std::int32_t>& tags_of(double label, Index row);
  float bit_of(double label, Index row);

  Table& table_;
  LabelForm form_;
  double ignored_;  ///< As the table gives it.
  std::unordered_map<std::string, std::int32_t> by_name_;
  std::unordered_map<double, std::int32_t> by_value_;
  bool classes_are_numbers_;
  std::unordered_map<double, std::int32_t> known_;
  std::unordered_map<double, std::vector<std::int32_t>> known_tags_;
  bool has_seen_up_to_1_ = false, has_seen_255_ = false;
};

/// As the user wrote it, even if it went through float32.
std::string format_label(double label);

}  // namespace codistill
