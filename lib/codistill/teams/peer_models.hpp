#pragma once

#include "codistill/teams/peers.hpp"

namespace codistill {

/// Runs copies of other teams' weights on this team's batches, for the distillation loss.
class PeerModels : public Peers {
 public:
  void start_batch(Index step, const Batch& batch) override;
  TeacherOutputs teacher_outputs(Index step, Range rows, ConstFloats own_outputs) override;

 protected:
  struct Peer {
    int team;
    Weights weights;
    bool has_arrived = false;
  };

  /// `models` are each team's. A team that is no student has no peers.
  PeerModels(std::span<const Model> models, int own, bool is_student, BatchLimit limit);

  /// Those of the buffers that hold anything.
  static std::vector<DeviceBuffer<std::uint8_t>> bytes_of(std::span<const TypedBuffer> buffers);
  /// From the team's first rank to the others. The frozen ones travel only the first time.
  static void spread(Peer& peer, const Group& team, StepTransfers& transfers);

  std::vector<Peer> peers_;

 private:
  std::vector<Network> networks_;  ///< By team.
  DeviceBuffer<float> outputs_;    ///< [peers, a chunk of outputs]
};

}  // namespace codistill
