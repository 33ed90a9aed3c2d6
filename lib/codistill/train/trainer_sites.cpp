// The part of Trainer that only a site runs.
#include <cmath>

#include "codistill/comm/agreement.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/trainer.hpp"

namespace codistill {

void Trainer::join_sites(bool is_resumed) {
  const Weights& weights = train_step_.weights();
  const auto founder =
      setup_.sites->agree_on(groups_.team.during("meet the other sites"),
                             {.options = options_,
                              .data = data_,
                              .specs = setup_.site_specs.empty() ? setup_.specs : setup_.site_specs,
                              .total_steps = setup_.total_steps,
                              .first_weights = is_resumed ? nullptr : &weights,
                              .bases = setup_.bases.attribute(false)});
  rounds_->begin(weights, is_resumed, {best_.best.span(), best_.history}, founder);
}

bool Trainer::catch_up_with_sites() {
  const Index step = step_;
  const SiteNews news = meet_sites();
  if (replica_.peers.bad_updates) return false;
  const bool is_unchanged = step_ == step && (!news.has_merged || step_ == 0) && !news.interruption;
  return (is_unchanged && !has_all_steps()) || finish_step(0, news);
}

SiteNews Trainer::meet_sites() {
  SiteNews news{step_};
  if (rounds_ == nullptr || !rounds_->is_due(step_)) return news;
  train_step_.change_weights([&](const Weights& weights) {
    rounds_->meet(weights, news);
    return news.has_merged;
  });
  take_news(news);
  return news;
}

void Trainer::conclude_with_sites(SiteNews& news) {
  if (best_.is_chosen_by_sites && data_.validates()) evaluate();
  news.has_new_best = false;
  rounds_->conclude(train_step_.weights(), news);
  take_news(news);
}

void Trainer::take_news(const SiteNews& news) {
  since_step_.lap();  // A wait can be ended at any time, so the time limit needs no reserve for it.
  if (news.step > step_) {
    count_work();
    step_ = counted_until_ = news.step;
  }
  if (!news.has_new_best) return;
  due_work_->flush_all();
  saver_->write_best(best_.history.best_step().value(), std::nullopt);
}

// A full disk will show at the checkpoint.
void Trainer::save_site_record() {
  if (job_.rank() != 0) return;
  failure_of([&] {
    SiteRecord record = rounds_->record();
    // A wait that this launch has got past no longer counts.
    if (const auto earlier = SiteRecord::read(options_.out);
        earlier && !is_finished() && earlier->waited_for != kTheStart) {
      record.waited_for = earlier->waited_for;
      record.vain_waits = earlier->vain_waits;
    }
    folder_.require_owned();
    record.write(options_.out);
  });
}

// What a site has published stands, so the run cannot go on at another rate as one job does.
void Trainer::throw_divergence_of_site() {
  const std::optional<BadUpdates> bad = replica_.peers.bad_updates;
  const bool has_diverged = loss_watch_.divergence().kind != Divergence::none;
  if (!bad && !has_diverged) return;
  if (!bad) rounds_->announce_divergence();
  if (options_.sync != Sync::none)
    save_last_good_state(has_diverged || std::ranges::count(bad->teams, options_.site_number()) > 0);
  const std::string cause =
      !bad ? describe_divergence({loss_watch_.divergence()}, options_)
           : fmt::format("the update of site {} for round {} was not merged: it is {}.",
                         options_.site_names().at(bad->teams.front()), bad->step,
                         std::isinf(bad->excess)
                             ? "not finite, or its loss has diverged"
                             : fmt::format("{:.3g} times as large as the others'", bad->excess));
  const bool goes_on =
      !bad && (options_.sync == Sync::none ||
               options_.min_sites.value_or(options_.all_team_count()) < options_.all_team_count());
  throw SharedError(
      Error(ExitCode::numerical,
            "{} {}For a lower --lr, all sites start a new run with another --exchange and --out{}.", cause,
            goes_on ? "The other sites can go on without this one. " : "",
            options_.sync != Sync::none && rounds_->record().rounds > 0
                ? ", and with --init-from an export of the last merge"
                : ""));
}

}  // namespace codistill
