#include <array>
#include <cmath>
#include <map>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/tasks/auc.hpp"
#include "codistill/tasks/class_table.hpp"
#include "codistill/tasks/statistics.hpp"

namespace codistill {
namespace {

constexpr Index kMostInPrintedMatrix = 30;
constexpr Index kMostInDenseMatrix = 1000;

/// How often each class was taken for each other. Only the pairs that occur take memory.
class Confusions final : public Statistics {
 public:
  Confusions(Group ranks, const DataSpec& spec, bool is_dense)
      : ranks_(std::move(ranks)),
        classes_(spec.classes),
        ignored_class_(spec.ignored_class()),
        is_dense_(is_dense),
        auc_(ranks_, classes_.size()) {}

  void add(const Predictions& predictions) override {
    for (std::size_t i = 0; i < predictions.choices.size(); ++i) {
      if (predictions.classes[i] != kNoTarget) ++counts_[{predictions.classes[i], predictions.choices[i]}];
    }
    auc_.add(scores_of(predictions));
  }

  bool needs_second_pass() override { return auc_.needs_second_pass(); }
  void add_again(const Predictions& predictions) override { auc_.add_again(scores_of(predictions)); }

  void report(Json& document, std::string& text) override {
    collect();
    std::vector<Overlap> overlaps(classes_.size());
    double rows = 0, correct = 0;
    for (const auto& [pair, times] : counts_) {
      const auto count = static_cast<double>(times);
      rows += count;
      overlaps[pair.first].actual += count;
      overlaps[pair.second].predicted += count;
      if (pair.first == pair.second) correct += overlaps[pair.first].both = count;
    }
    if (ignored_class_ >= 0) overlaps[ignored_class_] = {};
    double areas = 0, with_area = 0;
    for (const std::optional<double> area : auc_.of_each_class()) {
      areas += area.value_or(0);
      with_area += area ? 1 : 0;
    }
    const std::optional<double> auc = share_of(areas, with_area),
                                majority =
                                    share_of(std::ranges::max(overlaps, {}, &Overlap::actual).actual, rows);
    document["accuracy"] = or_null(share_of(correct, rows));
    document["majority_share"] = or_null(majority);
    document["auc"] = or_null(auc);
    text += fmt::format(", accuracy {} (the commonest class: {}), AUC {}",
                        percent_or_dash(share_of(correct, rows)), percent_or_dash(majority),
                        auc ? fmt::format("{:.4f}", *auc) : "-");
    ClassTable table(classes_, std::move(overlaps));
    if (is_dense_) text += table.add_iou_and_dice(document);
    add_matrix(document);
    document["classes"] = table.take_json();  // Last, since an ordered document that grows copies its values.
    text += fmt::format("\n\n{}\n\n{}", table.text(), matrix_table());
  }

 private:
  /// Of two classes, only the second has an AUC.
  Auc::Scores scores_of(const Predictions& predictions) const {
    const Index classes = classes_.size();
    Auc::Scores scores{predictions.values, std::vector(predictions.values.size(), Auc::unknown)};
    for (float& value : scores.values) value = std::exp(value);
    for (Index row = 0; const std::int32_t label : predictions.classes) {
      for (Index c = classes == 2 ? 1 : 0; c < classes && label != kNoTarget; ++c)
        scores.truths[row * classes + c] = c == label ? Auc::positive : Auc::negative;
      ++row;
    }
    return scores;
  }

  void collect() {
    std::vector<std::array<Index, 3>> own;
    own.reserve(counts_.size());
    for (const auto& [pair, count] : counts_) own.push_back({pair.first, pair.second, count});
    counts_.clear();
    for (const auto& of_rank : all_gather_value(ranks_, own)) {
      for (const auto& [actual, predicted, count] : of_rank) counts_[{actual, predicted}] += count;
      heartbeat();
    }
  }

  Index count_of(Index actual, Index predicted) const {
    const auto found = counts_.find({actual, predicted});
    return found == counts_.end() ? 0 : found->second;
  }

  void add_matrix(Json& document) const {
    const Index classes = classes_.size();
    if (classes > kMostInDenseMatrix) {
      document["confusion_matrix"] = nullptr;
      for (const auto& [pair, count] : counts_)
        document["confusion_entries"].push_back({pair.first, pair.second, count});
      return;
    }
    std::vector<std::vector<Index>> matrix(classes, std::vector<Index>(classes));
    for (const auto& [pair, count] : counts_) matrix[pair.first][pair.second] = count;
    document["confusion_matrix"] = matrix;
  }

  std::string matrix_table() const {
    const Index classes = classes_.size();
    if (classes > kMostInPrintedMatrix)
      return fmt::format("--json gives the confusions of all {} classes.", classes);
    std::vector<std::vector<std::string>> rows{{"true \\ predicted"}};
    for (Index actual = 0; actual < classes; ++actual) {
      const std::string& name = classes_.names[actual];
      rows[0].push_back(name);
      rows.push_back({name});
      for (Index predicted = 0; predicted < classes; ++predicted) {
        rows.back().push_back(std::to_string(count_of(actual, predicted)));
      }
    }
    return format_table(rows);
  }

  Group ranks_;
  const ClassList& classes_;
  Index ignored_class_;
  bool is_dense_;
  Auc auc_;
  std::map<std::pair<Index, Index>, Index> counts_;  ///< By the true class and the predicted one.
};

}  // namespace

std::unique_ptr<Statistics> make_confusion_matrix(const Group& ranks, const DataSpec& spec, bool is_dense) {
  return std::make_unique<Confusions>(ranks, spec, is_dense);
}

}  // namespace codistill
