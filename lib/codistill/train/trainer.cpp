#include "codistill/train/trainer.hpp"

#include <numeric>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/compute/matmul.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/text.hpp"
#include "codistill/report/summary.hpp"
#include "codistill/train/saving/initial_weights.hpp"
#include "codistill/train/saving/model_state.hpp"

namespace codistill {
namespace {

Error non_finite_loss(Index step) {
  return {ExitCode::numerical,
          "the loss is not finite at step {}. Nothing from that step on was saved. Lower --lr, set "
          "--clip-norm, or pass --normalize standard.",
          step};
}

}  // namespace

Trainer::Trainer(const Context& context, const Plan& plan, const TrainingData& data,
                 const std::optional<EvaluatorLink>& evaluators, Interruptions& interruptions,
                 const Mirror& mirror)
    : context_(context),
      options_(context.options),
      plan_(plan),
      data_(data),
      interruptions_(interruptions),
      mirror_(mirror),
      groups_(context.job, context.topology,
              {.model_groups = false,
               .partners = options_.distill == Distill::logit ? Traffic::bulk : Traffic::light}),
      model_(make_model(context, plan)),
      learner_(context, plan, data, groups_, *model_),
      referee_(evaluators ? evaluators->make_referee(model_->layout().size())
                          : make_inline_referee(context, data, groups_, *model_)),
      best_(options_.validation_fraction > 0 ? model_->layout().size() : 0),
      health_(groups_),
      folder_(context, groups_.training) {
  collect_state();
}

Outcome Trainer::run() {
  const Origin origin = restore_run(context_, plan_, data_, groups_, folder_.checkpoints(),
                                    {&state_.training, &state_.judgement});
  step_ = counted_until_ = origin.step;
  if (const auto summary = earlier_results(origin)) {
    mirror_.finish(groups_.training);
    return {ExitCode::done, *summary};
  }
  begin(origin);

  if (is_finished()) {
    // Its results are missing, or are for another test set.
    pass({.step = step_, .scored = true, .saved = !origin.in_run_folder});
  } else {
    do {
      context_.job.set_step(step_);
      learner_.step(step_++);
    } while (after_step());
  }

  end_steps();
  return is_finished() ? conclude() : stop();
}

void Trainer::collect_state() {
  state_.training.tensors = normalization_tensors(data_.normalization);
  if (!best_.best.empty()) {
    state_.best = state_.training;
    add_weights(state_.best, "model", model_->layout(), best_.best);
    add_weights(state_.judgement, "best", model_->layout(), best_.best);
    best_.history.add_to(state_.judgement);
  }
  learner_.add_to(state_.training);
  tally_.add_to(state_.training);
}

std::optional<std::string> Trainer::earlier_results(const Origin& origin) const {
  if (!is_finished()) return std::nullopt;
  context_.console.info("This run has already finished, at step {}. To train on, raise {}.", step_,
                        step_ < plan_.total_steps ? "--patience" : "--epochs or --steps");
  if (!origin.in_run_folder) return std::nullopt;
  return folder_.results_at(step_, data_.test_fingerprint, best_.history.best_step().has_value());
}

void Trainer::begin(const Origin& origin) {
  if (origin.checkpoint && !is_finished()) {
    context_.console.info("Resuming from {} at step {}.", *origin.checkpoint, step_);
  } else if (!origin.checkpoint && !options_.init_from.empty()) {
    read_initial_weights(context_, data_, groups_, model_->layout(), learner_.weights());
  }
  const auto attributes = together(groups_.training, [&] { return run_attributes(context_, data_, origin); });
  folder_.begin(step_, std::get<std::string>(attributes.at("config")), origin.run_id);
  saver_.emplace(context_, plan_, groups_, folder_, mirror_, state_, origin, attributes);
  if (origin.in_run_folder) mirror_.offer();
  // best.h5 may be from after the checkpoint, in a future that this run need not repeat.
  if (const auto step = best_.history.best_step()) saver_->write_best(*step, std::nullopt);
  learner_.peers().resume(step_);

  const auto rows = static_cast<double>(std::reduce(data_.rows_of_teams.begin(), data_.rows_of_teams.end()));
  display_.emplace(context_.console, step_, plan_.total_steps,
                   rows / static_cast<double>(plan_.steps_per_epoch));
  journal_.emplace(context_, plan_, groups_, Journal::Outlets{*referee_, best_, folder_, *saver_, *display_});
  groups_.training.during("start training").barrier();
  uncounted_time_ = since_checkpoint_ = since_step_ = {};
}

bool Trainer::is_finished() const {
  return step_ >= plan_.total_steps || best_.history.has_stopped(options_.patience);
}

bool Trainer::after_step() {
  const Meetings::Reasons reasons = context_.job.meetings().reached(step_);
  if ((reasons & failure_found) != 0) return false;
  stopped_by_ = cause_to_stop(reasons);
  pass(what_is_due(reasons));
  // The limit keeps teams that never talk close together, but leaves a slow link a whole exchange of time.
  journal_->settle(step_ - 2 * std::max(options_.log_every, options_.distill_every));
  call_meetings();
  mirror_.attend();
  display_->reached(step_);
  return !is_finished() && !stopped_by_;
}

Milestone Trainer::what_is_due(Meetings::Reasons reasons) {
  Milestone due{.step = step_, .scoring_is_scheduled = plan_.is_due(options_.eval_every, step_)};
  if (due.scoring_is_scheduled && options_.validation_fraction > 0) {
    journal_->settle_all();
    best_.history.decide_to_stop(options_.patience);
  }
  due.scored = due.scoring_is_scheduled || is_finished();
  due.logged = due.scored || step_ % options_.log_every == 0;
  due.saved = is_finished() || reasons != 0 || plan_.is_due(options_.checkpoint_every, step_);
  return due;
}

void Trainer::pass(Milestone milestone) {
  const bool is_due = milestone.logged || milestone.scored || milestone.saved;
  if (is_due || step_ % plan_.steps_per_epoch == 0) count_work();
  if (!is_due) return;
  if (milestone.scored && (data_.test || !best_.candidate.empty())) {
    journal_->settle_all();
    if (!best_.candidate.empty()) copy(learner_.weights(), best_.candidate);
  }
  if (milestone.scored) {
    referee_->submit(learner_.weights());
    uncounted_time_.lap();
  }
  const TeamRecord record = tally_.record();
  if (milestone.logged) tally_.start_line();
  if (milestone.saved) {
    const auto difference = health_.compare_replicas(learner_.weights(), step_);
    if (!failure_) failure_ = difference;
    journal_->settle_checkpoints();
    saver_->capture();
    since_checkpoint_.lap();
  }
  milestone.veto = failure_;
  journal_->add(std::move(milestone), record);
}

void Trainer::count_work() {
  if (step_ == counted_until_) return;
  const std::vector<RankWork> ranks = from_all(groups_.team.during("add up losses"), learner_.take_work());
  tally_.add(ranks, uncounted_time_.lap(), counted_until_ % plan_.steps_per_epoch == 0);
  counted_until_ = step_;
  context_.job.end_warm_up();
  if (const auto step = tally_.first_non_finite_step(); step && !failure_) failure_ = non_finite_loss(*step);

  health_.watch_pace(ranks);
}

void Trainer::call_meetings() {
  const double interval = options_.checkpoint_every.seconds;
  const bool checkpoint_is_due =
      context_.job.rank() == 0 && interval > 0 && since_checkpoint_.seconds() >= interval;
  const bool failed = failure_ || journal_->failure() || saver_->failure(false);
  context_.job.meetings().call((failed ? failure_found : 0U) | (checkpoint_is_due ? checkpoint_time : 0U));
  // A stop may have to wait for a step with its scoring, then for a write that is under way, for its own,
  // and for their uploads.
  longest_gap_seconds_ = std::max(longest_gap_seconds_, since_step_.lap());
  interruptions_.set_reserve(
      2 * (longest_gap_seconds_ + saver_->longest_write_seconds() + mirror_.upload_seconds()));
}

void Trainer::end_steps() {
  learner_.finish();
  journal_->settle_all();
  display_->clear();
  try {
    throw_any_failure();
  } catch (const SharedError& error) {
    folder_.end_launch(step_, Ending::failed, error.what());
    mirror_.leave(groups_.training);
    throw;
  }
}

void Trainer::throw_any_failure() {
  const std::optional<Error> failed_write = saver_->failure(true);
  const Group training = groups_.training.during("finish training");
  constexpr Index kNever = std::numeric_limits<Index>::max();
  const Index first = reduced(training, tally_.first_non_finite_step().value_or(kNever), Reduction::min);
  if (first != kNever) throw SharedError(non_finite_loss(first));
  for (const auto& failure : {failure_, journal_->failure(), failed_write}) {
    agree_on(training, failure, false);
  }
}

Outcome Trainer::stop() {
  folder_.end_launch(step_, Ending::stopped, stopped_by_.value());
  mirror_.leave(groups_.training);
  context_.console.info(
      "Stopped by {} at step {} of {}, and saved {}. {}", stopped_by_.value(), step_, plan_.total_steps,
      saver_->newest_path(),
      options_.resume == "never" ? "Drop --resume never to continue." : "Run the same command to continue.");
  return {ExitCode::stopped, stop_json(step_, plan_.total_steps, *stopped_by_, saver_->newest_path())};
}

Outcome Trainer::conclude() {
  RunSummary summary{.last = journal_->report(),
                     .weights_hashes = from_all(groups_.partners.during("finish training"),
                                                model_->layout().hash(learner_.weights())),
                     .ranks = context_.job.size(),
                     .evaluators = context_.topology.evaluators(),
                     .task = data_.task == Task::classify ? "classify" : "regress",
                     .test_fingerprint = data_.test_fingerprint,
                     .transport = context_.job.transport(),
                     .device = Device::kind(),
                     .matrix_library = matrix_library(),
                     .out_of_patience = step_ < plan_.total_steps,
                     .best_step = best_.history.best_step(),
                     .best_validation_loss = best_.history.best_loss(),
                     .checkpoints = saver_->costs()};
  summary.checkpoints.pause_seconds += health_.comparing_seconds();
  if (summary.out_of_patience) {
    context_.console.info("Stopped early: {} in a row brought no better validation loss.",
                          counted(options_.patience, "scoring"));
  }
  Outcome outcome{ExitCode::done, summary_json(summary),
                  context_.console.speaks() ? summary_table(summary) : ""};
  folder_.write_summary(outcome.json);
  mirror_.finish(groups_.training);
  return outcome;
}

}  // namespace codistill
