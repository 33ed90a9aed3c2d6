#include "codistill/sites/upkeep.hpp"

#include "codistill/core/console.hpp"

namespace codistill {

void Upkeep::after_round(JointModel& model, const std::map<int, Message>& updates, bool is_current) {
  const Index round = model.round(), period = model.rounds_between_snapshots();
  for (int site = 0; is_current && site < roster_.size(); ++site) {
    const bool is_away = !updates.contains(site);
    if (is_away ? away_.insert(site).second : away_.erase(site) > 0)
      Console(true).info("Round {} is {} site {}.", round, is_away ? "without" : "again with",
                         roster_.names[site]);
  }
  const int publisher = std::next(updates.begin(), round / period % std::ssize(updates))->first;
  if (round % period == 0 && round < model.last_round() && publisher == roster_.own) publish(model);
  // By then the snapshot has had time to arrive.
  if (is_current && round % period == 2 && round > period) prune(period);
  presence_.set_progress(model.sent_step_of(round), round, model.rounds_of(roster_.own));
  presence_.set("merged_hash", model.hash());
}

void Upkeep::publish(JointModel& model) {
  if (upload_.valid() && !is_ready(upload_)) return;
  upload_ = thread_.submit([exchange = exchange_, retrier = retrier_, site = roster_.names[roster_.own],
                            round = model.round(), snapshot = std::make_shared<Message>(model.snapshot())] {
    retrier->run([&] {
      const std::vector<Index> published = exchange->numbers(site, "snapshot");
      if (published.empty() || published.back() < round)
        exchange->write(site, Exchange::numbered("snapshot", round), *snapshot);
      return "";
    });
    *snapshot = {};
  });
}

std::future<void> Upkeep::prune(Index rounds_between_snapshots) {
  return thread_.submit([exchange = exchange_, roster = roster_, rounds_between_snapshots] {
    const std::string& site = roster.names[roster.own];
    // The next time makes up for a failure.
    failure_of([&] {
      std::set<Index> snapshots;
      for (const std::string& other : roster.names) {
        for (const Index round : exchange->numbers(other, "snapshot")) {
          if (round % rounds_between_snapshots == 0) snapshots.insert(round);
        }
      }
      // The one before the newest stays usable, in case that is damaged. Every site that took part has a
      // checkpoint of its round.
      const Index kept = snapshots.size() < 2 ? 0 : *std::prev(snapshots.end(), 2);
      for (const Index round : exchange->numbers(site, "update")) {
        if (round <= kept) exchange->remove(site, Exchange::numbered("update", round));
      }
      for (const Index round : exchange->numbers(site, "snapshot")) {
        if (round < kept) exchange->remove(site, Exchange::numbered("snapshot", round));
      }
    });
  });
}

}  // namespace codistill
