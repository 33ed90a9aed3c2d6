#include "codistill/train/learner.hpp"

#include <utility>

#include "codistill/train/model_state.hpp"

namespace codistill {
namespace {

ObjectiveSpec objective_spec(const TrainOptions& options) {
  return {static_cast<float>(options.label_smoothing), options.distill_loss.value(),
          static_cast<float>(options.distill_weight), static_cast<float>(options.temperature)};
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
      seed_(seed_for_team(context.options.seed, groups.index)),
      moment_names_(context.options.optimizer_spec().moment_names()),
      feed_(context, data, groups.index, plan.pass_rows),
      weights_("weights", model.layout().size()),
      gradients_("gradients", model.layout().size()),
      outputs_("outputs", plan.pass_rows * model.outputs()),
      objective_(objective_spec(context.options), model.outputs(), plan.pass_rows,
                 context.topology.teams() - 1),
      optimizer_(context.options.optimizer_spec(), model.layout(), team_.rank(),
                 [this](Doubles norms) {
                   transfers_.add(team_.start_all_reduce(norms));
                   await_transfers();
                 }),
      peers_(make_peers(context, plan, groups, model, transfers_)) {
  model_.initialize(weights_, seed_);
}

void Learner::step(Index step) {
  const Stopwatch busy;
  peers_->before_step(step, weights_);
  const Index team_rows = feed_.turn_to(step);
  const Range own_rows = Range{0, team_rows}.share(team_.rank(), team_.size());

  for (Index pass = 0; pass < plan_.passes; ++pass) {
    const Range rows = own_rows.share(pass, plan_.passes);
    const Batch batch = feed_.batch(rows);
    const Floats outputs = outputs_.first(rows.count * model_.outputs());
    model_.forward(weights_, batch, {seed_, step, rows.first}, outputs);
    const ConstFloats peer_outputs = peers_->outputs(step, batch, outputs);
    backward(batch, objective_.differentiate(outputs, batch, peer_outputs, team_rows, step), pass);
    work_.distilled_rows += peer_outputs.empty() ? 0 : static_cast<double>(rows.count);
  }
  await_transfers();

  optimizer_.update(weights_, gradients_, plan_.schedule.rate(step), step);
  for (const Layout::Bucket& bucket : model_.layout().buckets()) {
    transfers_.add(team_.during("share weights").start_all_gather(weights_.window(bucket.place)));
  }
  await_transfers();
  transfers_.end_step();
  work_.rows += static_cast<double>(own_rows.count);
  work_.busy_seconds += busy.seconds();
}

// In the last pass, each bucket is on its way while the next is computed.
void Learner::backward(const Batch& batch, ConstFloats output_gradient, Index pass) {
  const auto& buckets = model_.layout().buckets();
  for (auto bucket = buckets.rbegin(); bucket != buckets.rend(); ++bucket) {
    model_.backward(*bucket, weights_, batch, output_gradient, gradients_, pass > 0);
    if (pass == plan_.passes - 1) {
      transfers_.add(team_.start_reduce_scatter(gradients_.window(bucket->place)));
    }
    pulse_.beat();
  }
}

void Learner::await_transfers() {
  const Stopwatch waited;
  transfers_.before_next_kernel();
  work_.reduce_seconds += waited.seconds();
}

void Learner::add_to(State& state) {
  add_weights(state, "model", model_.layout(), weights_);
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
  work_.losses = objective_.take_sums();
  work_.traffic = std::exchange(peers_->traffic, {});
  return std::exchange(work_, {});
}

}  // namespace codistill
