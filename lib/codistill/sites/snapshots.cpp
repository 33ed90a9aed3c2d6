#include "codistill/sites/snapshots.hpp"

namespace codistill {

void Snapshots::publish(JointModel& model) {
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

std::future<void> Snapshots::prune(Index rounds_between_snapshots) {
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
      exchange->remove_leftovers(site);
    });
  });
}

}  // namespace codistill
