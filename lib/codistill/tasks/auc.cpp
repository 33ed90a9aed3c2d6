#include "codistill/tasks/auc.hpp"

#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

constexpr Index kMostPositives = 1 << 26;
constexpr std::size_t kMostKeptValues = 1 << 21;

struct Positive {
  std::int32_t label;
  float score;
};

}  // namespace

Auc::Auc(Group ranks, Index classes, Index stride)
    : ranks_(std::move(ranks)),
      classes_(classes),
      stride_(stride),
      positives_(classes),
      negatives_(classes),
      half_pairs_(classes) {}

void Auc::add(const Scores& scores) {
  if (all_positives_ > kMostPositives) return;
  std::vector<Positive> own;
  for (Index i = 0; i < std::ssize(scores.values); ++i) {
    if (scores.truths[i] == positive)
      own.push_back({static_cast<std::int32_t>(i / stride_ % classes_), scores.values[i]});
  }
  for (const std::vector<Positive>& of_rank : all_gather_value(ranks_, own)) {
    all_positives_ += std::ssize(of_rank);
    for (const auto& [label, score] : of_rank) positives_[label].push_back(score);
  }
  keeps_rows_ = keeps_rows_ && kept_.values.size() + scores.values.size() <= kMostKeptValues;
  if (!keeps_rows_) {
    kept_ = {};
    return;
  }
  kept_.values.insert(kept_.values.end(), scores.values.begin(), scores.values.end());
  kept_.truths.insert(kept_.truths.end(), scores.truths.begin(), scores.truths.end());
}

bool Auc::needs_second_pass() {
  if (all_positives_ > kMostPositives) return false;
  for (std::vector<float>& scores : positives_) {
    std::ranges::sort(scores);
    heartbeat();
  }
  if (reduced(ranks_, Index{keeps_rows_ ? 0 : 1}, Reduction::max) > 0) return true;
  add_again(kept_);
  return false;
}

void Auc::add_again(const Scores& scores) {
  for (Index c = 0; c < classes_; ++c) {
    const std::vector<float>& positives = positives_[c];
    for (Index run = c * stride_; run < std::ssize(scores.values) && !positives.empty();
         run += classes_ * stride_) {
      for (Index i = run; i < run + stride_; ++i) {
        if (scores.truths[i] != negative) continue;
        const auto [first, last] = std::equal_range(positives.begin(), positives.end(), scores.values[i]);
        half_pairs_[c] += 2 * (positives.end() - last) + (last - first);
        ++negatives_[c];
      }
    }
    heartbeat();
  }
}

std::vector<std::optional<double>> Auc::of_each_class() {
  std::vector<std::optional<double>> areas(classes_);
  if (all_positives_ > kMostPositives) return areas;
  ranks_.all_reduce(half_pairs_);
  ranks_.all_reduce(negatives_);
  for (Index c = 0; c < classes_; ++c) {
    const Index pairs = std::ssize(positives_[c]) * negatives_[c];
    if (pairs > 0) areas[c] = static_cast<double>(half_pairs_[c]) / 2 / static_cast<double>(pairs);
  }
  return areas;
}

}  // namespace codistill
