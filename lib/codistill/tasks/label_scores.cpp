#include <cmath>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/tasks/auc.hpp"
#include "codistill/tasks/class_table.hpp"
#include "codistill/tasks/statistics.hpp"

namespace codistill {
namespace {

/// A label is predicted where its probability is above a half.
class LabelScores final : public Statistics {
 public:
  LabelScores(Group ranks, const ClassList& labels, Index stride, bool is_dense)
      : ranks_(std::move(ranks)),
        labels_(labels),
        stride_(stride),
        is_dense_(is_dense),
        auc_(ranks_, labels.size(), stride),
        overlaps_(labels.size()) {}

  void add(const Predictions& predictions) override {
    const Auc::Scores scores = scores_of(predictions);
    const Index width = std::ssize(scores.values) / std::max<Index>(predictions.rows.count, 1);
    for (Index row = 0; row < predictions.rows.count; ++row) {
      double counted = 0, wrong = 0;
      for (Index i = row * width; i < (row + 1) * width; ++i) {
        if (scores.truths[i] == Auc::unknown) continue;
        const double predicted = scores.values[i] > 0 ? 1 : 0,
                     actual = scores.truths[i] == Auc::positive ? 1 : 0;
        overlaps_[i / stride_ % labels_.size()].add({predicted * actual, predicted, actual});
        ++counted;
        wrong += std::abs(predicted - actual);
      }
      counts_[kLabels] += counted;
      counts_[kRightLabels] += counted - wrong;
      counts_[kRows] += counted > 0 ? 1 : 0;
      counts_[kRightRows] += counted > 0 && wrong == 0 ? 1 : 0;
    }
    auc_.add(scores);
  }

  bool needs_second_pass() override { return auc_.needs_second_pass(); }
  void add_again(const Predictions& predictions) override { auc_.add_again(scores_of(predictions)); }

  void report(Json& document, std::string& text) override {
    ranks_.all_reduce(counts_);
    std::vector<Overlap> overlaps(labels_.size());
    Overlap all;
    for (const std::vector<Overlap>& of_rank : all_gather_value(ranks_, overlaps_)) {
      for (Index i = 0; i < labels_.size(); ++i) {
        overlaps[i].add(of_rank[i]);
        all.add(of_rank[i]);
      }
    }
    ClassTable table(labels_, overlaps);
    const std::vector<std::optional<double>> aucs = auc_.of_each_class();
    const auto put = [&](const char* key, const char* name, std::optional<double> share) {
      document[key] = or_null(share);
      text += fmt::format(", {} {}", name, percent_or_dash(share));
    };
    put("accuracy", "accuracy", share_of(counts_[kRightLabels], counts_[kLabels]));
    if (!is_dense_) put("exact_match", "exact match", share_of(counts_[kRightRows], counts_[kRows]));
    put("f1", "F1", dice_of(all));
    if (!is_dense_)
      put("macro_f1", "macro F1", table.add("f1", "F1", [&](Index i) { return dice_of(overlaps[i]); }));
    if (is_dense_) text += table.add_iou_and_dice(document);
    put("auc", "AUC", table.add("auc", "AUC", [&](Index i) { return aucs[i]; }));
    document["classes"] = table.take_json();
    text += "\n\n" + table.text();
  }

 private:
  enum { kLabels, kRightLabels, kRows, kRightRows };

  static Auc::Scores scores_of(const Predictions& predictions) {
    Auc::Scores scores{predictions.values, {}};
    for (const float target : predictions.targets)
      scores.truths.push_back(std::isnan(target) ? Auc::unknown
                              : target >= 0.5F   ? Auc::positive
                                                 : Auc::negative);
    return scores;
  }

  Group ranks_;
  const ClassList& labels_;
  Index stride_;
  bool is_dense_;
  Auc auc_;
  std::vector<Overlap> overlaps_;
  std::array<double, 4> counts_{};
};

}  // namespace

std::unique_ptr<Statistics> make_label_scores(const Group& ranks, const ClassList& labels, Index stride,
                                              bool is_dense) {
  return std::make_unique<LabelScores>(ranks, labels, stride, is_dense);
}

}  // namespace codistill
