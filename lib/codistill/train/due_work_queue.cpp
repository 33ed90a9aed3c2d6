#include "codistill/train/due_work_queue.hpp"

#include <utility>

#include "codistill/comm/agreement.hpp"

namespace codistill {

void BestWeights::consider(ConstFloats weights, EvaluationService& evaluation) const {
  if (!candidate.empty()) return copy_to_host(weights, candidate.span());
  if (history.is_best(evaluation.result(true).value())) copy_to_host(weights, best.span());
}

DueWorkQueue::DueWorkQueue(Job& job, const RunSetup& setup, const TeamGroups& groups, Sinks sinks)
    : setup_(setup),
      groups_(groups),
      leaders_(
          job.make_group("records", groups.partners.members(), Traffic::light).during("collect metrics")),
      sinks_(sinks) {}

void DueWorkQueue::add(DueWork due, const TeamRecord& own_team) {
  Entry& entry = entries_.emplace_back(Entry{std::move(due), std::vector<TeamRecord>(leaders_.size())});
  entry.teams[groups_.index] = own_team;
  constexpr std::size_t kFields = sizeof(TeamRecord) / sizeof(double);
  const std::span fields(reinterpret_cast<double*>(entry.teams.data()), entry.teams.size() * kFields);
  // Only rank 0 needs the records, so only the team leaders communicate.
  if (groups_.team.rank() == 0) entry.gathering = leaders_.start_all_reduce(fields);
  // Such a write blocks, so all ranks must start it after the same step.
  const bool may_write = entry.saved || (entry.evaluated && !sinks_.best.best.empty());
  if (sinks_.saver.writes_in_foreground() && may_write) flush_all();
}

void DueWorkQueue::flush(Index step) {
  for (; !entries_.empty(); entries_.pop_front()) {
    Entry& entry = entries_.front();
    const bool wait = entry.step <= step;
    if (wait) entry.gathering.wait();
    if (!entry.gathering.test()) return;
    std::optional<Evaluation> evaluation = entry.evaluated ? sinks_.evaluation.result(wait) : std::nullopt;
    if (entry.evaluated && !evaluation) return;
    publish(entry, std::move(evaluation));
  }
}

void DueWorkQueue::flush_checkpoints() {
  Index last = -1;
  for (const Entry& entry : entries_) last = entry.saved ? entry.step : last;
  flush(last);
}

void DueWorkQueue::publish(Entry& entry, std::optional<Evaluation> evaluation) {
  report_ = {
      entry.step, entry.step / setup_.steps_per_epoch, {}, std::move(entry.teams), std::move(evaluation)};
  for (const LrSchedule& schedule : setup_.schedules) report_.lrs.push_back(schedule.lr(entry.step - 1));
  if (entry.logged) {
    if (!failure_) failure_ = failure_of([&] { sinks_.folder.append_metrics(report_); });
    if (!entry.error) sinks_.display.show(report_);
  }
  const std::optional<Error>& error = entry.error ? entry.error : failure_;
  BestWeights& best = sinks_.best;
  if (report_.evaluation && !best.is_chosen_by_sites &&
      best.history.add(*report_.evaluation, entry.step, entry.evaluation_is_scheduled)) {
    std::ranges::copy(best.candidate.span(), best.best.data());
    sinks_.saver.write_best(entry.step, error);
  }
  const bool has_high_loss =
      std::ranges::any_of(report_.teams, [](const TeamRecord& team) { return team.has_high_loss > 0; });
  if (entry.saved)
    sinks_.saver.write_checkpoint(entry.step, error,
                                  {entry.is_last, has_high_loss, setup_.starts_decay(entry.step)});
}

}  // namespace codistill
