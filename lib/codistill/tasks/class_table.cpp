#include "codistill/tasks/class_table.hpp"

#include <cmath>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr Index kMostInPrintedTable = 200;

}  // namespace

std::optional<double> share_of(double part, double whole) {
  return whole > 0 ? std::optional(part / whole) : std::nullopt;
}

std::string percent_or_dash(std::optional<double> share) { return share ? format_percent(share) : "-"; }

ClassTable::ClassTable(const ClassList& classes, std::vector<Overlap> overlaps)
    : overlaps_(std::move(overlaps)), rows_{{"class", "rows"}} {
  const auto numbers = classes.numbers();
  for (Index i = 0; i < classes.size(); ++i) {
    const Index rows = std::llround(overlaps_[i].actual);
    json_.push_back({{"class", numbers ? Json((*numbers)[i]) : Json(classes.names[i])}, {"rows", rows}});
    if (i < kMostInPrintedTable) rows_.push_back({classes.names[i], format_count(rows)});
  }
  add("precision", "precision", [&](Index i) { return share_of(overlaps_[i].both, overlaps_[i].predicted); });
  add("recall", "recall", [&](Index i) { return share_of(overlaps_[i].both, overlaps_[i].actual); });
}

std::optional<double> ClassTable::add(const std::string& key, const std::string& heading,
                                      const Score& score) {
  rows_[0].push_back(heading);
  double sum = 0, classes = 0;
  for (Index i = 0; i < std::ssize(overlaps_); ++i) {
    const std::optional<double> value = score(i);
    json_[i][key] = or_null(value);
    if (i < kMostInPrintedTable) rows_[i + 1].push_back(percent_or_dash(value));
    sum += value.value_or(0);
    classes += value ? 1 : 0;
  }
  return share_of(sum, classes);
}

std::string ClassTable::add_iou_and_dice(Json& document) {
  const std::optional<double> iou = add("iou", "IoU", [&](Index i) { return iou_of(overlaps_[i]); });
  const std::optional<double> dice = add("dice", "Dice", [&](Index i) { return dice_of(overlaps_[i]); });
  document["mean_iou"] = or_null(iou);
  document["mean_dice"] = or_null(dice);
  return fmt::format(", mean IoU {}, mean Dice {}", percent_or_dash(iou), percent_or_dash(dice));
}

std::string ClassTable::text() const {
  std::vector<std::vector<std::string>> rows = rows_;
  if (std::ssize(overlaps_) > kMostInPrintedTable) rows.push_back({"..."});
  return format_table(rows);
}

}  // namespace codistill
