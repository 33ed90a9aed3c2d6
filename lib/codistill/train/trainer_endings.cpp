#include "codistill/comm/agreement.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/train/trainer.hpp"

// The half of Trainer that follows the last step: a failure, a stop, or the summary.
namespace codistill {

void Trainer::end_steps() {
  train_step_.finish();
  count_work();
  due_work_->flush_all();
  display_->clear();
  saver_->failure(true);
  // A lost folder explains any write that has failed, and the mirror must not get another job's files.
  on_first_rank(groups_.training.during("finish training"), [&] { folder_.require_owned(); });
  try {
    throw_any_failure();
  } catch (const SharedError& error) {
    if (rounds_ != nullptr && job_.rank() == 0) setup_.sites->site().presence().set("state", "failed");
    folder_.end_launch(step_, Ending::failed, error.what(), static_cast<Index>(error.code()));
    mirror_.leave(groups_.training);
    throw;
  }
}

void Trainer::throw_any_failure() {
  rounds_ != nullptr ? throw_divergence_of_site() : throw_any_divergence();
  std::optional<Error> failed_write = saver_->failure(true);
  if (failed_write && failed_write->code() == ExitCode::numerical && job_.rank() == 0)
    failed_write = Error(ExitCode::numerical, "{} {}", failed_write->what(), advice());
  const Group training = groups_.training.during("finish training");
  if (reduced(training, failure_ || due_work_->failure() || failed_write ? 1 : 0, Reduction::max) == 0)
    return;
  for (const auto& failure : {failure_, due_work_->failure(), failed_write})
    propagate_error(training, failure, false);
}

std::string Trainer::advice() {
  std::optional<std::string> last_good = job_.rank() == 0 ? saver_->last_good() : std::nullopt;
  if (!last_good && options_.resumes_from_file()) last_good = options_.resume;
  return advice_after_divergence(last_good, options_);
}

void Trainer::throw_any_divergence() {
  const std::optional<BadUpdates>& bad = replica_.peers.bad_updates;
  if (bad && std::ranges::count(bad->teams, groups_.index) > 0)
    loss_watch_.add(
        {Divergence::bad_update, bad->step, groups_.index == bad->teams.front() ? bad->excess : 0});
  const std::vector<Divergence> teams =
      all_gather_value(groups_.partners.during("finish training"), loss_watch_.divergence());
  const auto healthy = std::ranges::count(teams, Divergence::none, &Divergence::kind);
  if (healthy == std::ssize(teams)) return;
  if (options_.sync != Sync::none && healthy > 0)
    save_last_good_state(teams[groups_.index].kind != Divergence::none);
  throw SharedError(Error(ExitCode::numerical, "{} {}", describe_divergence(teams, options_), advice()));
}

// The healthy teams keep what they have learnt since the last merge.
void Trainer::save_last_good_state(bool has_diverged) {
  replica_.peers.drop_round();
  if (has_diverged) {
    train_step_.return_to_merged_weights();
    totals_.forget_losses();
    loss_watch_.forget_recent_steps();
  }
  const bool is_high_anywhere =
      reduced(groups_.training.during("finish training"), loss_watch_.is_high() ? 1 : 0, Reduction::max) > 0;
  const std::optional<Error> difference = health_.compare_replicas(train_step_.weights(), step_);
  saver_->forget_failure();
  saver_->capture();
  saver_->write_checkpoint(step_, difference, {.has_high_loss = is_high_anywhere});
  // If this fails too, the error names an earlier checkpoint.
  saver_->failure(true);
}

Outcome Trainer::stop() {
  folder_.end_launch(step_, Ending::stopped, stopped_by_.value());
  mirror_.leave(groups_.training);
  console_.info(
      "Stopped by {} at step {} of {}, and saved {}. {}", stopped_by_.value(), step_, setup_.total_steps,
      saver_->newest_path(),
      options_.resume == "never" ? "Drop --resume never to continue." : "Run the same command to continue.");
  return {ExitCode::stopped, stop_json(step_, setup_.total_steps, *stopped_by_, saver_->newest_path()),
          options_.profile ? table_of_profile(finish_profile()) : ""};
}

std::optional<Evaluation> Trainer::evaluate_best() {
  const std::optional<Index> step = best_.history.best_step();
  if (!step) return std::nullopt;
  if (step == step_) return due_work_->report().evaluation;
  train_step_.with_other_weights([&](Floats flat) { copy_to_device(best_.best.span(), flat); },
                                 [&](const Weights& best) { replica_.evaluation->submit(best); });
  return replica_.evaluation->result(true);
}

Outcome Trainer::summarize() {
  constexpr double kSuspectGrowth = 10;
  RunSummary summary{.last = due_work_->report(),
                     .weights_hashes = all_gather_value(groups_.partners.during("finish training"),
                                                        train_step_.weights().hash()),
                     .ranks = job_.size(),
                     .evaluators = topology_.evaluators(),
                     .task = name_of(data_.spec.task),
                     .context = data_.tokens_per_row(),
                     .test_fingerprint = data_.test_fingerprint,
                     .transport = job_.transport(),
                     .device = Device::kind(),
                     .matrix_library = matrix_library(),
                     .out_of_patience = step_ < setup_.total_steps,
                     .best_step = best_.history.best_step(),
                     .best_validation_loss = best_.history.best_loss(),
                     .checkpoints = saver_->costs(),
                     .differences = differences_of_teams(options_),
                     .has_one_model = options_.sync != Sync::none,
                     .of_best = evaluate_best(),
                     .test_majority_share = data_.test_baseline.majority_share,
                     .validation_majority_share = setup_.evaluation().validates_across_teams()
                                                      ? std::nullopt
                                                      : data_.validation_baseline.majority_share};
  if (setup_.task->is_dense()) summary.classes = data_.spec.classes.names;
  summary.constant_loss = data_.constant_loss;
  summary.profile = finish_profile();
  if (rounds_ != nullptr) {
    summary.sites = rounds_->record();
    if (!summary.sites->remark().empty()) console_.info("{}", summary.sites->remark());
    if (job_.rank() == 0) setup_.sites->site().presence().set("state", "finished");
  }
  summary.checkpoints.pause_seconds += health_.comparing_seconds();
  for (std::size_t team = 0; team < summary.last.teams.size(); ++team) {
    if (const double growth = summary.last.teams[team].loss_growth; growth >= kSuspectGrowth)
      console_.warn("the last loss of team {} is {:.3g} times that of the start. Try a lower --lr.", team,
                    growth);
  }
  if (summary.out_of_patience) {
    // The decision comes before the last evaluation's result, so that it never waits for the evaluators.
    console_.info("Stopped early: {} in a row brought no better validation loss.{}",
                  counted(options_.patience, "evaluation"),
                  summary.best_step == step_ && rounds_ == nullptr
                      ? " The last one after them is the best so far. To train on, raise --patience."
                      : "");
  }
  Outcome outcome{ExitCode::done, summary_json(summary), console_.is_enabled() ? summary_table(summary) : ""};
  folder_.write_summary(outcome.json);
  mirror_.finish(groups_.training);
  return outcome;
}

}  // namespace codistill
