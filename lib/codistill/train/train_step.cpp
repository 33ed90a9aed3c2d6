#include "codistill/train/train_step.hpp"

#include "codistill/checkpoint/model_state.hpp"
#include "codistill/core/profile.hpp"

namespace codistill {

TrainStep::TrainStep(const Model& model, const Group& team, const BatchPartition& partition, Peers& peers,
                     StepTransfers& transfers, const StepOptions& options)
    : layout_(model.layout()),
      team_(team.during("reduce gradients")),
      partition_(partition),
      peers_(peers),
      transfers_(transfers),
      options_(options),
      buffers_(make_team_buffers({team_, layout_, partition, transfers}, options.may_share_memory)),
      weights_(model, buffers_->weights()),
      grain_sum_(partition, team.rank(), layout_.size()),
      network_(model, Mode::training, limit(),
               team.size() > 1 ? sum_over(team.during("add up batch statistics"), "wait for batch statistics")
                               : nullptr),
      objective_(options.loss, model.graph().output_width(), model.graph().output_rows(limit().rows),
                 std::max<Index>(partition.grains(), 1),
                 options.task != nullptr ? options.task->make_own_loss(true, limit().rows) : nullptr),
      optimizer_(options.optimizer, layout_, team_.rank(), sum_over(team_, "wait for gradient norms"),
                 options.head_lr ? model.graph().last_layer() : std::vector<std::string>(),
                 make_muon(model)) {}

std::optional<Muon> TrainStep::make_muon(const Model& model) {
  if (options_.optimizer.optimizer != OptimizerKind::muon) return std::nullopt;
  const auto exchange = [this,
                         team = team_.during("exchange Muon's matrices")](std::span<const TeamTransfer> all) {
    const ProfileRegion region("wait for Muon's matrices");
    const Stopwatch waited;
    for (const auto& [bytes, rank, sends] : all)
      transfers_.add(sends ? team.start_send(bytes, rank) : team.start_receive(bytes, rank));
    transfers_.before_next_kernel();
    work_.reduce_seconds += waited.seconds();
  };
  return Muon(model, team_.rank(), team_.size(), exchange);
}

SumOverTeam TrainStep::sum_over(const Group& team, const char* wait_name) {
  return [this, team, wait_name](Doubles values) {
    const ProfileRegion region(wait_name);
    const Stopwatch waited;
    transfers_.before_next_kernel(team.start_all_reduce(values));
    work_.reduce_seconds += waited.seconds();
  };
}

void TrainStep::run(Index step, DataLoader& loader, bool measures_gradient) {
  const ProfileRegion whole_step("step", ProfileRegion::step);
  const Stopwatch busy;
  peers_.before_step(step, weights_);
  profiled("data", [&] {
    team_rows_ = loader.seek(step);
    labels_ = loader.count_labels();
  });
  if (labels_.counted > 0) {
    compute_and_update(step, loader, measures_gradient);
  } else {
    ++skipped_steps_;
    work_.rows += team_.rank() == 0 ? static_cast<double>(team_rows_) : 0;
    if (shares_memory()) team_.barrier();  // The other ranks may still be reading this one's slices.
  }
  const bool has_merged = peers_.after_update(step, weights_.master());

  const Stopwatch sharing;
  share_weights(has_merged);
  work_.reduce_seconds += sharing.seconds();
  transfers_.end_step();
  work_.busy_seconds += busy.seconds();
}

void TrainStep::compute_and_update(Index step, DataLoader& loader, bool measures_gradient) {
  const Index micro_batches = partition_.micro_batches(team_.rank());
  for (Index i = 0; i < micro_batches; ++i) {
    const MicroBatch micro_batch = partition_.micro_batch(team_.rank(), i, team_rows_);
    // A grain without rows is no term of the sum.
    if (micro_batch.rows.count > 0 || partition_.grains() == 0)
      forward_and_backward(step, loader, micro_batch, i == micro_batches - 1);
  }
  if (team_.rank() == 0) {
    work_.targets += labels_.weight;
    if (has_distilled_)
      work_.distilled_targets += labels_.counted + (options_.unlabelled != nullptr ? labels_.all : 0);
  }

  const Stopwatch summing;
  gradients_ = profiled("wait for gradients",
                        [&] { return buffers_->sum_gradients(partition_.partials_in_use(team_rows_)); });
  work_.reduce_seconds += summing.seconds();

  profiled("optimizer", [&] {
    LearningRates rates = options_.schedule.lr(step);
    if (options_.head_lr) rates.head = options_.schedule.with_peak(*options_.head_lr).lr(step);
    optimizer_.update(weights_, gradients_, rates, step - static_cast<Index>(skipped_steps_),
                      measures_gradient);
  });
}

RankWork TrainStep::measure_again(Index step, DataLoader& loader) {
  if (team_.rank() == 0) work_.targets = labels_.weight;
  for (Index i = 0; i < partition_.micro_batches(team_.rank()) && labels_.counted > 0; ++i) {
    const MicroBatch micro_batch = partition_.micro_batch(team_.rank(), i, team_rows_);
    if (micro_batch.rows.count == 0 && partition_.grains() > 0) continue;
    const Batch batch = loader.batch(micro_batch.rows);
    const auto loss = [&](Range rows, Floats outputs) {
      objective_.differentiate({rows, outputs, {}, micro_batch.grain}, batch, labels_, step);
    };
    network_.measure(weights_, batch, {options_.seed, step, micro_batch.rows.first}, loss,
                     head_loss_of(batch, micro_batch.grain, step));
  }
  return take_work();
}

// The optimizer has written this rank's slices of the working copy, unless a merge has changed them since.
void TrainStep::share_weights(bool has_merged) {
  const ProfileRegion region("wait for weights");
  buffers_->share_weights();
  if (has_merged) return weights_.update_working_copy();
  for (const ParameterLayout::Bucket& bucket : layout_.buckets()) {
    const Range own = bucket.slice(team_.rank(), team_.size());
    weights_.update_working_copy({bucket.range.first, own.first - bucket.range.first});
    weights_.update_working_copy({own.end(), bucket.range.end() - own.end()});
  }
}

void TrainStep::with_other_weights(const std::function<void(Floats)>& fill,
                                   const std::function<void(const Weights&)>& use) {
  const Weights other = weights_.with_master(buffers_->gradients(partition_.partials_of(team_.rank()).first));
  fill(other.master());
  other.update_working_copy();
  use(other);
  weights_.update_working_copy();
}

bool TrainStep::end_run(Index steps) {
  if (!peers_.merges_at_end(steps)) return false;
  const Stopwatch busy;
  // In shared memory, the other ranks may still be reading this one's slices.
  if (shares_memory()) team_.barrier();
  peers_.merge_at_end(steps, weights_.master());
  share_weights(true);
  transfers_.end_step();
  work_.busy_seconds += busy.seconds();
  return true;
}

void TrainStep::change_weights(const std::function<bool(const Weights&)>& change) {
  const Stopwatch busy;
  transfers_.finish();
  if (change(weights_)) weights_.update_working_copy();
  transfers_.finish();
  work_.busy_seconds += busy.seconds();
}

void TrainStep::return_to_merged_weights() {
  // In shared memory, the other ranks may still be reading this one's slices.
  team_.barrier();
  peers_.copy_merged_weights(weights_.master());
  weights_.update_working_copy();
  for (const DeviceBuffer<float>& moment : optimizer_.moments()) zero(moment);
  transfers_.finish();
}

Network::HeadLoss TrainStep::head_loss_of(const Batch& batch, Index grain, Index step) {
  if (!objective_.takes_head_logits(batch)) return nullptr;
  return [=, this, &batch](const HeadLogits& logits) {
    objective_.differentiate(logits, grain, batch, labels_, step);
  };
}

void TrainStep::forward_and_backward(Index step, DataLoader& loader, const MicroBatch& micro_batch,
                                     bool is_last) {
  Batch batch = profiled("data", [&] { return loader.batch(micro_batch.rows); });
  work_.rows += static_cast<double>(batch.rows);
  if (options_.unlabelled != nullptr)
    batch = profiled("data",
                     [&] { return options_.unlabelled->interleave(batch, step, micro_batch.rows.first); });

  Teachers* teachers = step >= options_.first_distill_step ? options_.teachers : nullptr;
  peers_.start_batch(step, batch);
  if (teachers != nullptr) teachers->start_batch(batch);

  const auto loss = [&](Range rows, Floats outputs) {
    OutputChunk chunk{rows, outputs, peers_.teacher_outputs(step, rows, outputs), micro_batch.grain};
    if (teachers != nullptr) teachers->add_outputs(rows, outputs.size(), chunk.teachers);
    has_distilled_ = chunk.teachers.count() > 0;
    objective_.differentiate(chunk, batch, labels_, step);
  };
  const Network::HeadLoss head_loss = options_.distils_from_peers || teachers != nullptr
                                          ? nullptr
                                          : head_loss_of(batch, micro_batch.grain, step);
  const Floats partial = buffers_->gradients(micro_batch.partial);
  network_.train(weights_, batch, {options_.seed, step, options_.rows_with(micro_batch.rows.first)}, loss,
                 {grain_sum_.buffer_for(micro_batch, partial), micro_batch.accumulate,
                  [this, is_last](const ParameterLayout::Bucket& bucket) {
                    if (is_last) buffers_->start_reduction(bucket);
                  }},
                 head_loss);
  grain_sum_.add(micro_batch, partial);
}

void TrainStep::add_to(State& state) {
  add_model(state, weights_, weights_.master());
  const std::vector<std::string> names = options_.optimizer.moment_names();
  for (std::size_t i = 0; i < names.size(); ++i)
    add_shard(state, "optimizer/" + names[i], layout_, team_.rank(), optimizer_.moments()[i]);
  state.counters.push_back({"skipped_steps", &skipped_steps_, true});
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
