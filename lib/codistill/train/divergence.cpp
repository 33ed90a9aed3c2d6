#include "codistill/train/divergence.hpp"

#include <cmath>

#include "codistill/run/options/team_options.hpp"

namespace codistill {

void LossWatch::add(double loss, Index steps, bool is_last) {
  constexpr double kExplodedGrowth = 100, kHopelessGrowth = 1e8;
  constexpr Index kStepsToRecover = 100;
  if (!std::isfinite(loss)) return;
  if (!knows_first_loss()) first_loss_ = static_cast<float>(loss);
  const double start = std::max(first_loss_, chance_loss_);
  growth_ = start > 0 ? loss / start : 0;
  if (growth_ < kExplodedGrowth) return suspected_.reset();
  const Divergence now{Divergence::loss_exploded, steps, growth_};
  // A loss that has halved is recovering, and gets as long again.
  if (!suspected_ || growth_ < suspected_->growth / 2) suspected_ = now;
  if (is_last || growth_ >= kHopelessGrowth || steps >= suspected_->step + kStepsToRecover) add(now);
}

void LossWatch::add(Divergence found) {
  if (divergence_.kind == Divergence::none || found.step < divergence_.step) divergence_ = found;
}

std::string describe_divergence(const std::vector<Divergence>& teams, const TrainOptions& options) {
  const auto first = std::ranges::min_element(teams, {}, [](const Divergence& team) {
    return std::tuple(team.kind == Divergence::none, team.step, -team.growth);
  });
  const auto number = first - teams.begin();
  const std::vector<OptionTexts> differences = differences_of_teams(options);
  const std::string team = fmt::format(
      "team {}{}", number, differences.empty() ? "" : " (" + format_option_texts(differences[number]) + ")");
  const std::string where = fmt::format("at step {}{}", first->step, teams.size() > 1 ? " in " + team : "");
  if (first->kind == Divergence::loss_not_finite) return fmt::format("the loss is not finite {}.", where);
  if (first->kind == Divergence::loss_exploded)
    return fmt::format("the loss has diverged {}: it is {:.3g} times that of the start.", where,
                       first->growth);
  return fmt::format("the weights have diverged {}, and were not merged: their update is {}.", where,
                     std::isinf(first->growth)
                         ? "not finite"
                         : fmt::format("{:.3g} times as large as the others'", first->growth));
}

std::string advice_after_divergence(const std::optional<std::string>& last_good) {
  if (!last_good) return "Start again with a lower --lr, with --clip-norm, or with --normalize standard.";
  return fmt::format("To go on from {}, run the same command with a lower --lr or with --clip-norm.",
                     *last_good);
}

}  // namespace codistill
