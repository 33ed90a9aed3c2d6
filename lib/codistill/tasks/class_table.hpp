#pragma once

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/core/json.hpp"
#include "codistill/data/classes.hpp"

namespace codistill {

/// Nothing if the whole is 0.
std::optional<double> share_of(double part, double whole);
std::string percent_or_dash(std::optional<double> share);

/// The intersection over the union. Nothing for a class that is neither a label nor predicted.
inline std::optional<double> iou_of(const Overlap& overlap) {
  return share_of(overlap.both, overlap.predicted + overlap.actual - overlap.both);
}
/// Also known as F1.
inline std::optional<double> dice_of(const Overlap& overlap) {
  return share_of(2 * overlap.both, overlap.predicted + overlap.actual);
}

/// Each class's precision and recall, and any further shares, for `eval`.
class ClassTable {
 public:
  using Score = std::function<std::optional<double>(Index)>;

  ClassTable(const ClassList& classes, std::vector<Overlap> overlaps);

  /// Returns the mean over the classes that have one.
  std::optional<double> add(const std::string& key, const std::string& heading, const Score& score);
  /// For labels at each position. Returns a text with their means, which the document gets too.
  std::string add_iou_and_dice(Json& document);

  /// It is moved out, since it is large for many classes.
  Json take_json() { return std::move(json_); }
  std::string text() const;

 private:
  std::vector<Overlap> overlaps_;
  Json json_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace codistill
