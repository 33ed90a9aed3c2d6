#include "codistill/tasks/auc.hpp"

#include <cmath>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

constexpr Index kMostLabels = 1 << 26;
constexpr std::size_t kMostKeptValues = 1 << 21;

struct Positive {
  std::int32_t label;
  float probability;
};

}  // namespace

Auc::Auc(Group ranks, Index classes)
    : ranks_(std::move(ranks)), classes_(classes), positives_(classes), half_pairs_(classes) {}

void Auc::add(const Predictions& predictions) {
  if (labels_ > kMostLabels) return;
  std::vector<Positive> own;
  for (Index i = 0; const std::int32_t label : predictions.classes)
    own.push_back({label, std::exp(predictions.values[i++ * classes_ + label])});
  for (const std::vector<Positive>& of_rank : all_gather_value(ranks_, own)) {
    labels_ += std::ssize(of_rank);
    for (const auto& [label, probability] : of_rank) positives_[label].push_back(probability);
  }
  keeps_rows_ = keeps_rows_ && kept_values_.size() + predictions.values.size() <= kMostKeptValues;
  if (!keeps_rows_) return;
  kept_values_.insert(kept_values_.end(), predictions.values.begin(), predictions.values.end());
  kept_labels_.insert(kept_labels_.end(), predictions.classes.begin(), predictions.classes.end());
}

bool Auc::needs_second_pass() {
  if (labels_ > kMostLabels) return false;
  for (std::vector<float>& probabilities : positives_) {
    std::ranges::sort(probabilities);
    heartbeat();
  }
  if (reduced(ranks_, Index{keeps_rows_ ? 0 : 1}, Reduction::max) > 0) return true;
  count(kept_values_, kept_labels_);
  return false;
}

void Auc::add_again(const Predictions& predictions) { count(predictions.values, predictions.classes); }

void Auc::count(std::span<const float> log_p, std::span<const std::int32_t> labels) {
  for (Index c = classes_ == 2 ? 1 : 0; c < classes_; ++c) {
    const std::vector<float>& positives = positives_[c];
    for (Index i = 0; i < std::ssize(labels) && !positives.empty(); ++i) {
      if (labels[i] == c) continue;
      const auto [first, last] =
          std::equal_range(positives.begin(), positives.end(), std::exp(log_p[i * classes_ + c]));
      half_pairs_[c] += 2 * (positives.end() - last) + (last - first);
    }
    heartbeat();
  }
}

std::optional<double> Auc::result() {
  if (labels_ > kMostLabels) return std::nullopt;
  ranks_.all_reduce(half_pairs_);
  double sum = 0, classes = 0;
  for (Index c = classes_ == 2 ? 1 : 0; c < classes_; ++c) {
    const Index pairs = std::ssize(positives_[c]) * (labels_ - std::ssize(positives_[c]));
    if (pairs == 0) continue;
    sum += static_cast<double>(half_pairs_[c]) / 2 / static_cast<double>(pairs);
    ++classes;
  }
  return classes > 0 ? std::optional(sum / classes) : std::nullopt;
}

}  // namespace codistill
