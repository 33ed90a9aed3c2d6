#include "codistill/train/inference/confusions.hpp"

#include <array>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr Index kMostInPrintedMatrix = 30;
constexpr Index kMostInPrintedTable = 200;
constexpr Index kMostInDenseMatrix = 1000;

std::optional<double> share_of(Index part, Index whole) {
  return whole > 0 ? std::optional(static_cast<double>(part) / static_cast<double>(whole)) : std::nullopt;
}

std::string percent_or_dash(std::optional<double> share) {
  return share ? fmt::format("{:.2f}%", 100 * *share) : "-";
}

std::string on_one_line(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](unsigned char letter) { return letter < ' '; }, ' ');
  return name;
}

}  // namespace

void Confusions::add(const Answers& answers) {
  for (Index row = 0; row < answers.rows.count; ++row)
    ++counts_[{answers.classes[row], answers.choices[row]}];
}

void Confusions::collect() {
  std::vector<std::array<Index, 3>> own;
  own.reserve(counts_.size());
  for (const auto& [pair, count] : counts_) own.push_back({pair.first, pair.second, count});
  counts_.clear();
  for (const auto& of_rank : from_all(inference_.world(), own)) {
    for (const auto& [actual, predicted, count] : of_rank) counts_[{actual, predicted}] += count;
    inference_.pulse().beat();
  }
}

Index Confusions::count_of(Index actual, Index predicted) const {
  const auto found = counts_.find({actual, predicted});
  return found == counts_.end() ? 0 : found->second;
}

void Confusions::conclude(Json& document, std::string& text) {
  collect();
  std::vector<Totals> totals(inference_.outputs());
  Index correct = 0;
  for (const auto& [pair, count] : counts_) {
    totals[pair.first].rows += count;
    totals[pair.second].predicted += count;
    if (pair.first == pair.second) correct += totals[pair.first].correct = count;
  }
  document["accuracy"] = or_null(share_of(correct, inference_.rows()));
  const auto numbers = inference_.classes().numbers();
  for (std::size_t i = 0; i < totals.size(); ++i) {
    document["classes"].push_back(
        {{"class", numbers ? Json((*numbers)[i]) : Json(inference_.classes().names[i])},
         {"rows", totals[i].rows},
         {"precision", or_null(share_of(totals[i].correct, totals[i].predicted))},
         {"recall", or_null(share_of(totals[i].correct, totals[i].rows))}});
  }
  add_matrix(document);
  text += fmt::format(", accuracy {}\n\n{}\n\n{}", percent_or_dash(share_of(correct, inference_.rows())),
                      class_table(totals), matrix_table());
}

void Confusions::add_matrix(Json& document) const {
  const Index classes = inference_.outputs();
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

std::string Confusions::class_table(const std::vector<Totals>& totals) const {
  std::vector<std::vector<std::string>> rows{{"class", "rows", "precision", "recall"}};
  for (Index i = 0; i < std::min(std::ssize(totals), kMostInPrintedTable); ++i) {
    rows.push_back({on_one_line(inference_.classes().names[i]), format_count(totals[i].rows),
                    percent_or_dash(share_of(totals[i].correct, totals[i].predicted)),
                    percent_or_dash(share_of(totals[i].correct, totals[i].rows))});
  }
  if (std::ssize(totals) > kMostInPrintedTable) rows.push_back({"..."});
  return format_table(rows);
}

std::string Confusions::matrix_table() const {
  const Index classes = inference_.outputs();
  if (classes > kMostInPrintedMatrix)
    return fmt::format("--json gives the confusions of all {} classes.", classes);
  std::vector<std::vector<std::string>> rows{{"true \\ predicted"}};
  for (Index actual = 0; actual < classes; ++actual) {
    const std::string name = on_one_line(inference_.classes().names[actual]);
    rows[0].push_back(name);
    rows.push_back({name});
    for (Index predicted = 0; predicted < classes; ++predicted) {
      rows.back().push_back(std::to_string(count_of(actual, predicted)));
    }
  }
  return format_table(rows);
}

}  // namespace codistill
