#pragma once

#include <memory>
#include <vector>

#include "codistill/model/objective.hpp"
#include "codistill/model/optimizer.hpp"
#include "codistill/train/loading/feed.hpp"
#include "codistill/train/step/peers.hpp"
#include "codistill/train/step/team_buffers.hpp"

namespace codistill {

/// What one rank has done since it was last asked.
struct RankWork {
  LossSums losses;
  double rows = 0;
  double distilled_rows = 0;
  double busy_seconds = 0;  ///< In steps, with the waits below.
  double reduce_seconds = 0;
  PeerTraffic traffic;

  double compute_seconds() const { return busy_seconds - reduce_seconds - traffic.wait_seconds; }
};

/// One rank's replica of its team's model, and the training step.
class Learner {
 public:
  Learner(const Context& context, const Plan& plan, const TrainingData& data, const TeamGroups& groups,
          Model& model);

  void step(Index step);

  Floats weights() const { return buffers_->weights(); }
  Peers& peers() { return *peers_; }
  void add_to(State& state);
  /// Collective over the team.
  RankWork take_work();
  /// Waits for whatever is in flight.
  void finish();

 private:
  void compute(Index step, Index team_rows, Index pass_number);

  const Plan& plan_;
  Model& model_;
  Pulse& pulse_;
  Group team_;
  bool reproducible_;
  std::uint64_t seed_;
  std::vector<std::string> moment_names_;
  Feed feed_;
  StepTransfers transfers_;
  std::unique_ptr<TeamBuffers> buffers_;
  DeviceBuffer<float> outputs_;  ///< [rows, outputs]. The loss turns them into their gradient.
  Objective objective_;
  Optimizer optimizer_;
  std::unique_ptr<Peers> peers_;
  RankWork work_;
};

}  // namespace codistill
