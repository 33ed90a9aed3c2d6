#include "codistill/train/trainer.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "codistill/checkpoint/model_state.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/config/config_file.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/run/options/defaults.hpp"
#include "codistill/run/records/records.hpp"

namespace codistill {

Trainer::Trainer(Job& job, const Topology& topology, const TrainOptions& options, Replica& replica,
                 double spare_memory, Interruptions& interruptions, const Mirror& mirror)
    : job_(job),
      topology_(topology),
      console_(job.rank() == 0),
      options_(options),
      setup_(replica.setup),
      data_(setup_.data),
      interruptions_(interruptions),
      mirror_(mirror),
      replica_(replica),
      groups_(replica.groups),
      train_step_(replica.step),
      rounds_(replica.rounds.get()),
      best_(replica.best),
      spare_memory_(spare_memory),
      loss_watch_(setup_.chance_loss(), setup_.steps_per_epoch),
      health_(groups_),
      folder_(job, groups_.training, options.out) {
  if (train_step_.shares_memory())
    console_.info("Team 0 is on one node, and sums its gradients in shared memory.");
  collect_state();
}

Outcome Trainer::run() {
  teacher_fingerprint_ = replica_.load_teachers();
  const ResumePoint resume_point =
      restore_run(groups_,
                  {options_, setup_.steps_per_epoch, data_.fingerprints, data_.unlabelled_fingerprint,
                   teacher_fingerprint_, setup_.specs, data_.validation_fingerprint, &data_.spec},
                  {&state_.training, &state_.validation});
  step_ = counted_until_ = resume_point.step;
  if (resume_point.checkpoint) train_step_.weights().update_working_copy();
  if (const auto summary = earlier_results(resume_point)) {
    if (rounds_ != nullptr && job_.rank() == 0) setup_.sites->site().presence().set("state", "finished");
    mirror_.set_owner(folder_.token());
    mirror_.finish(groups_.training);
    return {ExitCode::done, *summary};
  }
  begin(resume_point);

  if (is_finished()) {
    // Its results are missing, or are for another test set.
    const bool has_merged = train_step_.end_run(step_);
    if (!replica_.peers.bad_updates)
      handle({.step = step_,
              .evaluated = true,
              .saved = has_merged || !resume_point.in_run_folder,
              .is_last = true});
  } else if (rounds_ == nullptr || catch_up_with_sites()) {
    // Otherwise the newest checkpoint would be the old branch's, or the one before the decay would be
    // missing.
    if (rounds_ == nullptr && step_ > 0 && setup_.has_wsd() &&
        (resume_point.starts_branch || setup_.starts_decay(step_)))
      handle({.step = step_, .saved = true});
    do {
      take_step();
    } while (after_step());
  }

  end_steps();
  return is_finished() ? summarize() : stop();
}

void Trainer::collect_state() {
  const Normalization& normalization = data_.normalization;
  const Shape features{normalization.scale.size()};
  state_.training.tensors = {{"normalization/offset", features, State::Scope::run, normalization.offset},
                             {"normalization/scale", features, State::Scope::run, normalization.scale}};
  if (!best_.best.empty()) {
    state_.best = state_.training;
    add_model(state_.best, train_step_.weights(), best_.best);
    add_flat(state_.validation, "best", train_step_.weights().model().layout(), best_.best);
    best_.history.add_to(state_.validation);
  }
  train_step_.add_to(state_.training);
  totals_.add_to(state_.training);
  loss_watch_.add_to(state_.training);
}

std::optional<std::string> Trainer::earlier_results(const ResumePoint& resume_point) const {
  if (!is_finished()) return std::nullopt;
  console_.info("This run has already finished, at step {}. To train on, {}.", step_,
                rounds_ != nullptr           ? "start another with --init-from and a new --exchange"
                : step_ < setup_.total_steps ? "raise --patience"
                                             : "raise --epochs or --steps");
  if (!resume_point.in_run_folder) return std::nullopt;
  return folder_.results_at(step_, data_.test_fingerprint, best_.history.best_step().has_value());
}

void Trainer::begin(const ResumePoint& resume_point) {
  if (resume_point.checkpoint && !is_finished()) {
    console_.info("Resuming from {} at step {}.", *resume_point.checkpoint, step_);
  } else if (!resume_point.checkpoint) {
    replica_.read_initial_weights();
  }
  if (rounds_ != nullptr) join_sites(resume_point.checkpoint.has_value());
  TrainOptions recorded = options_;
  const auto config = [&] {
    return run_collectively(groups_.training, [&] { return format_config(options_of(recorded)); });
  };
  hdf5::Attributes attributes = data_.attributes();
  attributes.insert({{"config", config()},
                     {"models", specs_to_json(setup_.specs)},
                     {"run_id", resume_point.run_id},
                     {kDefaultedAttribute, fmt::format("{}", fmt::join(options_.defaulted, " "))},
                     {"teams", Index{topology_.teams()}}});
  if (!teacher_fingerprint_.empty()) attributes["teacher_fingerprint"] = teacher_fingerprint_;
  if (rounds_ != nullptr) attributes[kExchangeRunAttribute] = setup_.sites->run();
  if (!setup_.text.model_files.empty()) attributes[kModelFiles] = setup_.text.model_files;
  if (setup_.text.format) attributes[kTokenizesAttribute] = Index{1};
  if (const std::string bases = setup_.bases.attribute(true); !bases.empty())
    attributes[kBasesAttribute] = bases;
  recorded.forget_found();
  folder_.begin(step_, config(), resume_point.run_id, resume_point.starts_branch);
  mirror_.set_owner(folder_.token());
  // No step runs beside a launch's last write, so that alone is not worth the memory of a copy.
  const bool saves_between_steps = setup_.saves_after(step_);
  // Without the sync, a power cut could lose lines that a resume from that checkpoint would never write
  // again.
  saver_.emplace(job_, groups_, state_, resume_point,
                 SaverOptions{folder_.checkpoints(), options_.keep, setup_.steps_per_epoch, attributes,
                              saves_between_steps ? spare_memory_ : 0, [this] { folder_.sync_metrics(); },
                              [this] { mirror_.request_upload(); }, [this] { folder_.require_owned(); }});
  if (saves_between_steps && saver_->writes_in_foreground() && job_.has_threads())
    console_.info("There is little memory to spare, so training waits while a checkpoint is written.");
  if (resume_point.in_run_folder) mirror_.request_upload();
  // best.h5 is written again, because the one on disk may be newer than this checkpoint.
  if (const auto step = best_.history.best_step()) saver_->write_best(*step, std::nullopt);
  replica_.peers.resume(step_, train_step_.weights());

  const auto rows = static_cast<double>(std::reduce(data_.rows_of_teams.begin(), data_.rows_of_teams.end()));
  display_.emplace(console_, step_, setup_.total_steps, rows / static_cast<double>(setup_.steps_per_epoch),
                   data_.tokens_per_row());
  due_work_.emplace(job_, setup_, groups_,
                    DueWorkQueue::Sinks{*replica_.evaluation, best_, folder_, *saver_, *display_});
  groups_.training.during("start training").barrier();
  since_begin_ = uncounted_time_ = since_checkpoint_ = since_step_ = {};
  if (options_.profile) start_profile();
}

bool Trainer::has_all_steps() const {
  if (const auto last = rounds_ != nullptr ? rounds_->last_step() : std::nullopt) return step_ >= *last;
  return step_ >= setup_.total_steps || best_.history.has_stopped(options_.patience);
}

bool Trainer::is_finished() const {
  return has_all_steps() && (rounds_ == nullptr || rounds_->has_concluded());
}

void Trainer::take_step() {
  const Index steps = step_ + 1;
  const bool is_logged =
      steps % options_.log_every == 0 || setup_.evaluation_is_due(steps) || steps >= setup_.total_steps;
  // So that this step's loss is seen alone: a mean would hide the start of an explosion.
  if (is_logged || setup_.checkpoint_is_due(steps)) count_work();
  job_.set_step(step_);
  has_stepped_ = true;
  train_step_.run(step_++, replica_.loader, is_logged);
  if (!loss_watch_.knows_first_loss() && !has_all_steps()) count_work();
}

bool Trainer::after_step() {
  const SyncPoints::Reasons reasons = job_.sync_points().reached(step_);
  if ((reasons & failure_found) != 0 || replica_.peers.bad_updates) return false;
  stopped_by_ = cause_to_stop(reasons);
  return finish_step(reasons, meet_sites());
}

bool Trainer::finish_step(SyncPoints::Reasons reasons, SiteNews news) {
  const auto& bad_updates = replica_.peers.bad_updates;
  if (setup_.evaluation_is_due(step_) && data_.validates() && !best_.is_chosen_by_sites) {
    due_work_->flush_all();
    best_.history.decide_to_stop(options_.patience);
  }
  if (rounds_ != nullptr && has_all_steps() && !news.interruption && !bad_updates) conclude_with_sites(news);
  if (is_finished()) train_step_.end_run(step_);
  if (bad_updates) return false;
  // The launch that completes an interrupted round logs and evaluates its step.
  DueWork due = news.interruption ? DueWork{.step = step_, .saved = true} : what_is_due(reasons);
  due.saved = due.saved || news.needs_checkpoint;
  if (due.saved && has_stepped_) judge_weights();
  if (due.saved && rounds_ != nullptr) save_site_record();
  handle(std::move(due));
  if (news.interruption) {
    stopped_by_ = news.interruption.stopped_by;
    if (!failure_) failure_ = news.interruption.failure;
    return false;
  }
  // This bounds how far a team runs ahead of the others, but gives a slow link a whole exchange period.
  due_work_->flush(step_ - 2 * std::max(options_.log_every, options_.distill_every));
  request_sync_points();
  display_->reached(step_);
  return !is_finished() && !stopped_by_;
}

DueWork Trainer::what_is_due(SyncPoints::Reasons reasons) {
  DueWork due{.step = step_, .evaluation_is_scheduled = setup_.evaluation_is_due(step_)};
  due.evaluated = due.evaluation_is_scheduled || is_finished();
  due.logged = due.evaluated || step_ % options_.log_every == 0;
  due.saved = is_finished() || reasons != 0 || setup_.checkpoint_is_due(step_);
  due.is_last = is_finished();
  return due;
}

void Trainer::handle(DueWork due) {
  const bool is_due = due.logged || due.evaluated || due.saved;
  if (is_due || step_ % setup_.steps_per_epoch == 0) count_work();
  if (!is_due) return;
  if (due.evaluated) evaluate();
  TeamRecord record = totals_.record();
  record.loss_growth = loss_watch_.growth();
  record.has_high_loss = loss_watch_.is_high() ? 1 : 0;
  if (due.logged) record.gradient_norm = train_step_.gradient_norm();
  if (due.logged) totals_.start_line();
  if (due.saved) {
    const auto difference = health_.compare_replicas(train_step_.weights(), step_);
    if (!failure_) failure_ = difference;
    due_work_->flush_checkpoints();
    saver_->capture();
    mention_costly_checkpoints();
    since_checkpoint_.lap();
  }
  due.error = failure_;
  due_work_->add(std::move(due), record);
}

void Trainer::mention_costly_checkpoints() {
  constexpr double kLeastSeconds = 2;
  const double paused = saver_->pause_seconds(), share = paused / since_begin_.seconds();
  if (paused < kLeastSeconds || share < 1.0 / 3 || std::exchange(has_mentioned_checkpoints_, true)) return;
  console_.info(
      "Training waits for checkpoints {:.0f}% of the time. To save less often, pass --checkpoint-every 10m, "
      "say.",
      100 * share);
}

void Trainer::evaluate() {
  const ProfileRegion region("evaluation");
  const bool validates = data_.validates();
  if (data_.test || validates) due_work_->flush_all();
  const auto submit = [&](const Weights& weights) {
    replica_.evaluation->submit(weights);
    if (validates && best_.is_chosen_by_sites) {
      const Metrics metrics = replica_.evaluation->result(true).value().validation.front();
      rounds_->note_validation(metrics.loss, static_cast<Index>(std::ceil(metrics.count)));
    } else if (validates) {
      best_.consider(weights.master(), *replica_.evaluation);
    }
  };
  if (setup_.evaluation().has_same_weights) {
    train_step_.with_other_weights([&](Floats flat) { replica_.peers.copy_merged_weights(flat); }, submit);
  } else {
    submit(train_step_.weights());
  }
  uncounted_time_.lap();
}

void Trainer::count_work() {
  if (step_ == counted_until_) return;
  const std::vector<RankWork> ranks =
      all_gather_value(groups_.team.during("add up losses"), train_step_.take_work());
  totals_.add(ranks, uncounted_time_.lap(), counted_until_ % setup_.steps_per_epoch == 0);
  const Index first = std::exchange(counted_until_, step_);
  job_.end_warm_up();
  loss_watch_.add(add_up_losses(ranks), {first, step_ - first});
  note_divergence();
  health_.watch_for_stragglers(ranks);
}

void Trainer::judge_weights() {
  count_work();
  const RankWork work = train_step_.measure_again(step_ - 1, replica_.loader);
  const LossTotal loss = add_up_losses(all_gather_value(groups_.team.during("add up losses"), work));
  loss_watch_.add_after_update(loss, step_, is_finished());
  note_divergence();
  uncounted_time_.lap();
}

LossTotal Trainer::add_up_losses(const std::vector<RankWork>& ranks) {
  LossTotal total;
  for (const RankWork& work : ranks) {
    total = total + LossTotal{work.losses.task, work.targets};
    if (const auto step = work.losses.first_non_finite_step)
      loss_watch_.add({Divergence::loss_not_finite, *step + 1, INFINITY});
  }
  return total;
}

void Trainer::note_divergence() {
  // throw_any_divergence() finds the words, once all teams have stopped.
  if (loss_watch_.divergence().kind != Divergence::none && !failure_)
    failure_ = Error(ExitCode::numerical, "it has diverged.");
}

void Trainer::request_sync_points() {
  const double interval = options_.checkpoint_every.seconds;
  const bool checkpoint_is_due = job_.rank() == 0 && interval > 0 && since_checkpoint_.seconds() >= interval;
  const bool failed = failure_ || due_work_->failure() || saver_->failure(false);
  job_.sync_points().call((failed ? failure_found : 0U) | (checkpoint_is_due ? checkpoint_time : 0U));
  // A stop may have to wait for a step with its evaluation, then for a write that is under way, for its own,
  // and for their uploads.
  longest_gap_seconds_ = std::max(longest_gap_seconds_, since_step_.lap());
  interruptions_.set_reserve(
      2 * (longest_gap_seconds_ + saver_->longest_write_seconds() + mirror_.upload_seconds()));
}

}  // namespace codistill
