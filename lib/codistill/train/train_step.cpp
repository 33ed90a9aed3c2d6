#include "codistill/train/train_step.hpp"

#include "codistill/checkpoint/model_state.hpp"

namespace codistill {
namespace {

Objective make_objective(const StepOptions& options, const Graph& graph, const BatchPartition& partition) {
  const Index width = graph.output_shape().back();
  const Index positions = options.rows_with(graph.output_size() / width);
  return {options.loss,
          width,
          partition.max_micro_batch_rows() * positions,
          {std::max<Index>(partition.grains(), 1), partition.max_grain_rows() * positions}};
}

}  // namespace

TrainStep::TrainStep(const Model& model, const Group& team, const BatchPartition& partition, Peers& peers,
                     StepTransfers& transfers, const StepOptions& options)
    : layout_(model.layout()),
      team_(team.during("reduce gradients")),
      partition_(partition),
      peers_(peers),
      transfers_(transfers),
      options_(options),
      buffers_(make_team_buffers({team_, layout_, partition, transfers}, options.may_share_memory)),
      network_(model, Mode::training, options.rows_with(partition.max_micro_batch_rows()),
               team.size() > 1 ? sum_over(team.during("add up batch statistics")) : nullptr),
      output_size_(model.graph().output_size()),
      outputs_("outputs", peers.buffer_for_outputs(1).empty()
                              ? options.rows_with(partition.max_micro_batch_rows()) * output_size_
                              : 0),
      objective_(make_objective(options, model.graph(), partition)),
      optimizer_(options.optimizer, layout_, team_.rank(), sum_over(team_)) {
  model.initialize(weights(), options.seed_of_weights);
}

SumOverTeam TrainStep::sum_over(const Group& team) {
  return [this, team](Doubles values) {
    const Stopwatch waited;
    transfers_.before_next_kernel(team.start_all_reduce(values));
    work_.reduce_seconds += waited.seconds();
  };
}

void TrainStep::run(Index step, DataLoader& loader) {
  const Stopwatch busy;
  peers_.before_step(step, weights());
  const Index team_rows = loader.seek(step);
  team_weight_ = loader.total_weight();
  if (team_weight_ && team_.rank() == 0) work_.targets += *team_weight_;
  for (Index i = 0; i < partition_.micro_batches(team_.rank()); ++i)
    forward_and_backward(step, loader, team_rows, i);

  const Stopwatch summing;
  gradients_ = buffers_->sum_gradients(partition_.partials_in_use(team_rows));
  work_.reduce_seconds += summing.seconds();
  optimizer_.update(weights(), gradients_, options_.schedule.lr(step), step);
  peers_.after_update(step, weights());

  const Stopwatch sharing;
  buffers_->share_weights();
  work_.reduce_seconds += sharing.seconds();
  transfers_.end_step();
  work_.busy_seconds += busy.seconds();
}

bool TrainStep::end_run(Index steps) {
  if (!peers_.merges_at_end(steps)) return false;
  const Stopwatch busy;
  // In shared memory, the other ranks may still be reading this one's slices.
  if (shares_memory()) team_.barrier();
  peers_.merge_at_end(steps, weights());
  buffers_->share_weights();
  transfers_.end_step();
  work_.busy_seconds += busy.seconds();
  return true;
}

void TrainStep::forward_and_backward(Index step, DataLoader& loader, Index team_rows, Index number) {
  const MicroBatch micro_batch = partition_.micro_batch(team_.rank(), number, team_rows);
  Batch batch = loader.batch(micro_batch.rows);
  batch.grain_rows = partition_.grain_rows(team_rows);
  batch.first_grain = partition_.grains() > 0 ? partition_.partials()[micro_batch.partial].grains.first : 0;

  work_.rows += static_cast<double>(batch.rows);
  if (!team_weight_) work_.targets += static_cast<double>(batch.target_count());
  if (options_.unlabelled != nullptr)
    batch = options_.unlabelled->interleave(batch, step, micro_batch.rows.first);

  const Index size = batch.rows * output_size_;
  const Floats outputs = outputs_.empty() ? peers_.buffer_for_outputs(size) : outputs_.first(size);
  network_.forward(weights(), batch, outputs,
                   {options_.seed, step, options_.rows_with(micro_batch.rows.first)});
  TeacherOutputs teachers = peers_.teacher_outputs(step, batch, outputs);
  if (options_.teachers != nullptr && step >= options_.first_distill_step)
    options_.teachers->add_outputs(batch, teachers);
  objective_.differentiate(outputs, batch, teachers, loader.count_targets(), step, team_weight_);
  const bool is_last = number == partition_.micro_batches(team_.rank()) - 1;
  network_.backward(weights(), batch, outputs, buffers_->gradients(micro_batch.partial),
                    micro_batch.accumulate, [this, is_last](const ParameterLayout::Bucket& bucket) {
                      if (is_last) buffers_->start_reduction(bucket);
                    });
  work_.distilled_targets += teachers.count() > 0 ? static_cast<double>(batch.target_count()) : 0;
}

void TrainStep::add_to(State& state) {
  add_weights(state, "model", layout_, weights());
  const std::vector<std::string> names = options_.optimizer.moment_names();
  for (std::size_t i = 0; i < names.size(); ++i)
    add_shard(state, "optimizer/" + names[i], layout_, team_.rank(), optimizer_.moments()[i]);
  peers_.add_to(state);
}

void TrainStep::finish() {
  transfers_.finish();
  peers_.finish();
}

RankWork TrainStep::take_work() {
  transfers_.finish();
  work_.losses = objective_.take_sums([this](std::span<double> of_grains) {
    if (partition_.grains() == 0) return;
    // The team leader adds them all, in the grains' order, and reports them as its own.
    team_.during("add up losses").all_reduce(of_grains);
    if (team_.rank() != 0) std::ranges::fill(of_grains, 0);
  });
  work_.traffic = std::exchange(peers_.traffic, {});
  return std::exchange(work_, {});
}

}  // namespace codistill
