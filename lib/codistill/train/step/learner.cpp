#include "codistill/train/step/learner.hpp"

#include <utility>

#include "codistill/train/saving/model_state.hpp"

namespace codistill {
namespace {

Objective make_objective(const TrainOptions& options, const Plan& plan, Index outputs) {
  const LossSpec spec{static_cast<float>(options.label_smoothing), options.distill_loss.value(),
                      static_cast<float>(options.distill_weight), static_cast<float>(options.temperature)};
  const int peers = options.distill == Distill::none ? 0 : options.team_count() - 1;
  return {spec, outputs, plan.pass_rows, peers,
          options.reproducible ? Grains{options.grains, plan.cut.most_grain_rows()} : Grains{}};
}

std::unique_ptr<Peers> make_peers(const Context& context, const Plan& plan, const TeamGroups& groups,
                                  Model& model, StepTransfers& transfers) {
  if (context.options.distill == Distill::weights) {
    return make_weight_peers(context, plan, groups, model, transfers);
  }
  if (context.options.distill == Distill::logit) return make_logit_peers(context, plan, groups, transfers);
  return std::make_unique<Peers>();
}

}  // namespace

Learner::Learner(const Context& context, const Plan& plan, const TrainingData& data, const TeamGroups& groups,
                 Model& model)
    : plan_(plan),

      model_(model),
      pulse_(context.job.pulse()),
      team_(groups.team.during("reduce gradients")),
      reproducible_(context.options.reproducible),
      seed_(seed_for_team(context.options.seed, groups.index)),
      moment_names_(context.options.optimizer_spec().moment_names()),
      feed_(context, data, groups.index, plan.pass_rows),
      buffers_(make_team_buffers(context, {team_, model.layout(), plan.cut, transfers_})),
      outputs_("outputs", plan.pass_rows * model.outputs()),
      objective_(make_objective(context.options, plan, model.outputs())),
      optimizer_(context.options.optimizer_spec(), model.layout(), team_.rank(),
                 [this](Doubles norms) {
                   const Stopwatch waited;
                   transfers_.add(team_.start_all_reduce(norms));
                   transfers_.before_next_kernel();
                   work_.reduce_seconds += waited.seconds();
                 }),
      peers_(make_peers(context, plan, groups, model, transfers_)) {
  model_.initialize(weights(), seed_);
}

void Learner::step(Index step) {
  const Stopwatch busy;
  peers_->before_step(step, weights());
  const Index team_rows = feed_.turn_to(step);
  for (Index pass = 0; pass < plan_.cut.passes(team_.rank()); ++pass) compute(step, team_rows, pass);

  const Stopwatch summing;
  const Floats gradients = buffers_->sum_gradients(plan_.cut.terms_in_use(team_rows));
  work_.reduce_seconds += summing.seconds();
  optimizer_.update(weights(), gradients, plan_.schedule.rate(step), step);
  const Stopwatch sharing;
  buffers_->share_weights();
  work_.reduce_seconds += sharing.seconds();

  transfers_.end_step();
  work_.busy_seconds += busy.seconds();
}

void Learner::compute(Index step, Index team_rows, Index pass_number) {
  const Pass pass = plan_.cut.pass(team_.rank(), pass_number, team_rows);
  Batch batch = feed_.batch(pass.rows);
  batch.grain_rows = plan_.cut.grain_rows(team_rows);
  batch.first_grain = reproducible_ ? plan_.cut.terms()[pass.term].grains.first : 0;

  const Floats outputs = outputs_.first(batch.rows * model_.outputs());
  model_.forward(weights(), batch, {seed_, step, pass.rows.first}, outputs);
  const ConstFloats peer_outputs = peers_->outputs(step, batch, outputs);
  objective_.differentiate(outputs, batch, peer_outputs, team_rows, step);

  const auto& buckets = model_.layout().buckets();
  for (auto bucket = buckets.rbegin(); bucket != buckets.rend(); ++bucket) {
    model_.backward(*bucket, weights(), batch, outputs, buffers_->gradients(pass.term), pass.adds_to_term);
    if (pass_number == plan_.cut.passes(team_.rank()) - 1) buffers_->offer(*bucket);
    pulse_.beat();
  }
  work_.rows += static_cast<double>(batch.rows);
  work_.distilled_rows += peer_outputs.empty() ? 0 : static_cast<double>(batch.rows);
}

void Learner::add_to(State& state) {
  add_weights(state, "model", model_.layout(), weights());
  for (std::size_t i = 0; i < moment_names_.size(); ++i) {
    add_shard(state, "optimizer/" + moment_names_[i], model_.layout(), team_.rank(), optimizer_.moments()[i]);
  }
  peers_->add_to(state);
}

void Learner::finish() {
  transfers_.finish();
  peers_->finish();
}

RankWork Learner::take_work() {
  transfers_.finish();
  work_.losses = objective_.take_sums([this](std::span<double> of_grains) {
    if (!reproducible_) return;
    // The master adds them all, in the grains' order, and reports them as its own.
    team_.during("add up losses").all_reduce(of_grains);
    if (team_.rank() != 0) std::fill(of_grains.begin(), of_grains.end(), 0);
  });
  work_.traffic = std::exchange(peers_->traffic, {});
  return std::exchange(work_, {});
}

}  // namespace codistill
