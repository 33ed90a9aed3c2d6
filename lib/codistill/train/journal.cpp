#include "codistill/train/journal.hpp"

#include <utility>

#include "codistill/comm/agreement.hpp"

namespace codistill {

Journal::Journal(const Context& context, const Plan& plan, const TeamGroups& groups, Outlets outlets)
    : plan_(plan),
      groups_(groups),
      gatherers_(context.job.make_group("records", groups.partners.members(), Traffic::light)
                     .during("collect metrics")),
      outlets_(outlets),
      writes_in_foreground_(!context.job.has_threads()) {}

void Journal::add(Milestone milestone, const TeamRecord& own_team) {
  Entry& entry =
      entries_.emplace_back(Entry{std::move(milestone), std::vector<TeamRecord>(gatherers_.size())});
  entry.teams[groups_.index] = own_team;
  constexpr std::size_t kFields = sizeof(TeamRecord) / sizeof(double);
  const std::span fields(reinterpret_cast<double*>(entry.teams.data()), entry.teams.size() * kFields);
  // Only the chief needs the records, so only the masters talk.
  if (groups_.team.rank() == 0) entry.gathering = gatherers_.start_all_reduce(fields);
  // A rank that writes in the foreground cannot train, so all must begin between the same two steps.
  const bool may_write = entry.saved || (entry.scored && !outlets_.best.best.empty());
  if (writes_in_foreground_ && may_write) settle_all();
}

void Journal::settle(Index step) {
  for (; !entries_.empty(); entries_.pop_front()) {
    Entry& entry = entries_.front();
    const bool wait = entry.step <= step;
    if (wait) entry.gathering.wait();
    if (!entry.gathering.test()) return;
    std::optional<Scores> scores = entry.scored ? outlets_.referee.result(wait) : std::nullopt;
    if (entry.scored && !scores) return;
    conclude(entry, std::move(scores));
  }
}

void Journal::settle_checkpoints() {
  Index last = -1;
  for (const Entry& entry : entries_) last = entry.saved ? entry.step : last;
  settle(last);
}

void Journal::conclude(Entry& entry, std::optional<Scores> scores) {
  report_ = {entry.step, entry.step / plan_.steps_per_epoch, plan_.schedule.rate(entry.step - 1),
             std::move(entry.teams), std::move(scores)};
  if (entry.logged) {
    if (!failure_) failure_ = failure_of([&] { outlets_.folder.append_metrics(report_); });
    if (!entry.veto) outlets_.display.show(report_);
  }
  const std::optional<Error>& veto = entry.veto ? entry.veto : failure_;
  BestWeights& best = outlets_.best;
  if (report_.scores && best.history.add(*report_.scores, entry.step, entry.scoring_is_scheduled)) {
    copy(best.candidate, best.best);
    outlets_.saver.write_best(entry.step, veto);
  }
  if (entry.saved) outlets_.saver.write_checkpoint(entry.step, veto);
}

}  // namespace codistill
