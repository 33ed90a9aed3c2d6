#pragma once

#include "codistill/data/loading/data_loader.hpp"
#include "codistill/data/loading/unlabelled_rows.hpp"
#include "codistill/optim/optimizer.hpp"
#include "codistill/parallel/grain_sum.hpp"
#include "codistill/parallel/team_buffers.hpp"
#include "codistill/tasks/objective.hpp"
#include "codistill/tasks/task.hpp"
#include "codistill/teams/peers.hpp"
#include "codistill/teams/teachers.hpp"

namespace codistill {

/// What one rank has done since it was last asked.
struct RankWork {
  LossSums losses;
  double rows = 0;
  /// What the team's losses are sums over: its labels, or their weights. Only its first rank counts them.
  double targets = 0, distilled_targets = 0;
  double busy_seconds = 0;  ///< In steps, with the waits below.
  double reduce_seconds = 0;
  PeerTraffic traffic;

  double compute_seconds() const { return busy_seconds - reduce_seconds - traffic.wait_seconds; }
};

struct StepOptions {
  LossSpec loss;
  OptimizerOptions optimizer;
  LrSchedule schedule;
  std::uint64_t seed = 0;  ///< Of dropout.
  bool may_share_memory = true;
  bool distils_from_peers = false;
  Teachers* teachers = nullptr;
  Index first_distill_step = 0;
  UnlabelledRows* unlabelled = nullptr;
  std::optional<BatchLimit> limit = {};  ///< Of a micro-batch. The default is the partition's rows.
  const Task* task = nullptr;            ///< For a loss of the user's own.
  std::optional<double> head_lr = {};

  /// What goes through the model for so many labelled rows.
  Index rows_with(Index labelled) const { return unlabelled != nullptr ? 2 * labelled : labelled; }
};

/// One rank's replica of its team's model, and the data-parallel training step. Collective over the team.
class TrainStep {
 public:
  /// The peers use the same `transfers`. The caller fills the weights.
  TrainStep(const Model& model, const Group& team, const BatchPartition& partition, Peers& peers,
            StepTransfers& transfers, const StepOptions& options);

  /// A batch in which no label counts changes nothing, but the teams still exchange their weights.
  void run(Index step, DataLoader& loader, bool measures_gradient = false);
  /// Right after that step and take_work(): the losses of its batch again, with the weights as they are now.
  RankWork measure_again(Index step, DataLoader& loader);
  /// Of the last step that measured it.
  double gradient_norm() const { return labels_.counted > 0 ? optimizer_.gradient_norm() : 0; }
  /// For a run that has finished after so many steps. Returns whether the peers have changed the weights once
  /// more.
  bool end_run(Index steps);
  /// Between two steps: lets `change` write to the master weights on all ranks. It returns whether it has.
  void change_weights(const std::function<bool(const Weights&)>& change);
  /// For a team that has diverged: back to the last merge's weights, and to a fresh optimizer.
  void return_to_merged_weights();

  const Weights& weights() const { return weights_; }
  /// Between two steps: lets `use` run the model with other weights, which `fill` writes to a flat buffer.
  /// They take no memory of their own, since they borrow that of the gradients and of the working copy.
  void with_other_weights(const std::function<void(Floats)>& fill,
                          const std::function<void(const Weights&)>& use);
  /// After a step, this rank's slices hold the team's gradient, unless the optimizer has reused them.
  ConstFloats gradients() const { return gradients_; }
  bool shares_memory() const { return buffers_->shares_memory(); }
  void add_to(State& state);
  RankWork take_work();
  /// Waits for whatever is in flight.
  void finish();

 private:
  std::optional<Muon> make_muon(const Model& model);
  SumOverTeam sum_over(const Group& team, const char* wait_name);
  void compute_and_update(Index step, DataLoader& loader, bool measures_gradient);
  void forward_and_backward(Index step, DataLoader& loader, const MicroBatch& micro_batch, bool is_last);
  /// Empty if the loss needs more than the head's logits and the labels.
  Network::HeadLoss head_loss_of(const Batch& batch, Index grain, Index step);
  void share_weights(bool has_merged);

  BatchLimit limit() const { return options_.limit.value_or(partition_.max_micro_batch_rows()); }

  const ParameterLayout& layout_;
  Group team_;
  const BatchPartition& partition_;
  Peers& peers_;
  StepTransfers& transfers_;
  StepOptions options_;
  std::unique_ptr<TeamBuffers> buffers_;
  Weights weights_;
  GrainSum grain_sum_;
  Floats gradients_;
  Network network_;
  Objective objective_;
  Optimizer optimizer_;
  // Of this step's batch.
  Index team_rows_ = 0;
  LabelCount labels_;
  bool has_distilled_ = false;
  double skipped_steps_ = 0;  ///< So far. As in PyTorch, the optimizer does not count them.
  RankWork work_;
};

}  // namespace codistill
