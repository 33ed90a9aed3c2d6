#include "codistill/train/divergence.hpp"

#include <cmath>
#include <utility>

#include "codistill/core/text.hpp"
#include "codistill/run/options/team_options.hpp"

namespace codistill {

namespace {
constexpr double kExplodedGrowth = 100, kHopelessGrowth = 1e8;
}  // namespace

double LossWatch::growth_of(double loss) const {
  const double start = std::max(first_loss_, chance_loss_);
  return start > 0 ? loss / start : 0;
}

double LossWatch::growth() const {
  const LossTotal recent = newer_.total + older_.total;
  return recent.targets > 0 ? growth_of(recent.mean()) : 0;
}

bool LossWatch::is_high() const {
  // A batch of a few hard rows had a loss somewhat above the start's before the update too.
  constexpr double kHardestBatch = 5;
  return growth() >= kHighGrowth ||
         growth_after_update_ >= kHighGrowth * std::clamp(last_growth_, 1.0, kHardestBatch);
}

void LossWatch::add(LossTotal total, Range steps) {
  constexpr Index kStepsToRecover = 100;
  const double loss = total.mean();
  if (!std::isfinite(loss)) return;
  if (!knows_first_loss()) first_loss_ = static_cast<float>(loss);
  last_growth_ = growth_of(loss);
  growth_after_update_ = 0;
  newer_ = {newer_.total + total, newer_.steps + steps.count};
  if (newer_.steps >= window_) older_ = std::exchange(newer_, {});
  if (last_growth_ < kExplodedGrowth) return suspected_.reset();
  const Divergence now{Divergence::loss_exploded, steps.end(), last_growth_};
  // A loss that has halved is recovering, and gets as long again.
  if (!suspected_ || last_growth_ < suspected_->growth / 2) suspected_ = now;
  if (last_growth_ >= kHopelessGrowth || steps.end() >= suspected_->step + kStepsToRecover) add(now);
}

void LossWatch::add_after_update(LossTotal total, Index steps, bool is_last) {
  if (!std::isfinite(total.mean())) return;
  growth_after_update_ = growth_of(total.mean());
  // An outlier had a high loss before the update too, and is alone among the recent steps.
  const bool is_no_outlier =
      growth() >= kExplodedGrowth || growth_after_update_ >= kExplodedGrowth * last_growth_;
  if (is_last && growth_after_update_ >= kExplodedGrowth && is_no_outlier)
    add({Divergence::loss_exploded, steps, growth_after_update_});
}

void LossWatch::add(Divergence found) {
  if (divergence_.kind == Divergence::none || found.step < divergence_.step) divergence_ = found;
}

std::string describe_divergence(const std::vector<Divergence>& teams, const TrainOptions& options) {
  const auto first = std::ranges::min_element(teams, {}, [](const Divergence& team) {
    return std::tuple(team.kind == Divergence::none, team.step, -team.growth);
  });
  const std::vector<OptionTexts> differences = differences_of_teams(options);
  const auto where = [&](const Divergence& team) {
    const auto number = &team - teams.data();
    if (teams.size() == 1) return fmt::format("at step {}", team.step);
    return fmt::format("at step {} in team {}{}", team.step, number,
                       differences.empty() ? "" : " (" + format_option_texts(differences[number]) + ")");
  };
  if (first->kind == Divergence::bad_update) {
    return fmt::format("the update {} was not merged: it is {}.", where(*first),
                       std::isinf(first->growth)
                           ? "not finite"
                           : fmt::format("{:.3g} times as large as the others'", first->growth));
  }
  std::string text = first->kind == Divergence::loss_not_finite
                         ? fmt::format("the loss is not finite {}.", where(*first))
                         : fmt::format("the loss has diverged {}: it is {:.3g} times that of the start.",
                                       where(*first), first->growth);
  std::vector<std::string> others;
  for (const Divergence& team : teams) {
    if (options.distill != Distill::none && &team != &*first && team.kind != Divergence::none)
      others.push_back(where(team));
  }
  if (others.empty()) return text;
  return fmt::format(
      "{} It also diverged {}. The teams learn from each other, so any of these may be the cause.", text,
      format_list(others, 3));
}

std::string advice_after_divergence(const std::optional<std::string>& last_good,
                                    const TrainOptions& options) {
  const char* rates = options.sync == Sync::diloco ? "--lr or --outer-lr" : "--lr";
  if (!last_good)
    return fmt::format("Start again with a lower {}, with --clip-norm, or with --normalize standard.", rates);
  return fmt::format("To go on from {}, run the same command with a lower {}, or with --clip-norm.",
                     *last_good, rates);
}

}  // namespace codistill
