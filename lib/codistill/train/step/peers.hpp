#pragma once

#include <memory>

#include "codistill/checkpoint/state.hpp"
#include "codistill/model/model.hpp"
#include "codistill/train/plan.hpp"
#include "codistill/train/step/step_transfers.hpp"

namespace codistill {

/// What learning from other teams has cost this rank.
struct PeerTraffic {
  double bytes_sent = 0;
  double wait_seconds = 0;
};

/// How a team learns what the other teams would answer. This base is the team that learns alone.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual void before_step(Index /*step*/, ConstFloats /*weights*/) {}
  /// A block for each other team: its outputs for the batch, padded to 16 bytes. Empty while there is nothing
  /// to distil.
  virtual ConstFloats outputs(Index /*step*/, const Batch& /*batch*/, ConstFloats /*own_outputs*/) {
    return {};
  }

  virtual void add_to(State& /*state*/) {}
  /// After the state has been restored. All training ranks call it.
  virtual void resume(Index /*step*/) {}
  /// Waits for whatever is in flight.
  virtual void finish() {}

  PeerTraffic traffic;
};

std::unique_ptr<Peers> make_logit_peers(const Context& context, const Plan& plan, const TeamGroups& groups,
                                        StepTransfers& transfers);
std::unique_ptr<Peers> make_weight_peers(const Context& context, const Plan& plan, const TeamGroups& groups,
                                         Model& model, StepTransfers& transfers);

}  // namespace codistill
