#include <array>
#include <map>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/tasks/auc.hpp"
#include "codistill/tasks/statistics.hpp"

namespace codistill {
namespace {

constexpr Index kMostInPrintedMatrix = 30;
constexpr Index kMostInPrintedTable = 200;
constexpr Index kMostInDenseMatrix = 1000;

std::optional<double> share_of(Index part, Index whole) {
  return whole > 0 ? std::optional(static_cast<double>(part) / static_cast<double>(whole)) : std::nullopt;
}

std::string percent_or_dash(std::optional<double> share) { return share ? format_percent(share) : "-"; }

/// How often each class was taken for each other. Only the pairs that occur take memory.
class Confusions final : public Statistics {
 public:
  Confusions(Group ranks, const ClassList& classes)
      : ranks_(std::move(ranks)), classes_(classes), auc_(ranks_, classes.size()) {}

  void add(const Predictions& predictions) override {
    for (std::size_t i = 0; i < predictions.choices.size(); ++i)
      ++counts_[{predictions.classes[i], predictions.choices[i]}];
    auc_.add(predictions);
  }

  bool needs_second_pass() override { return auc_.needs_second_pass(); }
  void add_again(const Predictions& predictions) override { auc_.add_again(predictions); }

  void report(Json& document, std::string& text) override {
    collect();
    std::vector<Totals> totals(classes_.size());
    Index rows = 0;
    Index correct = 0;
    for (const auto& [pair, count] : counts_) {
      rows += count;
      totals[pair.first].rows += count;
      totals[pair.second].predicted += count;
      if (pair.first == pair.second) correct += totals[pair.first].correct = count;
    }
    document["accuracy"] = or_null(share_of(correct, rows));
    const std::optional<double> auc = auc_.result(),
                                majority = share_of(std::ranges::max(totals, {}, &Totals::rows).rows, rows);
    document["majority_share"] = or_null(majority);
    document["auc"] = or_null(auc);
    const auto numbers = classes_.numbers();
    for (std::size_t i = 0; i < totals.size(); ++i) {
      document["classes"].push_back({{"class", numbers ? Json((*numbers)[i]) : Json(classes_.names[i])},
                                     {"rows", totals[i].rows},
                                     {"precision", or_null(share_of(totals[i].correct, totals[i].predicted))},
                                     {"recall", or_null(share_of(totals[i].correct, totals[i].rows))}});
    }
    add_matrix(document);
    text += fmt::format(", accuracy {} (the commonest class: {}), AUC {}\n\n{}\n\n{}",
                        percent_or_dash(share_of(correct, rows)), percent_or_dash(majority),
                        auc ? fmt::format("{:.4f}", *auc) : "-", class_table(totals), matrix_table());
  }

 private:
  struct Totals {
    Index rows = 0;
    Index predicted = 0;
    Index correct = 0;
  };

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

  std::string class_table(const std::vector<Totals>& totals) const {
    std::vector<std::vector<std::string>> rows{{"class", "rows", "precision", "recall"}};
    for (Index i = 0; i < std::min(std::ssize(totals), kMostInPrintedTable); ++i) {
      rows.push_back({classes_.names[i], format_count(totals[i].rows),
                      percent_or_dash(share_of(totals[i].correct, totals[i].predicted)),
                      percent_or_dash(share_of(totals[i].correct, totals[i].rows))});
    }
    if (std::ssize(totals) > kMostInPrintedTable) rows.push_back({"..."});
    return format_table(rows);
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
  Auc auc_;
  std::map<std::pair<Index, Index>, Index> counts_;  ///< By the true class and the predicted one.
};

}  // namespace

std::unique_ptr<Statistics> make_confusion_matrix(const Group& ranks, const ClassList& classes) {
  return std::make_unique<Confusions>(ranks, classes);
}

}  // namespace codistill
