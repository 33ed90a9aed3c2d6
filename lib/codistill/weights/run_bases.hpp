#pragma once

#include "codistill/comm/job.hpp"
#include "codistill/weights/saved_model.hpp"

namespace codistill {

/// The frozen weights below the adapters of a run's teams. Every rank reads them from their files, so they
/// never cross a link. Teams with the same base share it, and so do the CPU ranks of a node.
class RunBases {
 public:
  /// Collective over the job. On rank 0, `earlier` has the attributes of the checkpoint that the run resumes
  /// from.
  RunBases(Job& job, const TrainOptions& options, const hdf5::Attributes& earlier);

  /// Null for a team without LoRA. Sites count as teams.
  std::shared_ptr<const BaseWeights> of_team(int team) const { return weights_.at(team); }
  /// For kBasesAttribute. Empty if no team has a base.
  std::string attribute(bool with_paths) const;

 private:
  std::vector<std::shared_ptr<const BaseWeights>> weights_;
  std::vector<BaseReference> references_;
};

}  // namespace codistill
